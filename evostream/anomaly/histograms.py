"""Histograms of how remote the samples that were learned have been. Alarms are set from them."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from evostream.compiling import subroutine
from evostream.packing import SCRATCH, Axes, Packed

# STRICT is the mixture for a stream that is known to hold faults: no small cluster vouches for itself.
MIXTURE, SINGLE, INDEPENDENT, STRICT = 0, 1, 2, 4
# Each density has a histogram. One more has the mixture's scores of familiar samples: those that a trusted
# component explains, or that lie amid the stream as a whole, as the steps between two levels do.
FAMILIAR, N_HISTOGRAMS = 3, 5
# The bins span these values of asinh(standardised log remoteness): fine ones where thresholds fall, and
# room for any outlier.
BINS, LOWEST_LEVEL, HIGHEST_LEVEL = 1024, -4.0, 8.0
# Scores are too unsteady to record before this many samples. Recent scores join the settled ones no more
# often than that, and when the stream has grown by one part in as many.
STEADY_SAMPLES = 64
# A detector that learns records its own density's score of every sample. Of the other scores, one in this
# many is recorded, and one in its square where that means factoring a covariance. So a detector that only
# reads finds a calibration, and clustering alone pays little for it.
THINNING = 6
# A run of samples that no trusted component explains is one event, and were all its scores recorded, it would
# deafen the detector to the next. So those after the first few are left out.
RECORDED_RUN = 8
# Unless such runs are the way of the stream: at most this share of the scores can be set aside as faults.
MOST_FAULTS = 0.25
# The histograms fade as the stream grows, since early scores came from a cruder model, and by e over this
# many samples at the least, so that they keep up with a stream that changes.
FADING_SAMPLES = 100_000

Histograms = Annotated[np.ndarray, Axes("histograms", "bins", dtype=np.float32)]


class ScoreHistograms(Packed):
    settled: Histograms  # up to the sample count `settled_at`
    recent: Histograms  # and since
    settled_at: int
    run: int  # of unfamiliar samples, up to the latest
    allowance: float  # how many more of those may be left out

    above: Annotated[np.ndarray, Axes("bins", dtype=np.float32, scratch=True)] = SCRATCH

    def without_mixture(self) -> ScoreHistograms:
        """For a model whose scores have changed their meaning."""
        kept = np.isin(np.arange(N_HISTOGRAMS), (SINGLE, INDEPENDENT))[:, None]
        return self.replace(settled=self.settled * kept, recent=self.recent * kept)

    def check(self) -> None:
        if self.settled.shape != (N_HISTOGRAMS, BINS):
            raise ValueError("the histograms of scores have the wrong shape")


@subroutine
def is_recorded(n_samples: int, density: int, is_own: bool, draw: float) -> bool:
    """Whether the score of the next sample is. `is_own` says that its own detector is learning."""
    stride = THINNING if density == MIXTURE else THINNING**2
    return n_samples >= STEADY_SAMPLES and (is_own or draw * min(stride, n_samples / STEADY_SAMPLES / 2) < 1)


@subroutine
def bin_of(log_remoteness: float, d: int) -> int:
    ratio = (log_remoteness - math.log(d)) * math.sqrt(d / 2)
    level = math.copysign(math.log(abs(ratio) + math.sqrt(ratio * ratio + 1)), ratio)
    position = (level - LOWEST_LEVEL) / (HIGHEST_LEVEL - LOWEST_LEVEL) * BINS
    return int(min(position, BINS - 1.0)) if position > 0 else 0


@subroutine
def lower_edge(slot: int, d: int) -> float:
    """The log remoteness at which a bin starts."""
    level = LOWEST_LEVEL + (HIGHEST_LEVEL - LOWEST_LEVEL) * slot / BINS
    return min(math.sinh(level) / math.sqrt(d / 2) + math.log(d), 700.0)


@subroutine
def continues_event(histograms: ScoreHistograms, is_familiar: bool) -> bool:
    """Note whether a trusted component explains the sample, and return whether to leave its score out."""
    histograms.run = 0 if is_familiar else histograms.run + 1
    is_left_out = histograms.run > RECORDED_RUN and histograms.allowance >= 1
    allowance = histograms.allowance + (-1.0 if is_left_out else MOST_FAULTS)
    histograms.allowance = min(allowance, FADING_SAMPLES / STEADY_SAMPLES)
    return is_left_out


@subroutine
def settle(histograms: ScoreHistograms, now: int) -> bool:
    """Add the recent scores to the settled ones if that is due, and return whether it was.

    Thresholds change only then, so they do not depend on when they are asked for.
    """
    before = histograms.settled_at
    if now - before < max(STEADY_SAMPLES, min(now, FADING_SAMPLES) // STEADY_SAMPLES):
        return False
    kept = np.float32(before / now * math.exp((before - now) / FADING_SAMPLES))
    settled, recent = histograms.settled.reshape(-1), histograms.recent.reshape(-1)
    for slot in range(len(settled)):
        settled[slot], recent[slot] = kept * settled[slot] + recent[slot], 0.0
    histograms.settled_at = now
    return True
