"""When the next pass is due. It goes by sample counts alone, so one stream always gives one model."""

from __future__ import annotations

from typing import NamedTuple

from evostream.compiling import subroutine
from evostream.packing import Packed

# A pass is due when the youngest cluster has grown older by a share, the pace. That is quick while each
# sample is still evidence. Later samples mostly confirm, and the pace slows to a doubling over that many.
QUICKEST_PACE, SLOWING_SAMPLES = 0.2, 1000
# Many components in few coordinates have shallow valleys between them, so then the pace slows later.
SAMPLES_FOR_EACH_PAIR = 24
# Passes take a few milliseconds, so at this spacing they cost little, and no answer is staler.
LONGEST_INTERVAL = 65536
# And below this spacing they would be all of the cost. The first ones come sooner, as they set the scales.
SHORTEST_INTERVAL = 30
# The larger a covariance, the more a pass costs and the less a few more samples tell.
SAMPLES_FOR_EACH_ENTRY = 1 / 16
# A surprise may bring a pass forward, but to no fewer samples after the last than this, or the quickest pace.
URGENT_INTERVAL = 250
# It is a surprise once this many more samples than usual have fitted no cluster. "Usual" is twice the recent
# rate, and so many again in each urgent interval, so that steady outliers never add up.
SURPRISING_SAMPLES = 10.0
# The features' scales are chosen again when the stream has grown by this factor, or by the longest interval.
RESCALING_GROWTH = 1.5
# A stream that wanders is full of surprises, and they tell little, so they count this many times less often.
WANDERING_PATIENCE = 16
# A pass can cut each component into only a few. If they have grown by this factor, more may be waiting.
UNSETTLED_GROWTH = 1.25


class Outcome(NamedTuple):
    """What of a pass bears on the next."""

    newest: float  # the mean arrival of the youngest cluster's samples
    wanders: bool = False
    n_components: int = 1
    n_earlier_components: int = 1


class Schedule(Packed):
    due: int  # the sample count of the next pass
    earliest: int  # and the count to which a surprise may bring it forward
    passed_at: int
    rescaled_at: int
    n_novel: int  # the samples since the last pass that fitted no cluster
    novel_rate: float  # and their usual rate
    surprise: float  # the running excess of such samples over that rate

    def is_rescaling_due(self, now: int) -> bool:
        return now >= min(
            max(RESCALING_GROWTH * self.rescaled_at, SHORTEST_INTERVAL), self.rescaled_at + LONGEST_INTERVAL
        )

    def after_pass(self, now: int, merge_every: int | None, d: int, outcome: Outcome) -> Schedule:
        newest, wanders, k, earlier_k = outcome
        if merge_every is not None:
            due = earliest = now - now % merge_every + merge_every
        else:
            age = min(now, 2 * (now - newest))
            pace = min(1.0, age / max(SLOWING_SAMPLES, SAMPLES_FOR_EACH_PAIR * (k / max(d, 1)) ** 2))
            pace = max(QUICKEST_PACE, pace / 3 if k > UNSETTLED_GROWTH * max(earlier_k, 1) else pace)
            urgent = min(URGENT_INTERVAL * (WANDERING_PATIENCE if wanders else 1), QUICKEST_PACE * now)
            shortest = max(SHORTEST_INTERVAL, SAMPLES_FOR_EACH_ENTRY * d * d)
            earliest = now + int(max(urgent, min(shortest, 6 * now - 3)))
            due = max(earliest, now + int(min(pace * age, LONGEST_INTERVAL)))
        usual = (
            2 * min(self.n_novel / (now - self.passed_at + 4 * URGENT_INTERVAL), 0.2) + 0.5 / URGENT_INTERVAL
        )
        return Schedule(
            due=due,
            earliest=earliest,
            passed_at=now,
            rescaled_at=now if self.is_rescaling_due(now) else self.rescaled_at,
            n_novel=0,
            novel_rate=usual,
            surprise=0.0,
        )

    def after_new_features(self, now: int) -> Schedule:
        """They count from the next pass."""
        return self.replace(due=min(self.due, max(self.earliest, now + 1)))


@subroutine
def hasten(schedule: Schedule) -> None:
    schedule.due = min(schedule.due, schedule.earliest)


@subroutine
def note_sample(schedule: Schedule, is_novel: bool) -> None:
    schedule.n_novel += is_novel
    schedule.surprise = max(0.0, schedule.surprise + is_novel - schedule.novel_rate)
    if schedule.surprise > SURPRISING_SAMPLES:
        hasten(schedule)
