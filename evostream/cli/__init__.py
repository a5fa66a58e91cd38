"""The `evostream` command."""

from __future__ import annotations

from collections.abc import Sequence

from evostream.cli.commands import app
from evostream.cli.console import complain
from evostream.files.errors import InputError, UsageError

BAD_INPUT = 1
BAD_USAGE = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit, with a message in place of a traceback for whatever a user can mend."""
    try:
        app(arguments, prog_name="evostream")
    except UsageError as error:
        complain(str(error))
        raise SystemExit(BAD_USAGE) from None
    except InputError as error:
        complain(str(error))
        raise SystemExit(BAD_INPUT) from None
    except OSError as error:  # such as a full disk
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        raise SystemExit(BAD_INPUT) from None
