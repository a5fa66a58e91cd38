"""Importing the parts of the package that need an extra, when a command asks for them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from evostream.io.errors import UsageError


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
