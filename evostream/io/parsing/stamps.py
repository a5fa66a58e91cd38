"""Times as users write them: spans, numbers, and dates in any spelling that has only one reading."""

from __future__ import annotations

import contextlib
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

STAMP = np.dtype("datetime64[us]")
# The years 2000 to 2049 as a spreadsheet counts days.
SERIAL_RANGE = 36_526, 54_789
# The seconds in each unit of a span. As in Prometheus, "m" is a minute.
UNITS = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}

_SPAN = rf"(\d+(?:\.\d*)?) ?({'|'.join(UNITS)})"
_SERIAL_EPOCH = np.datetime64("1899-12-30", "us")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAYS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.?[-/ ](?P<month>[a-z]{3,9})\.?[-/ ,]+(?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
)
# A zone's name says nothing sure unless it is UTC or follows an offset: IST is Irish, Israeli and Indian.
_DATES = [
    re.compile(
        rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{day}"
        r"(?:[t ,:_]*(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:[.,]\d+)?))?"
        r"[\s\u202f]?(?P<half>[ap]m)?)?"
        r" ?(?P<utc>z|utc|gmt)?(?:(?P<offset>[-+]\d\d(?::?\d\d)?)(?: [-+\w]+| \(.*\))?)?",
        re.ASCII,
    )
    for day in _DAYS
]
# As Unix times or counts, numbers of these lengths that spell a date would be far from any real clock.
_DIGITS_OF_A_DATE = re.compile(r"(19[7-9]|20\d)\d{5}(\d{4}|\d{6}|\d{9})?", re.ASCII)


def read_span(value: object) -> timedelta | None:
    """
    >>> read_span("1h30m").seconds, read_span("1.5 min").seconds, read_span("90")
    (5400, 90, None)
    """
    if isinstance(value, timedelta):
        return value
    with contextlib.suppress(OverflowError):
        if re.fullmatch(f"(?:{_SPAN})+", text := str(value).strip()):
            return timedelta(seconds=sum(float(n) * UNITS[unit] for n, unit in re.findall(_SPAN, text)))
    return None


def read_date(text: str, pattern: str | None = None) -> datetime | None:
    """The moment that a text names, or None.

    >>> read_date("Mon, 17 Mar 2025 10:00:00 GMT").isoformat(), read_date("20250317100000").isoformat()
    ('2025-03-17T10:00:00+00:00', '2025-03-17T10:00:00')
    """
    with contextlib.suppress(ValueError):
        if pattern is not None and "%Z" in pattern and "%z" not in pattern:
            # `strptime` would take the names of this machine's own zone too, and then ignore them.
            text, pattern = re.sub("UTC|GMT", "UTC", text), pattern.replace("%Z", "UTC")
            return datetime.strptime(text, pattern).replace(tzinfo=UTC)
        if pattern is not None:
            return datetime.strptime(
                re.sub(r"\b[A-Z]{3,5}$", "UTC", text) if "%Z" in pattern else text, pattern
            )
        if text.isdigit():
            if not _DIGITS_OF_A_DATE.fullmatch(text):
                return None
            text = f"{text[:14]}.{text[14:]}".rstrip(".")  # milliseconds may follow the seconds
        spelled = next(filter(None, (form.fullmatch(text.lower()) for form in _DATES)), None)
        return datetime.fromisoformat(_as_iso(spelled) if spelled else text)
    return None


def _as_iso(parts: re.Match[str]) -> str:
    months = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(parts["month"])]
    month, hour = months[0] if months else int(parts["month"]), int(parts["hour"] or 0)
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    time = f"{hour:02}:{parts['minute'] or '00'}:{parts['second'] or '00'}"
    zone = parts["offset"] or ("Z" if parts["utc"] else "")
    return f"{parts['year']}-{month:02}-{int(parts['day']):02}T{time}{zone}"


def read_dates(cells: pa.Array, pattern: str | None) -> np.ndarray:
    """In UTC, with NaT for no date. One with no zone counts as UTC, whatever the machine's zone is."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells.to_numpy(zero_copy_only=False).astype(STAMP)
    for zone in () if pattern else (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.timestamp("us", zone)).to_numpy(zero_copy_only=False)
    # A fleet's rows share their stamps.
    encoded = cells.fill_null("").dictionary_encode()
    moments = [_in_utc(read_date(text, pattern)) for text in encoded.dictionary.to_pylist()]
    return np.array(moments, STAMP)[encoded.indices.to_numpy()]


def _in_utc(moment: datetime | None) -> np.datetime64 | None:
    if moment is None:
        return None
    return np.datetime64(moment.replace(tzinfo=None), "us") - np.timedelta64(moment.utcoffset() or 0, "us")


def from_serial(days: np.ndarray) -> np.ndarray:
    """To the second, since a spreadsheet rounds the fraction of a day."""
    seconds = np.where(np.abs(days) < 3e6, np.round(days * 86_400), np.nan)
    return _SERIAL_EPOCH + seconds.astype("timedelta64[s]")


def unix_seconds(stamps: Any) -> np.ndarray:
    """Dates, and numbers that count from 1970 in any unit, in seconds. Other numbers stay as they are."""
    from evostream.models import clock  # with the models, which a mistake in a command need not wait for

    kind, times = clock.read_stamps(stamps, len(stamps))
    return clock.in_seconds(times) if kind == clock.NUMBERS else times
