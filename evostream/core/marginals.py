"""What the stream shows of each feature alone, in the user's units: its resolution, range and a sample."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import subroutine
from evostream.core.cells import Cells
from evostream.core.skew import Skew
from evostream.gaussian import matrices
from evostream.packing import Axes, widened

# Enough to place the origin of a logarithm within a few percent of the median.
SAMPLE_SIZE = 256
# The sample follows about this many of the latest values, so that it shows a change in an endless stream.
REMEMBERED_VALUES = 2.0**16

PerFeature = Annotated[np.ndarray, Axes("features")]


class Marginals(NamedTuple):
    last: PerFeature  # the latest value
    step: PerFeature  # the smallest change between successive values
    low: PerFeature
    high: PerFeature
    count: PerFeature  # type: ignore[assignment]  # the values that the sample was drawn from
    sample: Annotated[np.ndarray, Axes("sample", "features")]  # a reservoir, with NaN in its free slots

    @classmethod
    def blank(cls, n_features: int) -> Marginals:
        last, step, low, high, count = np.repeat(
            [[np.nan], [np.inf], [np.inf], [-np.inf], [0]], n_features, 1
        )
        return cls(last, step, low, high, count, np.full((SAMPLE_SIZE, n_features), np.nan))

    def ordered(self) -> np.ndarray:
        """A row for each feature, with its sample sorted."""
        values = self.sample[: int(self.count.max(initial=0)) + 1].T.copy()
        values.sort()
        return values

    def chosen_skew(self, skew: Skew, is_wide: bool) -> Skew:
        """The scales that suit the sample, where `skew` are those in use."""
        return skew.chosen_for(self.ordered(), self.low, self.high, self.step, is_wide)

    def with_features(self, d: int, zeros: int) -> Marginals:
        """`zeros` is the number of samples so far that count as having had 0 for the new features."""
        old, wider = len(self.last), widened(self, features=d)
        wider.step[old:], wider.last[old:] = np.inf, 0.0 if zeros else np.nan
        wider.low[old:], wider.high[old:] = (0.0, 0.0) if zeros else (np.inf, -np.inf)
        wider.count[old:], wider.sample[zeros:, old:] = min(zeros, REMEMBERED_VALUES), np.nan
        return wider

    def imitating(self, cells: Cells, skew: Skew) -> Marginals:
        """With a range and a sample made up from the cells, where the true ones are unknown or secret."""
        own = cells.in_features(len(self.last))
        is_seen, positions = own.observed > 0, (np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE
        deviation = np.sqrt(np.abs(matrices.diagonal(own.scatter)) / np.where(is_seen, own.observed, np.inf))
        low = (own.mean - deviation).min(axis=0, where=is_seen, initial=np.inf)
        high = (own.mean + deviation).max(axis=0, where=is_seen, initial=-np.inf)
        # An odd step through the quantiles gives the slots of each cell some from all over the bell.
        scores = np.array([NormalDist().inv_cdf(p) for p in positions])[
            np.arange(SAMPLE_SIZE) * 99 % SAMPLE_SIZE
        ]
        sample = np.full((SAMPLE_SIZE, len(low)), np.nan)
        for j in np.flatnonzero(is_seen.any(axis=0)):
            totals = own.observed[:, j].cumsum()
            drawn = totals.searchsorted(positions * totals[-1])
            sample[:, j] = (own.mean[drawn, j] + scores * deviation[drawn, j]).clip(low[j], high[j])
        count = np.where(is_seen.any(axis=0), np.maximum(self.count, SAMPLE_SIZE), 0.0)
        last = np.full(len(low), np.nan)
        return Marginals(last, self.step, skew.to_user(low), skew.to_user(high), count, skew.to_user(sample))

    def decayed(self, kept: float) -> Marginals:
        return self._replace(
            count=np.maximum(np.ceil(self.count * kept), np.minimum(self.count, SAMPLE_SIZE))
        )

    def joined(self, site: Marginals, slots: Sequence[int] | np.ndarray, absent_is_zero: bool) -> Marginals:
        """With another stream's, whose features are those `slots` of this one."""
        d = len(self.last)
        zeros = int(site.count.max(initial=0)) * absent_is_zero
        other = Marginals.blank(0).with_features(d, zeros)
        for spread, values in zip(other, site, strict=True):
            spread[..., slots] = values
        count = self.count + other.count
        size, slot = np.minimum(count, SAMPLE_SIZE).astype(int), np.arange(SAMPLE_SIZE)[:, None]
        # A reservoir has no order, so its first slots are a sample too.
        own = np.minimum(np.rint(size * self.count / np.maximum(count, 1)), self.count).astype(int)
        sample = np.where(slot < own, self.sample, np.take_along_axis(other.sample, (slot - own).clip(0), 0))
        step, low = np.minimum(self.step, other.step), np.minimum(self.low, other.low)
        return Marginals(self.last, step, low, np.maximum(self.high, other.high), count, sample)


@subroutine
def add_to_marginals(marginals: Marginals, x: np.ndarray, draw: float) -> None:
    """`draw` is uniform in [0, 1), and picks the slots as in Vitter's algorithm R."""
    last, step, low, high, count = (
        marginals.last,
        marginals.step,
        marginals.low,
        marginals.high,
        marginals.count,
    )
    fewest = REMEMBERED_VALUES
    for j in range(len(x)):
        value, is_seen = x[j], x[j] == x[j]
        change = abs(value - last[j])
        step[j] = change if (change > 0) & (change < step[j]) else step[j]
        last[j] = value if is_seen else last[j]
        low[j], high[j] = value if value < low[j] else low[j], value if value > high[j] else high[j]
        count[j] = min(count[j] + is_seen, REMEMBERED_VALUES)
    for j in range(len(x)):
        fewest = min(fewest, count[j])
    for j in range(len(x) if draw * fewest < SAMPLE_SIZE else 0):
        slot = draw * count[j]
        if x[j] == x[j] and slot < SAMPLE_SIZE:
            if count[j] <= SAMPLE_SIZE:  # shuffle as it fills, so that the first slots are a sample too
                marginals.sample[int(count[j]) - 1, j] = marginals.sample[int(slot), j]
            marginals.sample[int(slot), j] = x[j]
