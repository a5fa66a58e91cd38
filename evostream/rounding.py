"""Numbers, keys and reasons as people read them. The terminal and the report use the same words."""

from __future__ import annotations

import csv
import io
import math
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

# Numbers are written out between these sizes, and with an exponent beyond them.
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-4, 1e15
# For a number that has no deviation to say how many of its digits matter.
DIGITS = 6
# A line has room for this many reasons, and one with less than that share of the blame is noise.
MOST_REASONS, LEAST_SHARE = 3, 0.05


def rounded(value: float, deviation: float) -> str:
    """A number down to the second digit of a deviation.

    >>> rounded(101_234.567, 2.5), rounded(101_234.567, 3000), rounded(1.234e-9, 1e-10)
    ('101,234.6', '101,235', '1.23e-09')
    """
    size = max(abs(value), deviation if deviation > 0 else 0.0)
    if not deviation > size * sys.float_info.epsilon * 100:
        return f"{value:,.0f}" if 10**DIGITS <= size < LARGEST_PLAIN else f"{value:,.{DIGITS}g}"
    last = math.floor(math.log10(deviation)) - 1
    if value == 0 and size < SMALLEST_PLAIN:
        return "0"
    if SMALLEST_PLAIN <= size < LARGEST_PLAIN:
        return f"{value:z,.{max(-last, 0)}f}"
    return f"{value:.{max(math.floor(math.log10(abs(value) or size)) - last, 0)}e}"


def spread(mean: float, deviation: float) -> str:
    """Mean ± deviation, or a dash for a feature that was never seen."""
    return "–" if math.isnan(mean) else f"{rounded(mean, deviation)} ± {rounded(deviation, deviation)}"


def shares_text(shares: Iterable[tuple[object, float]], most: int) -> str:
    """A category's commonest values. None stands for those too rare to be counted apart.

    >>> shares_text([("east", 0.7), (None, 0.2), ("west", 0.1)], 2)
    'east 70%, others 20%'
    """
    first = list(shares)[:most]
    return ", ".join(f"{'others' if value is None else value} {share:.0%}" for value, share in first) or "–"


def key_text(key: Hashable) -> str:
    """A key of several columns is written as a line of CSV, as `--key` takes it.

    >>> key_text("web-1"), key_text(("eu, west", 7))
    ('web-1', '"eu, west",7')
    """
    if not isinstance(key, tuple):
        return str(key)
    csv.writer(line := io.StringIO()).writerow(map(str, key))
    return line.getvalue().removesuffix("\r\n")


def value_text(value: object, band: Sequence[float] | None = None) -> str:
    """A number with enough digits to compare it with its band (low, usual, high), or a category."""
    if value is None or value != value:
        return "missing"
    if not isinstance(value, float):
        return repr(value)
    # A tiny amount may be just what is odd, so it must not be rounded to zero.
    return rounded(value, min(_band_step(band), abs(value) * 10 or math.inf))


def _band_step(band: Sequence[float] | None) -> float:
    width = band[-1] - band[0] if band else math.nan
    return width / 10 if math.isfinite(width) else math.nan


def band_text(band: Sequence[float] | None) -> str:
    """The range that was expected, or nothing if there was none. An end that is infinite is no limit."""
    if not band:
        return ""
    low, high = (rounded(end, _band_step(band)) if math.isfinite(end) else "" for end in (band[0], band[-1]))
    if low and high:
        return low if low == high else f"{low} to {high}"
    return f"at least {low}" if low else high and f"at most {high}"


def reason_text(feature: Hashable, seen: object, band: Sequence[float] | None) -> str:
    """
    >>> reason_text("latency", 310.2, (95.1, 112.0, 130.4))
    'latency is 310.2, expected 95.1 to 130.4'
    >>> reason_text("amount", 0.01, (4.6, 12.3, 33.8))
    'amount is 0.01, expected 4.6 to 33.8'
    """
    expected = band_text(band)
    return f"{feature} is {value_text(seen, band)}" + (expected and f", expected {expected}")


def main_reasons(shares: Mapping[Hashable, float]) -> list[Hashable]:
    first = sorted(shares, key=shares.__getitem__, reverse=True)[:MOST_REASONS]
    return first[:1] + [feature for feature in first[1:] if shares[feature] >= LEAST_SHARE]


def incident_text(incident: Any) -> str:
    """Its main reasons, each with its value and band."""
    names = {name: f"{name} (its rate)" for name in incident.rates}
    return "; ".join(
        reason_text(names.get(name, name), incident.seen[name], incident.expected[name])
        for name in main_reasons(incident.reasons)
    )
