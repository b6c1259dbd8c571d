"""Files that root may use and the service may not, on a host where the service runs."""

import re

FILE = "/etc/roosterd/roosterd.toml"
GROUP = '[[group]]\nname = "n"\nhosts = "n1"\nwol_broadcast = "127.0.0.1"\n'
SECRET = GROUP + 'bmc = "127.0.0.1"\nbmc_user = "admin"\nbmc_password_file = "{}"'
COMMAND = GROUP + 'methods = ["command"]\ncommand = "{}"'
CA = '[mqtt]\nhost = "127.0.0.1"\ntls = true\nca_file = "{}"'
DROP_IN = "/etc/systemd/system/roosterd.service.d/key.conf"
MAKE = """
umask 077; mkdir /srv/closed; cd /etc/roosterd
for file in rack.secret ca.pem /srv/closed/pw /root/pw /tmp/pw; do echo swordfish > $file; done
chmod 644 /srv/closed/pw /root/pw /tmp/pw; ln -s /root/pw link
echo 'n1 02:77:00:00:00:02' > ethers
echo '#!/bin/sh' > wake; chmod 700 wake; install -m 755 wake /root/wake
"""
# Each of these settings has this cause.
HIDDEN = {
    SECRET.format("/root/pw"): "/root/pw: cannot be read: the service's sandbox hides /root",
    SECRET.format("link"): "link: cannot be read: the service's sandbox hides /root",
    SECRET.format("/tmp/pw"): "/tmp/pw: cannot be read: the service's sandbox hides /tmp",
    COMMAND.format("/root/wake"): "/root/wake: cannot be read: the service's sandbox hides /root",
}
CLOSED = [
    SECRET.format("rack.secret"),
    SECRET.format("/srv/closed/pw"),
    CA.format("ca.pem"),
    COMMAND.format("/etc/roosterd/wake"),
    'inventory = ["ethers"]',
]


def are_checked_as_the_service_meets_them(server):
    server.run(f"cp -a /etc/roosterd /srv/before; {MAKE}")
    a_new_credential_needs_a_restart(server)
    for settings, cause in HIDDEN.items():
        write(server, settings)
        assert cause in complaint(server)
    for settings in CLOSED:
        write(server, settings)
        follow(server, complaint(server))
    a_stopped_service_is_foreseen(server)
    server.run(f"rm -r /etc/roosterd {DROP_IN}; mv /srv/before /etc/roosterd")
    server.run("systemctl daemon-reload; systemctl restart roosterd")


def write(server, settings):
    server.run(f"echo '{settings}' > {FILE}")


def check(server):
    done = server.run("roosterd config check", check=False)
    assert "swordfish" not in done.stdout + done.stderr
    return done.returncode, done.stderr.removeprefix("roosterd: ").strip()


def complaint(server):
    """Returns the problem that `config check` finds, which a reload must name too."""
    status, problem = check(server)
    assert status == 2
    assert problem in server.run("roosterd reload", check=False).stderr
    return problem


def follow(server, problem):
    """Runs the command in the remedy, after which all must be well."""
    server.run(re.search("run `(.*?)`", problem)[1])
    assert check(server) == (0, "")
    assert server.run("roosterd reload").stderr == ""


def a_new_credential_needs_a_restart(server):
    write(server, SECRET.format("bmc.secret"))
    assert "/etc/roosterd/bmc.secret: cannot be read (No such file" in complaint(server)
    server.run("umask 077; echo swordfish > /etc/roosterd/bmc.secret")
    assert "after the service started" in server.out("roosterd doctor || true")
    follow(server, complaint(server))

    write(server, SECRET.format("/etc/roosterd/bmc.secret"))
    server.run("echo swordfish2 > /etc/roosterd/bmc.secret")
    follow(server, server.run("roosterd reload").stderr)


def a_stopped_service_is_foreseen(server):
    server.run(f"systemctl stop roosterd; chown root: {FILE}; chmod 600 {FILE}")
    assert f"{FILE}: cannot be read: the user roosterd has no right" in check(server)[1]
    server.run(f"chmod 644 {FILE}")
    for settings, cause in HIDDEN.items():
        write(server, settings)
        assert cause in check(server)[1]
    write(server, 'state_dir = "/srv/state"')
    assert "ReadWritePaths=/srv/state" in check(server)[1]

    write(server, SECRET.format("elsewhere"))
    assert check(server)[0] == 2
    server.run(f"printf '[Service]\\nLoadCredential=elsewhere:/root/pw\\n' > {DROP_IN}")
    server.run("systemctl daemon-reload")
    assert check(server) == (0, "")
