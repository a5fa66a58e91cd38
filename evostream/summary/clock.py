"""How far the stream has come, and the decay of a finite half-life.

New weights grow so that old ones need not decay. They are the true ones at the time `epoch`.
"""

from __future__ import annotations

import math

from evostream.packing import Packed


class Clock(Packed):
    n_samples: int
    half_life: float  # infinite for none
    now: float
    epoch: float
    run_weight: float  # of the latest sample, and of the copies of it that came just before

    def decay(self) -> float:
        """The factor that makes stored weights the true ones."""
        return 1.0 if self.half_life == math.inf else 2 ** ((self.epoch - self.now) / self.half_life)
