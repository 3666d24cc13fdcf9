"""GitHub's replies as typed records. Titles, bodies and names are untrusted text."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Generic, TypeVar

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")


def _names(key: str) -> BeforeValidator:
    return BeforeValidator(
        lambda given: [each.get(key, "") if isinstance(each, dict) else each for each in given or ()]
    )


_Text = Annotated[str, BeforeValidator(lambda given: given or "")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    url: str = Field(validation_alias="html_url")


class Repo(_Record):
    """A repository. `full_name` is OWNER/NAME."""

    id: int
    full_name: str
    description: _Text = ""
    default_branch: str
    private: bool
    archived: bool = False


class Comment(_Record):
    """A comment on an issue or a pull request."""

    id: int
    author: str | None = Field(default=None, validation_alias=AliasPath("user", "login"))
    """None for a deleted account."""
    body: _Text = ""
    created_at: datetime


class Review(_Record):
    """A review of a pull request. `body` is its summary; its inline comments are in threads."""

    id: int
    author: str | None = Field(default=None, validation_alias=AliasPath("user", "login"))
    """None for a deleted account."""
    state: str
    """APPROVED, CHANGES_REQUESTED, COMMENTED, DISMISSED or PENDING."""
    body: _Text = ""
    commit_id: str | None = None
    """The commit that was reviewed."""
    submitted_at: datetime | None = None
    """None while it is pending."""


class ReviewComment(Comment):
    """An inline comment on a pull request."""

    review_id: int | None = Field(default=None, validation_alias="pull_request_review_id")
    in_reply_to_id: int | None = None
    """The first comment of its thread, or None if this is the first."""


@dataclass(frozen=True, kw_only=True)
class ReviewThread:
    """An inline comment and the replies to it, oldest first."""

    id: int
    """The id of its first comment."""
    path: str
    line: int | None
    """The last line that it refers to, or None for a whole file. If it is outdated, this is the original line."""
    start_line: int | None
    """The first line, if it refers to several."""
    side: str
    """RIGHT if `line` is in the new version of the file, and LEFT if it is in the old one."""
    diff_hunk: str
    outdated: bool | None
    """Whether a later commit changed those lines. None on Gitea, which does not say."""
    comments: tuple[ReviewComment, ...]


class _Topic(Comment):
    number: int
    title: str
    state: str
    labels: Annotated[tuple[str, ...], _names("name")] = ()
    assignees: Annotated[tuple[str, ...], _names("login")] = ()


class Issue(_Topic):
    """An issue. `comments` is how many it has."""

    comments: int = 0
    is_pull_request: Annotated[bool, BeforeValidator(lambda given: given is not None)] = Field(
        default=False, validation_alias="pull_request"
    )


class PullRequest(_Topic):
    """A pull request, from the branch `head` into the branch `base`."""

    head: str = Field(validation_alias=AliasPath("head", "ref"))
    head_sha: str = Field(validation_alias=AliasPath("head", "sha"))
    base: str = Field(validation_alias=AliasPath("base", "ref"))
    draft: bool = False
    merged_at: datetime | None = None
    mergeable: bool | None = None
    """None in a list, and until GitHub has computed it."""


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a list. With `more`, there is another."""

    items: list[T]
    more: bool
