"""Distinguish build outputs from the other files that git ignores, which may be private."""

import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress

BUILD_MARKS = ("CMakeCache.txt", "build.ninja", ".rustc_info.json")
"""A folder with one of these was made by CMake, Meson or cargo."""
MAKEFILES = ("Makefile", "makefile", "GNUmakefile")
VERSION_PINS = {"Cargo.lock", "uv.lock", ".tool-versions", ".nvmrc"}
VERSION_PINS |= {f".{tool}-version" for tool in ("python", "node", "ruby", "java")}
"""These are copied even if git ignores them. Otherwise tools would choose and build versions again."""
_SOURCE_MARKS = ("CMakeLists.txt", "meson.build", "Cargo.toml", ".git")
_USUAL_FOLDERS = re.compile(r"[._]?(build|objs?|out|bin|libs?|deps)")
_COMPILED = re.compile(r".+\.(o|a|d|lo|la|Po|Plo|dylib|so(\.\d+)*)")
_GENERATED = re.compile(r"[\w./+-]+\.(h|hh|hpp|inc|c|cc|cpp|s|S)")
_EXECUTABLE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def is_build_folder(names: Container[str]) -> bool:
    """Whether a folder with these names holds only build output. False for an in-source build."""
    return any(mark in names for mark in BUILD_MARKS) and not any(mark in names for mark in _SOURCE_MARKS)


def generated_sources(makefile: bytes) -> list[str]:
    """The sources and headers that a Makefile has a rule to make, from its folder."""
    rules = re.findall(r"(?m)^([^\s:#=][^:#=\n]*):(?!=)", os.fsdecode(makefile))
    return [os.path.normpath(name) for targets in rules for name in targets.split() if _GENERATED.fullmatch(name)]


def is_program(path: str, scripts: bool = False) -> bool:
    """Whether this is a compiled executable, or with `scripts`, also one that starts with `#!`."""
    with suppress(OSError):
        if os.access(path, os.X_OK) and os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                return file.read(4).startswith((*_EXECUTABLE, b"#!") if scripts else _EXECUTABLE)
    return False


def outputs_in(ignored: os.DirEntry[str], by_make: bool, depth: int = 0) -> Iterator[str]:
    """The build outputs at or under an ignored path. Only a folder with a name that builds use is searched."""
    if not ignored.is_dir(follow_symlinks=False):
        if _COMPILED.fullmatch(ignored.name) or (by_make and not ignored.is_symlink() and is_program(ignored.path)):
            yield ignored.path
    elif any(os.path.lexists(f"{ignored.path}/{mark}") for mark in BUILD_MARKS):
        with suppress(OSError):
            yield from [ignored.path] if is_build_folder(os.listdir(ignored.path)) else []
    elif (depth or _USUAL_FOLDERS.fullmatch(ignored.name)) and (by_make or depth < 2):
        with suppress(OSError), os.scandir(ignored.path) as children:
            for child in children:
                if by_make or child.is_dir(follow_symlinks=False):
                    yield from outputs_in(child, by_make, depth + 1)
