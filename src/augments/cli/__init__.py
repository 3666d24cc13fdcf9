"""The command line. Each command imports what it needs when it runs, so that starting stays quick."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from augments.cli.garbage import seldom_collected
from augments.cli.terminal import exit_code, one_line, report, warn
from augments.core.errors import AugmentsError
from augments.core.home import APPLYING, state_root

_COMMANDS = (
    *("init", "run", "chat", "batch", "diff", "apply", "undo", "resume", "rewind", "runs", "show"),
    *("exec", "mcp", "review", "validate", "schema", "doctor", "gc", "memory", "secret"),
)


def _before_any(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version.")
) -> None:
    if version:
        from importlib.metadata import version as installed

        print(f"augments {installed('augments')}")
        raise typer.Exit
    if any((state_root() / APPLYING).glob("*.*")):
        from augments.sandbox.workspace.applying.journal import recover_all

        context.obj = recover_all()
        for outcome in context.obj:
            warn(one_line(outcome))


def application(names: Sequence[str] = _COMMANDS) -> typer.Typer:
    """A module has either a `command`, or an `app` with several."""
    app = typer.Typer(
        help="Give any model a confined workspace, and get a diff back.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_before_any)
    for name in names:
        if hasattr(module := import_module(f"{__name__}.{name}"), "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name, context_settings={"allow_interspersed_args": name != "exec"})(module.command)
    return app


def execute(arguments: Sequence[str]) -> None:
    """It always ends in `SystemExit`. Only the command that is named is imported."""
    try:
        application([name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS)(arguments, "augments")
    except AugmentsError as error:
        report(error)
        sys.exit(exit_code(error))
    finally:
        sys.stdout.flush()  # so that a reader who has left shows here, and not as Python exits


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(one_line(record.getMessage()))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("openai.agents").addHandler(logging.NullHandler())  # we report its failures ourselves
    logging.getLogger("augments").addHandler(_Warnings(logging.WARNING))
    try:
        with seldom_collected():
            execute(sys.argv[1:])
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
