"""A capability that is only a list of its parts."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PrivateAttr, TypeAdapter, ValidationError

from augments.core.errors import ConfigError
from augments.core.hooks import Hook
from augments.core.spec import Safe
from augments.core.tools import Effect
from augments.sandbox.capabilities.authoring.parts import Hooks, Tools, effects_of
from augments.sandbox.capabilities.authoring.references import import_reference
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.workspace.manifest import Manifest


class CustomCapability(SandboxCapability):
    """Instructions, tools and hooks of your own."""

    # The fields use aliases, because methods already have their public names.
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    type: Literal["custom"] = "custom"
    own_instructions: Annotated[str, Safe()] = Field(default="", alias="instructions")
    """A part of the prompt."""
    own_tools: Tools = Field(default=(), alias="tools")
    """Each a `module:name`, or a subagent. In Python, also the object itself."""
    own_hooks: Hooks = Field(default=(), alias="hooks")
    """Each a `module:name`. In Python, also the hook itself."""
    own_effects: Annotated[tuple[Effect, ...] | None, Safe()] = Field(default=None, alias="effects")
    """The upper limit on its tools' effects, including tools that hooks add. Defaults to what `tools` declare."""

    _resolved: tuple[Sequence[Any], Sequence[Hook]] = PrivateAttr(default=((), ()))

    def effects(self) -> set[Effect]:
        listed = self.own_effects
        return {effect for tool in self.own_tools for effect in effects_of(tool)} if listed is None else set(listed)

    def known_tools(self) -> Sequence[str]:
        return [tool.name for tool in self.own_tools if not isinstance(tool, str)]

    def describe(self) -> dict[str, Any]:
        hooks = [
            {"at": None, "scope": None, "reference": h} if isinstance(h, str) else {"at": h.at, "scope": h.scope}
            for h in self.own_hooks
        ]
        return {
            "instructions": self.own_instructions,
            "tools": [getattr(t, "name", t) for t in self.own_tools],
            "hooks": hooks,
        }

    async def initialize(self) -> None:
        file = self.context.services.agent_file

        def imported(parts: Sequence[Any]) -> list[Any]:
            return [import_reference(part, file and file.parent) if isinstance(part, str) else part for part in parts]

        self._resolved = imported(self.own_tools), imported(self.own_hooks)
        if any(isinstance(part, str) for part in (*self.own_tools, *self.own_hooks)):  # the rest were checked before
            try:
                self._resolved = TypeAdapter(tuple[Tools, Hooks]).validate_python(self._resolved)
            except ValidationError as error:
                raise ConfigError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None

    def tools(self) -> Sequence[Any]:
        return self._resolved[0]

    def hooks(self) -> Sequence[Hook]:
        return self._resolved[1]

    async def instructions(self, manifest: Manifest) -> str:
        return self.own_instructions
