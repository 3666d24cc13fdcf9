"""A model's turns, written down in advance. It needs no key, and the tools that it calls are real."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, Tag, model_validator

from augments.core.spec import HostPath, Safe, Spec


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _calls(value: Any) -> Any:
    calls: Any = ({call: {}} if isinstance(call, str) else call for call in _as_list(value))
    return [{k: {} if v is None else v for k, v in call.items()} if isinstance(call, dict) else call for call in calls]


_Texts = Annotated[tuple[str, ...], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
_Call = dict[str, dict[str, JsonValue] | str]
_Calls = Annotated[tuple[_Call, ...], BeforeValidator(_calls, json_schema_input_type=str | _Call | list[str | _Call])]


class Turn(Spec):
    """One reply of a scripted model."""

    expect: Annotated[_Texts, Safe()] = ()
    """Text that the last turn's tool results must hold. If they do not, the run fails."""
    say: Annotated[str | dict[str, JsonValue] | None, Safe()] = None
    """The reply. A mapping is sent as JSON, for structured output."""
    call: Annotated[_Calls, Safe()] = ()
    """`{tool: arguments}`, or a list of them. Arguments given as text are sent as they are."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.say is None and not self.call:
            raise ValueError("a turn needs `say` or `call`")
        return self


_Source = Annotated[
    Annotated[HostPath, Tag("file")] | Annotated[tuple[Turn, ...], Tag("turns")],
    Discriminator(lambda value: "turns" if isinstance(value, list | tuple) else "file"),
]


class ScriptedModel(Spec):
    """A model whose turns are written down. It needs no key, and the tools that it calls are real."""

    script: Annotated[_Source, Safe()]
    """A YAML or JSON file with a list of turns, the list itself, or the `.jsonl` log of a run."""
    context_window: Annotated[int | None, Safe(), Field(gt=0)] = None
    """How many input tokens it accepts. For a log, the default is the recorded run's window."""
