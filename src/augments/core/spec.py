"""The base of everything that a user declares, and the field types that go with it."""

import ast
import inspect
import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from augments.core.errors import unknown

Loc = tuple[int | str, ...]
"""The keys and indexes that lead to a value."""


@cache
def _field_docstrings(kind: type) -> dict[str, str]:
    if not issubclass(kind, Spec):
        return {}
    try:
        lines = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body  # type: ignore[attr-defined]
    except (OSError, TypeError, SyntaxError):  # it has no source
        return {}
    return {
        ast.unparse(line.target): inspect.cleandoc(after.value.value)
        for line, after in pairwise(lines)
        if isinstance(line, ast.AnnAssign) and isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
        if isinstance(after.value.value, str)
    }


def _describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Use field docstrings as schema descriptions. Pydantic would read them at import: a quarter of startup time."""
    docstrings = {name: text for base in reversed(model.__mro__) for name, text in _field_docstrings(base).items()}
    for name, field in model.model_fields.items():
        if name in docstrings and (key := field.alias or name) in schema["properties"]:
            schema["properties"][key].setdefault("description", docstrings[name])


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass

    class _Validating(ModelMetaclass):
        """Stops mypy from requiring the stored types: callers may pass a list for a tuple, or a string for a path."""

else:
    _Validating = type(BaseModel)


class Spec(BaseModel, metaclass=_Validating):
    """Frozen data that is the same whether it came from Python, YAML or JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, json_schema_extra=_describe_fields)

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_keys(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(data)
        except ValidationError as error:
            problems = error.errors()
            unknown_keys = [p for p in problems if p["type"] == "extra_forbidden" and len(p["loc"]) == 1]
            if not unknown_keys:
                raise
        for problem in unknown_keys:
            problem["msg"] = unknown("key", problem["loc"][0], cls.model_fields)
        raise ValidationError.from_exception_data(
            cls.__name__,
            # The value of a misspelt key may be a secret, and Pydantic would quote it.
            [problem_at(p["loc"], p["msg"], "..." if p in unknown_keys else p["input"], p["type"]) for p in problems],
        ) from None

    def __eq__(self, other: object) -> bool:
        # Pydantic would also compare private attributes, which hold live state.
        return type(other) is type(self) and self.__dict__ == other.__dict__

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, validated as a new one would be."""
        return type(self)(**{**{name: getattr(self, name) for name in self.model_fields_set}, **changes})


def problem_at(loc: tuple[int | str, ...], message: str, value: Any, kind: str = "invalid") -> InitErrorDetails:
    """One line of a `ValidationError`, for a validator that knows which key is at fault."""
    return {"type": PydanticCustomError(kind, "{message}", {"message": message}), "loc": loc, "input": value}


@dataclass(frozen=True)
class Safe:
    """Marks a field that an untrusted agent file may set: `Annotated[int, Safe()]`.

    A safe field reaches nothing but the sandbox and the file's own folder. The models and paths
    inside its value are still checked one by one. `unless` picks out values that do need trust.
    """

    unless: Callable[[Any], object] | None = None


def anchor(path: Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    folder = (info.context or {}).get("folder", "")
    return Path(os.path.abspath(os.path.join(folder, os.path.expanduser(path))))


def relate(path: Path, info: SerializationInfo) -> str:
    folder = (info.context or {}).get("folder")
    if folder is None or os.path.commonpath([folder, path]) == os.sep:
        return str(path)
    return os.path.relpath(path, folder)


HostPath = Annotated[Path, AfterValidator(anchor), PlainSerializer(relate, when_used="json")]
"""An absolute path on the host. In a file it is written relative to that file."""
