"""Numbers for people, with the digits that their deviation leaves meaningful."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable

# Numbers are written out between these sizes, and with an exponent beyond them.
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-4, 1e15
# For a number that has no deviation to say how many of its digits matter.
DIGITS = 6


def rounded(value: float, deviation: float) -> str:
    """A number down to the second digit of a deviation.

    >>> rounded(101_234.567, 2.5), rounded(101_234.567, 3000), rounded(1.234e-9, 1e-10)
    ('101,234.6', '101,235', '1.23e-09')
    """
    size = max(abs(value), deviation if deviation > 0 else 0.0)
    if not deviation > size * sys.float_info.epsilon * 100:
        return f"{value:,.0f}" if 10**DIGITS <= size < LARGEST_PLAIN else f"{value:,.{DIGITS}g}"
    last = math.floor(math.log10(deviation)) - 1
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
