"""Build the context, run the checks, and order what they find."""

import asyncio
import os
from collections.abc import AsyncIterable, Collection, Mapping
from pathlib import Path

from augments.core.errors import ConfigError, SandboxLostError, unknown
from augments.core.git import is_stored_as
from augments.core.tasks import maybe_await, to_thread
from augments.review.context import ReviewCheck, ReviewContext, build_context
from augments.review.loading import load_checks
from augments.review.project import HostProject, Skipped, top_of
from augments.review.report import Finding, ReviewReport, worst_first

_PREFLIGHT = "preflight"


async def review_project(
    path: str | os.PathLike[str] = ".",
    *,
    only: Collection[str] = (),
    skip: Collection[str] = (),
    since: str | None = None,
    checks: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> ReviewReport:
    """Review the project on this machine that holds `path`, and report on what is under `path`.

    `only` and `skip` name checks. `since` is a git ref: report only on files changed since its merge base with HEAD.
    `checks` is a folder of your own checks. With `trust`, the code that the project's settings name runs too.
    """
    if not os.path.exists(path):
        raise ConfigError(f"{path} does not exist")
    top = top_of(place := Path(path).resolve())
    try:
        context = await build_context(HostProject(top, trust))
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}; leave it out with `exclude`") from None
    chosen = select(load_checks(_check_folders(context, top, checks, trust)), only, skip)
    return await run_checks(context, chosen, place.relative_to(top).as_posix(), since)


def _check_folders(context: ReviewContext, top: Path, given: str | os.PathLike[str] | None, trust: bool) -> list[Path]:
    """Return the folder that the user gave and, with `trust`, the one that the project names."""
    folders = {Path(given).resolve()} if given else set()
    if named := context._reading.settings.checks:
        own = Path(os.path.realpath(top / named.replace("\0", "")))
        if trust:
            folders.add(own)
        elif own not in folders:
            context.notes.append(f"the project's own checks in {named} are code, and run only with --trust")
    return sorted(folders)


def select(checks: Mapping[str, ReviewCheck], only: Collection[str], skip: Collection[str]) -> dict[str, ReviewCheck]:
    """The preflight check comes first, and is omitted only if `skip` names it."""
    for name in (*only, *skip):
        if name not in checks:
            raise ConfigError(unknown("check", name, checks))
    return {name: checks[name] for name in (_PREFLIGHT, *(only or checks)) if name not in skip}


async def run_checks(
    context: ReviewContext, checks: Mapping[str, ReviewCheck], under: str = ".", since: str | None = None
) -> ReviewReport:
    unchanged = set() if since is None else await unchanged_since(context, since)

    def inside(path: str) -> bool:
        return under == "." or f"{path}/".startswith(f"{under}/")

    def wanted(path: str) -> bool:
        return inside(path) and path not in unchanged

    if not any(map(inside, context.files)):
        place = os.path.normpath(Path(context._reading.project.root, under))
        raise ConfigError(f"there is no Python file at {place}, or each is hidden, ignored or excluded")
    report = ReviewReport([], sum(map(wanted, context.files)), notes=context.notes)
    outcomes = await asyncio.gather(*(_attempt(check, context) for check in checks.values()))
    for name, outcome in zip(checks, outcomes, strict=True):
        if isinstance(outcome, list):
            report.ran.append(name)
            report.findings += [finding for finding in outcome if any(map(wanted, (finding.path, *finding.related)))]
        elif isinstance(outcome, SandboxLostError):
            raise outcome
        elif isinstance(outcome, Skipped):
            report.skipped[name] = str(outcome)
        else:
            report.failed[name] = f"{type(outcome).__name__}: {outcome}".removeprefix("ChildProcessError: ")
    report.findings = worst_first(report.findings)
    return report


async def _attempt(check: ReviewCheck, context: ReviewContext) -> list[Finding] | BaseException:
    try:
        result = await maybe_await(await to_thread(check.run, context))
        if isinstance(result, AsyncIterable):
            found = [finding async for finding in result]
        else:
            found = await to_thread(list, result)
        if invalid := [finding for finding in found if not isinstance(finding, Finding)]:
            raise TypeError(f"it gave {invalid[0]!r}, which is not a Finding")
        return [finding.model_copy(update={"check": check.name}) for finding in found]
    except (Exception, SystemExit) as error:
        return error


async def unchanged_since(context: ReviewContext, ref: str) -> set[str]:
    """Compare with the merge base of `ref` and HEAD, as a pull request does."""

    async def git(*arguments: str) -> str:
        offline = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
        return (await context.run("git", "-c", "core.fsmonitor=false", *arguments, ok=(0, 1), env=offline)).stdout

    if not ref or ref.startswith("-") or "\0" in ref:
        raise ConfigError(f"{ref!r} cannot be a git ref")
    try:
        if not (base := (await git("merge-base", ref, "HEAD")).strip()):
            raise Skipped("it shares no commit with HEAD; a shallow clone needs more history")
        listing = await git("ls-tree", "-r", "-z", base)
    except (Skipped, OSError) as error:
        raise ConfigError(f"cannot compare with {ref!r}: {error}") from None
    then = {path: entry.split()[2] for entry, _, path in (row.partition("\t") for row in listing.split("\0")[:-1])}
    return {path for path, data in context._reading.data.items() if path in then and is_stored_as(data, then[path])}
