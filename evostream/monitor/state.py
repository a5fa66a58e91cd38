"""All that a monitor knows, as its kernels see it.

Judging a row writes only scratch, so a score changes nothing. A zero is the right start for most fields.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np

from evostream.core.summary import Summary
from evostream.packing import SCRATCH, Axes, Packed, ScratchFloat, ScratchInt

# A row's context has these columns for each feature, side by side.
CHANNELS = 6
VALUE, FAST_MEAN, ROUGHNESS, DEPARTURE, SURPRISE, MISMATCH = range(CHANNELS)
# What can be wrong with one feature for many rows on end, though no single row is far from normal.
SIGNS = 5
MISSING, STUCK, SHIFTED, NOISY, UNCOUPLED = range(SIGNS)
# What an incident's chief feature may be in a row: high, low, or in its ordinary range but wrong for the
# time or for its partner.
SYMPTOMS = 4
ABOVE, BELOW, UNTIMELY, APART = range(SYMPTOMS)
BOUNDS = 3
LOW, USUAL, HIGH = range(BOUNDS)

PerFeature = Annotated[np.ndarray, Axes("features")]
PerColumn = Annotated[np.ndarray, Axes("d")]
PerSign = Annotated[np.ndarray, Axes("features", "signs")]
FeatureScratch = Annotated[np.ndarray, Axes("features", scratch=True)]
BoundsScratch = Annotated[np.ndarray, Axes("bounds", "features", scratch=True)]


class Readings(Packed):
    """Stamps and numbers as they come, and the values that they stand for."""

    time: float  # of the last row
    step: float  # the usual time between rows
    count: PerFeature  # of numbers read
    last: PerFeature
    last_time: PerFeature
    rises: PerFeature
    falls: PerFeature
    falls_in_a_row: PerFeature
    is_signed: Annotated[np.ndarray, Axes("features", dtype=np.int8)]  # it has been below zero
    is_counter: Annotated[np.ndarray, Axes("features", dtype=np.int8)]
    is_gap: ScratchInt = 0
    value: FeatureScratch = SCRATCH  # a counter's rate, else the number; NaN if there is none


class Seasons(Packed):
    """A profile over each cycle. Each but the first holds what the shorter ones leave unexplained."""

    period: Annotated[np.ndarray, Axes("cycles")]
    n_slots: Annotated[np.ndarray, Axes("cycles", dtype=np.int64)]
    profile: Annotated[np.ndarray, Axes("slots", "features")]  # NaN where it is not known
    visits: Annotated[np.ndarray, Axes("slots", dtype=np.int8)]
    # The greatest strength of a row in the last visit, and in how many more visits than not that was high.
    last_peak: Annotated[np.ndarray, Axes("slots", dtype=np.float32)]
    streak: Annotated[np.ndarray, Axes("slots", dtype=np.int8)]
    # The mean size of the surprises in each slot of the first cycle, and in all of them.
    noise: Annotated[np.ndarray, Axes("first_slots", "features")]
    mean_noise: PerFeature
    # The slots that are being visited, and what the visits have gathered.
    slot: Annotated[np.ndarray, Axes("cycles", within="slots")]
    visit_total: Annotated[np.ndarray, Axes("cycles", "features")]
    visit_count: Annotated[np.ndarray, Axes("cycles", "features")]
    visit_noise: PerFeature
    visit_peak: Annotated[np.ndarray, Axes("cycles")]
    # Forecast k uses the first k cycles, and adds a level of its own.
    level: Annotated[np.ndarray, Axes("forecasts", "features")]
    error: Annotated[np.ndarray, Axes("forecasts", "features")]
    chosen: Annotated[np.ndarray, Axes("features", within="forecasts")]
    shape: Annotated[np.ndarray, Axes("forecasts", "features", scratch=True)] = SCRATCH
    loudness: FeatureScratch = SCRATCH  # the noise at this time, over the mean noise

    def check(self) -> None:
        fits = (
            len(self.level) == len(self.period) + 1
            and self.n_slots.sum() == len(self.visits)
            and self.n_slots[:1].sum() == len(self.noise)
            and (self.n_slots > 0).all()
            and (self.slot[:1] < len(self.noise)).all()
        )
        if not fits or (self.slot < 0).any() or (self.chosen < 0).any():
            raise ValueError("the seasons have the wrong shape")


class Context(Packed):
    """Each feature's recent past. It goes on whether or not rows are learned."""

    rows: PerFeature  # values since the feature started
    moves: PerFeature  # changes since then
    first_move: PerFeature
    largest_move: PerFeature
    recent: PerColumn
    strain: PerFeature  # the recent size of the mismatch with its partner
    run: PerSign  # for how many rows each sign has shown
    # The same three with the row at hand.
    now: Annotated[np.ndarray, Axes("d", scratch=True)] = SCRATCH
    next_strain: FeatureScratch = SCRATCH
    next_run: Annotated[np.ndarray, Axes("features", "signs", scratch=True)] = SCRATCH
    miss: FeatureScratch = SCRATCH  # how far the value is from the usual one; NaN if it is not judged


class Normal(Packed):
    """What the rows learned were like, apart from where they lay, which the cells hold."""

    rows: int
    count: PerFeature
    mean: PerColumn
    variance: PerColumn
    calm_variance: PerColumn  # without the rows of any incident
    stride: PerFeature  # the mean squared change of the fast mean over the delay
    drift: PerFeature  # the departure from the forecast, as of the last row learned
    above: PerFeature  # the mean squared miss on each side
    below: PerFeature
    products: Annotated[np.ndarray, Axes("features", "features")]
    partner: Annotated[np.ndarray, Axes("features", within="features")]
    correlation: PerFeature
    longest_run: PerSign
    largest_surprise: PerFeature
    factors: FeatureScratch = SCRATCH


class Yardstick(Packed):
    """How odd healthy rows get."""

    rows: int
    peaks: Annotated[np.ndarray, Axes("peaks")]  # the oddest row of each recent block
    open_peak: float  # of the block that is not yet full
    usual_peak: float
    recurring_peak: float
    recent_peak: float


class Waiting(Packed):
    """Rows that have been judged and not yet learned, in a ring."""

    first: Annotated[int, Axes(within="waiting")]
    size: Annotated[int, Axes(within="waiting")]
    n_released: Annotated[int, Axes(within="waiting")]  # the first so many waited through an incident
    context: Annotated[np.ndarray, Axes("waiting", "d")]
    miss: Annotated[np.ndarray, Axes("waiting", "features")]
    oddness: Annotated[np.ndarray, Axes("waiting")]
    weight: Annotated[np.ndarray, Axes("waiting")]


class Episode(Packed):
    """The open incident, or else the last one."""

    n_changes: int  # openings and closings so far: odd while one is open
    start_row: int
    start_time: float
    end_time: float
    held_rows: int
    quiet_rows: int
    peak: float
    is_accepted: int
    strongest: float  # the greatest plain strength so far
    widest: float  # the most of its usual misses that the chief feature has been off by
    is_superseded: int  # it has closed for a worse fault, which the next row opens
    chief: Annotated[int, Axes(within="features")]  # the feature that was blamed most
    symptoms: Annotated[np.ndarray, Axes("symptoms")]  # in how many abnormal rows it had each
    signs: Annotated[np.ndarray, Axes("signs")]  # the greatest strength of each in it
    # As they were when it opened.
    blame: PerFeature
    seen: PerFeature
    band: Annotated[np.ndarray, Axes("bounds", "features")]


class Watch(Packed):
    gain: float  # what the sensitivity multiplies each strength by
    n_rows: int
    n_samples: int
    tidied_at: int  # `normal.rows` when the cells were last tidied
    readings: Readings
    seasons: Seasons
    context: Context
    normal: Normal
    places: Summary
    yardstick: Yardstick
    waiting: Waiting
    episode: Episode

    # The verdict on the row at hand.
    oddness: ScratchFloat = 0.0
    plain_strength: ScratchFloat = 0.0  # by its distance or its jump, whatever the time's habit
    strength: ScratchFloat = 0.0  # above 1, it is abnormal
    score: ScratchFloat = 0.0
    forecast: BoundsScratch = SCRATCH
    band: BoundsScratch = SCRATCH
    blame: FeatureScratch = SCRATCH
    value_distances: Annotated[np.ndarray, Axes("cells", dtype=np.float32, scratch=True)] = SCRATCH
    taken: Annotated[np.ndarray, Axes("cells", scratch=True)] = SCRATCH  # of each cell's weight

    def check(self) -> None:
        d = self.length("features")
        wanted = {"d": CHANNELS * d, "rows": 1, "signs": SIGNS, "symptoms": SYMPTOMS, "bounds": BOUNDS}
        if (
            any(self.length(axis) != length for axis, length in wanted.items())
            or self.waiting.first == self.length("waiting")
            or self.waiting.n_released > self.waiting.size
            or self.episode.chief == d
            or self.yardstick.rows < 0
            or not self.length("peaks")
            or self.normal.partner.min() < 0
        ):
            raise ValueError("the monitor's arrays have the wrong shape")
