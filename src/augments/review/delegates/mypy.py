"""Type errors. mypy's settings can run code and write files, so those of an untrusted project are checked first."""

import json
import re
from configparser import RawConfigParser
from typing import Any

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.project import Skipped
from augments.review.reading import MAX_FILE, table
from augments.review.report import Finding

_TARGETS = {"files", "packages", "modules"}
_HARMLESS = re.compile(
    r"files|packages|modules|exclude|exclude_gitignore|overrides|mypy_path|python_version|platform|cache_dir|pretty"
    r"|(no_)?(site_packages|incremental|color_output|namespace_packages|explicit_package_bases|untyped_calls_exclude)"
    r"|(no_)?(allow|disallow|warn|strict|check|ignore|show|hide|implicit|local|extra|follow|enable|disable|always).*"
)
_CRASHES = ("attr-defined", "name-defined", "call-arg", "arg-type", "return-value", "index", "used-before-def")


class Mypy(ReviewCheck):
    name = "mypy"
    description = "Type errors, by mypy."

    async def run(self, context: ReviewContext) -> list[Finding]:
        config, settings = _usable_settings(context)
        rows = await _run_mypy(context, config, [] if _TARGETS & settings.keys() else _modules(context))
        return [
            Finding(
                path=file.path,
                line=(line := max(row["line"], 1)),
                end_line=max(row.get("end_line") or 1, line),
                message=row["message"],
                rule=row["code"] or "",
                priority=_priority(row["code"] or "", bool(config)),
                confidence=0.8 if config else 0.5,
            )
            for row in rows
            if row["severity"] == "error"
            and row["code"] not in ("import-untyped", "import-not-found")
            and (file := context.file_at(row["file"]))
        ]


async def _run_mypy(context: ReviewContext, config: str, targets: list[str]) -> list[dict[str, Any]]:
    cache = f"{context._reading.project.cache()}/mypy"
    options = [f"--config-file={config}", f"--cache-dir={cache}", "--output=json", "--ignore-missing-imports"]
    options += ["--explicit-package-bases", "--namespace-packages"] * bool(targets)
    roots = ":".join(root for root in context._roots if root)
    done = await context.run("mypy", *options, *targets, ok=(0, 1, 2), env={"MYPYPATH": roots})
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode == 2 or (done.returncode and not rows):
        why = f"{rows[0]['file']}: {rows[0]['message']}" if rows else (done.stderr or done.stdout).strip()[-300:]
        raise ChildProcessError(f"mypy stopped early: {why}")
    return rows


def _priority(code: str, configured: bool) -> int:
    """Some errors only mean missing annotations or packages. A project that never ran mypy has many harmless ones."""
    if code.startswith(("no-untyped", "no-any", "untyped", "unused", "var-annotated", "type-arg", "redundant")):
        return 3
    return 1 if configured else 2 if code in _CRASHES else 3


def _modules(context: ReviewContext) -> list[str]:
    """Return one file for each module name, since mypy stops on a duplicate. A stub sorts last, so it is chosen."""
    paths = [path for path, file in context.files.items() if file.role == "source" and context.file_at(path)]
    named = {context.module(path): f"./{path}" for path in paths}
    if not (targets := [path for name, path in named.items() if all(map(str.isidentifier, name.split(".")))]):
        raise Skipped("there is no module for it to check")
    return targets


def _usable_settings(context: ReviewContext) -> tuple[str, dict[str, Any]]:
    config, settings = _settings(context)
    risky = [key for key in settings if not _HARMLESS.fullmatch(key)]
    risky += ["over 2 MB of text"] * (len(context._reading.data.get(config, b"")) > MAX_FILE)
    if risky and not context._reading.project.trusted:
        context.notes.append(f"mypy's settings in {config} have {', '.join(risky)}, so they need --trust")
        return "", {}
    return config, settings


def _settings(context: ReviewContext) -> tuple[str, dict[str, Any]]:
    """Return the file that mypy would choose, and its global section. Only that section can name code to run."""
    for name in ("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg"):
        if name == "pyproject.toml":
            if "mypy" in table(context.pyproject, "tool"):
                return name, table(context.pyproject, "tool", "mypy")
        elif b"[mypy]" in (data := context._reading.data.get(name, b"")):
            parser = RawConfigParser()
            parser.read_string(data.decode("utf-8-sig", "replace").replace("\r", "\n"), name)
            if parser.has_section("mypy"):
                return name, dict(parser["mypy"])
    return "", {}
