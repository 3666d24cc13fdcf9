"""Build the commands, and run the one that is named."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module

import typer

from augments.cli.display.terminal import one_line, report, warn
from augments.cli.process import exit_code
from augments.core.errors import AugmentsError
from augments.core.state_dir import APPLYING, state_root

_COMMANDS = {
    "init": "agent_file",
    **dict.fromkeys(("run", "resume", "chat"), "run"),
    "batch": "batch",
    **dict.fromkeys(("eval", "export"), "eval"),
    **dict.fromkeys(("diff", "apply", "undo"), "apply"),
    **dict.fromkeys(("runs", "show", "rewind", "gc"), "runs"),
    "shell": "shell",
    "exec": "exec",
    **dict.fromkeys(("mcp", "acp"), "serve"),
    **dict.fromkeys(("validate", "schema"), "agent_file"),
    **{name: name for name in ("review", "doctor", "memory", "secret")},
}
"""The module of each command, in the order that the help lists them."""


def _before_command(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version.")
) -> None:
    if version:
        from importlib.metadata import version as installed

        print(f"augments {installed('augments')}")
        raise typer.Exit
    if any(name.startswith("OTEL_EXPORTER_OTLP_") for name in os.environ):
        context.with_resource(import_module("augments.runner.telemetry.export").exporting(context.invoked_subcommand))
    if any((state_root() / APPLYING).glob("*.*")):
        from augments.sandbox.workspace.applying.journal import recover_all

        context.obj = recover_all()
        for outcome in context.obj:
            warn(one_line(outcome))


def application(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    """A module has a function `NAME_command`, or an `app` with subcommands."""
    app = typer.Typer(
        help="Give any model a confined workspace, and get a diff back.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_before_command)
    for name in names:
        if hasattr(module := import_module(f"{__package__}.commands.{_COMMANDS[name]}"), "app"):
            app.add_typer(module.app, name=name)
        else:
            command, parser = getattr(module, f"{name}_command"), getattr(module, "Parser", None)
            app.command(name, cls=parser, context_settings={"allow_interspersed_args": name != "exec"})(command)
    return app


def execute(arguments: Sequence[str]) -> None:
    """Run a command line, and raise `SystemExit`. Only the named command is imported."""
    try:
        application([name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS)(arguments, "augments")
    except AugmentsError as error:
        report(error)
        sys.exit(exit_code(error))
    finally:
        sys.stdout.flush()  # raise a broken pipe here, and not while Python exits


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(one_line(record.getMessage()))


def run() -> None:
    """Set up this process, and run its command line."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("openai.agents").addHandler(logging.NullHandler())  # we report its failures ourselves
    logging.getLogger("augments").addHandler(_Warnings(logging.WARNING))
    if sys.argv[1:2] == ["exec"]:  # it runs no user code, so skip the search for Pydantic plugins
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    try:
        execute(sys.argv[1:])
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
