"""The tool that applies a patch. All of its files change, or none."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from augments.core.errors import ToolError
from augments.core.spec import Spec
from augments.core.tasks import to_thread
from augments.core.text import decode
from augments.core.tools import CapabilityResult, ToolCall
from augments.patch.patch import Patch, parse_patch
from augments.patch.tree import FileState
from augments.sandbox.capabilities.filesystem.writing import WritingTool

_Before = Mapping[str, FileState]
_After = Mapping[str, FileState | None]


class _Patch(Spec):
    patch: str


class SandboxApplyPatchTool(WritingTool):
    """`apply_patch`: takes a unified diff or a `*** Begin Patch` envelope. All files change, or none."""

    name = "apply_patch"
    description = (
        "Add, change, move or delete files with a unified diff, or with a `*** Begin Patch` envelope. "
        "Give a few unchanged lines around each change. All files change, or none."
    )
    parameters = _Patch

    def validate(self, arguments: dict[str, Any]) -> Patch:
        return parse_patch(super().validate(arguments).patch)

    def resources(self, arguments: Patch) -> tuple[str, ...]:
        return tuple(map(self._resource, arguments.paths))

    async def real_resources(self, arguments: Patch) -> tuple[str, ...]:
        existing = set()
        for path in arguments.paths:
            with suppress(OSError):
                if (await self._files.stat(path)).kind != "dir":
                    existing.add(path)
        # Deleting or moving a link changes the link, and an edit changes the link's target.
        named = arguments.touched(existing)
        folders = [posixpath.split(self._relative(path)) for path in named]
        places = [f"{await self._files.resolve(folder)}/{name}" for folder, name in folders]
        return tuple(dict.fromkeys(map(self._resource, places + [await self._files.resolve(path) for path in named])))

    async def preview(self, arguments: Patch) -> str | None:
        try:
            before = (await self._load(arguments.paths))[0]
            after = await to_thread(arguments.apply, before)
        except (OSError, ToolError):  # it may fit once an earlier call has run
            return None
        old = {path: state.content for path, state in before.items()}
        new = {path: decode(state.content, "replace") if state else "" for path, state in sorted(after.items())}
        diffs = [self._diff(path, old.get(path, b""), text) for path, text in new.items()]
        same_modes = all(s.executable == (p in before and before[p].executable) for p, s in after.items() if s)
        return "\n".join(diffs) if all(diffs) and same_modes else None  # else only the patch itself shows it all

    async def run(self, arguments: Patch, call: ToolCall) -> CapabilityResult:
        before, places = await self._load(arguments.paths)
        if "[REDACTED" in (text := call.arguments["patch"]):
            arguments = parse_patch(self._unmasked(text, *(state.content for state in before.values())))
        after = await to_thread(arguments.apply, before)
        self._refuse_two_names(after, places)
        await self._refuse_lost_links(arguments, before, after)
        contents = {path: state.content if state else None for path, state in after.items()}
        await self._write(contents, await self._modes(arguments, before, after))
        kinds = {path: _kind(path, before, after) for path in sorted(after)}
        summary = "\n".join(f"{kind} {path}" for path, kind in kinds.items())
        summary = summary or "The files already were as the patch leaves them."
        return CapabilityResult(True, summary, metadata={"files": kinds})

    def _refuse_two_names(self, after: _After, places: Mapping[str, str]) -> None:
        names: dict[str, str] = {}
        for path in after:
            if (other := names.setdefault(places.get(path) or self._absolute(path), path)) != path:
                raise ToolError(f"{other} and {path} are the same file; use one name for it")

    async def _refuse_lost_links(self, patch: Patch, before: _Before, after: _After) -> None:
        """Edits follow a link. Refuse to overwrite or move one, because it would stop being a link."""
        added = [path for path, state in after.items() if state and path not in before]
        if not added:
            return
        moved = [patch.origins[path] for path in added if path in patch.origins]
        kinds = await self._files.list({posixpath.dirname(self._relative(path)) or "." for path in added + moved})
        for path in added + moved:
            if kinds.get(self._relative(path)) == "link":
                raise ToolError(f"{path} is a link, which a patch can neither replace nor move; use a command")

    async def _modes(self, patch: Patch, before: _Before, after: _After) -> dict[str, bool | int]:
        """A file that is moved or copied keeps all of its mode, so that a private one stays private."""
        modes: dict[str, bool | int] = {path: state.executable for path, state in after.items() if state}
        for target, source in patch.origins.items():
            if source in before and modes.get(target) == before[source].executable:
                modes[target] = (await self._files.stat(source)).mode
        return modes

    async def _load(self, paths: tuple[str, ...]) -> tuple[dict[str, FileState], dict[str, str]]:
        """Return the state and the resolved path of each of `paths` that is a file."""
        states, places = {}, {}
        for path in paths:
            try:
                info = await self._files.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if info.kind != "dir":
                states[path], places[path] = (FileState(await self._read(path), bool(info.mode & 0o100)), info.path)
        return states, places


def _kind(path: str, before: _Before, after: _After) -> str:
    return "deleted" if after[path] is None else "modified" if path in before else "added"
