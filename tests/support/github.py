"""A GitHub on loopback. It holds each request, and each of its own replies, to GitHub's OpenAPI description."""

import json
import re
import time
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from jsonschema import Draft4Validator, validators

from support.web import Site

DESCRIPTION = Path(__file__).parents[1] / "published/node_modules/@octokit/openapi/generated/api.github.com.json"
REPO, SHA = "/repos/{owner}/{repo}", "a" * 40


@cache
def described():
    whole = json.loads(DESCRIPTION.read_bytes())
    return {path: item for path, item in whole["paths"].items() if path.startswith(REPO)}, whole["components"]


def _follow(node):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = described()[1][kind][name]
    return node


def _or_null(keyword):
    check = Draft4Validator.VALIDATORS[keyword]
    return lambda v, value, held, schema: (
        () if held is None and schema.get("nullable") else check(v, value, held, schema)
    )


_Validator = validators.extend(Draft4Validator, {word: _or_null(word) for word in ("type", "enum", "oneOf", "anyOf")})


def _check(schema, value):
    _Validator({"allOf": [schema], "components": described()[1]}).validate(value)


def least(schema, given=None):
    """The least that a schema asks for, with what is given. All that may be null is."""
    schema = _follow(schema)
    if given is None and schema.get("nullable"):
        return None
    if "allOf" in schema:
        return {key: value for part in schema["allOf"] for key, value in least(part, given).items()}
    if "properties" in schema:
        keys = {*schema.get("required", ()), *(given or {})} & schema["properties"].keys()
        return {key: least(schema["properties"][key], (given or {}).get(key)) for key in keys}
    if schema.get("type") == "array":
        return [least(schema["items"], each) for each in given or ()]
    text = schema.get("enum", ["2026-01-02T03:04:05Z" if schema.get("format") == "date-time" else "text"])[0]
    return given if given is not None else {"integer": 1, "number": 1, "boolean": False}.get(schema.get("type"), text)


class GitHub(Site):
    """It serves under /api/v3, as Enterprise does, from `server.topics`, and git from `server.git`.

    `server.faults` are (status, headers, body) to answer with first; None lets a request by, and "drop" hangs up.
    Whatever breaks the description is put in `server.violations`.
    """

    def do_GET(self):
        if ".git/" in self.path:
            return super().do_GET()
        server, body = self.server, json.loads(self._body() or "null")
        server.requests.append((self.command, self.path.removeprefix("/api/v3"), body, time.monotonic()))
        try:
            status, headers, reply = self._checked(body)
        except Exception as error:
            server.violations.append(f"{self.command} {self.path}: {error!r:.500}")
            status, headers, reply = 400, {}, b""
        if status is None:
            self.close_connection = True
            return None
        return self._answer(status, reply if isinstance(reply, bytes) else json.dumps(reply).encode(), **headers)

    do_POST = do_PATCH = do_PUT = do_GET

    def _checked(self, body):
        url = urlsplit(self.path)
        rest = re.fullmatch(r"/api/v3/(?:repos/octo/widgets|repositories/7)(.*)", url.path)[1]
        name = "pull_number" if rest.startswith("/pulls") else "issue_number"
        template = re.sub(r"\d+", f"{{{name}}}", re.sub(r"(?<=/comments/)\d+", "{comment_id}", rest))
        operation = described()[0][REPO + template][self.command.lower()]
        assert self.headers["authorization"] == f"Bearer {self.server.token}"
        assert (self.headers["accept"], self.headers["user-agent"]) == ("application/vnd.github+json", "augments")
        assert self.headers["x-github-api-version"] == "2022-11-28"
        known = {each["name"]: each["schema"] for each in map(_follow, operation["parameters"])}
        query = dict(parse_qsl(url.query))
        for key, value in query.items():
            _check(known[key], int(value) if known[key].get("type") == "integer" else value)
        if body is not None or "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            _check(schema, body)
            assert body.keys() <= schema["properties"].keys()
        if fault := self.server.faults and self.server.faults.pop(0):
            status, headers, reply = (None, {}, b"") if fault == "drop" else fault
        else:
            status, headers, reply = self._serve(rest, query, body)
        if fault and (isinstance(reply, bytes) or str(status) not in operation["responses"]):
            return status, headers, reply  # it leaves out rate limits, and what a gateway says
        schema = _follow(operation["responses"][str(status)])["content"]["application/json"]["schema"]
        _check(schema, reply := reply if fault else least(schema, reply))
        return status, headers, reply

    def _serve(self, rest, query, body):
        topics, (_, kind, number, part, *_) = self.server.topics, [*rest.split("/"), "", "", ""]
        if not kind:
            return 200, {}, {"id": 7, "full_name": "octo/widgets", "default_branch": "main", "private": True}
        if not number and self.command == "POST":
            ends = {end: {"ref": body[end], "sha": SHA} for end in ("head", "base") if end in body}
            topics.append(topic(len(topics) + 1, **body | ends | ({"pull_request": {}} if ends else {})))
            return 201, {}, topics[-1]
        if not number:
            listed = [t for t in reversed(topics) if query["state"] in ("all", t["state"])]
            listed = [t for t in listed if set(query.get("labels", "").split(",")) <= {"", *t["labels"]}]
            return self._page([t for t in listed if kind == "issues" or "head" in t], rest, query)
        if number == "comments":
            named = [each for t in topics for each in t["inline"] if each["id"] == int(part)]
            return (200, {}, named[0]) if named else (404, {}, {"message": "Not Found"})
        if int(number) > len(topics):
            return 404, {}, {"message": "Not Found"}
        found = topics[int(number) - 1]
        if part == "merge" and body.get("sha", SHA) != SHA:
            return 409, {}, {"message": "Head branch was modified. Review and try the merge again."}
        if part == "merge":
            found |= {"state": "closed", "merged_at": "2026-01-03T00:00:00Z"}
            return 200, {}, {"sha": "b" * 40, "merged": True}
        if kind == "pulls" and part and not body:
            return self._page(found["reviews" if part == "reviews" else "inline"], rest, query)
        if rest.endswith("/replies"):
            (first,) = [each for each in found["inline"] if f"/{each['id']}/replies" in rest]
            assert "in_reply_to_id" not in first, "GitHub does not support replies to replies"
            newest = max(each["id"] for each in found["inline"])
            found["inline"].append(first | body | {"id": newest + 1, "in_reply_to_id": first["id"]})
            return 201, {}, found["inline"][-1]
        if part == "comments" and not body:
            return self._page(found["said"], rest, query)
        if part == "comments":
            found |= {"said": [*found["said"], body], "comments": found["comments"] + 1}
            return 201, {}, body
        found |= body or {}
        return 200, {}, found

    def _page(self, items, rest, query):
        page, size = int(query.get("page", 1)), min(int(query["per_page"]), 20)
        onward = f"http://{self.headers['host']}/api/v3/repositories/7{rest}?{urlencode(query | {'page': page + 1})}"
        link = {"link": f'<{onward}>; rel="next"'} if len(items) > page * size else {}
        return 200, link, items[(page - 1) * size : page * size]


def topic(number, **given):
    return {
        "number": number,
        "title": f"Topic {number}",
        "state": "open",
        "labels": [],
        "comments": 0,
        "said": [],
        "reviews": [],
        "inline": [],
    } | given


def inline(id, body, **given):
    """An inline comment on pull request 1."""
    place = {"path": "a.py", "diff_hunk": "@@ -1 +1 @@\n-a\n+b", "pull_request_url": "/repos/octo/widgets/pulls/1"}
    return {"id": id, "body": body, "user": {"login": "reviewer"}, "pull_request_review_id": 1} | place | given
