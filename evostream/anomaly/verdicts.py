"""Rows that a user has confirmed or cleared, and how they raise or lower the remoteness of their like."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from evostream.compiling import subroutine
from evostream.core import neighbours
from evostream.core.compression import KEPT_SHARE, cheapest_groups
from evostream.core.summary import Summary
from evostream.limits import MAX_VERDICT_NUMBERS, MAX_VERDICTS
from evostream.packing import SCRATCH, Axes, Packed

# The distance to a verdict says nothing below this much for each coordinate.
VERDICT_WIDTH = 0.1
# A verdict's odds go by the eighth power of how much nearer it is than the normal mass, in squared distance.
# A float32 holds that between this ratio and its reciprocal.
LARGEST_RATIO = 1e4
# To raise an alarm, and not only a rank, a confirmed row must be this many times nearer.
ALARM_RATIO = 2.5
# The coordinates that tell confirmed rows apart get up to this many times the weight that all have anyway.
# They get half of that with as many confirmed rows.
MOST_RELEVANCE = 10.0


class Verdicts(Packed):
    """Each is a row as it was given or, once there are too many, the mean of several that agree."""

    rows: Annotated[
        np.ndarray, Axes("verdicts", "row")
    ]  # in the user's units, so no change of scale harms them
    votes: Annotated[
        np.ndarray, Axes("verdicts")
    ]  # how many rows each stands for, negative if they were cleared
    whitened: Annotated[np.ndarray, Axes("d", "verdicts", dtype=np.float32)]  # in the cells' metric
    relevance: Annotated[np.ndarray, Axes("d", dtype=np.float32)]  # the factors on the coordinates' squares

    distances: Annotated[np.ndarray, Axes("verdicts", dtype=np.float32, scratch=True)] = SCRATCH

    @classmethod
    def of(cls, rows: np.ndarray, votes: np.ndarray, d: int) -> Verdicts:
        """They are yet to be whitened."""
        return cls(
            rows=rows,
            votes=votes,
            whitened=np.zeros((d, len(votes)), np.float32),
            relevance=np.ones(d, np.float32),
        )

    def followed_by(self, rows: np.ndarray, votes: np.ndarray) -> Verdicts:
        """A later verdict on the same row replaces the earlier."""
        rows, votes = np.vstack([self.rows, rows + 0.0]), np.append(self.votes, votes)
        rows[np.isnan(rows)] = np.nan  # one pattern of bits for all
        latest = sorted({row.tobytes(): index for index, row in enumerate(rows)}.values())
        return self.of(rows[latest], votes[latest], len(self.whitened))

    @property
    def capacity(self) -> int:
        return min(MAX_VERDICTS, MAX_VERDICT_NUMBERS // max(self.rows.shape[1], 1))

    def against(self, means: np.ndarray, mass: np.ndarray, unit: float) -> Verdicts:
        """With more weight on the coordinates that tell confirmed rows from cleared ones and from the cells.

        The cells have those whitened `means` (d, c), and that mass. `unit` is a typical variance in the
        metric.
        """
        confirmed, count = np.maximum(self.votes, 0.0), self.votes[self.votes > 0].sum()
        normal = np.append(np.maximum(-self.votes, 0.0), mass * count)
        if not count:
            return self
        moments = []
        for points, weights in ((self.whitened, confirmed), (np.hstack([self.whitened, means]), normal)):
            mean = points @ weights / weights.sum()
            moments.append((mean, (points - mean[:, None]) ** 2 @ weights / weights.sum()))
        fisher = (moments[0][0] - moments[1][0]) ** 2 / (moments[0][1] + moments[1][1] + unit)
        relevance = 1 + MOST_RELEVANCE * count / (count + MOST_RELEVANCE) * fisher / (fisher.mean() + 1e-300)
        return self.replace(relevance=(relevance / relevance.mean()).astype(np.float32))

    def pooled(self, n_columns: int, wanted: float | None = None) -> Verdicts:
        """With the nearest that agree merged, to make room. The first `n_columns` of a row are categories."""
        count, weights, points = len(self.votes), np.abs(self.votes), self.whitened.T.astype(float, order="C")
        is_confirmed, distances = self.votes > 0, neighbours.squared_distances(points)
        distances[is_confirmed[:, None] != is_confirmed] = np.finfo(np.float32).max / 2
        pairs = neighbours.pairs_of(neighbours.nearest(distances, neighbours.NEIGHBOURS), is_confirmed * 1)
        wanted = KEPT_SHARE * min(count, max(self.capacity, count / 4)) if wanted is None else wanted
        groups = cheapest_groups(weights, points, np.zeros(count), pairs, wanted)
        held = weights[:, None] * ~np.isnan(self.rows)
        totals, sums = np.zeros((2, groups.max() + 1, self.rows.shape[1]))
        np.add.at(totals, groups, held)
        np.add.at(sums, groups, held * np.nan_to_num(self.rows))
        rows, order = sums / np.where(totals > 0, totals, np.nan), weights.argsort(kind="stable")
        rows[groups[order], :n_columns] = self.rows[order, :n_columns]  # those of the heaviest
        return self.of(rows, np.bincount(groups, self.votes), len(self.whitened))


@subroutine
def weigh_verdicts(
    verdicts: Verdicts, summary: Summary, unit: float, to_normal: float
) -> tuple[float, float, float]:
    """The factors on the remoteness of `summary.whitened` for ranking and for alarms, and about its squared
    distance from the nearest cleared row.

    Each verdict votes by how much nearer it is than the normal mass, which is `to_normal` away and has one
    vote on either side. So verdicts that are far off change nothing, and a wrong one is outvoted by its
    neighbours. `unit` scales squared distances in the metric.
    """
    distances, z, votes = verdicts.distances, summary.whitened, verdicts.votes
    rows = verdicts.whitened  # read once, or the loop below would not vectorise
    width = np.float32(VERDICT_WIDTH * len(z) * unit)
    for each in range(len(distances)):
        distances[each] = width
    plain = weighted = len(z) * unit
    for j in range(len(z)):
        along, relevance = z[j], verdicts.relevance[j]
        square = float(along - summary.whitened_means[j, summary.nearest]) ** 2
        plain, weighted = plain + square, weighted + relevance * square
        for each in range(len(distances)):
            gap = rows[j, each] - along
            distances[each] += relevance * gap * gap
    # What counts for less on the way to a verdict does so on the way to the normal mass too.
    stretch = min(1.0, weighted / plain)
    reach = np.float32(min(stretch * to_normal * unit + float(width), 1e37))
    confirmed, cleared, closest = np.float32(1), np.float32(1), np.float32(0)
    most, zero = np.float32(LARGEST_RATIO), np.float32(0)
    for each in range(len(distances)):
        ratio = reach / distances[each]
        ratio = max(ratio if ratio < most else most, np.float32(1) / most)
        odds = ratio * ratio
        distances[each] = odds * odds * (odds * odds)
    for each in range(len(distances)):
        odds, vote = distances[each], np.float32(votes[each])
        confirmed += odds * max(vote, zero)
        cleared -= odds * min(vote, zero)
        closest += odds * np.float32(vote < zero)
    raising, lowering = min(float(confirmed), 1e38) - 1, min(float(cleared), 1e38) - 1
    down, to_cleared = 1 + lowering / (1 + raising), float(reach) / stretch / unit / float(closest) ** 0.125
    return (
        (1 + raising / (1 + lowering)) / down,
        (1 + raising / (ALARM_RATIO**8 + lowering)) / down,
        to_cleared,
    )


@subroutine
def is_cleared(verdicts: Verdicts, column: int, code: float) -> bool:
    """Whether more rows with that category were cleared than confirmed."""
    total = 0.0
    for each in range(len(verdicts.votes)):
        total += verdicts.votes[each] if verdicts.rows[each, column] == code else 0.0
    return total < 0
