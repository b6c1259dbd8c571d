# scripts/package lays the files out, and passes the version, the Python and their folder.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global debug_package %{nil}

Name: roosterd
Version: %{roosterd_version}
Release: 1.el9
Summary: Wakes the HTCondor machines that idle jobs need, and says why
License: See the licenses of the bundled libraries in /usr/lib/roosterd
# The bundled libraries are private, and must neither be offered to the system nor asked of it.
AutoReqProv: no
Requires: python%{python}, glibc >= 2.34, libstdc++, zlib
Requires(pre): shadow-utils
Requires(preun): findutils

%description
roosterd replaces condor_rooster on a central manager; `roosterd init` sets it up.
On an access point it needs no setup, and tells users why their jobs wait.

%package node
Summary: Lets roosterd hold and power down an HTCondor execute node
BuildArch: noarch

%description node
It takes effect once the startd has restarted; `roosterd maintain` can do that without evicting a job.

%install
mkdir -p %{buildroot}
cp -a %{tree}/. %{buildroot}

%pre
getent passwd roosterd >/dev/null ||
    useradd --system --user-group --home-dir /var/lib/roosterd --shell /sbin/nologin roosterd

%preun
if [ "$1" = 0 ]; then
    [ ! -d /run/systemd/system ] || systemctl disable --quiet --now roosterd || :
    # Without roosterd, nothing could undo its marks, and condor_rooster would stay off.
    if [ -e /etc/roosterd/init.json ] || [ -e /var/lib/roosterd/roosterd.db ]; then
        roosterd init --undo --for-removal --yes || echo "roosterd: the pool may still have its marks" >&2
    fi
    find /usr/lib/roosterd -name __pycache__ -prune -exec rm -rf {} +
fi

%postun
# Without roosterd, nothing could release the machines that it lists for the collector.
if [ "$1" = 0 ] && [ -e /var/lib/roosterd/held-machines ]; then
    rm -f /var/lib/roosterd/held-machines
    condor_reconfig -collector >/dev/null || :
fi
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%posttrans
/usr/lib/roosterd/bin/python -I -W ignore -m compileall -qq -j0 /usr/lib/roosterd/lib || :
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart roosterd || :
fi

%files
/usr/bin/roosterd
/usr/lib/roosterd
/usr/lib/systemd/system/roosterd.service
/usr/share/roosterd
/usr/share/bash-completion/completions/roosterd
%doc /usr/share/doc/roosterd
%doc /usr/share/man/man1/roosterd.1.gz
%doc /usr/share/man/man5/roosterd.toml.5.gz
%dir /etc/roosterd
%config(noreplace) /etc/roosterd/roosterd.toml

%files node
%config(noreplace) /etc/condor/config.d/99-roosterd.conf
%config(noreplace) /etc/condor/config.d/99-roosterd-rights.conf
