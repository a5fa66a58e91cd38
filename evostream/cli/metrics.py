"""How well the answers, as they were given, agree with a data set's labels."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable

import numpy as np

from evostream.files.samples import Samples
from evostream.files.writing import Answers

# Enough for a steady index, and short enough to leave the warm-up out of a small data set.
RECENT_SAMPLES = 1000


def adjusted_rand_index(contingency: Counter[tuple[Hashable, Hashable]]) -> float:
    """The index of Hubert and Arabie, from the count of each (label, cluster)."""

    def pairs(counts: Counter) -> int:
        return sum(count * (count - 1) // 2 for count in counts.values())

    labels: Counter[Hashable] = Counter()
    clusters: Counter[Hashable] = Counter()
    for (label, cluster), count in contingency.items():
        labels[label] += count
        clusters[cluster] += count
    total = contingency.total() * (contingency.total() - 1) // 2
    chance = pairs(labels) * pairs(clusters)
    room = (pairs(labels) + pairs(clusters)) * total - 2 * chance
    return 2 * (pairs(contingency) * total - chance) / room if room else 1.0


def roc_auc(is_anomaly: np.ndarray, scores: np.ndarray) -> float:
    """The chance that an anomaly outscores a normal sample, with a tie as one half."""
    normal, anomalous = np.sort(scores[~is_anomaly]), scores[is_anomaly]
    below = np.searchsorted(normal, anomalous, "left") + np.searchsorted(normal, anomalous, "right")
    return float(below.mean() / 2 / len(normal))


class Metrics:
    """Follows a run through `add`. Exact ROC AUC needs every labelled score: nine bytes a sample."""

    def __init__(self) -> None:
        self._contingency: Counter[tuple[Hashable, Hashable]] = Counter()
        self._recent: deque[tuple[Hashable, Hashable]] = deque(maxlen=RECENT_SAMPLES)
        self._truths = [np.empty(0, bool)]
        self._scores = [np.empty(0)]
        self._alarms = self._true_alarms = 0

    def add(self, samples: Samples, answers: Answers) -> None:
        if samples.cluster_labels is not None:
            labelled = zip(samples.cluster_labels[samples.usable], answers.cluster.tolist(), strict=True)
            pairs = [pair for pair in labelled if pair[0] is not None]
            self._contingency.update(pairs)
            self._recent.extend(pairs)
        if samples.anomaly_labels is not None:
            labels = samples.anomaly_labels[samples.usable]
            is_labelled = ~np.isnan(labels)
            self._truths.append(labels[is_labelled] == 1)
            self._scores.append(answers.score[is_labelled])
            self._alarms += int(answers.anomaly[is_labelled].sum())
            self._true_alarms += int(answers.anomaly[labels == 1].sum())

    def results(self) -> dict[str, float]:
        """The metrics that apply: each needs labels of at least two kinds."""
        results = {}
        if len({label for label, _ in self._contingency}) > 1:
            results["ari"] = adjusted_rand_index(self._contingency)
            results["recent_ari"] = adjusted_rand_index(Counter(self._recent))
        truths = np.concatenate(self._truths)
        if truths.any() and not truths.all():
            results["roc_auc"] = roc_auc(truths, np.concatenate(self._scores))
            results["recall"] = self._true_alarms / int(truths.sum())
            if self._alarms:
                results["precision"] = self._true_alarms / self._alarms
        return results
