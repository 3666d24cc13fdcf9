"""A seccomp filter for the system calls that could bypass namespaces and Landlock."""

import ctypes
import errno
import os

from . import kernel

_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_NUMBERS = {  # on x86_64, on aarch64; -1 if there is none
    "add_key": (248, 217),
    "bind": (49, 200),
    "bpf": (321, 280),
    "clone": (56, 220),
    "clone3": (435, 435),
    "connect": (42, 203),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "link": (86, -1),
    "linkat": (265, 37),
    "listen": (50, 201),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "open": (2, -1),
    "openat": (257, 56),
    "perf_event_open": (298, 241),
    "prlimit64": (302, 261),
    "request_key": (249, 218),
    "sched_setaffinity": (203, 122),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setsockopt": (54, 208),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "syslog": (103, 116),
    "unlink": (87, -1),
    "unlinkat": (263, 35),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _FAIL, _X32 = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x40000000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_ALL = 0xFFFFFFFF
_CLONE_NEWUSER, _TIOCSTI, _TIOCLINUX, _TIOCGPTPEER = 0x10000000, 0x5412, 0x541C, 0x5441
_AF_UNIX, _AF_INET, _AF_INET6, _AF_VSOCK, _SOCK_STREAM, _SOCK_SEQPACKET = 1, 2, 10, 40, 1, 5
_AF_NETLINK, _NETLINK_ROUTE = 16, 0
_TCP, _TCP_FASTOPEN_CONNECT, _MSG_FASTOPEN, _AT_FDCWD, _SOCKET_TYPE = 6, 30, 0x20000000, -100 & _ALL, 0xF


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return kernel.words(code, size=2) + bytes([if_true, if_false]) + kernel.words(value, size=4)


class Filter:
    def __init__(self) -> None:
        machine = os.uname().machine
        if machine not in _ARCHITECTURES:
            raise OSError(errno.ENOSYS, f"there is no system call filter for {machine}")
        architecture, self._column = _ARCHITECTURES[machine]
        foreign = _step(_RETURN, _FAIL | errno.ENOSYS)
        self._steps = [_step(_LOAD, 4), _step(_IF_EQUAL, architecture, 1, 0), foreign]
        self._steps += [_step(_LOAD, 0), _step(_IF_AT_LEAST, _X32, 0, 1), foreign]

    def _rule(self, name: str, body: list[bytes]) -> None:
        if (number := _NUMBERS[name][self._column]) >= 0:
            self._steps += [_step(_LOAD, 0), _step(_IF_EQUAL, number, 0, len(body)), *body]

    def when(self, name: str, action: int, *tests: tuple[int, int, int]) -> None:
        """Each test is an argument's index, a mask, and the value that they must give. The first rule to match wins."""
        body = [_step(_RETURN, action)]
        for argument, mask, value in reversed(tests):
            body[:0] = [_step(_LOAD, 16 + 8 * argument), _step(_AND, mask), _step(_IF_EQUAL, value, 0, len(body))]
        self._rule(name, body)

    def deny(self, *names: str, error: int = errno.EPERM) -> None:
        for name in names:
            self._rule(name, [_step(_RETURN, _FAIL | error)])

    def deny_if(self, name: str, argument: int, value: int, mask: int = _ALL) -> None:
        self.when(name, _FAIL | errno.EPERM, (argument, mask, value))

    def deny_unless(self, name: str, argument: int, *values: int, mask: int = _ALL) -> None:
        tests = [_step(_IF_EQUAL, value, len(values) - index, 0) for index, value in enumerate(values)]
        self._rule(
            name, [_step(_LOAD, 16 + 8 * argument), _step(_AND, mask), *tests, _step(_RETURN, _FAIL | errno.EPERM)]
        )

    def program(self) -> bytes:
        return b"".join([*self._steps, _step(_RETURN, _ALLOW)])


def install(program: bytes) -> None:
    buffer = ctypes.create_string_buffer(program)
    kernel.call("prctl", kernel.PR_SET_SECCOMP, 2, kernel.words(len(program) // 8, ctypes.addressof(buffer)), 0, 0)


def listen(program: bytes) -> int:
    """Install a filter, and return the descriptor that gets the calls that it pauses."""
    buffer = ctypes.create_string_buffer(program)
    described = kernel.words(len(program) // 8, ctypes.addressof(buffer))
    return kernel.call("seccomp", _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, described)


def names() -> dict[int, str]:
    column = _ARCHITECTURES[os.uname().machine][1]
    return {numbers[column]: name for name, numbers in _NUMBERS.items()}


def for_supervisor(with_sockets: bool) -> Filter:
    """A filter cannot read a path, so it pauses every call that could be about a terminal or /dev/shm."""
    rules, here = Filter(), (0, _ALL, _AT_FDCWD)
    opens = [(os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR), (os.O_NOFOLLOW | os.O_DIRECTORY, os.O_NOFOLLOW)]
    for mask, flags in opens:
        rules.when("open", _NOTIFY, (1, mask, flags))
        rules.when("openat", _NOTIFY, here, (2, mask, flags))
    rules.when("linkat", _NOTIFY, here)
    rules.when("unlinkat", _NOTIFY, here, (2, _ALL, 0))
    for name in ("link", "unlink", *(("bind", "listen", "connect") if with_sockets else ())):
        rules.when(name, _NOTIFY)
    return rules


def build(pinned: bool, landlock_abi: int | None, supervised_sockets: bool = False) -> Filter:
    rules = Filter()
    rules.deny("add_key", "request_key", "keyctl", "bpf", "perf_event_open", "userfaultfd", "syslog")
    # A filter cannot read their arguments. With ENOSYS, programs fall back to older calls.
    rules.deny("clone3", "io_uring_setup", error=errno.ENOSYS)
    for name in ("clone", "unshare"):  # a new user namespace would grant capabilities again
        rules.deny_if(name, 0, _CLONE_NEWUSER, mask=_CLONE_NEWUSER)
    for request in (_TIOCSTI, _TIOCLINUX):  # these inject input into the user's terminal
        rules.deny_if("ioctl", 1, request)
    rules.deny_if("socket", 0, _AF_VSOCK)  # network namespaces do not isolate vsock
    if pinned:
        rules.deny("sched_setaffinity")
    if landlock_abi is not None:
        _without_namespaces(rules)
        _limit_sockets(rules, landlock_abi, supervised_sockets)
    return rules


def _without_namespaces(rules: Filter) -> None:
    rules.deny(*(name for name in _NUMBERS if name.startswith(("mq_", "msg", "sem", "shm"))))
    rules.deny_if("kill", 0, _ALL)  # kill(-1) would end the worker, and before ABI 6, all of the user's programs
    rules.deny_unless("prlimit64", 0, 0)
    rules.deny_if("ioctl", 1, _TIOCGPTPEER)  # Landlock would refuse it; on EPERM, programs open the terminal by path


def _limit_sockets(rules: Filter, abi: int, supervised: bool) -> None:
    """Before ABI 9, Landlock does not guard sockets by path, and a datagram needs no `connect` to reach any of them."""
    unix = (0, _ALL, _AF_UNIX)
    kinds = [()] if abi >= 9 else [((1, _SOCKET_TYPE, kind),) for kind in (_SOCK_STREAM, _SOCK_SEQPACKET)]
    for name in ("socketpair", "socket") if supervised or abi >= 9 else ("socketpair",):
        for tests in kinds:
            rules.when(name, _ALLOW, unix, *tests)
    for family in (_AF_INET, _AF_INET6) if supervised else ():
        for protocol in (0, _TCP):  # Landlock does not guard MPTCP or SCTP
            rules.when("socket", _ALLOW, (0, _ALL, family), (1, _SOCKET_TYPE, _SOCK_STREAM), (2, _ALL, protocol))
    if supervised:  # servers use netlink to list addresses; without capabilities, it can only query the kernel
        rules.when("socket", _ALLOW, (0, _ALL, _AF_NETLINK), (2, _ALL, _NETLINK_ROUTE))
    rules.deny("socket", "socketpair")
    # TCP Fast Open connects without `connect`, or long after it.
    rules.when("setsockopt", _FAIL | errno.EOPNOTSUPP, (1, _ALL, _TCP), (2, _ALL, _TCP_FASTOPEN_CONNECT))
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        rules.when(name, _FAIL | errno.EOPNOTSUPP, (flags, _MSG_FASTOPEN, _MSG_FASTOPEN))
