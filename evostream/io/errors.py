"""The two kinds of mistake that a user can mend."""

from __future__ import annotations

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Enough to recognise a value or a list by, and few enough to keep a message on a line or two.
QUOTED_CHARACTERS = 40
LISTED_NAMES = 20

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class InputError(ValueError):
    """The data cannot be read as it stands."""


class UsageError(ValueError):
    """An option or a config asks for something that cannot be done."""


@contextmanager
def writing_to_pipe() -> Iterator[None]:
    """Around a write to a standard stream. Windows can report a pipe that has closed as a bad argument."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around imports, to say what to install if one fails."""
    try:
        yield
    except ImportError as error:
        if (missing := getattr(error.__cause__, "name", None) or error.name) is None:
            raise UsageError(str(error)) from None  # one of our own, which says what to install
        raise UsageError(
            f"{purpose} needs {missing}, which is not installed. "
            f'In a checkout of evostream, run: pip install ".[{extra}]"'
        ) from None


def visible(text: str) -> str:
    """Text that a terminal shows and does not obey. Tabs and line ends are kept."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def quoted(text: str) -> str:
    """A user's text for a message: shortened, and with control characters made visible."""
    return repr(text if len(text) <= QUOTED_CHARACTERS else text[:QUOTED_CHARACTERS] + "...")


def listed(names: Iterable[object]) -> str:
    """Names for a message, with a count in place of the end of a long list."""
    texts = [str(name) for name in names]
    more = len(texts) - LISTED_NAMES
    return ", ".join(texts[:LISTED_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest of the choices, or with all of them where none is near."""
    choices = list(choices)
    near = difflib.get_close_matches(wrong, choices, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {listed(choices)}."
