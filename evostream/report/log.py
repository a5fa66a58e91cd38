"""What a report keeps of a run."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evostream.estimators.detector import MultivariateGaussianAnomaly, Processed
from evostream.estimators.tables import Columns
from evostream.plot.common import absent_value, one_for_each
from evostream.plot.timeline import Timeline
from evostream.plot.views import overall_moments, variances_of

# As many as anyone reads through.
TOP_ANOMALIES, REASONS = 20, 3
# A feature with a smaller share than this is no reason, unless it is the first.
LEAST_SHARE = 0.05
# A burst of anomalies soon has a cluster of its own, which must not say what is usual. One that may has
# this share of the weight, or half as much as the heaviest.
LARGE_SHARE = 0.05
# Beyond this many deviations a value simply does not belong to a cluster.
FARTHEST = 100.0
# Enough rows to show the clusters' shapes, and for wide rows only as many as 16 MB hold.
RECENT_ROWS, RECENT_VALUES = 2000, 2_000_000


class Reason(NamedTuple):
    """A feature's part in an alarm, and its usual mean and deviation, which are NaN if it has none."""

    feature: Hashable
    share: float
    value: float
    mean: float
    deviation: float


class Anomaly(NamedTuple):
    row: int
    score: float
    cluster: int
    reasons: list[Reason]


class RunLog:
    """The scores, the worst alarms and the last rows of a run, in bounded memory however long it is.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(3000, 2))
    >>> X[2500, 1] = 30
    >>> detector, log = MultivariateGaussianAnomaly(), RunLog()
    >>> log.add(detector, X, range(3000), detector.process_many(X))
    >>> log.anomalies[0].row, log.anomalies[0].reasons[0].feature
    (2500, 1)

    """

    def __init__(self) -> None:
        self.alarms = 0
        self.anomalies: list[Anomaly] = []  # the highest score first
        self.timeline = Timeline()
        self._recent: deque[tuple[tuple[Hashable, ...], np.ndarray, bool]] = deque()

    @property
    def rows(self) -> int:
        """How many rows have been added."""
        return self.timeline.rows

    def add(self, detector: MultivariateGaussianAnomaly, columns: Any, rows: Any, result: Processed) -> None:
        """Note a batch straight after `result = detector.process_many(columns)`.

        `rows` are the numbers by which the report calls its rows, such as their lines in a file. Alarms
        are explained now, since the model may later move far from them.
        """
        if not isinstance(detector, MultivariateGaussianAnomaly):
            raise TypeError(f"A log takes the detector that gave the result, not {type(detector).__name__}.")
        table = detector.clusterer.as_columns(columns)
        n = len(table.values)
        numbers = one_for_each("rows", rows, n, np.int64)
        result = Processed(
            one_for_each("result.cluster", result.cluster, n, np.int64),
            one_for_each("result.score", result.score, n, float),
            one_for_each("result.anomaly", result.anomaly, n, bool),
        )
        self._keep_worst(detector, table, numbers, result)
        self._keep_recent(table, result.anomaly)
        self.timeline.add(numbers, result.score, result.anomaly)
        self.alarms += int(result.anomaly.sum())

    def recent(self) -> tuple[Columns, np.ndarray]:
        """The last rows, and which of them raised an alarm."""
        layouts = dict.fromkeys(names for names, _, _ in self._recent)
        places = {name: at for at, name in enumerate(dict.fromkeys(n for names in layouts for n in names))}
        columns = {names: np.array([places[name] for name in names], int) for names in layouts}
        values = np.full((len(self._recent), len(places)), np.nan)
        for row, (names, sample, _) in zip(values, self._recent, strict=True):
            row[columns[names]] = sample
        return Columns(tuple(places), values), np.array([alarm for _, _, alarm in self._recent], bool)

    def _keep_recent(self, table: Columns, anomaly: np.ndarray) -> None:
        room = min(RECENT_ROWS, RECENT_VALUES // max(len(table.names), 1))
        # A copy, or a view of the last rows would keep the whole batch alive.
        last = zip(table.values[-room:].copy(), anomaly[-room:].tolist(), strict=True)
        self._recent.extend((tuple(table.names), sample, alarm) for sample, alarm in last)
        while len(self._recent) > room:
            self._recent.popleft()

    def _keep_worst(
        self, detector: MultivariateGaussianAnomaly, table: Columns, numbers: np.ndarray, result: Processed
    ) -> None:
        bar = self.anomalies[-1].score if len(self.anomalies) == TOP_ANOMALIES else -np.inf
        worse = np.flatnonzero(result.anomaly & (result.score > bar))
        if not len(worse):
            return
        means, deviations = _usual(detector)
        for at in worse[np.argsort(-result.score[worse], kind="stable")[:TOP_ANOMALIES]].tolist():
            sample = dict(zip(table.names, table.values[at].tolist(), strict=True))
            label, reasons = int(result.cluster[at]), _reasons(detector, sample, means, deviations)
            self.anomalies.append(Anomaly(int(numbers[at]), float(result.score[at]), label, reasons))
        self.anomalies.sort(key=lambda anomaly: -anomaly.score)
        del self.anomalies[TOP_ANOMALIES:]


def _usual(detector: MultivariateGaussianAnomaly) -> tuple[np.ndarray, np.ndarray]:
    """The means and deviations (groups, d) that an alarm may be set beside."""
    clusters = list(detector.clusterer.clusters.values())
    if not clusters:
        nothing = np.full((1, len(detector.clusterer.features)), np.nan)
        return nothing, nothing
    if detector.density != "mixture":
        mean, variance, _ = overall_moments(clusters)
        return mean[None], np.sqrt(variance)[None]
    weights = [cluster.weight for cluster in clusters]
    least = min(LARGE_SHARE * sum(weights), max(weights) / 2)
    large = [cluster for cluster in clusters if cluster.weight >= least]
    return np.array([c.mean for c in large]), np.sqrt([variances_of(c) for c in large])


def _reasons(
    detector: MultivariateGaussianAnomaly,
    sample: Mapping[Hashable, float],
    means: np.ndarray,
    deviations: np.ndarray,
) -> list[Reason]:
    features, absent = detector.clusterer.features, absent_value(detector.clusterer)
    values = np.array([sample.get(feature, absent) for feature in features])
    # Deviations are capped, or a feature that is wild for every cluster would only choose the widest.
    with np.errstate(all="ignore"):
        distances = np.minimum(np.abs(values - means) / deviations, FARTHEST)
    nearest = np.nansum(distances**2, axis=1).argmin()
    reasons: list[Reason] = []
    for feature, share in list(detector.explain_one(sample).items())[:REASONS]:
        if reasons and share < LEAST_SHARE:
            break
        at = features.index(feature)
        usual = float(means[nearest, at]), float(deviations[nearest, at])
        reasons.append(Reason(feature, share, float(values[at]), *usual))
    return reasons
