"""How far the stream has come, and the decay of a finite half-life.

New weights grow so that old ones need not decay. They are the true ones at the time `epoch`.
"""

from __future__ import annotations

import math

from evostream.compiling import subroutine
from evostream.packing import Packed

# A stamp that leaps this many half-lives ahead would leave a thousandth of the model. Unless stamps have
# been leaping so, it is doubted until the next one bears it out.
WILD_HALF_LIVES = 10.0
# What the next stamp showed.
UNDECIDED, BORNE_OUT, REFUTED = 0, 1, 2


class Clock(Packed):
    n_samples: int
    half_life: float  # infinite for none
    now: float
    epoch: float
    last_fingerprint: int  # of the latest sample
    stride: float  # by how much `now` last advanced
    # A sample whose stamp is doubted counts as of `now`. Its weight is 0 if there is none.
    suspect_time: float
    suspect_weight: float
    verdict: int

    def decay(self) -> float:
        """The factor that makes stored weights the true ones."""
        return 1.0 if self.half_life == math.inf else 2 ** ((self.epoch - self.now) / self.half_life)


@subroutine
def believed(clock: Clock, time: float, weight: float) -> float:
    """Advance the clock, and return the time at which a sample with that stamp counts."""
    wild = WILD_HALF_LIVES * clock.half_life
    if clock.n_samples == 1:
        clock.now = clock.epoch = time
    elif clock.n_samples == 2 and time < clock.now - wild:
        clock.suspect_time, clock.verdict = clock.now, REFUTED
        clock.now = clock.epoch = time
    leap = time - clock.now
    if clock.suspect_weight > 0 and clock.verdict == UNDECIDED:
        is_near = time > clock.suspect_time - wild
        clock.verdict = BORNE_OUT if is_near and leap > wild / 2 else REFUTED
    if leap > max(wild, 2 * clock.stride) and clock.verdict != BORNE_OUT:
        if clock.verdict == UNDECIDED:
            clock.suspect_time, clock.suspect_weight = time, weight
        return clock.now
    if leap > 0:
        clock.now, clock.stride = time, leap
    return time
