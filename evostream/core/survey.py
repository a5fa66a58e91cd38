"""What the stream shows of each feature alone: its resolution, its range and its usual value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import subroutine
from evostream.core.cells import Cells
from evostream.packing import Axes, widened

PerFeature = Annotated[np.ndarray, Axes("features")]


class Survey(NamedTuple):
    last: PerFeature  # the latest value
    step: PerFeature  # the smallest change between successive values
    low: PerFeature
    high: PerFeature
    # A majority vote on the usual value (Boyer and Moore): the candidate, its lead, and all the votes.
    mode: PerFeature
    lead: PerFeature
    votes: PerFeature

    def with_features(self, d: int, zeros: float) -> Survey:
        """`zeros` is the weight of the samples so far that count as having had 0 for the new features."""
        old, survey = len(self.last), widened(self, features=d)
        survey.step[old:], survey.last[old:] = np.inf, 0.0 if zeros else np.nan
        survey.low[old:], survey.high[old:] = (0.0, 0.0) if zeros else (np.inf, -np.inf)
        survey.lead[old:] = survey.votes[old:] = zeros
        return survey

    def spanning(self, cells: Cells) -> Survey:
        """With the range of the cells' means, where that of the samples is not known or not to be told."""
        own = cells.in_features(len(self.last))
        low = own.mean.min(axis=0, where=own.observed > 0, initial=np.inf)
        return self._replace(low=low, high=own.mean.max(axis=0, where=own.observed > 0, initial=-np.inf))

    def decayed(self, kept: float) -> Survey:
        return self._replace(lead=self.lead * kept, votes=self.votes * kept)

    def joined(self, site: Survey, slots: Sequence[int] | np.ndarray, absent_is_zero: bool) -> Survey:
        """With another stream's, whose features are those `slots` of this one."""
        votes, lead, mode = np.zeros((3, len(self.last)))
        if absent_is_zero:
            votes[:] = lead[:] = site.votes.max()
        votes[slots], lead[slots], mode[slots] = site.votes, site.lead, site.mode
        step, low, high = self.step.copy(), self.low.copy(), self.high.copy()
        step[slots], low[slots] = np.minimum(step[slots], site.step), np.minimum(low[slots], site.low)
        high[slots] = np.maximum(high[slots], site.high)
        margin = self.lead + np.where(mode == self.mode, lead, -lead)
        mode = np.where(margin < 0, mode, self.mode)
        return Survey(self.last, step, low, high, mode, np.abs(margin), self.votes + votes)


@subroutine
def add_to_survey(survey: Survey, x: np.ndarray, weight: float) -> bool:
    """Return whether the sample repeats the one before."""
    last, step, mode, lead, votes = survey.last, survey.step, survey.mode, survey.lead, survey.votes
    low, high, is_repeat = survey.low, survey.high, True
    for j in range(len(x)):
        value = x[j]
        if value == value:
            change = abs(value - last[j])
            step[j] = change if 0 < change < step[j] else step[j]
            is_repeat &= change == 0
            last[j], low[j], high[j] = value, min(low[j], value), max(high[j], value)
            votes[j] += weight
            margin = lead[j] + (weight if value == mode[j] else -weight)
            mode[j] = value if margin < 0 else mode[j]
            lead[j] = abs(margin)
    return is_repeat
