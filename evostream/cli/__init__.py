"""The `evostream` command."""

from __future__ import annotations

from collections.abc import Sequence

from evostream.cli.commands import app
from evostream.cli.startup import collect_garbage_seldom
from evostream.io.errors import InputError, UsageError

BAD_INPUT = 1
BAD_USAGE = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit, with a message in place of a traceback for whatever a user can mend."""
    if arguments is None:
        collect_garbage_seldom()
    try:
        app(arguments, prog_name="evostream")
    except UsageError as error:
        _fail(str(error), BAD_USAGE)
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except OSError as error:  # such as a full disk
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        _fail(f"{str(cause).rstrip('.')}.", BAD_INPUT)


def _fail(message: str, status: int) -> None:
    from evostream.cli.console import complain  # help need not wait for Rich

    complain(message)
    raise SystemExit(status) from None
