"""Asks a daemon which rights this process has there."""

import re
import socket

import htcondor2

from roosterd.condor.version import condor_version
from roosterd.condor.worker import knobs
from roosterd.core.classads.ad import Ad

_DEFAULT_PORT = 9618
_RECONFIG_AS_ADMINISTRATOR_SINCE = (23, 2)
_HOST = re.compile(r"<?(?:\[(?P<v6>.+?)\]|(?P<name>[^:?>]+))(?::(?P<port>\d+))?\??(?P<more>[^>]*)")


def collector_address(host: str) -> str:
    """Turns an entry of COLLECTOR_HOST into an address such as `<10.0.0.1:9618?alias=cm>`.

    This uses no ad, since a collector holds its peers' ads too, and at first not its own.
    """
    parts = _HOST.match(host)
    assert parts
    name = parts["v6"] or parts["name"]
    port = parts["port"] or knobs.local("COLLECTOR_PORT") or _DEFAULT_PORT
    # IPv4 sorts before IPv6.
    family, *_, endpoint = min(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM))
    ip = endpoint[0] if family is socket.AF_INET else f"[{endpoint[0]}]"
    parameters = parts["more"] or f"alias={name}"
    return f"<{ip}:{port}?{parameters}>"


def granted_to(address: str, right: str) -> str:
    """Returns the user that the daemon takes this process for, or "" if it refuses the right."""
    answer = _ping(address, right)
    if not answer:
        return ""
    return answer.string("myremoteusername") or "unauthenticated"


def may_administer(address: str) -> bool:
    """Says whether this process may give the daemon orders, and have it reconfigure.

    Before release 23.2, a reconfig needs a token that names WRITE itself.
    """
    if not (answer := _ping(address, "ADMINISTRATOR")):
        return False
    is_old = condor_version(answer.string("remoteversion")) < _RECONFIG_AS_ADMINISTRATOR_SINCE
    return not is_old or bool(_ping(address, "WRITE"))


def _ping(address: str, right: str) -> Ad | None:
    """Returns the daemon's answer if it grants the right. A ping does nothing else."""
    try:
        answer = Ad.of(htcondor2.ping(address, right))
    except htcondor2.HTCondorException:
        return None
    return answer if answer.flag("authorizationsucceeded") else None
