"""Group a pull request's inline comments into threads. The REST API gives them as a flat list."""

from collections.abc import Hashable, Iterable
from typing import Any

from augments.sandbox.capabilities.github.records import ReviewComment, ReviewThread


class GitHubComment(ReviewComment):
    """An inline comment, with the fields that place it in the diff."""

    pull_request_url: str
    path: str
    diff_hunk: str = ""
    subject_type: str | None = None
    side: str | None = None
    line: int | None = None
    start_line: int | None = None
    original_line: int | None = None
    original_start_line: int | None = None
    position: int | None = None

    def thread_key(self) -> Hashable:
        return self.in_reply_to_id or self.id

    def place(self) -> dict[str, Any]:
        """GitHub has no `outdated` field. It clears `line` instead, or `position` in comments that never had a line."""
        side = self.side or "RIGHT"
        if self.subject_type == "file":
            return {"line": None, "start_line": None, "side": side, "outdated": False}
        outdated = self.line is None and (self.original_line is not None or self.position is None)
        line, start = (self.original_line, self.original_start_line) if outdated else (self.line, self.start_line)
        return {"line": line, "start_line": start, "side": side, "outdated": outdated}


class GiteaComment(GitHubComment):
    """Gitea has no replies: comments on the same line form a thread. Its positions are line numbers, or 0."""

    original_position: int | None = None

    def thread_key(self) -> Hashable:
        return self.path, self.position, self.original_position

    def place(self) -> dict[str, Any]:
        line, side = (self.position, "RIGHT") if self.position else (self.original_position, "LEFT")
        return {"line": line or None, "start_line": None, "side": side, "outdated": None}


def group_threads(comments: Iterable[GitHubComment]) -> list[ReviewThread]:
    """Threads, and the comments in each, are oldest first."""
    groups: dict[Hashable, list[GitHubComment]] = {}
    for comment in sorted(comments, key=lambda comment: comment.id):
        groups.setdefault(comment.thread_key(), []).append(comment)
    return [_thread(group) for group in groups.values()]


def _thread(group: list[GitHubComment]) -> ReviewThread:
    first, fields = group[0], set(ReviewComment.model_fields)
    comments = tuple(ReviewComment.model_validate(each.model_dump(include=fields), by_name=True) for each in group)
    return ReviewThread(id=first.id, path=first.path, diff_hunk=first.diff_hunk, comments=comments, **first.place())
