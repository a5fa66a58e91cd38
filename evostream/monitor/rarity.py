"""How abnormal a category is, from how often its column has had it."""

from __future__ import annotations

import math

# A category is rare until it has been seen this often.
RARE_COUNT = 3
# An unseen category is a fault where its column has had this many rows for each rare one, and one more.
# So a column of ids or of ever new values stays quiet.
ROWS_A_NOVELTY = 400.0
# Past this many categories in a column, those seen longest ago are forgotten.
MOST_CATEGORIES = 1000
# Beyond the opening strength, it need say only that it is a fault.
GREATEST_STRENGTH = 2.0


class Tally:
    """One column's categories, by code, in the order in which they were last seen.

    `learn` may be cut short anywhere: each field is sound by itself.
    """

    def __init__(self, rows: int = 0, counts: dict[float, int] | None = None) -> None:
        self.rows, self.counts = rows, counts or {}
        self.n_rare = sum(count < RARE_COUNT for count in self.counts.values())

    def strength(self, code: float) -> float:
        """Above 1, it is a fault. NaN is no category."""
        count = self.counts.get(code, 0)
        if count >= RARE_COUNT or math.isnan(code):
            return 0.0
        # Once categories are forgotten, the rare ones that are left stand for more rows than they show.
        rows = (
            self.rows if len(self.counts) < MOST_CATEGORIES else min(self.rows, MOST_CATEGORIES * RARE_COUNT)
        )
        return min(rows / (ROWS_A_NOVELTY * (count + 1) * (self.n_rare + (count == 0))), GREATEST_STRENGTH)

    def learn(self, code: float) -> None:
        if math.isnan(code):
            return
        count = self.counts.pop(code, 0)
        self.counts[code] = min(count + 1, RARE_COUNT)
        self.rows += 1
        self.n_rare += (count == 0) - (count == RARE_COUNT - 1)
        if len(self.counts) > MOST_CATEGORIES:
            self.n_rare -= self.counts.pop(next(iter(self.counts))) < RARE_COUNT
