"""Ask about a call, a host or a question, as a permission request."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from acp import schema

from augments.cli.acp.content import CallContent, prose, verbatim
from augments.cli.acp.editor import Editor
from augments.cli.acp.files import FileViews, declared_files
from augments.cli.acp.transcript import describe
from augments.core.text import printable
from augments.core.tools import ASK_USER, HOST_TOOL, Answer, Approval, ApprovalPending, ApprovalRequest
from augments.policy.redaction import Redactor


class _Option(NamedTuple):
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once"]
    answer: Answer | None
    """None leaves the request waiting."""


_FOR_CALL = {
    "allow": _Option("Allow", "allow_once", True),
    "always": _Option("Allow this same call for the session", "allow_always", True),
    "reject": _Option("Reject", "reject_once", False),
}
_FOR_HOST = {
    "allow": _Option("Allow for this conversation", "allow_once", True),
    "for_good": _Option("Always allow for this agent and project", "allow_always", Approval.FOR_GOOD),
    "reject": _Option("Reject", "reject_once", False),
}
_FOR_QUESTION = {
    "type": _Option("Type an answer", "allow_once", None),
    "reject": _Option("Do not answer", "reject_once", False),
}


class Permissions:
    def __init__(self, editor: Editor, views: FileViews, redactor: Redactor) -> None:
        self._editor, self._views, self._redactor = editor, views, redactor
        self._always: list[tuple[str, dict[str, Any]]] = []

    async def ask(self, request: ApprovalRequest) -> Answer:
        """If the editor returns no valid option, the request is refused."""
        if (request.tool, request.arguments) in self._always:
            return True
        arguments = self._redactor.value(request.arguments).value
        options = _options(request.tool, arguments)
        call = schema.ToolCallUpdate(
            tool_call_id=request.id,
            content=[*self._content(request, arguments)],
            locations=self._views.locations(declared_files(request.resources)),
            **describe(request.tool, arguments, request.resources),
        )
        offered = [schema.PermissionOption(option_id=id, name=o.name, kind=o.kind) for id, o in options.items()]
        chosen = await self._editor.choose(call, offered) or "reject"
        if chosen == "always":
            self._always.append((request.tool, request.arguments))
        if (answer := options[chosen].answer) is None:
            raise ApprovalPending(request.reason)
        return answer

    def _content(self, request: ApprovalRequest, arguments: dict[str, Any]) -> Iterator[CallContent]:
        """Show everything that the user would approve, since the title is truncated."""
        yield prose(self._views.mask(request.reason))
        if request.diff:
            yield from self._views.preview(self._views.mask(request.diff), request.resources)
        elif arguments and request.tool not in (ASK_USER, HOST_TOOL):
            shown = {k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in arguments.items()}
            yield verbatim("\n".join(f"{name}: {text}" for name, text in shown.items()))


def _options(tool: str, arguments: dict[str, Any]) -> dict[str, _Option]:
    if tool != ASK_USER:
        return _FOR_HOST if tool == HOST_TOOL else _FOR_CALL
    choices = enumerate(arguments.get("choices") or (), start=1)
    return {f"choice_{n}": _Option(printable(text), "allow_once", text) for n, text in choices} | _FOR_QUESTION
