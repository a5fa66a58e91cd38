"""Telling a stream that wanders from one whose clusters drift.

In a drifting stream each sample is drawn afresh from clusters that move slowly. The readings of a machine are
instead one path, each near the one before, as are those of a daily cycle. A path comes back to where it has
been, and its places are worth remembering, so nothing in it is followed.
"""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from evostream.compiling import subroutine
from evostream.packing import Axes, Packed

# Each sample is compared with the one before, and with one up to this many earlier still. Clusters drift
# little in so few.
LONGEST_LAG = 32
# Fresh draws are nearer to the one before half of the time. The excess is averaged over this many samples,
# starting as if from that many fresh draws.
AVERAGED_SAMPLES, PRIOR_SAMPLES = 4096, 200
# A stream wanders if the excess is above this, which chance gives only now and then, while it is young.
WANDERING_EXCESS = 0.05


class Path(Packed):
    previous: Annotated[np.ndarray, Axes("d")]
    earlier: Annotated[np.ndarray, Axes("d")]
    n_steps: int
    excess: float


@subroutine
def add_to_path(path: Path, x: np.ndarray, inverse_scale: np.ndarray) -> None:
    previous, earlier, lead = path.previous, path.earlier, 0.0
    is_renewed = path.n_steps % LONGEST_LAG == 0
    for j in range(len(x)):
        if x[j] == x[j]:
            # Each feature votes, so that none with a heavy tail decides alone.
            margin = abs(x[j] - earlier[j]) - abs(x[j] - previous[j])
            lead += min(max(margin * inverse_scale[j], -1.0), 1.0)
            earlier[j] = previous[j] if is_renewed else earlier[j]
            previous[j] = x[j]
    path.n_steps += 1
    vote = math.copysign(0.5, lead) if lead != 0 and path.n_steps > 2 else 0.0
    path.excess += (vote - path.excess) / min(path.n_steps + PRIOR_SAMPLES, AVERAGED_SAMPLES)
