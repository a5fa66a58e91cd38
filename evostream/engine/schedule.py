"""When the next pass is due. It goes by sample counts alone, so one stream always gives one model."""

from __future__ import annotations

from evostream.engine.cells import Cells
from evostream.engine.kernels.state import State

# A pass is due when the youngest cluster has grown older by a share, the pace. That is quick after a pass
# that changed the clusters, and slows by a factor with each that did not.
QUICKEST_PACE, SLOWEST_PACE, SLOWING = 0.2, 1.0, 1.6
# The pace stays quick while the stream is short and every sample is news: it may slow by one for each
# so many samples.
SLOWING_SAMPLES = 6000
# Passes take a few milliseconds, so at this spacing they cost little, and no answer is staler.
LONGEST_INTERVAL = 65536
# And below this spacing they would be all of the cost. A new model doubles its samples up to it.
SHORTEST_INTERVAL = 24
# Surprises that a pass cannot settle bring passes forward ever less often, down to this spacing.
LONGEST_RESPITE = 4096
# The usual rate of novel samples is taken over at least this many, and is never above that share.
NOVEL_RATE_SAMPLES, HIGHEST_NOVEL_RATE = 1000, 0.2


def plan_next_pass(state: State, clusters: Cells, has_changed: bool, merge_every: int | None) -> None:
    now, elapsed = state.n_samples, state.n_samples - state.passed_at
    if merge_every is not None:
        state.due = state.earliest = now - now % merge_every + merge_every
    else:
        slowest = min(SLOWEST_PACE, QUICKEST_PACE + now / SLOWING_SAMPLES)
        state.pace = QUICKEST_PACE if has_changed else min(slowest, max(state.pace, QUICKEST_PACE) * SLOWING)
        age, shortest = min(now, 2 * (now - clusters.arrival.max())), min(SHORTEST_INTERVAL, now)
        was_hastened = state.due == state.earliest and not has_changed
        respite = min(2 * (state.earliest - state.passed_at), LONGEST_RESPITE) if was_hastened else 0
        state.due = now + int(min(max(state.pace * age, shortest), LONGEST_INTERVAL))
        # The two are equal only once a pass has been brought forward.
        state.earliest = min(now + max(respite, shortest), state.due - 1)
    state.novel_rate = min(HIGHEST_NOVEL_RATE, state.n_novel / (elapsed + NOVEL_RATE_SAMPLES))
    state.passed_at, state.n_novel, state.surprise = now, 0, 0.0
