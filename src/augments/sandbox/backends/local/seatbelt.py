"""The profile for macOS's `sandbox-exec`. Where two rules match, the later one wins."""

from augments.policy.hosts import parse
from augments.sandbox.backends.local.policy import Confinement
from augments.sandbox.network.rules import LOOPBACK, Network, Rules

PROGRAM = "/usr/bin/sandbox-exec"

_BASE = """(version 1)
(deny default)
(deny file-link)
(allow process-fork process-exec file-map-executable file-read-metadata ipc-posix-sem)
(allow signal (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow system-socket (socket-domain AF_UNIX))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
# Either the sysctl or pidinfo would give out the variables of the user's other programs.
_PROCESSES = """(allow sysctl-read)
(deny sysctl-read (sysctl-name-regex #"procargs"))
(allow process-info-listpids)
(allow process-info* (target same-sandbox))
(deny process-info-pidinfo process-info-pidfdinfo)
(allow process-info-pidinfo process-info-pidfdinfo (target same-sandbox))
"""
# `deny default` covers neither XPC services nor the two fcntls that change a file that is open only for reading.
_NOT_BY_DEFAULT = """(deny mach-lookup (xpc-service-name-prefix ""))
(deny system-fcntl (fcntl-command 80 110))
"""
# The kernel gives the extension for a terminal to the sandbox that made it, so the user's terminals stay closed.
_TERMINALS = """(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx") (literal "/dev/tty"))
(allow file-read* file-write* (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
"""
_WRITABLE = ("file-read* file-write*", "file-link", "network*")
"""With a path, `network*` is for unix sockets."""


def command_line(confinement: Confinement) -> list[str]:
    """Paths go in as parameters, so that none is ever read as part of the profile."""
    rules, parameters = [], []
    for index, bind in enumerate(confinement.binds):
        for operations in _WRITABLE if bind.writable else ["file-read*"]:
            rules.append(f'(allow {operations} (subpath (param "P{index}")))\n')
        parameters += ["-D", f"P{index}={bind.source}"]
    for port in confinement.ports:
        rules.append(f'(allow network-bind network-inbound (local tcp "localhost:{port}"))\n')
    # A rule on the local end of an outgoing connection would match every connection.
    for port in (*confinement.ports, *map(str, filter(None, [confinement.proxy_port]))):
        rules.append(f'(allow network-outbound (remote tcp "localhost:{port}"))\n')
    profile = "".join([_BASE, _PROCESSES, _TERMINALS * confinement.resident, *rules, _NOT_BY_DEFAULT])
    return [PROGRAM, "-p", profile, *parameters, "--"]


def loopback_ports(network: Network | None) -> list[str]:
    """Return the loopback ports that commands may listen on and connect to: numbers, or `*`.

    A profile cannot tell the sandbox's servers from the host's. So these are the ports that the sandbox may reach on
    the host anyway. There are none if `deny` names the loopback, since only the proxy could apply that.
    """
    if not network or any(parse(entry).has_host(host) for entry in network.deny for host in LOOPBACK):
        return []
    return sorted(filter(None, Rules(network.allow, (), network.private).ports("127.0.0.1")))
