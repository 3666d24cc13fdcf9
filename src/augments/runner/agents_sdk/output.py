"""Check a final answer or a call's arguments against a schema, and say what is wrong in words a model can act on."""

import json
from typing import Any

import agents
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter, ValidationError
from referencing import Registry

from augments.core.errors import ModelError, ToolError
from augments.core.events import Item, text_of


class InvalidAnswer(Exception):
    def __init__(self, problem: str, schema: dict[str, Any]) -> None:
        super().__init__(problem)
        self.advice = f"That answer is not valid: {problem}\nReply with only JSON that fits: {json.dumps(schema)}"


def parse_answer(reply: list[Item], schema: agents.AgentOutputSchemaBase | None) -> Any:
    """The value of the reply's last message."""
    message = next((item for item in reversed(reply) if item["type"] == "message"), {})
    if refusal := "".join(part.get("refusal") or "" for part in message.get("content", ())):
        raise ModelError(str(agents.ModelRefusalError(refusal)))
    if schema is None or schema.is_plain_text():
        return text_of(message)
    try:
        return schema.validate_json(text_of(message))
    except agents.ModelBehaviorError as error:
        raise InvalidAnswer(str(error), schema.json_schema()) from error


def output_schema(output_type: Any) -> agents.AgentOutputSchemaBase | None:
    if output_type is None or output_type is str:
        return None
    if isinstance(output_type, agents.AgentOutputSchemaBase):
        return output_type
    if isinstance(output_type, dict):
        return _FromJsonSchema(output_type)
    try:
        return _FromType(output_type)
    except agents.UserError:  # it has no strict form, as with a dict
        return _FromType(output_type, strict_json_schema=False)


class _FromType(agents.AgentOutputSchema):
    def validate_json(self, json_str: str) -> Any:
        """Validate the answer, and put the cause in the error. openai-agents omits it, but the model needs it."""
        try:
            return super().validate_json(json_str)
        except agents.ModelBehaviorError:
            _FromJsonSchema(self.json_schema()).validate_json(json_str)
        try:
            TypeAdapter(self.output_type).validate_json(json_str)
        except ValidationError as error:
            raise agents.ModelBehaviorError("; ".join(problem["msg"] for problem in error.errors())) from None
        raise agents.ModelBehaviorError("it does not fit the schema")


class _FromJsonSchema(agents.AgentOutputSchemaBase):
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return "answer"

    def json_schema(self) -> dict[str, Any]:
        return self._schema

    def is_strict_json_schema(self) -> bool:
        return False

    def validate_json(self, json_str: str) -> Any:
        try:
            value = json.loads(json_str)
        except (ValueError, RecursionError) as error:
            raise agents.ModelBehaviorError(f"it is not JSON: {error}") from None
        if problems := schema_problems(self._schema, value):
            raise agents.ModelBehaviorError(problems)
        return value


def check_arguments(tool: str, schema: dict[str, Any], arguments: dict[str, Any]) -> None:
    if problems := schema_problems(schema, arguments, lenient=True):
        raise ToolError(f"bad arguments for {tool}: {problems}")


def schema_problems(schema: dict[str, Any], value: Any, *, lenient: bool = False) -> str:
    """What is wrong with a value. With `lenient`, a key that has a default or may be null can be left out."""
    problems = []
    error: Any
    for error in Draft202012Validator(schema, registry=Registry()).iter_errors(value):  # no $ref is ever fetched
        message = error.message
        if lenient and error.validator == "required":
            keys = error.schema.get("properties", {})
            missing = [k for k in error.validator_value if k not in error.instance and not _optional(keys.get(k))]
            if not missing:
                continue
            message = f"missing {', '.join(map(repr, missing))}"
        problems.append(f"{'.'.join(map(str, error.absolute_path))}: {message}".removeprefix(": ")[:300])
    return "; ".join([*dict.fromkeys(problems)][:10])


def _optional(schema: Any) -> bool:
    return isinstance(schema, dict) and ("default" in schema or {"type": "null"} in schema.get("anyOf", ()))
