"""Turn a typed function into a tool."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_type_hints, overload

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, create_model

from augments.core.errors import ConfigError, ToolError, unknown
from augments.core.tasks import maybe_await, on_own_thread
from augments.core.tools import CapabilityResult, Effect, Tool, ToolCall
from augments.sandbox.session.session import SandboxSession


@dataclass(frozen=True)
class ToolContext:
    """A parameter of this type is filled in by the run. The model sees neither it nor `info`."""

    session: SandboxSession
    """The sandbox of the run."""
    info: Any
    """What the caller passed as `info=`."""
    call: ToolCall
    """This call, with its id and its arguments as the model gave them."""
    state: dict[str, Any]
    """The same as a hook's `Moment.state`."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """A sync tool runs on a thread, which cannot be stopped, so a long one should watch this."""


RUNNING: ContextVar[ToolContext] = ContextVar("running")
Resources = Callable[[dict[str, Any]], Iterable[str]]


class TypedTool(Tool[Any]):
    """What `@tool` makes. Calling it calls the function itself, with no gate."""

    def __init__(
        self, function: Callable[..., Any], name: str | None, effect: Effect, resources: Resources | None
    ) -> None:
        inner = function.func if isinstance(function, partial) else function
        self.name, self.description = name or getattr(inner, "__name__", ""), inspect.getdoc(inner) or ""
        if not inspect.isroutine(inner):
            raise ConfigError(f"@tool takes a function, not {function!r:.40}; a name is given as name=")
        if effect not in list(Effect):
            raise ConfigError(unknown("effect", effect, map(str, Effect)))
        self.effect, self._function, self._resources = Effect(effect), function, resources
        try:
            self._read_signature(get_type_hints(inner, include_extras=True))
        except (NameError, PydanticUserError) as error:
            raise ConfigError(f"the tool {self.name} has a type that cannot be used: {error}") from error

    def _read_signature(self, hints: dict[str, Any]) -> None:
        fixed = self._function.keywords if isinstance(self._function, partial) else {}
        given = {name: p for name, p in inspect.signature(self._function).parameters.items() if name not in fixed}
        self._contexts = [name for name in given if hints.get(name) in (ToolContext, ToolContext | None)]
        fields: dict[str, Any] = {}
        for name, parameter in given.items():
            if name not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(f"the tool {self.name} needs {name!r} to be a named parameter with a type")
            if name in self._contexts:
                continue
            if name.startswith("_") or name == "model_config":
                raise ConfigError(f"the tool {self.name} cannot have a parameter named {name!r}; rename it")
            fields[name] = hints[name], ... if parameter.default is parameter.empty else parameter.default
        self.parameters = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
        returns = hints.get("return", Any)
        self._output: TypeAdapter[Any] = TypeAdapter(Any if returns is CapabilityResult else returns)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._function(*arguments, **named)

    def resources(self, arguments: Any) -> tuple[str, ...]:
        touched = self._resources(dict(arguments)) if self._resources else ()
        return (touched,) if isinstance(touched, str) else tuple(touched)

    async def run(self, arguments: Any, call: ToolCall) -> Any:
        context = RUNNING.get()
        given = dict(arguments) | dict.fromkeys(self._contexts, context)
        try:
            is_async = inspect.iscoroutinefunction(self._function)
            output = await maybe_await(
                self._function(**given) if is_async else await on_own_thread(partial(self._function, **given))
            )
        except asyncio.CancelledError:
            context.cancelled.set()
            raise
        except SystemExit as ending:
            raise ToolError(f"{self.name} called exit({ending.code!r})") from None
        try:
            return output if isinstance(output, CapabilityResult) else self._output.validate_python(output)
        except ValidationError as error:
            raise ToolError(f"{self.name} ran, but its result is not of its type: {error.errors()[0]['msg']}") from None


@overload
def tool(function: Callable[..., Any], /) -> TypedTool: ...
@overload
def tool(
    *, name: str | None = None, effect: Effect | str = Effect.EXTERNAL, resources: Resources | None = None
) -> Callable[[Callable[..., Any]], TypedTool]: ...
def tool(function: Any = None, /, *, name: Any = None, effect: Any = Effect.EXTERNAL, resources: Any = None) -> Any:
    """Make a typed function a tool. Its arguments and its result are validated, and its docstring describes it.

    `resources` takes the arguments and returns what the call touches. A sync function runs on a thread.
    """
    make = partial(TypedTool, name=name, effect=effect, resources=resources)
    return make(function) if function else make
