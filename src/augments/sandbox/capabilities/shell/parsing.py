"""Find the programs that a shell line would run, as far as can be told without running it."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from augments.core.errors import ToolError

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Argv = list[str]

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "fish"}
_MAX_DEPTH = 16
# The grammar misses what follows `<<EOF;`, and backticks in a here-document.
_AFTER_DELIMITER = re.compile(r"""(<<-?\s*['"]?\w+['"]?)\s*;""")
_QUOTED_DELIMITER = re.compile(r"""\d*<<-?\s*['"\\]""")

# Programs that run another: their short options that take a value, and how many operands come first.
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "builtin", "busybox", "command", "unbuffer", "coproc", "!"), ("", 0)),
    "sudo": ("ugCDhpRrtTU", 0),
    "doas": ("uC", 0),
    "env": ("uC", 0),
    "exec": ("a", 0),
    "time": ("fo", 0),
    "nice": ("n", 0),
    "ionice": ("cnp", 0),
    "stdbuf": ("ioe", 0),
    "xargs": ("adEILnPs", 0),
    "watch": ("n", 0),
    "strace": ("eops", 0),
    "timeout": ("sk", 1),
    "flock": ("wE", 1),
    "chroot": ("", 1),
    "taskset": ("", 1),
}
_LONG_WITH_VALUE = re.compile(r"--(user|group|chdir|unset|signal|kill-after|adjustment|max-args|max-procs|interval)")


@cache
def _language() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def programs(line: str, depth: int = 0) -> Iterator[Argv]:
    """Yield each command's words, without quotes or the program's folder. Variables and globs are not expanded."""
    from tree_sitter import Parser

    if depth > _MAX_DEPTH:
        raise ToolError("this command nests shells too deeply to be checked")
    # The grammar splits a word at a line continuation, and a comment has none, so parse both versions.
    readings = dict.fromkeys([line.replace("\\\n", ""), _AFTER_DELIMITER.sub(r"\1 &&", line)])
    pending = [Parser(_language()).parse(text.encode(errors="replace")).root_node for text in readings]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        if node.type == "heredoc_body" and node.parent and not _QUOTED_DELIMITER.match(_text(node.parent)):
            for script in re.findall(r"(?<!\\)`([^`]*)`", _text(node)):
                yield from programs(script, depth + 1)
        if node.type == "command":
            for argv in _unwrapped(_words(node), depth):
                yield argv
                for script in _piped_in(node) if reads_commands(argv) else ():
                    yield from programs(script, depth + 1)


def reads_commands(argv: Argv) -> bool:
    """Whether this is a shell that takes its commands from stdin."""
    return argv[0] in SHELLS and _script(argv) is None


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: "Node") -> str:
    if node.type in ("command_name", "concatenation"):
        return "".join(map(_word, node.children))
    text = _text(node)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "ansi_c_string":
        return text[2:-1].encode().decode("unicode_escape", "replace")
    if node.type == "string":
        return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
    return re.sub(r"\\(.)", r"\1", text) if node.type == "word" else text


def _redirects(command: "Node") -> list["Node"]:
    """The grammar attaches redirects to the statement that the command ends, which may be a list or a pipeline."""
    found, node = command.children_by_field_name("redirect"), command
    while (
        (above := node.parent) and above.type in ("list", "pipeline", "negated_command") and node.next_sibling is None
    ):
        node = above
    return found + (above.children_by_field_name("redirect") if above and above.type == "redirected_statement" else [])


def _words(command: "Node") -> Argv:
    nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
    for redirect in _redirects(command):  # in `git >log push`, the grammar parses `push` as a second file
        nodes += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
    return [_word(node) for node in nodes]


def _piped_in(command: "Node") -> Iterator[str]:
    """The text that a here-document, a here-string or an `echo` gives to a command's stdin."""
    sources = _redirects(command)
    if (above := command.parent) and above.type == "pipeline":
        sources += [node for node in (command.prev_named_sibling, above.parent) if node]
    for source in sources:
        if source.type == "herestring_redirect":
            yield _word(source.children[-1])
        elif source.type == "heredoc_redirect":
            yield from (_text(child) for child in source.children if child.type == "heredoc_body")
        elif source.type == "command" and (words := _words(source))[:1] in (["echo"], ["printf"]):
            printed = (word for word in words[1:] if not re.fullmatch(r"-[neE]+|%s(\\n)?", word))
            yield " ".join(printed).replace("\\n", "\n")


def _script(argv: Argv) -> str | None:
    """What follows `-c`."""
    flags = (at for at, word in enumerate(argv) if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*|--command", word))
    return next((word for word in argv[next(flags, len(argv)) + 1 :] if not word.startswith("-")), None)


def _unwrapped(argv: Argv, depth: int) -> Iterator[Argv]:
    while argv:
        argv = [argv[0].rpartition("/")[2], *argv[1:]]
        yield argv
        for script in _scripts(argv):
            yield from programs(script, depth + 1)
        if argv[0] == "find":
            starts = [at + 1 for at, word in enumerate(argv) if word in ("-exec", "-execdir", "-ok", "-okdir")]
            for start, end in zip(starts, [*starts[1:], len(argv)], strict=False):
                yield from _unwrapped(argv[start:end], depth + 1)
        looks_up = argv[0] == "command" and argv[1:2] in (["-v"], ["-V"])
        argv = _operands(argv) if argv[0] in _WRAPPERS and not looks_up else []


def _scripts(argv: Argv) -> list[str]:
    """The arguments that this program hands to a shell."""
    if argv[0] in ("eval", "watch"):
        return [" ".join(argv[1:] if argv[0] == "eval" else _operands(argv))]
    if argv[0] == "trap":
        return argv[1:2]
    if argv[0] == "env":
        return [" ".join(argv[at + 1 :]) for at, word in enumerate(argv[:3]) if word in ("-S", "--split-string")]
    return [script] if argv[0] in {*SHELLS, "su", "flock", "script"} and (script := _script(argv)) else []


def _operands(argv: Argv) -> Argv:
    valued, leading = _WRAPPERS[argv[0]]
    at = 1
    while at < len(argv) and (argv[at].startswith("-") or re.match(r"\w+=", argv[at])):
        at += 2 if _takes_value(argv[at], valued) else 1
    return argv[at + leading :]


def _takes_value(option: str, valued: str) -> bool:
    """Whether the next word is its value. In `-uroot`, the value is part of the option."""
    if short := re.fullmatch(r"-([a-zA-Z]*)([a-zA-Z])", option):
        return short[2] in valued and set(short[1]).isdisjoint(valued)
    return bool(_LONG_WITH_VALUE.fullmatch(option))
