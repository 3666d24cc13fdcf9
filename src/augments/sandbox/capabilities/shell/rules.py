"""Commands that are refused or need approval. This only prevents mistakes: the sandbox is the security boundary."""

import posixpath
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import pairwise

from augments.core.errors import ToolError
from augments.sandbox.capabilities.shell.parsing import Argv, programs, reads_commands

_BLOCKED = ("mkfs", "mkfs.*", "dd")
_ASKED = ("git push", "kubectl delete")
_GIT_OPTIONS_WITH_VALUE = {"-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"}


class Rules:
    def __init__(self, block: Iterable[str] = (), ask: Iterable[str] = ()) -> None:
        self._block = {rule: shlex.split(rule) for rule in (*_BLOCKED, *block)}
        self._ask = {rule: shlex.split(rule) for rule in (*_ASKED, *ask)}

    def screen(self, line: str) -> str | None:
        """Raise for a blocked command. For one that needs approval, return the reason."""
        commands = list(programs(line))
        blocked = ["rm -rf /"] * any(map(_wipes_root, commands)) + _hits(self._block, commands)
        if blocked:
            raise ToolError(f"`{blocked[0]}` is blocked by the shell's rules, so no part of this command was run")
        return ", ".join(f"`{rule}` needs approval" for rule in _hits(self._ask, commands)) or None

    def screen_input(self, command: str, text: str) -> str | None:
        """What is typed into a shell is a command too."""
        return self.screen(text.replace("\r", "\n")) if any(map(reads_commands, programs(command))) else None


def _hits(rules: dict[str, Argv], commands: list[Argv]) -> list[str]:
    return [name for name, rule in rules.items() if any(_matches(rule, argv) for argv in commands)]


def _matches(rule: Argv, argv: Argv) -> bool:
    """A rule's plain words must be the command's first operands. Its options may appear anywhere."""
    if not fnmatchcase(argv[0], rule[0].rpartition("/")[2]):
        return False
    if not all(_has_option(argv, word) for word in rule[1:] if word.startswith("-")):
        return False
    wanted = [word for word in rule[1:] if not word.startswith("-")]
    for previous, word in pairwise(argv):
        if not wanted:
            break
        if word.startswith("-") or (argv[0] == "git" and previous in _GIT_OPTIONS_WITH_VALUE):
            continue
        if fnmatchcase(word, wanted[0]):
            del wanted[0]
        elif argv[0] == "git" or not previous.startswith("-") or "=" in previous:  # else it may be an option's value
            return False
    return not wanted


def _has_option(argv: Argv, option: str) -> bool:
    """Short options count in any order and grouping, so that `-rf` is also `-f -r`."""
    if any(option in (word, word.partition("=")[0]) for word in argv[1:]):
        return True
    letters = {letter for word in argv[1:] if _is_short(word) for letter in word[1:]}
    return _is_short(option) and set(option[1:]) <= letters


def _is_short(word: str) -> bool:
    return word.startswith("-") and not word.startswith("--")


def _wipes_root(argv: Argv) -> bool:
    if argv[0] != "rm" or not any(_has_option(argv, option) for option in ("-r", "-R", "--recursive")):
        return False
    return any(word.startswith("/") and not posixpath.normpath(word).strip("/*") for word in argv[1:])
