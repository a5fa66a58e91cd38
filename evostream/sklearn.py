"""The clusterer and the detector as scikit-learn estimators. It needs the extra `sklearn`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClusterMixin, OutlierMixin, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "evostream.sklearn needs scikit-learn 1.6 or later. "
        'In a checkout of evostream, run: pip install ".[sklearn]"'
    ) from error

from evostream.models.categories import column_names
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.detector import MultivariateGaussianAnomaly
from evostream.models.protocol import Batch
from evostream.models.tables import Columns, frame_of, with_typed_categories

__all__ = ["EvolvingGaussians", "GaussianAnomaly"]

# A score is below 1, so a row with an alarm ranks above every other once this is added to its score.
ALARM_BONUS = 1.0


class _Estimator(BaseEstimator):
    """Checks tables as scikit-learn does, and gives them to `model_`."""

    model_: Any
    categorical: Sequence[str | int] | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the rows of X in their order, starting from a blank model. `y` is ignored."""
        self.__dict__.pop("model_", None)
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, with the rows of X. If any row is refused, none is learned."""
        is_new = not self.__sklearn_is_fitted__()
        model = self._blank(self._categorical_in(X)) if is_new else self.model_
        table = self._table(X, model)
        weights = None if sample_weight is None else check_array(sample_weight, ensure_2d=False)
        model.learn_many(table, w=weights)
        if not model.n_samples:
            raise ValueError("X has nothing to learn: each of its rows is all NaN, or has a weight of zero.")
        self.model_ = model
        self._after_learning(table, is_new)
        return self

    def _blank(self, categorical: list[Any] | None) -> Any:
        raise NotImplementedError

    def _after_learning(self, table: Columns, is_new: bool) -> None:
        raise NotImplementedError

    def _categorical_in(self, X: Any) -> list[Any] | None:
        """The model's names for the columns that `categorical` gives, or whose type is categorical."""
        validate_data(self, X, dtype=None, ensure_all_finite=False)
        names, frame = self._names(), frame_of(X)
        own = names if frame is None else frame.columns
        given = column_names(self.categorical, None)
        if unknown := [name for name in given if name not in own and name not in range(len(own))]:
            raise ValueError(f"categorical names {unknown[0]!r}, which is no column of X: {own!r:.200}.")
        found = with_typed_categories(X, given, ()) or given
        return [names[own.index(name) if name in own else name] for name in found] or None  # type: ignore[index]

    def _names(self) -> list[Any]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _table(self, X: Any, model: Any = None) -> Columns:
        if model is None:
            check_is_fitted(self)
        has_categories = bool((self.model_ if model is None else model).categorical)
        dtype, finite = (object, False) if has_categories else (np.float64, "allow-nan")
        return Columns(
            self._names(), validate_data(self, X, reset=False, dtype=dtype, ensure_all_finite=finite)
        )

    def _each_row(self, method: Callable[[dict[Any, Any]], Any], X: Any) -> list[Any]:
        names, values = self._table(X)
        return [method(dict(zip(names, row, strict=True))) for row in values.tolist()]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class EvolvingGaussians(TransformerMixin, ClusterMixin, _Estimator):
    """An `EvolvingGaussianClusterer` for scikit-learn's pipelines and searches, and for BERTopic.

    `fit` numbers the clusters from 0, the largest first. With `partial_fit` each cluster keeps its label,
    and a new one gets the next that has not been used. NaN is a missing value.

    Parameters
    ----------
    n_clusters, half_life, max_cells, merge_every, measure, threshold, covariance, device, skew
        As for `EvolvingGaussianClusterer`.
    categorical
        The names or positions of the columns that hold categories. Those of a categorical type need not
        be given.

    Attributes
    ----------
    labels_
        The label of each row of the last table that was learned.
    cluster_labels_
        The labels of the clusters that there are now, in the order of the columns of `predict_proba` and
        `transform`.
    cluster_centers_
        The means of their numeric features.
    model_
        The clusterer itself.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(600, 2)) + [[0, 0], [0, 0], [12, 12]] * 200
    >>> model = EvolvingGaussians().fit(X)
    >>> model.labels_[:6].tolist(), model.predict([[11, 13]]).tolist()
    ([0, 0, 1, 0, 0, 1], [1])

    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        half_life: str | float | None = "auto",
        max_cells: int = 256,
        merge_every: int | None = None,
        measure: str = "overlap",
        threshold: float | None = None,
        covariance: str = "auto",
        device: str = "auto",
        categorical: Sequence[str | int] | None = None,
        skew: str | None = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.half_life = half_life
        self.max_cells = max_cells
        self.merge_every = merge_every
        self.measure = measure
        self.threshold = threshold
        self.covariance = covariance
        self.device = device
        self.categorical = categorical
        self.skew = skew

    def predict(self, X: Any) -> np.ndarray:
        """The label of the cluster that fits each row best."""
        table = self._table(X)
        return self._labels_of(self.model_.predict_many(table))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability for each cluster in `cluster_labels_`."""
        return self._by_cluster("predict_proba_one", X)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance from each cluster in `cluster_labels_`, in that cluster's own deviations."""
        return self._by_cluster("transform_one", X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean logarithm of the density at the rows, by which a search goes if it has no `scoring`."""
        check_is_fitted(self)
        reader = MultivariateGaussianAnomaly(self.model_, learn=False)
        return float(np.mean(self._each_row(reader.log_density_one, X)))

    def describe(self) -> list[dict[str, Any]]:
        """The clusterer's `describe`, with each cluster under its label."""
        check_is_fitted(self)
        return [row | {"cluster": self._labels[row["cluster"]]} for row in self.model_.describe()]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        check_is_fitted(self)
        return np.array([f"cluster{label}" for label in self.cluster_labels_], object)

    def _blank(self, categorical: list[Any] | None) -> EvolvingGaussianClusterer:
        return EvolvingGaussianClusterer(**self.get_params() | {"categorical": categorical})

    def _after_learning(self, table: Columns, is_new: bool) -> None:
        # Ids have gaps where clusters have merged. scikit-learn and BERTopic want labels with none.
        ids, clusters = self.model_.predict_many(table), self.model_.clusters
        self._labels: dict[int, int] = {} if is_new else self._labels
        for id in sorted(clusters.keys() - self._labels.keys(), key=lambda id: (-np.sum(ids == id), id)):
            self._labels[id] = len(self._labels)
        self._ids = [id for id in self._labels if id in clusters]
        self.labels_, self.cluster_labels_ = self._labels_of(ids), self._labels_of(np.array(self._ids))
        self.cluster_centers_ = np.array([clusters[id].mean for id in self._ids])

    def _labels_of(self, ids: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(ids, return_inverse=True)
        return np.array([self._labels[id] for id in distinct.tolist()], np.int64)[places]

    def _by_cluster(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.array(
            [[row[id] for id in self._ids] for row in self._each_row(getattr(self.model_, method), X)]
        )


class GaussianAnomaly(OutlierMixin, _Estimator):
    """A `MultivariateGaussianAnomaly` for scikit-learn's pipelines and searches.

    It follows scikit-learn's signs: `predict` gives -1 for an anomaly and 1 for a normal row, and a lower
    score is more anomalous. NaN is a missing value.

    Parameters
    ----------
    density, false_alarm_rate, epsilon
        As for `MultivariateGaussianAnomaly`.
    contamination
        The share of the rows that is faulty, if you know it. `fit` then takes just that share of its rows
        for anomalies. After `partial_fit`, the detector's own alarms decide, which aim at the same share.
    half_life, max_cells, covariance, device, skew
        As for `EvolvingGaussianClusterer`.
    categorical
        The names or positions of the columns that hold categories. Those of a categorical type need not
        be given.

    Attributes
    ----------
    offset_
        `score_samples` is below this for an anomaly.
    model_
        The detector itself, which explains a row and takes verdicts.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> GaussianAnomaly().fit(X).predict([[0.5, -1], [9, 9]]).tolist()
    [1, -1]

    """

    def __init__(
        self,
        *,
        density: str = "mixture",
        false_alarm_rate: float = 0.001,
        epsilon: float | None = None,
        contamination: float | None = None,
        half_life: str | float | None = "auto",
        max_cells: int = 256,
        covariance: str = "auto",
        device: str = "auto",
        categorical: Sequence[str | int] | None = None,
        skew: str | None = "auto",
    ) -> None:
        self.density = density
        self.false_alarm_rate = false_alarm_rate
        self.epsilon = epsilon
        self.contamination = contamination
        self.half_life = half_life
        self.max_cells = max_cells
        self.covariance = covariance
        self.device = device
        self.categorical = categorical
        self.skew = skew

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the rows of X in their order, starting from a blank model. `y` is ignored."""
        super().fit(X, y, sample_weight)
        if self.contamination:
            self.offset_ = float(np.quantile(self.score_samples(X), self.contamination))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the detector's score, and 1 lower still for a row that earns an alarm."""
        table = self._table(X)
        answers = self.model_.process(Batch(table), False, ("score", "anomaly")).columns
        return -(answers["score"] + ALARM_BONUS * answers["anomaly"])

    def decision_function(self, X: Any) -> np.ndarray:
        """`score_samples` less `offset_`, so that it is negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an anomaly, and 1 for a normal row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _blank(self, categorical: list[Any] | None) -> MultivariateGaussianAnomaly:
        given = self.get_params() | {"categorical": categorical}
        own = {name: given.pop(name) for name in ("density", "false_alarm_rate", "epsilon", "contamination")}
        return MultivariateGaussianAnomaly(EvolvingGaussianClusterer(**given), **own)

    def _after_learning(self, table: Columns, is_new: bool) -> None:
        self.offset_ = -ALARM_BONUS
