"""Restrict file access by path, for machines that have no namespaces."""

import os

from . import kernel

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 6, 1 << 11, 1 << 14, 1 << 15, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_SCOPE_SOCKETS_AND_SIGNALS = 3


def abi_version() -> int:
    try:
        return kernel.call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


def restrict(abi: int, options: list[list[str]]) -> None:
    handled = (_TRUNCATE << 1) - 1 | (_IOCTL_DEV if abi >= 5 else 0) | (_RESOLVE_UNIX if abi >= 9 else 0)
    attributes = kernel.words(handled, 0, _SCOPE_SOCKETS_AND_SIGNALS) if abi >= 6 else kernel.words(handled)
    ruleset = kernel.call("landlock_create_ruleset", attributes, len(attributes), 0)
    grants = [(values[0], _READ) for name, *values in options if name == "--ro-bind"]
    grants += [(values[0], handled & ~(_MAKE_CHAR | _MAKE_BLOCK)) for name, *values in options if name == "--bind"]
    grants += [("/proc", _READ_FILE | _READ_DIR)]
    grants += [
        (f"/dev/{name}", _READ_FILE | _WRITE_FILE | _TRUNCATE) for name in ("null", "zero", "full", "random", "urandom")
    ]
    for path, access in grants:
        descriptor = os.open(path, os.O_PATH)
        rule = kernel.words(access if os.path.isdir(path) else access & _ON_FILES) + kernel.words(descriptor, size=4)
        kernel.call("landlock_add_rule", ruleset, 1, rule, 0)
        os.close(descriptor)
    kernel.call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
