"""The GitHub tools."""

import re
import sys
from typing import Annotated, Any, Literal

from pydantic import Field

from augments.core.errors import ToolError
from augments.core.spec import Spec
from augments.core.text import clip, counted
from augments.core.tools import Effect, ToolCall
from augments.sandbox.capabilities.api_tools import ApiTool
from augments.sandbox.capabilities.git.repository import Repository
from augments.sandbox.capabilities.github.api import GitHubApi, MergeMethod, State, check_branch
from augments.sandbox.capabilities.github.records import Comment, Issue, PullRequest, Review, ReviewThread
from augments.sandbox.capabilities.results import PageNumber, page_rows, paged
from augments.sandbox.workspace.commits import Commits

_Number = Annotated[int, Field(ge=1)]
_Title = Annotated[str, Field(min_length=1, max_length=256)]
_Body = Annotated[str, Field(max_length=65_536)]
_COMMENTS = 500
_HUNK_LINES = 12


def _quoted(text: str) -> str:
    return f"<github>{re.sub(r'(?i)<(?=[ /]*github)', '&lt;', text)}\n</github>"


def _by(item: Comment) -> str:
    return f"by {item.author or 'ghost'} on {item.created_at:%Y-%m-%d}"


def _line(item: Issue | PullRequest) -> str:
    facts = [item.state, _by(item), *(f"label {name}" for name in item.labels), *(f"for {a}" for a in item.assignees)]
    if isinstance(item, PullRequest):
        facts[0] = "merged" if item.merged_at else f"{item.state}{' draft' * item.draft}"
        facts.append(f"{item.head} into {item.base}")
    return f"#{item.number} {' '.join(item.title.split())} ({', '.join(facts)[:400]})"


class _GitHubTool(ApiTool[GitHubApi]):
    def resources(self, arguments: Any) -> tuple[str, ...]:
        return (f"github:{self.api.repo}:{super().resources(arguments)[0]}",)


class WritingTool(_GitHubTool):
    effect = Effect.EXTERNAL
    sequential = True  # a pull request must not overtake the push of its branch
    needs_approval = True

    async def screen(self, arguments: Any, call: ToolCall) -> str | None:
        return f"it writes to {self.api.repo}" if self.needs_approval else None


class RepoTool(_GitHubTool):
    verb = "repo"
    touches = "info"
    description = "Describe the repository."

    async def run(self, arguments: Spec, call: ToolCall) -> str:
        return _quoted((await self.api.get_repo()).model_dump_json())


class _List(Spec):
    kind: Literal["issues", "pull_requests"] = "issues"
    state: State = "open"
    labels: list[str] = []
    """Only issues with all of these."""
    page: PageNumber = 1


class ListTool(_GitHubTool):
    verb = "list"
    touches = "{kind}"
    description = "List issues or pull requests, newest first."
    parameters = _List

    async def run(self, arguments: _List, call: ToolCall) -> str:
        if arguments.labels and arguments.kind != "issues":
            raise ToolError("only issues can be listed by label")
        rows = page_rows(self.services, width=660)
        found = await (
            self.api.list_issues(state=arguments.state, labels=arguments.labels, page=arguments.page, limit=rows)
            if arguments.kind == "issues"
            else self.api.list_pull_requests(state=arguments.state, page=arguments.page, limit=rows)
        )
        text = _quoted("\n".join(map(_line, found.items))) if found.items else "there are none"
        return text + f"\n[more; ask for page {arguments.page + 1}]" * found.more


class _Get(Spec):
    number: _Number
    page: PageNumber = 1


class GetTool(_GitHubTool):
    verb = "get"
    touches = "issue:{number}"
    description = "Read an issue or a pull request, with its comments."
    parameters = _Get

    async def run(self, arguments: _Get, call: ToolCall) -> str:
        issue = await self.api.get_issue(arguments.number)
        parts = [f"issue {_line(issue)}\n{issue.url}", issue.body]
        if issue.is_pull_request:
            pull = await self.api.get_pull_request(arguments.number)
            mergeable = {True: "yes", False: "no", None: "not known yet"}[pull.mergeable]
            parts[0] = f"pull request {_line(pull)}\n{pull.url}\nhead sha {pull.head_sha}; mergeable: {mergeable}"
        if issue.comments:
            comments = await self.api.list_comments(arguments.number, limit=_COMMENTS)
            parts += [f"--- comment {_by(comment)}\n{comment.body}" for comment in comments.items]
            parts += [f"[only the first {_COMMENTS} comments are shown]"] * comments.more
        text = "\n\n".join(filter(None, parts)).replace("\r\n", "\n")
        return _quoted(await paged(text, arguments.page, self.services))


class ReviewsTool(_GitHubTool):
    verb = "reviews"
    touches = "issue:{number}"
    description = "Read a pull request's reviews and its threads of inline comments."
    parameters = _Get

    async def run(self, arguments: _Get, call: ToolCall) -> str:
        reviews = (await self.api.list_reviews(arguments.number, limit=sys.maxsize)).items
        threads = (await self.api.list_review_threads(arguments.number, limit=sys.maxsize)).items
        # GitHub wraps each reply in a review with no text, which tells the model nothing.
        parts = [_review(review) for review in reviews if review.body or review.state not in ("COMMENTED", "COMMENT")]
        if not (text := "\n\n".join([*parts, *map(_thread, threads)]).replace("\r\n", "\n")):
            return "there are no reviews"
        return _quoted(await paged(text, arguments.page, self.services))


def _review(review: Review) -> str:
    when = f" on {review.submitted_at:%Y-%m-%d}" if review.submitted_at else ""
    commit = f" at commit {review.commit_id[:12]}" if review.commit_id else ""
    return f"=== review {review.id} by {review.author or 'ghost'}{when}{commit}: {review.state}\n{review.body}".strip()


def _thread(thread: ReviewThread) -> str:
    start = thread.start_line or thread.line
    lines = "" if thread.line is None else f":{start}" + f"-{thread.line}" * (start != thread.line)
    notes = " (old version of the file)" * (thread.side == "LEFT") + " (outdated)" * bool(thread.outdated)
    # A hunk ends at the commented line. In a new file it starts at line 1, so it can be very long.
    hunk = thread.diff_hunk.replace("\r\n", "\n").removesuffix("\n").split("\n")
    shown = _HUNK_LINES + max((thread.line or 0) - (start or 0), 0)
    if (skipped := len(hunk) - 1 - shown) > 0:
        hunk = [hunk[0], f"[{counted(skipped, 'line')} left out]", *hunk[-shown:]]
    comments = (f"--- comment {comment.id} {_by(comment)}\n{comment.body}" for comment in thread.comments)
    return "\n".join([f"=== thread on {thread.path}{lines}{notes}", *(hunk if thread.diff_hunk else ()), *comments])


class _CreateIssue(Spec):
    title: _Title
    body: _Body = ""
    labels: list[str] | None = None
    assignees: list[str] | None = None


class CreateIssueTool(WritingTool):
    verb = "create_issue"
    touches = "issues"
    description = "Open an issue."
    parameters = _CreateIssue

    async def run(self, arguments: _CreateIssue, call: ToolCall) -> str:
        issue = await self.api.create_issue(**dict(arguments))
        return f"opened #{issue.number}: {issue.url}"


class _UpdateIssue(Spec):
    number: _Number
    title: _Title | None = None
    body: _Body | None = None
    state: Literal["open", "closed"] | None = None
    labels: list[str] | None = None
    assignees: list[str] | None = None


class UpdateIssueTool(WritingTool):
    verb = "update_issue"
    touches = "issue:{number}"
    description = "Edit, close or reopen an issue. What is given replaces what was there."
    parameters = _UpdateIssue

    async def run(self, arguments: _UpdateIssue, call: ToolCall) -> str:
        return f"updated: {_quoted(_line(await self.api.update_issue(**dict(arguments))))}"


class _Comment(Spec):
    number: _Number
    body: _Body = Field(min_length=1)


class CommentTool(WritingTool):
    verb = "comment"
    touches = "issue:{number}"
    description = "Comment on an issue or a pull request."
    parameters = _Comment

    async def run(self, arguments: _Comment, call: ToolCall) -> str:
        return f"commented: {(await self.api.comment(arguments.number, arguments.body)).url}"


class _Reply(Spec):
    number: _Number
    comment_id: _Number
    body: _Body = Field(min_length=1)


class ReplyTool(WritingTool):
    verb = "reply"
    touches = "issue:{number}"
    description = "Reply to an inline comment on a pull request, in its thread."
    parameters = _Reply

    async def run(self, arguments: _Reply, call: ToolCall) -> str:
        return f"replied: {(await self.api.reply_to_review_comment(**dict(arguments))).url}"


class _Publish(Spec):
    branch: str


class PublishTool(WritingTool):
    verb = "publish"
    touches = "branch:{branch}"
    description = "Push the workspace's commits, up to HEAD, to a branch on GitHub. Commit first."
    parameters = _Publish

    shown: dict[str, str]
    """The commit shown to the user, by call id. An approval covers only that commit, even after a resume."""
    _patch = ""

    async def screen(self, arguments: _Publish, call: ToolCall) -> str | None:
        await check_branch(self.api, arguments.branch)  # nobody is asked to approve what would be refused
        async with Repository(self.api.session, self.api.path).new_commits() as commits:
            self.shown.setdefault(call.id, commits.bundle.commit)
            self._patch = await commits.patch()
            return await self._reason(commits) if self.needs_approval else None

    async def _reason(self, commits: Commits) -> str:
        parts = [f"it pushes to {self.api.repo}: {', '.join(title[:100] for title in commits.titles[-10:])}"]
        if len(commits.titles) > 10:
            parts.append(f"{len(commits.titles) - 10} earlier commits too")
        if own := await commits.unpushed():
            parts.append(f"also {own} of your own commits, which no known remote has")
        return "; ".join([*parts, *(f"CI or a machine may run {path}" for path in commits.risky[:10])])

    async def preview(self, arguments: _Publish) -> str:
        return self.services.redact(f"to the branch {arguments.branch}\n{clip(self._patch, 200_000)}")

    async def run(self, arguments: _Publish, call: ToolCall) -> str:
        commit = await self.api.publish(arguments.branch, commit=self.shown.pop(call.id))
        return f"published {commit} as {arguments.branch}"


class _CreatePull(Spec):
    title: _Title
    head: str
    body: _Body = ""
    base: str | None = None
    """By default, the default branch."""
    draft: bool = False


class CreatePullTool(WritingTool):
    verb = "create_pull_request"
    touches = "pull_requests"
    description = "Open a pull request from a published branch."
    parameters = _CreatePull

    async def run(self, arguments: _CreatePull, call: ToolCall) -> str:
        pull = await self.api.create_pull_request(**dict(arguments))
        return f"opened {'draft ' * pull.draft}pull request #{pull.number}: {pull.url}"


class _Merge(Spec):
    number: _Number
    sha: str = Field(pattern=r"^[0-9a-f]{40,64}$")
    """Its head sha, as you last read it."""
    method: MergeMethod = "merge"


class MergeTool(WritingTool):
    verb = "merge_pull_request"
    touches = "merge:{number}"
    description = "Merge a pull request."
    parameters = _Merge

    async def run(self, arguments: _Merge, call: ToolCall) -> str:
        commit = await self.api.merge_pull_request(**dict(arguments))
        return f"merged #{arguments.number}{f' as {commit}' if commit else ''}"


TOOLS = (
    RepoTool,
    ListTool,
    GetTool,
    ReviewsTool,
    CreateIssueTool,
    UpdateIssueTool,
    CommentTool,
    ReplyTool,
    PublishTool,
    CreatePullTool,
    MergeTool,
)
