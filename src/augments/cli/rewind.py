"""augments rewind"""

from typing import Annotated

import typer

from augments.cli import options
from augments.cli.terminal import say, show


def command(
    turn: Annotated[int, typer.Option(metavar="N", help="0 is before the first turn. `augments show` numbers them.")],
    run: options.Run = None,
) -> None:
    """Make a new run with the files and the conversation of the end of a turn, and print its id."""
    from augments.runner.storage.fork import fork
    from augments.runner.storage.log import RunLog

    show((new := fork(RunLog.find(run), turn)).run_id)
    say(f"Go on with: augments resume {new.run_id} [MESSAGE]")
