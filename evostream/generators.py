"""Seeded streams with known clusters and anomalies, of any length and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from evostream.limits import MAX_FEATURES

# Part of what a seed means: another size would give other streams.
BLOCK_ROWS = 1000
NO_CLUSTER = -1

Share = Annotated[float, Field(ge=0, le=1)]


class Block(NamedTuple):
    """Consecutive samples and the truth about them."""

    values: np.ndarray  # (rows, features)
    cluster: np.ndarray  # NO_CLUSTER for an anomaly
    anomaly: np.ndarray


# From the positions of some samples in the stream, and which are anomalies, to their values and clusters.
Draw = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Generator(BaseModel):
    """A recipe for a stream. The same settings give the same stream, and more samples only extend it."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    samples: PositiveInt = 10_000
    seed: NonNegativeInt = 0
    anomaly_rate: Share = 0.0

    @property
    def names(self) -> tuple[str, ...]:
        """The features' names."""
        raise NotImplementedError

    def blocks(self) -> Iterator[Block]:
        """The stream, a thousand samples at a time.

        Examples
        --------
        >>> [len(block.values) for block in Servers(samples=2500).blocks()]
        [1000, 1000, 500]

        """
        rng = np.random.default_rng(self.seed)
        draw = self._prepare(rng)
        for start in range(0, self.samples, BLOCK_ROWS):
            anomaly = rng.random(BLOCK_ROWS) < self.anomaly_rate
            values, cluster = draw(np.arange(start, start + BLOCK_ROWS), anomaly)
            wanted = self.samples - start
            yield Block(values[:wanted], np.where(anomaly, NO_CLUSTER, cluster)[:wanted], anomaly[:wanted])

    def _prepare(self, rng: np.random.Generator) -> Draw:
        raise NotImplementedError


class Blobs(Generator):
    """Tilted Gaussian clusters around a circle, each feature in a unit of its own.

    Anomalies are spread evenly over a box twice as wide as the clusters.

    Attributes
    ----------
    samples, seed, anomaly_rate
        The stream's length, its seed, and the share of anomalies.
    features, clusters
        How many there are.
    separation
        Between neighbouring centres, where a cluster's longest standard deviation is about 1.
    drift
        How far each centre travels along the circle in a thousand samples, in the same units.

    Examples
    --------
    >>> block = next(Blobs(samples=500, features=3).blocks())
    >>> block.values.shape, sorted(set(block.cluster.tolist()))
    ((500, 3), [0, 1, 2, 3])

    """

    features: Annotated[int, Field(ge=2, le=MAX_FEATURES)] = 2
    clusters: Annotated[int, Field(ge=1, le=1000)] = 4
    separation: Annotated[float, Field(ge=0, le=1e6)] = 10.0
    drift: Annotated[float, Field(ge=0, le=1e6)] = 0.0

    @property
    def names(self) -> tuple[str, ...]:
        """The features' names: x1, x2 and so on."""
        return tuple(f"x{feature + 1}" for feature in range(self.features))

    def _prepare(self, rng: np.random.Generator) -> Draw:
        shape = self.clusters, self.features
        radius = self.separation / (2 * np.sin(np.pi / max(self.clusters, 2)))
        plane = np.linalg.qr(rng.normal(size=(self.features, 2)))[0].T
        spreads = rng.uniform(0.3, 0.6, shape)
        # One long axis tilts a cluster at O(d) a sample, where a rotation would take O(d²).
        long_axes = rng.normal(size=shape)
        long_axes *= 0.9 / np.linalg.norm(long_axes, axis=1, keepdims=True)
        units = 10 ** rng.uniform(-1, 2, self.features)
        origin = rng.uniform(0, 50, self.features)
        reach = 2 * (radius * np.linalg.norm(plane, axis=0) + 3)

        def draw(positions: np.ndarray, anomaly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = len(positions)
            cluster = rng.integers(self.clusters, size=rows)
            angle = 2 * np.pi * cluster / self.clusters + positions / 1000 * self.drift / max(radius, 1)
            values = radius * np.column_stack([np.cos(angle), np.sin(angle)]) @ plane
            values += spreads[cluster] * rng.normal(size=values.shape)
            values += long_axes[cluster] * rng.normal(size=(rows, 1))
            values[anomaly] = rng.uniform(-reach, reach, values[anomaly].shape)
            return (origin + values) * units, cluster

        return draw


class Servers(Generator):
    """CPU load in percent and memory use in gigabytes, which rise together.

    An anomaly has a low load with high memory use. Either value alone is ordinary, so only a model of
    their covariance can see it.

    Attributes
    ----------
    samples, seed, anomaly_rate
        The stream's length, its seed, and the share of anomalies.

    Examples
    --------
    >>> Servers(samples=500, anomaly_rate=0.01).names
    ('cpu', 'memory')

    """

    anomaly_rate: Share = 0.005

    @property
    def names(self) -> tuple[str, ...]:
        """The two features' names."""
        return "cpu", "memory"

    def _prepare(self, rng: np.random.Generator) -> Draw:
        def draw(positions: np.ndarray, anomaly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            correlation = 0.95
            cpu, noise = rng.normal(size=(2, len(positions)))
            memory = correlation * cpu + np.sqrt(1 - correlation**2) * noise
            low, high = rng.uniform(0.7, 1.5, (2, int(anomaly.sum())))
            cpu[anomaly], memory[anomaly] = -low, high
            return np.column_stack([50 + 10 * cpu, 16 + 3 * memory]), np.zeros(len(positions), dtype=np.int64)

        return draw


GENERATORS: dict[str, type[Generator]] = {"blobs": Blobs, "servers": Servers}
