"""The system calls that Python has no wrapper for."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 4, 22, 24, 38

_OLDER = {"x86_64": {"pivot_root": 155, "seccomp": 317}, "aarch64": {"pivot_root": 41, "seccomp": 277}}
# System calls from 424 up have the same number on every architecture.
_NUMBERS = {
    **_OLDER.get(os.uname().machine, {}),
    "pidfd_open": 434,
    "clone3": 435,
    "pidfd_getfd": 438,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}


def call(name: str, *arguments: int | str | bytes | None) -> int:
    words = [os.fsencode(a) if isinstance(a, str) else ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    number = _NUMBERS.get(name)
    result: int = _libc.syscall(ctypes.c_long(number), *words) if number else getattr(_libc, name)(*words)
    if result < 0:
        raise _error(name, *arguments[:2])
    return result


def _error(*about: object) -> OSError:
    said = " ".join(word for word in about if isinstance(word, str))
    return OSError(ctypes.get_errno(), f"{said}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: str, kind: str, flags: int, data: str = "") -> None:
    """This skips `call` for speed, since a sandbox has nearly a hundred mounts."""
    if _libc.mount(
        os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), os.fsencode(data) or None
    ):
        raise _error("mount", source, target)


def write(path: str, text: str) -> None:
    """Write to a control file."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def words(*values: int, size: int = 8) -> bytes:
    """A C struct of unsigned integers."""
    return b"".join(value.to_bytes(size, "little") for value in values)


def fork_into(cgroup: int) -> int:
    """Fork, with the child in this cgroup v2. Moving it there later would wait about 10 ms for a global lock.

    The C library keeps the parent's thread id in the child, which must therefore fork again before it starts a thread.
    """
    into_cgroup, sigchld = 1 << 33, 17
    return call("clone3", arguments := words(into_cgroup, 0, 0, 0, sigchld, 0, 0, 0, 0, 0, cgroup), len(arguments))


def limit_privileges() -> None:
    """Make sure that not even root gains a capability through exec."""
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for capability in range(64):
        if _libc.prctl(PR_CAPBSET_DROP, ctypes.c_ulong(capability), None, None, None):
            break  # no such capability, or no permission to drop it; no_new_privs covers that case


def drop_capabilities() -> None:
    """After `limit_privileges`, this is permanent."""
    version_3 = 0x20080522
    call("capset", words(version_3, 0, size=4), bytes(24))
