"""What an agent declares."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, WithJsonSchema, field_validator
from pydantic.json_schema import SkipJsonSchema

from augments.core.spec import Safe, Spec
from augments.core.tools import Effect
from augments.models.spec import ModelRef, ModelSettings, is_from_agents
from augments.policy.credentials import CredentialHandle
from augments.policy.leases import Policy
from augments.sandbox.backends import SANDBOXES
from augments.sandbox.backends.local.sandbox import LocalSandbox
from augments.sandbox.capabilities.authoring.custom import CustomCapability
from augments.sandbox.capabilities.authoring.parts import Hooks, Tools
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.registry import CAPABILITIES, Capabilities
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.workspace.manifest import Manifest

OWN = "agent"
"""The id of the capability that has the agent's own instructions, tools, hooks and handoffs."""

Mode = Literal["ask", "plan", "agent"]
Objects = SkipJsonSchema[tuple[Any, ...]]
"""Python objects, which an agent file cannot hold."""

_KINDS = {
    "handoffs": (("Agent", "Handoff"), "an openai-agents Agent or handoff(...)"),
    "input_guardrails": (("InputGuardrail",), "made with openai-agents' @input_guardrail"),
    "output_guardrails": (("OutputGuardrail",), "made with openai-agents' @output_guardrail"),
}


def _broken_references(schema: dict[str, Any]) -> Iterator[str]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    pending = [(root, Registry().resolver_with_root(root))]
    for resource, resolver in pending:
        if isinstance(resource.contents, dict) and "$ref" in resource.contents:
            try:
                resolver.lookup(resource.contents["$ref"])
            except (Unresolvable, ValueError):
                yield resource.contents["$ref"]
        pending += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]


class Budget(Spec):
    """A run that reaches one of these limits stops before its next request, and keeps its changes."""

    turns: Annotated[int, Safe(), Field(gt=0)] = 200
    """The most model replies in a run."""
    tokens: Annotated[int | None, Safe(), Field(gt=0)] = None
    """Input and output, over all requests."""
    cost: Annotated[float | None, Safe(), Field(gt=0)] = None
    """US dollars."""
    retries: Annotated[int, Safe(), Field(ge=0)] = 3
    """How many times hooks may reject an answer and make the model try again."""
    repeats: Annotated[int | None, Safe(), Field(gt=1)] = 6
    """Turns in a row that make the same calls and get the same results. The model is warned after three."""


class AgentSettings(Spec):
    """The base class with the fields of `SandboxAgent`."""

    name: Annotated[str, Safe(), Field(min_length=1)]
    """Identifies the agent in runs, in memories and to other agents."""
    model: Annotated[ModelRef | None, Safe()] = None
    """`provider/model`, a mapping with `name`, or `{script: turns.yaml}`."""
    model_settings: Annotated[ModelSettings, Safe()] = ModelSettings()
    """Temperature, reasoning effort, headers and the like."""
    instructions: Annotated[str, Safe()] = ""
    """The start of the system prompt."""
    agents_md: Annotated[bool, Safe()] = False
    """Whether the model gets the workspace's AGENTS.md files, or in a folder with none, its CLAUDE.md."""
    guidance: Annotated[bool, Safe()] = True
    """Whether an agent with the shell or the file tools is told to work unattended, and to check its work."""
    mode: Annotated[Mode, Safe()] = "agent"
    """`ask` may only read. `plan` may also run commands, in a sandbox forced read-only."""
    sandbox: Annotated[Sandbox, SANDBOXES, Safe()] = LocalSandbox()
    """Where its commands run, and how they are confined."""
    workspace: Annotated[Manifest, Safe()] = Manifest()
    """What the sandbox starts with. By default it is empty."""
    capabilities: Annotated[tuple[Annotated[SandboxCapability, CAPABILITIES], ...], Safe()] = Field(
        default_factory=lambda: tuple(Capabilities.default())
    )
    """Setting this replaces the default list, which has only compaction."""
    policy: Annotated[Policy, Safe()] = Policy()
    """Its leases, and the calls that need approval."""
    credentials: tuple[CredentialHandle, ...] = ()
    """Secrets that it may use but never sees."""
    budget: Annotated[Budget, Safe()] = Budget()
    """When a run stops."""
    output_type: Annotated[Any, Safe(), WithJsonSchema({"type": ["object", "null"]})] = None
    """The shape of the final answer: a JSON Schema, or in Python also a type."""
    tracing: bool = False
    """Whether to use openai-agents' tracing, which by default uploads prompts and tool output to OpenAI."""
    tools: Tools = ()
    """Each tool is a `module:name` or a subagent. In Python it can also be the tool object."""
    hooks: Hooks = ()
    """Each hook is a `module:name`. In Python it can also be a `Hook`."""
    handoffs: Objects = ()
    """openai-agents `Agent`s or handoffs. Their tools pass the gate too."""
    input_guardrails: Objects = ()
    """openai-agents input guardrails. They check the task and each later message, before the model is asked."""
    output_guardrails: Objects = ()
    """openai-agents output guardrails. They check the final answer."""
    allow_ungated: SkipJsonSchema[tuple[str, ...]] = ()
    """The names of tools that may be used though they cannot pass the gate, such as hosted ones."""

    _files: tuple[Path, ...] = PrivateAttr(default=())
    """The agent's file, if any, followed by the scripts, modules and subagent files that it refers to."""

    @field_validator("sandbox", mode="before")
    @classmethod
    def _local_unless_said(cls, value: Any) -> Any:
        return {"type": "local", **value} if isinstance(value, dict) else value

    @field_validator("capabilities")
    @classmethod
    def _distinct(cls, capabilities: tuple[SandboxCapability, ...]) -> tuple[SandboxCapability, ...]:
        if any(capability.id == OWN for capability in capabilities):
            raise ValueError(f"the id {OWN!r} is reserved for the agent's own instructions and tools")
        for name, times in Counter(capability.id for capability in capabilities).items():
            if times > 1:
                raise ValueError(f"{times} capabilities have the id {name!r}; give each an `id` of its own")
        return capabilities

    @field_validator("output_type")
    @classmethod
    def _is_a_shape(cls, value: Any) -> Any:
        if isinstance(value, dict):
            from jsonschema import Draft202012Validator, SchemaError

            try:
                Draft202012Validator.check_schema(value)
            except SchemaError as error:
                raise ValueError(f"this is not a JSON Schema: {error.message}") from None
            if broken := next(_broken_references(value), None):
                raise ValueError(f"the $ref {broken!r} leads to nothing in this schema")
        elif isinstance(value, str | int | float | list):
            raise ValueError("this must be a JSON Schema, such as {type: object, properties: ...}")
        return value

    @field_validator(*_KINDS)
    @classmethod
    def _are_from_agents(cls, values: tuple[Any, ...], info: Any) -> tuple[Any, ...]:
        classes, wanted = _KINDS[info.field_name]
        if not all(is_from_agents(value, *classes) for value in values):
            raise ValueError(f"each must be {wanted}, in Python")
        return values

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, validated as a new one would be."""
        agent = super().replace(**changes)
        agent._files = self._files
        return agent

    @property
    def _all_capabilities(self) -> tuple[SandboxCapability, ...]:
        own = CustomCapability.model_construct(
            id=OWN,
            own_instructions=self.instructions,
            own_tools=self.tools,
            own_hooks=self.hooks,
            own_effects=(Effect.EXTERNAL,) if self.handoffs else None,
        )
        return (own, *self.capabilities)
