"""What a capability is."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, PrivateAttr

from augments.core.errors import CapabilityError
from augments.core.hooks import Hook
from augments.core.services import RunServices
from augments.core.spec import Safe, Spec
from augments.core.tools import Effect
from augments.sandbox.capabilities.cloning import fresh_copy
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import Manifest


@dataclass(frozen=True)
class CapabilityDefinition:
    """What a type of capability is. The default comes from its `type` and its docstring."""

    name: str
    description: str
    """One line."""
    version: str = "1"


@dataclass(frozen=True)
class CapabilityContext:
    """What a bound capability works with."""

    session: SandboxSession
    """The sandbox of the run."""
    services: RunServices
    """Services of the run, such as asking a model a question."""
    session_id: str
    """The session's id."""
    cwd: str
    """Where its commands start, as the sandbox sees it: the top of the workspace, or its `workdir`."""
    environment: Mapping[str, str]
    """The variables that its commands get."""
    user: str
    """The user that its commands run as."""


class SandboxCapability(Spec):
    """Something that an agent can do. A subclass sets `type: Literal["name"] = "name"`.

    Fields are its settings. Keep runtime state in private attributes, since each run binds its own clone.
    """

    type: Annotated[str, Safe()]
    """Which capability this is."""
    id: Annotated[str, Safe(), Field(pattern=r"^[\w.:/-]+$")] = Field(default_factory=lambda data: data.get("type"))
    """Unique in the agent. The default is the type."""

    definition: ClassVar[CapabilityDefinition]
    """Its name, description and version."""
    _context: CapabilityContext | None = PrivateAttr(default=None)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if isinstance(name := cls.model_fields["type"].default, str) and "definition" not in vars(cls):
            cls.definition = CapabilityDefinition(name, inspect.cleandoc(cls.__doc__ or name).partition("\n")[0])
        if "tools" in vars(cls):
            cls.tools = _requiring_bound(cls.tools)  # type: ignore[method-assign]

    def required_capability_types(self) -> set[str]:
        """The types that the agent must also have."""
        return set()

    def effects(self) -> set[Effect]:
        """The effects of its tools. An openai-agents tool declares none, so it gets the strongest of these."""
        return {Effect.EXTERNAL}

    def resources(self) -> Sequence[str]:
        """Patterns of the resources that its tools touch. With `effects`, they form its default lease."""
        return ("*",)

    def known_tools(self) -> Sequence[str]:
        """The names of its tools, as far as they are known without a sandbox."""
        return ()

    def describe(self) -> dict[str, Any]:
        """Keys for its row of the catalog, as far as they are known without a sandbox."""
        try:
            hooks = [{"at": hook.at, "scope": hook.scope} for hook in self.hooks()]
        except CapabilityError:  # its hooks exist only after it is bound
            hooks = []
        return {"tools": list(self.known_tools()), "hooks": hooks}

    def process_manifest(self, manifest: Manifest) -> Manifest:
        """Add to the workspace. Entries added here belong to the session, and stay out of the diff."""
        return manifest

    async def initialize(self) -> None:
        """Called once it is bound, after the capabilities before it."""

    async def dispose(self) -> None:
        """Called in reverse order while the sandbox is still open, also if `initialize` failed."""

    async def save_state(self) -> JsonValue:
        """Return the state to restore on resume. Called after each tool call and turn. It is stored unredacted."""
        return None

    async def restore_state(self, state: Any) -> None:
        """Called after `initialize`, in a resumed run, with the last state that was not None."""

    def tools(self) -> Sequence[Any]:
        """Called on every turn. Each is a `Tool`, or an openai-agents `FunctionTool`."""
        _ = self.context
        return []

    async def instructions(self, manifest: Manifest) -> str | None:
        """Return a part of the prompt. Called on every turn. Change the text only when it is no longer true."""
        return None

    def hooks(self) -> Sequence[Hook]:
        """Code to run before and after the run, a turn or a tool call."""
        return ()

    def clone(self) -> Self:
        """An unbound copy with its own containers and fresh locks, events and semaphores.

        Other objects, such as an application's client, are shared.
        """
        copy: Self = fresh_copy(self)
        copy._context = None
        return copy

    @property
    def context(self) -> CapabilityContext:
        """Its session and services. Until it is bound, this raises `CapabilityError`."""
        if self._context is None:
            raise CapabilityError(
                f"the capability {self.id!r} is not bound to a sandbox session and its user yet; "
                "use the clone that `async with Runner.bind(agent) as bound` returns"
            )
        return self._context

    @property
    def session(self) -> SandboxSession:
        """Short for `context.session`."""
        return self.context.session


def bind_capability(capability: SandboxCapability, session: SandboxSession, services: RunServices) -> None:
    capability._context = CapabilityContext(
        session, services, session.id, session.cwd, session.environment, session.user
    )


def _requiring_bound(tools: Callable[..., Any]) -> Any:
    """Wrap a subclass's `tools` so that it raises a clear error while the capability is unbound."""

    @wraps(tools)
    def checked(self: SandboxCapability) -> Any:
        _ = self.context
        return tools(self)

    return checked


def plain_name(text: str) -> str:
    """Replace the characters that some provider rejects in a tool name. A name may have up to 64 characters."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)
