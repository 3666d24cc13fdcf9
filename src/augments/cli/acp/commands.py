"""Handle a prompt: run it as a slash command, or send it to the agent."""

import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from acp import schema

from augments.cli.acp.content import Block, escaped, prose
from augments.cli.acp.prompt import as_message, host_path
from augments.cli.acp.session import Session, StopReason
from augments.cli.acp.transcript import Reply
from augments.core.errors import ApplyError, ConfigError, WorkspaceError, unknown
from augments.core.events import Notice, cost
from augments.core.tasks import on_thread, to_thread
from augments.core.text import counted, first_few
from augments.sandbox.workspace.changes import Change, Changes, has_work
from augments.sandbox.workspace.paths import within

_PATHS_SHOWN = 20


class Command(NamedTuple):
    run: Callable[[Session, str], Awaitable[Sequence[str]]]
    """Takes the command's argument, and returns the lines to show, as plain text."""
    description: str
    hint: str | None = None
    """Describes the argument. None if the command takes none."""


async def handle_prompt(session: Session, blocks: Sequence[Block]) -> StopReason:
    first = blocks[0].text if blocks and isinstance(blocks[0], schema.TextContentBlock) else ""
    word, *rest = first.split(maxsplit=1) or [""]
    is_alone = word[1:].isalpha() and not (rest or blocks[1:])
    if word.startswith("/") and (word[1:] in COMMANDS or is_alone):
        try:
            lines = await _run_command(session, word, "".join([*rest, *map(_as_argument, blocks[1:])]).strip())
        except (ConfigError, WorkspaceError) as error:  # some editors show a protocol error as a crash of the agent
            lines = f"Error: {error}".split("\n  ")
        session.editor.show(Reply("\n\n".join(escaped(session.mask(line)) for line in lines)))
        return "end_turn"
    message, notices = await to_thread(as_message, blocks, session.path_map)
    for notice in notices:
        session.editor.show(Notice(text=notice))
    return await session.send(message)


async def _run_command(session: Session, word: str, argument: str) -> Sequence[str]:
    if not (command := COMMANDS.get(word[1:])):
        raise ConfigError(unknown("command", word, [f"/{name}" for name in COMMANDS]))
    if argument and not command.hint:
        raise ConfigError(f"{word} takes no argument")
    return await command.run(session, argument)


def available_commands() -> schema.AvailableCommandsUpdate:
    listed = [
        {"name": name, "description": command.description, "input": command.hint and {"hint": command.hint}}
        for name, command in COMMANDS.items()
    ]
    return schema.AvailableCommandsUpdate.model_validate({"available_commands": listed})


def _as_argument(block: Block) -> str:
    """Convert a block to text. A mentioned file becomes its path."""
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ResourceContentBlock():
            return host_path(block.uri) or block.uri
        case schema.EmbeddedResourceContentBlock():
            return host_path(block.resource.uri) or block.resource.uri
    raise ConfigError(f"a command takes no {block.type}")


def _paths(session: Session, argument: str) -> list[str] | None:
    """The argument is one path, which may have spaces. It is a host path, or relative to the workspace."""
    inner = session.path_map.in_workspace(argument) if os.path.isabs(argument) and "\0" not in argument else None
    return [inner or argument] if argument else None


def _abbreviated(paths: Sequence[str]) -> str:
    return first_few(paths, _PATHS_SHOWN)


def _left_out(changes: Changes) -> list[str]:
    lines = [why if path == "." else f"{path} is left out: {why}" for path, why in changes.skipped.items()]
    return lines[:_PATHS_SHOWN] + [f"{len(lines) - _PATHS_SHOWN:,} more paths are left out."] * (
        len(lines) > _PATHS_SHOWN
    )


async def _show_files(session: Session, title: str, files: Sequence[Change], status: Any) -> schema.ToolCallStart:
    content = await to_thread(session.views.diffs, files)
    id = f"command_{secrets.token_hex(6)}"
    call = schema.ToolCallStart(tool_call_id=id, title=title, kind="edit", status=status, content=[*content])
    session.editor.show(call)
    return call


async def _diff(session: Session, argument: str) -> list[str]:
    changes = await session.chat.changes()
    if not (files := changes._chosen(_paths(session, argument))):
        return ["No files changed.", *_left_out(changes)]
    await _show_files(session, "Changes in the sandbox", files, "completed")
    risky = [change.path for change in files if change.path in changes.risky]
    review = (
        [f"Review {_abbreviated(risky)}: your machine or your CI may run such files automatically."] if risky else []
    )
    return [f"{counted(len(files), 'file')} changed. /apply writes them to your folder.", *review, *_left_out(changes)]


async def _apply(session: Session, argument: str) -> list[str]:
    changes, paths = await session.chat.changes(), _paths(session, argument)
    if not await to_thread(has_work, changes):
        return ["No files changed.", *_left_out(changes)]
    try:
        planned = await on_thread(partial(changes.apply, paths, dry_run=True))
        # `Changes.risky` omits a file that was applied and then reverted by the agent, but this apply writes it too.
        risky = [Change(*file) for file in planned._written if changes._destination.is_risky(file[0], file[2])]
        safe = {change.path for change in changes}.intersection(planned.paths)
        safe -= {path for path in safe for change in risky if within(change.path, path)}
        choice = await _confirm_risky(session, risky, bool(safe)) if risky else "allow"
        if choice not in ("allow", "others"):
            return ["Nothing was applied."]
        applied = await on_thread(changes.apply, paths if choice == "allow" else sorted(safe))
    except ApplyError as error:
        if any(problem.startswith("conflict") for problem in error.problems.values()):
            return [*str(error).split("\n  "), f"For conflict markers: augments apply {session.chat.run_id} --merge"]
        raise
    done = f"Applied {counted(len(applied.paths), 'file')}: {_abbreviated(applied.paths)}"
    notes = {
        "Merged with your edits": applied.merged,
        "Not applied, as you chose": [change.path for change in risky if choice == "others"],
        "Not applied, since they have no original folder": applied.homeless,
    }
    return [
        done if applied.paths else "Nothing to apply: these changes were applied before.",
        *(f"{what}: {_abbreviated(which)}" for what, which in notes.items() if which),
        *applied.warnings,
        *_left_out(changes),
    ]


async def _confirm_risky(session: Session, risky: Sequence[Change], has_others: bool) -> str | None:
    call = await _show_files(session, f"Apply {counted(len(risky), 'risky file')}", risky, "pending")
    names = ", ".join(change.path for change in risky)  # all of them, also those that get no diff
    content = [prose(f"Your machine or your CI may run these without being asked: {names}"), *(call.content or ())]
    options = [
        schema.PermissionOption(option_id="allow", name="Apply all", kind="allow_once"),
        schema.PermissionOption(option_id="reject", name="Apply nothing", kind="reject_once"),
        *[schema.PermissionOption(option_id="others", name="Apply only the others", kind="reject_once")] * has_others,
    ]
    choice, id = None, call.tool_call_id
    try:
        request = schema.ToolCallUpdate(tool_call_id=id, title=call.title, kind="edit", content=content)
        return (choice := await session.editor.choose(request, options))
    finally:
        outcome: Any = "completed" if choice == "allow" else "failed"
        session.editor.show(schema.ToolCallProgress(tool_call_id=id, status=outcome))


async def _sync(session: Session, _: str) -> list[str]:
    synced = await session.chat.sync()
    notes = {
        "Brought in": synced.paths,
        "Merged with the agent's edits": synced.merged,
        "Your commits are now in": synced.repositories,
    }
    lines = [f"{what}: {_abbreviated(which)}" for what, which in notes.items() if which]
    lines += [f"{path} stays as the agent has it: {why}" for path, why in [*synced.conflicts.items()][:_PATHS_SHOWN]]
    return lines or ["Nothing to bring in."]


async def _compact(session: Session, _: str) -> list[str]:
    return ["The conversation was compacted." if await session.chat.compact() else "Nothing was compacted."]


async def _cost(session: Session, _: str) -> list[str]:
    return [f"{counted(session.chat.usage.requests, 'request')}, {cost(session.chat.usage)}"]


COMMANDS = {
    "diff": Command(_diff, "Show what the agent has changed in its sandbox", "a path, or nothing for all"),
    "apply": Command(_apply, "Write the agent's changes to your folder", "a path, or nothing for all"),
    "sync": Command(_sync, "Bring in what you have changed in your folder"),
    "compact": Command(_compact, "Replace the older part of the conversation with a summary"),
    "cost": Command(_cost, "Show the tokens and the cost so far"),
}
