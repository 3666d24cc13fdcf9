"""What a sandbox is to have of the host, and how to tell the user of it."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from augments.sandbox.backends.local.policy import is_under
from augments.sandbox.session.health import Check

OTHER = "other programs"
"""Stands for the toolchain of what the table does not know."""


class Wanted(NamedTuple):
    """The sandbox's settings of these names."""

    toolchains: bool
    read_paths: Sequence[Path]
    cache_paths: Sequence[Path]


class Location(NamedTuple):
    actual: str
    usual: str
    """Where it is if no variable says otherwise, starting with `~`."""


@dataclass
class Lent:
    """Paths are the host's, with links resolved."""

    toolchains: bool
    shown: dict[str, str] = field(default_factory=dict)
    """What is shown read-only, each with its toolchain's name. So are `caches`."""
    caches: dict[str, str] = field(default_factory=dict)
    read_only_caches: set[str] = field(default_factory=set)
    """Those of the caches that are of use even where they cannot be written."""
    covered: dict[str, str | None] = field(default_factory=dict)
    """The secrets among all that, each with the text that stands in for it, or None for a folder."""
    links: dict[str, str] = field(default_factory=dict)
    usual: dict[str, str] = field(default_factory=dict)
    """For a sandbox whose home is elsewhere: the paths from `~` at which tools look, and what they should find."""
    settings: dict[Location, str] = field(default_factory=dict)
    """Files to write, each with its text."""
    additions: list[tuple[Location, str, Location]] = field(default_factory=list)
    environment: dict[str, Location] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """The host's variables that name a folder for a tool's own files."""
    variables: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    withheld: dict[str, str] = field(default_factory=dict)
    """Why a folder on the PATH, a program or a file of settings is not lent."""

    def describe(self, unusable: Collection[str]) -> Iterator[Check]:
        """What each toolchain has inside, and what was left out. `unusable` are the caches that start empty."""
        lines = defaultdict[str, list[str]](list)
        if not self.toolchains:
            yield Check("toolchains", False, "not lent, since sandbox.toolchains is false", required=False)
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
            yield Check("not lent", False, f"{path}: it takes an overlay, so it starts empty", required=False)
        for path, why in self.withheld.items():
            yield Check("not lent", False, f"{path}: {why}", required=False)

    def setting_for(self, program: str) -> str:
        """What would bring in a program that the host has at this path."""
        if not self.toolchains:
            return "`sandbox.toolchains: true` brings it in"
        folders = dict.fromkeys(os.path.dirname(path) for path in (program, os.path.realpath(program)))
        why = self.withheld.get(program) or self.withheld.get(os.path.dirname(program))
        home = os.path.realpath(os.path.expanduser("~"))
        if any(is_under(home, os.path.realpath(folder)) for folder in folders):
            return "your home is never lent, so move it to a folder of its own on the PATH, such as ~/bin"
        advice = f"`sandbox.read_paths: [{', '.join(f for f in folders if not f.startswith('/usr/'))}]` brings it in"
        return f"it is not lent, since {why}; {advice}" if why else advice


def _by_folder(paths: list[str]) -> Iterator[str]:
    """Such as `/opt/jdk/{bin, lib}`."""
    names = defaultdict[str, list[str]](list)
    for folder, name in map(os.path.split, sorted(paths)):
        names[folder].append(name)
    for folder, inner in names.items():
        yield f"{folder}/{{{', '.join(inner)}}}" if inner[1:] else f"{folder}/{inner[0]}"
