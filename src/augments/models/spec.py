"""How a model is declared. Importing this does not import openai-agents."""

import dataclasses
import re
import sys
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, GetCoreSchemaHandler, GetJsonSchemaHandler, JsonValue, field_validator, model_validator
from pydantic_core import CoreSchema, core_schema

from augments.core.spec import Safe, Spec
from augments.models.script import ScriptedModel


class Price(Spec):
    """US dollars for a million tokens."""

    input: Annotated[float, Safe(), Field(ge=0)]
    """For input that was not cached."""
    output: Annotated[float, Safe(), Field(ge=0)]
    """For output, reasoning included."""
    cached_input: Annotated[float | None, Safe(), Field(ge=0)] = None
    """For input from the provider's prompt cache. The default is `input`."""
    cache_write: Annotated[float | None, Safe(), Field(ge=0)] = None
    """For input that is written to that cache. The default is `input`."""


class ModelSpec(Spec):
    """A model's name, with its other settings."""

    name: Annotated[str, Safe(), Field(min_length=1)]
    """`provider/model`. With `base_url`, the name exactly as that server knows it."""
    base_url: str | None = None
    """Such as `http://localhost:8000/v1`. It gets no key but the one that `api_key_env` names."""
    api: Annotated[Literal["chat", "responses"] | None, Safe()] = None
    """The default is `responses` for OpenAI and Azure, and `chat` with a `base_url`."""
    provider: str | None = None
    """Whose protocol `base_url` speaks, if not OpenAI's. For example `anthropic`."""
    api_key_env: str | None = None
    """The name of the host variable that holds the key."""
    context_window: Annotated[int | None, Safe(), Field(gt=0)] = None
    """How many input tokens the model accepts."""
    price: Price | None = None
    """For a model whose price is not published."""
    stream: Annotated[bool, Safe()] = True
    """Turn it off for a server that cannot stream."""
    retries: Annotated[int, Safe(), Field(ge=0, le=20)] = 5
    """How often a request is sent again after a 429, a 5xx or a dropped stream."""
    idle_timeout: Annotated[float, Safe(), Field(gt=0)] = 300
    """Seconds of silence after which a stream counts as dropped. The first content may take three times as long."""
    cache: Annotated[bool, Safe()] = True
    """Whether to request prompt caching, from providers that do not cache by default."""

    @field_validator("base_url")
    @classmethod
    def _is_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
                raise ValueError("this must be a URL such as http://localhost:8000/v1")
            if parts.password is not None:
                raise ValueError("keep the password out of the URL; name its variable in api_key_env")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _is_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("this must be the name of a variable, such as MY_API_KEY, and not the key itself")
        return name


class Reasoning(Spec):
    """For a model that reasons."""

    effort: Annotated[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None, Safe()] = None
    """How much it reasons. Not every model takes every level."""
    summary: Annotated[Literal["auto", "concise", "detailed"] | None, Safe()] = None
    """How much of its reasoning it reports."""


class ModelSettings(Spec):
    """Settings for each request. The names are those of openai-agents, whose `ModelSettings` is also accepted."""

    temperature: Annotated[float | None, Safe(), Field(ge=0)] = None
    """Higher is more random."""
    top_p: Annotated[float | None, Safe(), Field(ge=0, le=1)] = None
    """The share of the likeliest tokens that it samples from."""
    frequency_penalty: Annotated[float | None, Safe()] = None
    """Penalises tokens by how often they have appeared."""
    presence_penalty: Annotated[float | None, Safe()] = None
    """Penalises tokens that have appeared at all."""
    max_tokens: Annotated[int | None, Safe(), Field(gt=0)] = None
    """The most tokens in one reply. The default is the most that the model allows."""
    reasoning: Annotated[Reasoning | None, Safe()] = None
    """For a model that reasons."""
    verbosity: Annotated[Literal["low", "medium", "high"] | None, Safe()] = None
    """How long its answers are."""
    tool_choice: Annotated[str | None, Safe()] = None
    """`auto`, `required`, `none` or a tool's name. It applies until a tool has been called."""
    parallel_tool_calls: Annotated[bool | None, Safe()] = None
    """Whether one reply may call several tools."""
    store: Annotated[bool | None, Safe(unless=bool)] = None
    """Whether the provider keeps the reply."""
    include_usage: Annotated[bool | None, Safe()] = None
    """Turn it off for a server that rejects `stream_options`."""
    timeout: Annotated[float | None, Safe(), Field(gt=0)] = None
    """Seconds for one attempt at a request."""
    metadata: dict[str, str] | None = None
    """Labels that the provider keeps with each request."""
    extra_headers: dict[str, str] | None = Field(default=None, repr=False)
    """Added to each request's headers."""
    extra_query: dict[str, JsonValue] | None = Field(default=None, repr=False)
    """Added to each request's query."""
    extra_body: dict[str, JsonValue] | None = None
    """Added to each request's body."""
    extra_args: dict[str, JsonValue] | None = None
    """Passed to the provider's client as keyword arguments."""

    @model_validator(mode="before")
    @classmethod
    def _from_openai_agents(cls, value: Any) -> Any:
        if not is_from_agents(value, "ModelSettings"):
            return value
        given = {f.name: held for f in dataclasses.fields(value) if (held := getattr(value, f.name)) is not None}
        return given | ({"reasoning": value.reasoning.model_dump(exclude_none=True)} if value.reasoning else {})


def is_from_agents(value: object, *classes: str) -> bool:
    """`isinstance` for classes of openai-agents, without importing it. False if it has not been imported."""
    agents = sys.modules.get("agents")
    return any(isinstance(value, getattr(agents, name, ())) for name in classes)


class _AnyModel:
    """Picks the form of a model before validating it, so that errors refer only to that form."""

    def _validate(self, value: Any, info: core_schema.ValidationInfo) -> Any:
        if isinstance(value, dict):
            return (ScriptedModel if "script" in value else ModelSpec).model_validate(value, context=info.context)
        if isinstance(value, ModelSpec | ScriptedModel) or is_from_agents(value, "Model"):
            return value
        if isinstance(value, str) and value.strip():
            return value
        raise ValueError("a model is a name such as openai/gpt-5.5, a mapping with `name` or `script`, or a Model")

    def _dump(self, value: Any, info: core_schema.SerializationInfo) -> Any:
        if isinstance(value, Spec):
            return value.model_dump(mode=info.mode, context=info.context, exclude_defaults=info.exclude_defaults)
        return value

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(self._dump, info_arg=True)
        return core_schema.with_info_plain_validator_function(self._validate, serialization=dump)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        forms = (ModelSpec, ScriptedModel)
        for form in forms:
            form.model_rebuild()
        return {"anyOf": [{"type": "string"}, *(handler(form.__pydantic_core_schema__) for form in forms)]}


ModelRef = Annotated[Any, _AnyModel()]
"""A name, a `ModelSpec`, a `ScriptedModel`, or any openai-agents `Model`."""
