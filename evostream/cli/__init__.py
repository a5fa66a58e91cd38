"""The `evostream` command."""

from __future__ import annotations

from collections.abc import Sequence

import typer

from evostream import ModelFileError
from evostream.cli.console import complain
from evostream.cli.inspect import inspect
from evostream.cli.merge import merge
from evostream.cli.replay import replay
from evostream.cli.report import report
from evostream.cli.run import run
from evostream.files.errors import InputError, UsageError

BAD_INPUT = 1
BAD_USAGE = 2

app = typer.Typer(
    help="Clusters and anomaly scores for a stream of numbers, with nothing to tune.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (run, replay, inspect, merge, report):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit, with a message in place of a traceback for whatever a user can mend."""
    try:
        app(arguments, prog_name="evostream")
    except UsageError as error:
        complain(str(error))
        raise SystemExit(BAD_USAGE) from None
    except (InputError, ModelFileError) as error:
        complain(str(error))
        raise SystemExit(BAD_INPUT) from None
    except OSError as error:  # such as a full disk
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        raise SystemExit(BAD_INPUT) from None
