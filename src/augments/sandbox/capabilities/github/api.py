"""One GitHub repository from Python. A call that is refused or fails raises `ToolError`."""

import base64
import builtins
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, aclosing
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, PrivateAttr, ValidationError, field_validator

from augments.core.errors import ToolError
from augments.core.spec import Safe
from augments.policy.credentials import lend
from augments.policy.hosts import is_loopback
from augments.policy.stores import Secret
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.git.repository import Repository
from augments.sandbox.capabilities.github.records import (
    Comment,
    Issue,
    Page,
    PullRequest,
    Repo,
    Review,
    ReviewComment,
    ReviewThread,
)
from augments.sandbox.capabilities.github.threads import GiteaComment, GitHubComment, group_threads
from augments.sandbox.workspace.commits import branch_problem
from augments.sandbox.workspace.manifest import WorkspacePath

if TYPE_CHECKING:  # the HTTP client is slow to import
    from augments.sandbox.capabilities.github.client import Client

T = TypeVar("T")
R = TypeVar("R", bound=BaseModel)
State = Literal["open", "closed", "all"]
MergeMethod = Literal["merge", "squash", "rebase"]


class GitHubApi(SandboxCapability):
    """The settings and the methods of `GitHubCapability`."""

    repo: str
    """As OWNER/NAME."""
    credential: str = "GITHUB_TOKEN"
    """The name of one of the agent's credentials, whose subject is this capability's id."""
    base_url: str = "https://api.github.com"
    """For Enterprise Server, https://HOST/api/v3. With data residency, https://api.NAME.ghe.com."""
    path: Annotated[WorkspacePath, Safe()] = "."
    """The root of the checkout to publish from, relative to the workspace."""
    read_only: Annotated[bool, Safe()] = False
    """Whether all writing is refused, from Python too."""
    max_wait: Annotated[float, Safe(), Field(ge=0, le=3600)] = 90
    """The longest wait at a rate limit, in seconds. If more is needed, the error says when to try again."""

    _client: "Client | None" = PrivateAttr(default=None)

    @field_validator("repo")
    @classmethod
    def _check_repo(cls, repo: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*/(?!\.\.?\Z)[\w.-]+", repo, re.ASCII) or repo.endswith(".git"):
            raise ValueError("this must be OWNER/NAME, such as octo-org/widgets; not a URL")
        return repo

    @field_validator("base_url")
    @classmethod
    def _check_base_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or re.search(r"[@?#\s]", url):
            raise ValueError("this must be a URL such as https://HOST/api/v3, with no password or query")
        if parts.scheme != "https" and (parts.scheme != "http" or not is_loopback(url)):
            raise ValueError("this must be https, since the token goes there; plain http is for loopback only")
        return url.rstrip("/")

    @property
    def git_url(self) -> str:
        """Where commits are pushed. It is derived from the settings, never from a reply."""
        site, found = re.subn(r"/api/v\d+$", "", self.base_url)
        return f"{site if found else site.replace('://api.', '://', 1)}/{self.repo}.git"

    async def dispose(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    def _token(self, url: str, intent: str) -> AbstractContextManager[Secret]:
        if self.read_only and intent != "read":
            raise ToolError(f"the capability {self.id!r} is read-only")
        handle = self.context.services.credential(self.credential)
        return lend(handle, host=urlsplit(url).netloc, intent=intent, subject=self.id)

    @property
    def _api(self) -> "Client":
        from augments.sandbox.capabilities.github.client import Client

        _ = self.context  # raises if the capability is not bound
        self._client = self._client or Client(self.base_url, self.repo, self._token, self.max_wait)
        return self._client

    async def _one(self, record: builtins.type[R], method: str, path: str, **body: Any) -> R:
        data = await self._api.request(method, path, None if method == "GET" else _given(**body))
        return _read(record, data, "" if method == "GET" else "GitHub has accepted this, so do not repeat it, but ")

    async def _page(
        self, record: builtins.type[R], path: str, page: int, limit: int, keep: Callable[[R], bool] = bool, **query: Any
    ) -> Page[R]:
        """Pages are counted after `keep` has filtered the items, so every page but the last is full."""
        _check_page(page, limit)
        found: list[R] = []
        async with aclosing(self._api.items(path, _given(**query))) as items:
            async for item in items:
                found += filter(keep, [_read(record, item)])
                if len(found) > page * limit:
                    break
        return _slice(found, page, limit)

    async def _all(self, record: builtins.type[R], path: str) -> list[R]:
        async with aclosing(self._api.items(path, {})) as items:
            return [_read(record, item) async for item in items]

    @property
    def _is_gitea(self) -> bool:
        return self.base_url.endswith("/api/v1")

    async def get_repo(self) -> Repo:
        """Get the repository."""
        return await self._one(Repo, "GET", "")

    async def list_issues(
        self, *, state: State = "open", labels: Sequence[str] = (), page: int = 1, limit: int = 30
    ) -> Page[Issue]:
        """List the issues that have all of `labels`, newest first. Pull requests are left out."""
        query = {"state": state, "labels": (labels if isinstance(labels, str) else ",".join(labels)) or None}
        return await self._page(Issue, "/issues", page, limit, lambda issue: not issue.is_pull_request, **query)

    async def get_issue(self, number: int) -> Issue:
        """Get an issue. A pull request's number works too."""
        return await self._one(Issue, "GET", f"/issues/{number:d}")

    async def list_comments(self, number: int, *, page: int = 1, limit: int = 30) -> Page[Comment]:
        """List the comments on an issue or a pull request, oldest first. Inline comments are not included."""
        return await self._page(Comment, f"/issues/{number:d}/comments", page, limit)

    async def create_issue(
        self, title: str, *, body: str = "", labels: list[str] | None = None, assignees: list[str] | None = None
    ) -> Issue:
        """Open an issue."""
        return await self._one(Issue, "POST", "/issues", title=title, body=body, labels=labels, assignees=assignees)

    async def update_issue(
        self,
        number: int,
        *,
        title: str | None = None,
        body: str | None = None,
        state: Literal["open", "closed"] | None = None,
        labels: list[str] | None = None,
        assignees: list[str] | None = None,
    ) -> Issue:
        """Change only the fields that are given. A list replaces the existing list."""
        if not (changes := _given(title=title, body=body, state=state, labels=labels, assignees=assignees)):
            raise ToolError("give something to change: title, body, state, labels or assignees")
        return await self._one(Issue, "PATCH", f"/issues/{number:d}", **changes)

    async def comment(self, number: int, body: str) -> Comment:
        """Add a comment to an issue or a pull request."""
        return await self._one(Comment, "POST", f"/issues/{number:d}/comments", body=body)

    async def list_pull_requests(self, *, state: State = "open", page: int = 1, limit: int = 30) -> Page[PullRequest]:
        """List pull requests, newest first."""
        return await self._page(PullRequest, "/pulls", page, limit, state=state)

    async def get_pull_request(self, number: int) -> PullRequest:
        """One pull request, with whether it can be merged."""
        return await self._one(PullRequest, "GET", f"/pulls/{number:d}")

    async def list_reviews(self, number: int, *, page: int = 1, limit: int = 30) -> Page[Review]:
        """List the reviews of a pull request, oldest first."""
        # Gitea also lists the requests for a review.
        path = f"/pulls/{number:d}/reviews"
        return await self._page(Review, path, page, limit, lambda review: review.state != "REQUEST_REVIEW")

    async def list_review_threads(self, number: int, *, page: int = 1, limit: int = 30) -> Page[ReviewThread]:
        """List the inline comments of a pull request as threads, oldest first. A thread is never split over pages."""
        _check_page(page, limit)
        pull, comments = f"/pulls/{number:d}", list[GitHubComment]()
        if self._is_gitea:
            for review in await self._all(Review, f"{pull}/reviews"):
                comments += await self._all(GiteaComment, f"{pull}/reviews/{review.id}/comments")
        else:
            comments = await self._all(GitHubComment, f"{pull}/comments")
        return _slice(group_threads(comments), page, limit)

    async def reply_to_review_comment(self, number: int, comment_id: int, body: str) -> ReviewComment:
        """Reply in the thread of an inline comment. `comment_id` may be any comment of that thread."""
        if self._is_gitea:
            raise ToolError("Gitea's API cannot reply to an inline comment; comment on the pull request instead")
        target = await self._one(GitHubComment, "GET", f"/pulls/comments/{comment_id:d}")
        if not target.pull_request_url.endswith(f"/pulls/{number:d}"):
            raise ToolError(f"nothing was sent: comment {comment_id} is not on pull request #{number}")
        first = target.in_reply_to_id or target.id  # GitHub accepts replies only to the first comment of a thread
        return await self._one(ReviewComment, "POST", f"/pulls/{number:d}/comments/{first}/replies", body=body)

    async def create_pull_request(
        self, title: str, *, head: str, body: str = "", base: str | None = None, draft: bool = False
    ) -> PullRequest:
        """Ask to merge the branch `head` into `base`, which is by default the repository's default branch."""
        base = base or (await self.get_repo()).default_branch
        return await self._one(PullRequest, "POST", "/pulls", title=title, head=head, base=base, body=body, draft=draft)

    async def merge_pull_request(
        self, number: int, *, sha: str | None = None, method: MergeMethod = "merge"
    ) -> str | None:
        """Merge, and return the merge commit if GitHub names it. With `sha`, merge only if that is still the head."""
        reply = await self._api.request("PUT", f"/pulls/{number:d}/merge", _given(sha=sha, merge_method=method))
        reply = reply if isinstance(reply, dict) else {}
        if reply.get("merged") is False:
            raise ToolError(f"#{number} was not merged: {reply.get('message')}")
        return reply.get("sha")

    async def publish(self, branch: str, *, commit: str | None = None) -> str:
        """Check HEAD's new commits and push them, never by force or to the default branch. Return HEAD.

        With `commit`, push only if that is still HEAD. A refused bundle or a failed push is a `WorkspaceError`.
        """
        await check_branch(self, branch)
        async with Repository(self.session, self.path).new_commits() as commits:
            if commit not in (None, head := commits.bundle.commit):
                raise ToolError(f"nothing was published: HEAD has moved from {commit} to {head}")
            with self._token(self.git_url, "write") as token:
                basic = base64.b64encode(f"x-access-token:{token.reveal()}".encode()).decode()
                await commits.push(self.git_url, branch, f"Basic {basic}", is_loopback(self.git_url))
        return head


async def check_branch(github: GitHubApi, branch: str) -> None:
    """Raise unless commits may be published under this name."""
    if problem := branch_problem(branch):
        raise ToolError(problem)
    if branch == (await github.get_repo()).default_branch:
        raise ToolError(f"{branch} is the default branch; publish to another, and open a pull request")


def _check_page(page: int, limit: int) -> None:
    if page < 1 or limit < 1:
        raise ToolError("page and limit start at 1")


def _slice(items: list[T], page: int, limit: int) -> Page[T]:
    return Page(items[(page - 1) * limit : page * limit], len(items) > page * limit)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _read(record: type[R], data: Any, preface: str = "") -> R:
    try:
        return record.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        why = "it is empty" if data is None else f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        raise ToolError(f"{preface}the reply cannot be read: {why}") from None
