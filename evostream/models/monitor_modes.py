"""A monitor's operating modes: clusters of a sample of its raw readings."""

from __future__ import annotations

import copy
import pickle
import zlib
from collections.abc import Hashable

import numpy as np

from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.tables import Columns
from evostream.store import Record

# One row in this many is sampled, and the modes are revised with each so many of those. The first number is
# prime, so that it keeps step with no cycle.
SAMPLED_EVERY, REVISED_EVERY = 13, 77
CYCLE = SAMPLED_EVERY * REVISED_EVERY
# While nobody asks for modes, only so many of the latest samples wait to be learned.
MOST_WAITING = 3
# It forgets at a fixed rate, or readings that go round a cycle would seem to be clusters on the move.
ARGUMENTS = {"max_cells": 16, "covariance": "diagonal", "merge_every": REVISED_EVERY, "half_life": 1000}


class Modes:
    """A clusterer would be most of a monitor's time, memory and compiling. So it is kept compressed, and each
    row is labelled by the nearest of its Gaussians. It learns a sample only when the modes are asked for,
    and then only if it is young or they misfit.
    """

    __slots__ = ("gaussians", "ids", "n_rows", "packed", "sample")

    def __init__(self) -> None:
        self.n_rows, self.packed, self.sample = 0, b"", np.empty((0, 0), np.float32)
        self.ids, self.gaussians = np.zeros(1, int), np.empty((2, 1, 0))  # the means and the variances

    def record(self) -> Record:
        return pickle.loads(zlib.decompress(self.packed)) if self.packed else Record({}, {})

    def stored(self) -> EvolvingGaussianClusterer:
        if self.packed:
            return EvolvingGaussianClusterer._from_record(self.record())
        return EvolvingGaussianClusterer(**ARGUMENTS)  # type: ignore[arg-type]

    def clusterer(self, names: tuple[Hashable, ...]) -> EvolvingGaussianClusterer:
        """A copy. Before the first revision it has had the sample so far, which is all one mode."""
        if len(self.sample) >= REVISED_EVERY:
            (twin := copy.copy(self))._revise(names)
            return twin.clusterer(names)
        clusterer = self.stored()
        if len(self.sample) and not self.packed:
            clusterer.learn_many(Columns(names, _widened(self.sample, len(names))))
        return clusterer

    def store(self, clusterer: EvolvingGaussianClusterer, names: tuple[Hashable, ...]) -> None:
        clusters, known = clusterer.clusters, {name: at for at, name in enumerate(clusterer.features)}
        if not clusters:
            return
        moments = [
            (one.mean, np.diagonal(one.covariance) if one.covariance.ndim > 1 else one.covariance)
            for one in clusters.values()
        ]
        gaussians = _widened(np.swapaxes(moments, 0, 1), len(known) + 1)[
            ..., [known.get(name, -1) for name in names]
        ]
        # A mode in which a feature is constant is not infinitely narrow.
        gaussians[1] += 1e-3 * np.fmax.reduce(gaussians[1], axis=0) + (1e-6 * gaussians[0]) ** 2 + 1e-100
        packed = zlib.compress(pickle.dumps(clusterer._record()), 1)
        self.ids, self.gaussians, self.packed = np.array(list(clusters)), gaussians, packed

    def keep(self, columns: list[int]) -> None:
        """Forget the other features."""
        width = max(columns, default=-1) + 1
        self.sample, self.gaussians = (
            _widened(old, width)[..., columns] for old in (self.sample, self.gaussians)
        )

    def process(self, rows: np.ndarray, names: tuple[Hashable, ...], learn: bool, label: bool) -> np.ndarray:
        """The mode of each row, if `label`. The columns are `names`."""
        labels, done = np.full(len(rows), self.ids[0]), 0
        while done < len(rows):
            part = rows[done : done + CYCLE - self.n_rows % CYCLE] if learn else rows
            if label:
                self._revise(names)
                nearest = self._distances(part)[1].argmin(axis=0) if len(self.ids) > 1 else 0
                labels[done : done + len(part)] = self.ids[nearest]
            done += len(part)
            if learn:
                self._take(part, len(names))
        return labels

    def _take(self, rows: np.ndarray, width: int) -> None:
        """The rows lie within one cycle. After the first two cycles, one in four is sampled."""
        count, taken = self.n_rows // CYCLE + 1, rows[~self.n_rows % SAMPLED_EVERY :: SAMPLED_EVERY]
        if len(taken) and (count <= 2 or count % 4 == 0):
            kept = self.sample[REVISED_EVERY * (len(self.sample) == MOST_WAITING * REVISED_EVERY) :]
            self.sample = np.concatenate([_widened(kept, width), taken.clip(-1e38, 1e38).astype(np.float32)])
        self.n_rows += len(rows)

    def _distances(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each mode and row: the squared distance, and that plus the log of the mode's volume."""
        means, variances = _widened(self.gaussians, rows.shape[1])
        squares = np.array(
            [
                np.fmax((rows - mean) ** 2 / own, 0.0).sum(axis=1)
                for mean, own in zip(means, variances, strict=True)
            ]
        )
        return squares, squares + np.nan_to_num(np.log(variances)) @ (rows == rows).T

    def _revise(self, names: tuple[Hashable, ...]) -> None:
        """Take up the samples that are complete."""
        while len(self.sample) >= REVISED_EVERY:
            sample = _widened(self.sample[:REVISED_EVERY], len(names)).astype(float)
            if names and (self.n_rows // CYCLE in (16, 64) or self._misfits(sample)):
                (clusterer := self.stored()).learn_many(Columns(names, sample))
                self.store(clusterer, names)
            self.sample = self.sample[REVISED_EVERY:].copy()

    def _misfits(self, sample: np.ndarray) -> bool:
        """Whether a feature is new, or a tenth of the rows are three deviations from every mode."""
        if np.isnan(_widened(self.gaussians, sample.shape[1])[0]).all(axis=0).any():
            return True
        return bool((self._distances(sample)[0].min(axis=0) > 9 * sample.shape[1]).mean() > 0.1)


def _widened(array: np.ndarray, width: int) -> np.ndarray:
    """With NaN for the features that have come since."""
    if array.shape[-1] >= width:
        return array
    return np.concatenate(
        [array, np.full((*array.shape[:-1], width - array.shape[-1]), np.nan, array.dtype)], axis=-1
    )
