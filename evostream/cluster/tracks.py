"""What is kept about each cluster from pass to pass: its id, and how it moves."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from evostream.cluster.identity import Succession
from evostream.packing import NONE, Axes

AT_REST, DISTURBED, MOVING = 0, 1, 2
# Fewer samples than this can be parted by chance for a pass or two.
PROVEN_SAMPLES = 300

PerCluster = Annotated[np.ndarray, Axes("clusters")]
ClusterVectors = Annotated[np.ndarray, Axes("clusters", "d")]


class Tracks(NamedTuple):
    id: Annotated[np.ndarray, Axes("clusters", dtype=np.int64)]  # the one that users see
    motion: Annotated[np.ndarray, Axes("clusters", dtype=np.int64)]
    is_dormant: Annotated[np.ndarray, Axes("clusters", dtype=np.bool_)]
    visits: PerCluster  # the samples that have come to it lately, if it is dormant
    least_share: PerCluster  # of the stream, that it counts as having once it has been dormant
    proven: PerCluster  # the samples that it has had while it stood apart on the evidence of the moment
    last_seen: PerCluster  # the arrival of its last sample
    interval: PerCluster  # the usual spacing of its samples
    centre: ClusterVectors
    inverse_scale: ClusterVectors  # the reciprocal of its deviation
    bias: ClusterVectors  # the running mean of its standardised residuals
    excess: ClusterVectors  # and of their squares, less 1
    velocity: ClusterVectors  # for each sample of the stream
    memory: ClusterVectors  # the samples that the velocity rests on

    @property
    def size(self) -> int:
        return len(self.id)

    def select(self, which: np.ndarray) -> Tracks:
        return Tracks(*(values.take(which, 0) for values in self))

    def followed_by(self, others: Tracks) -> Tracks:
        return Tracks(*map(np.concatenate, zip(self, others, strict=True)))

    def n_followed(self) -> int:
        """How many are known well enough to be kept apart as they cross: none, if nothing ever moved."""
        if not np.count_nonzero(self.memory):
            return 0
        return int(np.count_nonzero((self.proven >= PROVEN_SAMPLES) & ~self.is_dormant))

    def calmed(self, which: np.ndarray) -> Tracks:
        """With the residuals of those clusters accounted for."""
        kept = ~which[:, None]
        return self._replace(bias=self.bias * kept, excess=self.excess * kept)

    def inherited(self, succession: Succession, now: int, gained: np.ndarray) -> Tracks:
        """Each new cluster carries on its parent's track, and a newborn starts at rest.

        `gained` are the samples by which each is further proven, if it is no newcomer.
        """
        if not succession.events:
            tracks = self.select(succession.parents)
            return tracks._replace(proven=tracks.proven + gained)
        blank = Tracks(*(np.zeros((1, *values.shape[1:]), values.dtype) for values in self))
        tracks = self.followed_by(blank).select(succession.parents)
        tracks.last_seen[succession.parents == NONE] = now
        # A merge or split moves a cluster's centre, and accounts for whatever disturbed it.
        changed = {id for event in succession.events for id in event.after}
        is_changed = np.array([id in changed for id in succession.ids.tolist()])
        tracks.motion[is_changed & (tracks.motion == DISTURBED)] = AT_REST
        proven = (tracks.proven + gained) * (tracks.id == succession.ids)
        return tracks._replace(id=succession.ids, proven=proven).calmed(is_changed)
