"""The settings of the PostgreSQL store. Importing this module does not import the driver."""

import os
import re
from typing import Any, Literal, Self
from urllib.parse import unquote

from pydantic import Field, ModelWrapValidatorHandler, ValidationError, field_validator, model_validator

from augments.core.errors import ConfigError, needing_extra
from augments.core.spec import problem_at
from augments.memory.records import Records
from augments.memory.store import MemoryStore

_PASSWORD = re.compile(r"^[^:]*://[^@/:]*:.*@|(password|secret|scram_\w+_key)\s*=", re.IGNORECASE | re.DOTALL)


class PostgresMemoryStore(MemoryStore):
    """Notes in a PostgreSQL database. It needs the `postgres` extra, and no extension on the server."""

    type: Literal["postgres"] = "postgres"
    url: str | None = Field(default=None, min_length=1, max_length=4000)
    """A connection string with no password, such as `postgresql://agent@db.example.com/team`."""
    url_env: str | None = None
    """The name of the host variable that holds the connection string, which may then have a password."""

    @field_validator("url")
    @classmethod
    def _has_no_password(cls, url: str | None) -> str | None:
        if url is not None:
            if _PASSWORD.search(url) or _PASSWORD.search(unquote(url)):
                raise ValueError("keep the password out of url; put the whole string in a variable, named in url_env")
            if not re.match(r"postgres(ql)?://|\s*\w+\s*=", url):
                raise ValueError("this must be a connection string such as postgresql://agent@db.example.com/team")
        return url

    @field_validator("url_env")
    @classmethod
    def _is_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("this must be the name of a variable, such as MEMORY_URL, and not its value")
        return name

    @model_validator(mode="wrap")
    @classmethod
    def _names_one_server(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        # Pydantic quotes the input of each problem, and any mistaken input here may be a password.
        try:
            store = handler(data)
            if (store.url is None) != (store.url_env is None):
                return store
            problems = [problem_at((), "a postgres store needs either url or url_env", "...")]
        except ValidationError as error:
            problems = [
                problem_at(p["loc"], p["msg"].removeprefix("Value error, "), "...", p["type"]) for p in error.errors()
            ]
        raise ValidationError.from_exception_data(cls.__name__, problems)

    def connect(self) -> Records:
        with needing_extra("postgres", "a PostgreSQL memory store"):
            from augments.memory.postgres_records import PostgresRecords
        if self.url:
            return PostgresRecords(self.url, "url")
        if not (url := os.environ.get(self.url_env or "", "").strip()):
            raise ConfigError(f"the variable {self.url_env} is not set; it should hold a PostgreSQL connection string")
        return PostgresRecords(url, f"the variable {self.url_env}")
