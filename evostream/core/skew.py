"""The scale on which a feature is read: as it is, or as asinh((x − origin) / width) if it is skewed.

That is a logarithm of the distance from the origin, which goes on smoothly through it to the other side. A
width of 0 stands for the linear scale.
"""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import allocating_kernel, kernel, subroutine
from evostream.core.segments import CUTS, segment, untie
from evostream.packing import Axes

# Fewer distinct values are states or small counts, which no curve suits better.
FEWEST_DISTINCT = 8
# With a skewness below this, and an excess kurtosis below twice this, a curve gains too little.
BELL_MOMENTS = 0.4
# This share of the values may be spikes, which look like skew, and so have no say in whether there is any.
TRIMMED_SHARE = 0.04
# A curve must gain this many nats for each value, and that many more in all, as a small sample may by chance.
LEAST_GAIN, CHANCE_GAIN = 0.05, 3.0
# Among hundreds of features a mild skew harms nothing, and curves for some unbalance them. So there it must
# gain this many times as much.
WIDE_GAIN = 4.0
# To stay in use it needs this share of the former.
KEPT_GAIN = 0.5
# A curve bends over at least this many steps of the resolution, or it would part a count's 0 from its 1.
LEAST_STEPS = 2.0
# The origin is tried this many times at most, each time half as far outside the values.
ORIGINS = 8
# The width is this share of that distance, so the curve is a logarithm over all the usual values.
WIDTH_SHARE = 0.125
# Keeps the quotient finite.
FARTHEST_WIDTHS = 1e150


class Skew(NamedTuple):
    origin: Annotated[np.ndarray, Axes("features")]
    width: Annotated[np.ndarray, Axes("features")]

    @classmethod
    def linear(cls, n_features: int) -> Skew:
        return cls(np.zeros(n_features), np.zeros(n_features))

    def to_working(self, values: np.ndarray) -> np.ndarray:
        """The last axis is the features."""
        if not self.width.any():
            return values
        with np.errstate(over="ignore"):
            ratio = (values - self.origin) / np.where(self.width > 0, self.width, 1.0)
        bounded = np.where(np.isinf(values), ratio, ratio.clip(-FARTHEST_WIDTHS, FARTHEST_WIDTHS))
        return np.where(self.width > 0, np.arcsinh(bounded), values)

    def to_user(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            curved = np.sinh(np.where(self.width > 0, values, 0.0))
        return np.where(self.width > 0, self.origin + self.width * curved, values)

    def slope(self, values: np.ndarray) -> np.ndarray:
        """Of the working scale, at values in the user's units."""
        return 1 / np.where(self.width > 0, np.hypot(values - self.origin, self.width), 1.0)

    def chosen_for(
        self, ordered: np.ndarray, low: np.ndarray, high: np.ndarray, step: np.ndarray, is_wide: bool
    ) -> Skew:
        """With another scale for each feature whose sample is clearly better served by one.

        `ordered` has a row of values for each feature, sorted, in the user's units and with any NaNs last.
        `low` and `high` are the extremes of the stream that it was drawn from, and `step` its resolution.
        """
        origin, width = self.origin.copy(), self.width.copy()
        least_gain = LEAST_GAIN * (WIDE_GAIN if is_wide else 1.0)
        _choose(ordered, low, high, step, least_gain, origin, width)
        return Skew(origin, width)


@subroutine
def to_working(value: float, origin: float, width: float) -> float:
    if width == 0 or value != value:
        return value
    ratio = min(abs(value - origin) / width, FARTHEST_WIDTHS)
    return math.copysign(math.log(ratio + math.sqrt(ratio * ratio + 1)), value - origin)


@subroutine
def to_user(value: float, origin: float, width: float) -> float:
    return value if width == 0 else origin + width * math.sinh(value)


@allocating_kernel
def _choose(
    ordered: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    step: np.ndarray,
    least_gain: float,
    origins: np.ndarray,
    widths: np.ndarray,
) -> None:
    untied, working, table = np.empty(ordered.shape[1]), np.empty(ordered.shape[1]), np.empty((5, CUTS + 2))
    for j in range(len(ordered)):
        n, distinct = untie(ordered[j], untied)
        if distinct < FEWEST_DISTINCT or (not widths[j] and _is_bell(untied[:n])):
            continue
        values, trimmed, chance = untied[:n], int(TRIMMED_SHARE * n + 0.5), CHANCE_GAIN / n
        middle, edge = values[n // 2], _short_end(values, trimmed, low[j], high[j])
        densest, run = 0, n // 2
        for at in range(n - run):
            is_denser = 1.001 * (values[at + run] - values[at]) < values[densest + run] - values[densest]
            densest = at if is_denser else densest
        best, last, chosen = math.inf, math.inf, (0.0, 0.0)
        # The curve in use, one for tails on both sides, and then ever sharper ones for the longer tail.
        side, least = math.copysign(1.0, middle - edge), LEAST_STEPS * step[j] if step[j] < math.inf else 0.0
        # Once the stream reaches past a logarithm's origin, it would tear those values off.
        is_passed = side * (origins[j] - edge) > widths[j] and side * (middle - origins[j]) > 2 * widths[j]
        for trial in range(0 if widths[j] and not is_passed else 1, 2 + ORIGINS):
            distance = side * max(abs(middle - edge) * 0.5 ** (trial - 2), least)
            curve = edge - distance, WIDTH_SHARE * abs(distance)
            if trial == 0:
                curve = origins[j], widths[j]
            elif trial == 1:
                curve = values[densest + run // 2], max((values[densest + run] - values[densest]) / 2, least)
            cost = _cost(values, curve, working, table) - (chance if trial == 0 else 0.0)
            if cost < best:
                best, chosen = cost, curve
            if trial > 2 and cost >= last:
                break
            last = cost
        calm = untied[trimmed : n - trimmed]
        gain = _cost(calm, (0.0, 0.0), working, table) - _cost(calm, chosen, working, table)
        needed = least_gain * KEPT_GAIN if widths[j] else least_gain + chance
        origins[j], widths[j] = chosen if gain > needed else (0.0, 0.0)


@subroutine
def _is_bell(values: np.ndarray) -> bool:
    """Whether the skewness and the excess kurtosis are too small for any curve to be worth trying."""
    n, mean, second, third, fourth = len(values), 0.0, 0.0, 0.0, 0.0
    for value in values:
        mean += value / n
    for value in values:
        z = (value - mean) / (values[n - 1] - values[0])
        second, third, fourth = second + z**2 / n, third + z**3 / n, fourth + z**4 / n
    return abs(third) < BELL_MOMENTS * second**1.5 and fourth < (3 + 2 * BELL_MOMENTS) * second**2


@subroutine
def _short_end(values: np.ndarray, trimmed: int, low: float, high: float) -> float:
    """The outermost value on the side with the shorter tail, but for any that is twice as far as most."""
    first, last, middle = trimmed, len(values) - 1 - trimmed, values[len(values) // 2]
    below, above = middle - values[first], values[last] - middle
    while first > 0 and middle - values[first - 1] < 2 * below:
        first -= 1
    while last < len(values) - 1 and values[last + 1] - middle < 2 * above:
        last += 1
    if above >= below:
        return min(low, values[first]) if middle - low < 2 * below else values[first]
    return max(high, values[last]) if high - middle < 2 * above else values[last]


@kernel
def _cost(values: np.ndarray, curve: tuple[float, float], working: np.ndarray, table: np.ndarray) -> float:
    """That of the best segments on this scale, as a likelihood of the values in the user's units."""
    (origin, width), n, log_slope = curve, len(values), 0.0
    for at in range(n):
        working[at] = to_working(values[at], origin, width)
        ratio = min(abs(values[at] - origin) / width, FARTHEST_WIDTHS) if width else 0.0
        log_slope -= math.log(width * math.sqrt(ratio * ratio + 1)) if width else 0.0
    return segment(working, n, table)[0] - log_slope / n
