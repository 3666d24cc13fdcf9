"""The system prompt."""

from augments.agent.settings import OWN
from augments.core.text import encodable
from augments.runner import surroundings
from augments.runner.agents_md import AgentsMd
from augments.runner.clones import Clones
from augments.runner.state import RunState
from augments.sandbox.workspace.manifest import Manifest

_BY_MODE = {
    "ask": "You may only read. Answer without changing anything.",
    "plan": "The workspace is read-only. Investigate, then give a plan.",
}
_GUIDANCE = (
    "You work unattended: do not wait for answers, make reasonable choices, and go on until the task is done. "
    "Read the code before you change it, follow its conventions, and change only what the task needs. "
    "Check your work with the project's own tests or build. "
    "End by saying what you did, what you checked, and what is left."
)
_WORKSPACE_TOOLS = ("shell", "filesystem", "sandbox_tools")


class Prompt:
    def __init__(self, state: RunState, clones: Clones, manifest: Manifest) -> None:
        self._state, self._clones, self._manifest = state, clones, manifest
        self.agents_md = AgentsMd(state) if state.agent.agents_md else None
        self._in_workspace = next(
            (c.id for c in reversed(state.agent.capabilities) if c.type in _WORKSPACE_TOOLS), None
        )
        """The last capability with tools for the workspace. The model's surroundings follow its instructions."""
        self.fixed: dict[str, str] = {}
        """The parts that were looked up at the start. A resumed run gets them back."""
        self._raw = self._redacted = ""

    async def look_around(self) -> None:
        state = self._state
        if self.agents_md and "project" not in self.fixed:
            self.fixed["project"] = encodable(state.redact(await self.agents_md.read()))
        if self._in_workspace and self.fixed.get("place") != (place := self._place()):
            # Leases may keep some files from the model, and their names with them.
            with_files = all(each.agent.policy.leases is None for each in state.lineage())
            text = await surroundings.describe(state.session, with_files)
            self.fixed |= {"place": place, "environment": encodable(state.redact(text))}

    def _place(self) -> str:
        """A run that is resumed on another backend, or at another path, is told anew."""
        return f"{self._state.session.enforcement.backend} {self._state.session.cwd}"

    async def text(self) -> str:
        """As it stands now."""
        await self.look_around()
        state, parts = self._state, list[str | None]()
        for id in self._clones.by_id:
            parts += await self._clones.instructions(id, self._manifest)
            if id == OWN:
                parts += [_BY_MODE.get(state.mode), self.fixed["project"] if self.agents_md else None]
            elif id == self._in_workspace:
                guided = state.agent.guidance and state.mode == "agent"
                parts += [_GUIDANCE if guided else None, self.fixed["environment"]]
        text = "\n\n".join(part.strip() for part in parts if part and part.strip())
        if text != self._raw:
            self._raw, self._redacted = text, encodable(state.redact(text))
        return self._redacted
