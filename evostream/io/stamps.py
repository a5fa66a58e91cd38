"""Dates and times in a time column."""

from __future__ import annotations

import contextlib
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

_UNIT = "us"
STAMP = np.dtype(f"datetime64[{_UNIT}]")


def read_date(text: str, pattern: str | None) -> np.datetime64 | None:
    """The moment in UTC that a text names, in ISO 8601 or by a `strptime` pattern, or None.

    A time with no zone counts as UTC, so that the result does not depend on the machine.
    """
    try:
        moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        return np.datetime64(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment, "us")
    except (ValueError, OverflowError):
        return None


def read_dates(cells: pa.Array, pattern: str | None) -> np.ndarray:
    """`read_date` of each cell, with NaT for None."""
    for zone in () if pattern else (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.timestamp(_UNIT, zone)).to_numpy(zero_copy_only=False)
    return np.array([text and read_date(text, pattern) for text in cells.to_pylist()], STAMP)
