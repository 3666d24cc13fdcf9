"""The system prompt."""

from collections.abc import Sequence

from augments.agent.definition import SandboxAgent
from augments.agent.settings import OWN
from augments.core.services import RunServices
from augments.core.text import encodable
from augments.runner.capabilities import BoundCapabilities
from augments.runner.prompt import environment
from augments.runner.prompt.agents_md import AgentsMd
from augments.sandbox.session.session import SandboxSession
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
    """`agents` lists this run's agent, followed by the agents of its ancestor runs."""

    def __init__(
        self,
        agents: Sequence[SandboxAgent],
        session: SandboxSession,
        services: RunServices,
        capabilities: BoundCapabilities,
        manifest: Manifest,
    ) -> None:
        self._agent, self._session, self._redact = agents[0], session, services.redact
        self._capabilities, self._manifest = capabilities, manifest
        self._lists_files = all(agent.policy.leases is None for agent in agents)
        """False if an agent sets leases: they may hide files from the model, so the prompt must not name any."""
        self.agents_md = AgentsMd(session, services) if agents[0].agents_md else None
        self._environment_after = next(
            (c.id for c in reversed(agents[0].capabilities) if c.type in _WORKSPACE_TOOLS), None
        )
        self.fixed: dict[str, str] = {}
        """The parts that are read once, at the start. A resumed run gets them from its checkpoint."""
        self._raw = self._redacted = ""

    async def read_fixed_parts(self) -> None:
        if self.agents_md and "project" not in self.fixed:
            self.fixed["project"] = encodable(self._redact(await self.agents_md.read()))
        place = f"{self._session.enforcement.backend} {self._session.cwd}"  # may differ after a resume
        if self._environment_after and self.fixed.get("place") != place:
            text = await environment.describe(self._session, self._lists_files)
            self.fixed |= {"place": place, "environment": encodable(self._redact(text))}

    async def text(self) -> str:
        await self.read_fixed_parts()
        agent, parts = self._agent, list[str | None]()
        for id in self._capabilities.by_id:
            parts += await self._capabilities.instructions(id, self._manifest)
            if id == OWN:
                parts += [_BY_MODE.get(agent.mode), self.fixed["project"] if self.agents_md else None]
            elif id == self._environment_after:
                parts += [_GUIDANCE if agent.guidance and agent.mode == "agent" else None, self.fixed["environment"]]
        text = "\n\n".join(part.strip() for part in parts if part and part.strip())
        if text != self._raw:
            self._raw, self._redacted = text, encodable(self._redact(text))
        return self._redacted
