"""The record of how remote the samples that were learned have been. Alarms are set from it."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from evostream.compiling import subroutine
from evostream.packing import Axes, Packed

# STRICT is the mixture for a stream that is known to hold faults: no small cluster vouches for itself.
MIXTURE, SINGLE, INDEPENDENT, STRICT = 0, 1, 2, 4
# Each density has a histogram. One more has the mixture's scores of familiar samples: those that a trusted
# component explains, or that lie amid the stream as a whole, as the steps between two levels do.
FAMILIAR, N_RECORDS = 3, 5
BINS = 1024
# The bins span these values of asinh(standardised log remoteness): fine ones where thresholds fall, and
# room for any outlier.
LOWEST_LEVEL, HIGHEST_LEVEL = -4.0, 8.0
# Scores are too unsteady to record before this many samples.
FIRST_RECORDED = 64
# A detector that learns records its own density's score of every sample. Of the other scores ever fewer
# are recorded, one more being passed over for each so many samples, down to one in THINNEST. So any
# detector that only reads finds a calibration, and clustering alone pays little for it.
THINNING_SAMPLES, THINNEST = 2048, 16
# A full covariance must be factored for each score, so the single Gaussians are this much thinner still.
SINGLE_THINNING = 4
# A run of samples that no trusted component explains is one event, and were all its scores recorded, it would
# deafen the detector to the next. So those after the first few are left out.
RECORDED_RUN = 8
# Unless such runs are the way of the stream: each score that is recorded allows this share of one to be left
# out, and that many allowances can be saved up.
LEFT_OUT_SHARE, MOST_ALLOWANCE = 0.2, 2000.0
# The record fades as the stream grows, since early scores came from a cruder model, and by e over this
# many samples at the least, so that it keeps up with a stream that changes.
RECORD_SAMPLES = 100_000
# Recent scores join the record when the stream has grown by this share, within those bounds. So a threshold
# that a pass has made too low corrects itself before it has cost many alarms.
SETTLING_SHARE, SETTLING_SAMPLES = 0.04, (64, 4096)

Histograms = Annotated[np.ndarray, Axes("records", "bins", dtype=np.float32)]


class Record(Packed):
    settled: Histograms  # up to the sample count `settled_at`
    recent: Histograms  # and since
    settled_at: int
    due: int  # the sample count by which the recent scores must join the settled
    run: int  # of unfamiliar samples, up to the latest
    allowance: float

    def settle(self, n_samples: int) -> Record:
        """With the recent scores added. Thresholds change only then, wherever batches are cut."""
        now = max(n_samples, 1)
        kept = self.settled_at / now * math.exp((self.settled_at - now) / RECORD_SAMPLES)
        return Record(
            settled=kept * self.settled + self.recent,
            recent=np.zeros_like(self.recent),
            settled_at=n_samples,
            run=self.run,
            allowance=self.allowance,
            due=now + int(min(max(SETTLING_SHARE * now, SETTLING_SAMPLES[0]), SETTLING_SAMPLES[1])),
        )

    def check(self) -> None:
        if self.settled.shape != (N_RECORDS, BINS):
            raise ValueError("the record of scores has the wrong shape")


@subroutine
def is_recorded(n_samples: int, density: int, is_own: bool) -> bool:
    """Whether the score of the next sample is. `is_own` says that its own detector is learning."""
    stride = min(1 + n_samples // THINNING_SAMPLES, THINNEST) * (1 if density == MIXTURE else SINGLE_THINNING)
    # Multiples of the golden ratio fall evenly, and keep step with no cycle in the stream.
    turns = n_samples * 0.6180339887498949
    return n_samples >= FIRST_RECORDED and (is_own or (turns - int(turns)) * stride < 1)


@subroutine
def add_to_record(record: Record, density: int, remoteness: float, d: int, is_familiar: bool) -> None:
    level = math.asinh(math.log(remoteness / d + 1e-300) * math.sqrt(d / 2))
    position = (level - LOWEST_LEVEL) / (HIGHEST_LEVEL - LOWEST_LEVEL) * BINS
    slot = int(min(position, BINS - 1.0)) if position > 0 else 0
    record.recent[density, slot] += 1
    record.recent[FAMILIAR, slot] += is_familiar


@subroutine
def continues_event(record: Record, is_familiar: bool) -> bool:
    """Note whether a trusted component explains the sample, and return whether to leave its score out."""
    record.run = 0 if is_familiar else record.run + 1
    is_left_out = record.run > RECORDED_RUN and record.allowance >= 1
    record.allowance = min(record.allowance + (-1.0 if is_left_out else LEFT_OUT_SHARE), MOST_ALLOWANCE)
    return is_left_out


def bin_edges(d: int) -> np.ndarray:
    """The log remoteness at the edges of the bins."""
    return np.sinh(np.linspace(LOWEST_LEVEL, HIGHEST_LEVEL, BINS + 1)) / math.sqrt(d / 2) + math.log(d)
