"""How well the answers, as they were given, agree with a data set's labels."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable

import numpy as np

from evostream.files.samples import Samples
from evostream.files.writing import Added

# Enough for a steady index, and short enough to leave the warm-up out of a small data set.
RECENT_SAMPLES = 1000
# River's index takes time and memory in the square of this. A column with more labels holds ids.
MAX_CLUSTER_LABELS = 2000


def adjusted_rand_index(pairs: Iterable[tuple[int, int]]) -> float:
    """Of each sample's label and cluster."""
    from river.metrics import AdjustedRand  # takes a second to import, as scipy.stats does

    index = AdjustedRand()
    for label, cluster in pairs:
        index.update(label, cluster)
    return float(index.get())


def roc_auc(is_anomaly: np.ndarray, scores: np.ndarray) -> float:
    """The chance that an anomaly outscores a normal sample, with a tie as one half."""
    from scipy.stats import mannwhitneyu

    anomalous, normal = scores[is_anomaly], scores[~is_anomaly]
    return float(mannwhitneyu(anomalous, normal).statistic / len(anomalous) / len(normal))


class Metrics:
    """Follows a run through `add`. Exact ROC AUC needs every labelled score: nine bytes a sample."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}  # of the cluster labels
        self._contingency: Counter[tuple[int, int]] = Counter()
        self._recent: deque[tuple[int, int]] = deque(maxlen=RECENT_SAMPLES)
        self._truths = [np.empty(0, bool)]
        self._scores = [np.empty(0)]
        self._alarms = self._true_alarms = 0

    def add(self, samples: Samples, answers: Added) -> None:
        if samples.cluster_labels is not None:
            labelled = zip(samples.cluster_labels[samples.usable], answers["cluster"].tolist(), strict=True)
            codes = self._codes
            pairs = [(codes.setdefault(label, len(codes)), cluster) for label, cluster in labelled if label]
            self._contingency.update(pairs)
            self._recent.extend(pairs)
        if samples.anomaly_labels is not None:
            labels = samples.anomaly_labels[samples.usable]
            is_labelled = ~np.isnan(labels)
            self._truths.append(labels[is_labelled] == 1)
            self._scores.append(answers["score"][is_labelled])
            self._alarms += int(answers["anomaly"][is_labelled].sum())
            self._true_alarms += int(answers["anomaly"][labels == 1].sum())

    def results(self) -> dict[str, float]:
        """The metrics that apply: each needs labels of at least two kinds."""
        results = {}
        if 1 < len(self._codes) <= MAX_CLUSTER_LABELS:
            results["ari"] = adjusted_rand_index(self._contingency.elements())
            results["recent_ari"] = adjusted_rand_index(self._recent)
        truths = np.concatenate(self._truths)
        if truths.any() and not truths.all():
            results["roc_auc"] = roc_auc(truths, np.concatenate(self._scores))
            results["recall"] = self._true_alarms / int(truths.sum())
            if self._alarms:
                results["precision"] = self._true_alarms / self._alarms
        return results
