"""The host paths and variables to share with a sandbox, and their description for the user."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from augments.sandbox.backends.local.policy import is_under
from augments.sandbox.session.health import Check

OTHER = "other programs"
"""The toolchain name for programs that are not in the table."""


class ShareSettings(NamedTuple):
    """The fields of `LocalSandbox` that control sharing."""

    toolchains: bool
    read_paths: Sequence[Path]
    cache_paths: Sequence[Path]


class Location(NamedTuple):
    actual: str
    usual: str
    """The default location, starting with `~`, when no variable overrides it."""


@dataclass
class SharePlan:
    """What to share. Paths are host paths, with links resolved."""

    toolchains: bool
    shown: dict[str, str] = field(default_factory=dict)
    """Maps each path that is mounted read-only to its toolchain's name. `caches` has the same form."""
    caches: dict[str, str] = field(default_factory=dict)
    read_only_caches: set[str] = field(default_factory=set)
    """The caches that are useful even when they are read-only."""
    masked: dict[str, str | None] = field(default_factory=dict)
    """Maps each secret in the shared paths to its replacement text, or to None for a folder."""
    links: dict[str, str] = field(default_factory=dict)
    usual: dict[str, str] = field(default_factory=dict)
    """Maps each default path under `~` to the real path. Used when the sandbox's home is at another path."""
    settings: dict[Location, str] = field(default_factory=dict)
    """Files to write, each with its text."""
    additions: list[tuple[Location, str, Location]] = field(default_factory=list)
    environment: dict[str, Location] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """The host's variables that name a folder for a tool's own files."""
    variables: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    withheld: dict[str, str] = field(default_factory=dict)
    """Why a folder on the PATH, a program or a settings file is not shared."""

    def describe(self, unusable: Collection[str]) -> Iterator[Check]:
        """Report what is shared for each toolchain, and what is not. `unusable` are the caches that start empty."""
        lines = defaultdict[str, list[str]](list)
        if not self.toolchains:
            yield Check("toolchains", False, "not shared, since sandbox.toolchains is false", required=False)
        for path, name in self.shown.items():
            lines[name].append(path)
        for path, name in self.caches.items():
            if path not in unusable:
                lines[name].append(f"{path} (cache)")
        for name, paths in lines.items():
            advice = ["(if one needs more of its files, list them in sandbox.read_paths)"] if name == OTHER else []
            yield Check(f"lent: {name}", True, "\n".join([*_by_folder(paths), *advice]), required=False)
        if files := sorted(file.actual for file in self.settings):
            yield Check(
                "lent: settings",
                True,
                "\n".join([*files, "(each with only the keys that are known to hold no credential)"]),
                required=False,
            )
        for path in unusable:
            yield Check("not lent", False, f"{path}: it needs an overlay, so it starts empty", required=False)
        for path, why in self.withheld.items():
            yield Check("not lent", False, f"{path}: {why}", required=False)

    def setting_for(self, program: str) -> str:
        """Return advice on how to share the host's program at this path."""
        if not self.toolchains:
            return "`sandbox.toolchains: true` brings it in"
        folders = dict.fromkeys(os.path.dirname(path) for path in (program, os.path.realpath(program)))
        why = self.withheld.get(program) or self.withheld.get(os.path.dirname(program))
        home = os.path.realpath(os.path.expanduser("~"))
        if any(is_under(home, os.path.realpath(folder)) for folder in folders):
            return "your home is never shared, so move it to a folder of its own on the PATH, such as ~/bin"
        advice = f"`sandbox.read_paths: [{', '.join(f for f in folders if not f.startswith('/usr/'))}]` brings it in"
        return f"it is not shared, since {why}; {advice}" if why else advice


def _by_folder(paths: list[str]) -> Iterator[str]:
    """Group paths by folder, as in `/opt/jdk/{bin, lib}`."""
    names = defaultdict[str, list[str]](list)
    for folder, name in map(os.path.split, sorted(paths)):
        names[folder].append(name)
    for folder, inner in names.items():
        yield f"{folder}/{{{', '.join(inner)}}}" if inner[1:] else f"{folder}/{inner[0]}"
