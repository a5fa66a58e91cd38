"""How well the answers, as they were given, agree with a data set's labels."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable

import numpy as np

from evostream.io.sink import Answers, Sink

# Enough for a steady index, and short enough to leave the warm-up out of a small data set.
RECENT_SAMPLES = 1000
# River's index takes time and memory in the square of this. A column with more labels holds ids.
MAX_CLUSTER_LABELS = 2000
# People label the edges of a fault roughly, so a page this many samples from one is still about it.
SLACK_SAMPLES = 10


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


class RowQuality(Sink):
    """Of each row's answers. Exact ROC AUC needs every labelled score: nine bytes a sample."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}  # of the cluster labels
        self._contingency: Counter[tuple[int, int]] = Counter()
        self._recent: deque[tuple[int, int]] = deque(maxlen=RECENT_SAMPLES)
        self._truths = [np.empty(0, bool)]
        self._scores = [np.empty(0)]
        self._alarms = self._true_alarms = 0

    def write(self, answers: Answers) -> None:
        samples, columns = answers.samples, answers.columns
        if samples.cluster_labels is not None and samples.keys is None:  # each key has ids of its own
            labelled = zip(samples.cluster_labels[samples.usable], columns["cluster"].tolist(), strict=True)
            codes = self._codes
            pairs = [(codes.setdefault(label, len(codes)), cluster) for label, cluster in labelled if label]
            self._contingency.update(pairs)
            self._recent.extend(pairs)
        if samples.anomaly_labels is not None and "score" in columns:
            labels = samples.anomaly_labels[samples.usable]
            is_labelled = ~np.isnan(labels)
            self._truths.append(labels[is_labelled] == 1)
            self._scores.append(columns["score"][is_labelled])
            self._alarms += int(columns["anomaly"][is_labelled].sum())
            self._true_alarms += int(columns["anomaly"][labels == 1].sum())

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


class IncidentQuality(Sink):
    """Of a monitor's incidents. A page is the sample at which an incident opens."""

    needs_modes = False

    def __init__(self) -> None:
        self._labels: defaultdict[Hashable, bytearray] = defaultdict(bytearray)  # by key, as the rest is
        self._pages: defaultdict[Hashable, dict[int, int]] = defaultdict(dict)  # incident -> sample

    def write(self, answers: Answers) -> None:
        samples, incidents = answers.samples, answers.columns["incident"].tolist()
        usable = samples.usable
        keys = [None] * len(incidents) if samples.keys is None else samples.keys[usable].tolist()
        labels = np.zeros(len(samples)) if samples.anomaly_labels is None else samples.anomaly_labels
        for key, is_faulty, incident in zip(keys, (labels[usable] == 1).tolist(), incidents, strict=True):
            if incident >= 0:
                self._pages[key].setdefault(incident, len(self._labels[key]))
            self._labels[key].append(is_faulty)

    def results(self) -> dict[str, float]:
        """Each unbroken stretch of labels is one incident."""
        labelled = found = false = 0
        for key, labels in self._labels.items():
            pages = np.array(sorted(self._pages[key].values()), int)
            edges = np.flatnonzero(np.diff(np.frombuffer(labels, np.int8), prepend=0, append=0))
            firsts = pages.searchsorted(edges[::2] - SLACK_SAMPLES)
            stops = pages.searchsorted(edges[1::2] + SLACK_SAMPLES)
            is_false = np.ones(len(pages), bool)
            for first, stop in zip(firsts, stops, strict=True):
                is_false[first:stop] = False
            labelled += len(firsts)
            found += int((firsts < stops).sum())
            false += int(is_false.sum())
        return {"incidents_labelled": labelled, "incidents_found": found, "false_pages": false}
