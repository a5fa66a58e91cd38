"""The clusterer."""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Hashable, Sequence
from datetime import timedelta
from itertools import takewhile
from typing import Any, Self

from river import base

from evostream import store
from evostream.cluster.identity import Event
from evostream.core.skew import Skew
from evostream.engine.engine import Judge
from evostream.engine.step import ABSTAIN, LEARN, PREDICT
from evostream.gaussian.device import missing_for_gpu
from evostream.models import arguments, learner_file, sharing
from evostream.models.categories import column_names
from evostream.models.clusters import Cluster, Hierarchy, hierarchy_of, summarise, working_clusters
from evostream.models.description import described
from evostream.models.features import Coder, Sample
from evostream.models.learner import Learner
from evostream.models.notebook import summary_html
from evostream.models.protocol import Batch, Result
from evostream.models.tables import Columns, Table, like, read_batch, require_known, with_typed_categories


class EvolvingGaussianClusterer(base.Clusterer, base.Transformer):
    """Clusters a stream one sample at a time, with no number of clusters, radius or scaler to set.

    Each sample updates the exact moments of one of a few hundred small Gaussians, the cells. Now and
    then, overlapping cells are merged into components by cliques, and components with no valley between
    them are joined into clusters, which may therefore have any shape. Clusters keep their ids as they
    grow and move.

    Parameters
    ----------
    half_life
        "auto" forgets nothing while the stream is stationary, follows clusters that move, and lets
        those that stop go dormant. None never forgets. A number halves every weight over that many
        samples, or that much time where samples have stamps (seconds, for datetimes).
        A timedelta needs datetimes.
    n_clusters
        The number of clusters, if you know it. At most half of `max_cells`.
    max_cells
        How much detail is kept, from 16 to 4096. Allow four or more cells for each cluster.
    merge_every
        The number of samples between merge passes. By default they come often while the clusters
        change, and ever more seldom while they do not.
    measure
        How overlap is measured. `overlap_matrix` lists the seven choices.
    threshold
        Only Gaussians whose measure is below this are joined, so a lower one gives more clusters.
        For "overlap" the default is 4 + d/4. "wasserstein" needs one, in squared widths of a cell.
    covariance
        "full", "diagonal", or "auto", which is full up to 64 features and past that keeps the
        correlations in the 32 main directions.
    absent
        What a key that a sample lacks means: "missing", or "zero" as for word counts.
    time_key
        The key of each sample that holds its time stamp, for pipelines, which do not pass `t` on.
    device
        Where the passes compare Gaussians: "cpu", "gpu", or "auto" for a GPU where it pays.
    categorical
        The features whose values are categories: text or codes, taken as they are.
    skew
        "auto" reads skewed features, such as money and counts, on a logarithmic scale, and reports them in
        your units all the same. None reads every feature as it is.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> model = EvolvingGaussianClusterer()
    >>> for _ in range(500):
    ...     for celsius, pascal in ((20, 101_000), (60, 140_000)):
    ...         model.learn_one({"celsius": rng.normal(celsius, 2), "pascal": rng.normal(pascal, 3000)})
    >>> sorted(round(centre["celsius"]) for centre in model.centers.values())
    [20, 60]
    >>> label = model.predict_one({"celsius": 58, "pascal": 138_000})
    >>> model.clusters[label].weight
    500.0

    """

    answers = ("cluster",)

    def __init__(
        self,
        *,
        half_life: str | float | timedelta | None = "auto",
        n_clusters: int | None = None,
        max_cells: int = 256,
        merge_every: int | None = None,
        measure: str = "overlap",
        threshold: float | None = None,
        covariance: str = "auto",
        absent: str = "missing",
        time_key: Hashable | None = None,
        device: str = "auto",
        categorical: Sequence[Hashable] | None = None,
        skew: str | None = "auto",
    ) -> None:
        self.half_life = half_life
        self.n_clusters = n_clusters
        self.max_cells = max_cells
        self.merge_every = merge_every
        self.measure = measure
        self.threshold = threshold
        self.covariance = covariance
        self.absent = absent
        self.time_key = time_key
        self.device = device
        self.categorical = categorical
        self.skew = skew
        self._learner = Learner(
            arguments.settings_of(self), half_life, time_key, column_names(categorical, time_key)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        # The engine would not notice, and the saved arguments would no longer fit the saved state.
        if hasattr(self, "_learner") and name in self._get_params():
            raise AttributeError(
                f"{name} is fixed when the model is made. For a model with another, "
                f"use model.clone({{{name!r}: ...}}, include_attributes=True)."
            )
        super().__setattr__(name, value)

    def learn_one(self, x: Sample, *, w: float = 1.0, t: Any = None) -> None:
        """Learn a sample. None, NaN and absent keys are missing values.

        Parameters
        ----------
        x
            A dict of features.
        w
            Its weight, which counts as that many repeats.
        t
            Its time stamp: a number or a datetime.

        Examples
        --------
        >>> model = EvolvingGaussianClusterer()
        >>> model.learn_one({"celsius": 20, "pascal": None}, w=3)
        >>> model.centers, model.clusters[0].weight
        ({0: {'celsius': 20.0}}, 3.0)

        """
        self._learner.learn(x, LEARN, w, t)

    def predict_one(self, x: Sample, t: Any = None, abstain: bool = False) -> int:
        """The id of the cluster that fits the sample best, or -1 before any learning.

        With `abstain`, a sample that no cluster fits gets -1 too. Like the other methods that only answer,
        it accepts River's `t` and ignores it.

        Examples
        --------
        >>> model = EvolvingGaussianClusterer()
        >>> model.learn_many([[0.0], [9.0]] * 50)
        >>> model.centers[model.predict_one({0: 8.5})]
        {0: 9.0}
        >>> model.predict_one({0: 500.0}, abstain=True)
        -1

        """
        return int(self._learner.answer(x, PREDICT | ABSTAIN if abstain else PREDICT))

    def transform_one(self, x: Sample, t: Any = None) -> dict[Hashable, float]:
        """The sample's distance from each cluster, by id, in that cluster's own deviations.

        It is the Mahalanobis distance from the cluster's nearest component. So a clusterer can come before
        another model in a River pipeline.
        """
        return self._learner.distances(x)

    def describe(self) -> list[dict[str, Any]]:
        """A row for each cluster, the heaviest first, as a list that pandas and Polars take for a table.

        A row has the `cluster` id, its `share` of the stream, whether it is `dormant`, each feature's usual
        value in your units, and under `distinct` the features that most set it apart from the other clusters.

        Examples
        --------
        >>> model = EvolvingGaussianClusterer()
        >>> model.learn_many([{"visits": 2}, {"visits": 2}, {"visits": 2}, {"visits": 30}] * 25)
        >>> [(row["share"], row["visits"], row["distinct"]) for row in model.describe()]
        [(0.75, 2.0, 'visits low'), (0.25, 30.0, 'visits high')]

        """
        return described(self._learner)

    def predict_proba_one(self, x: Sample, t: Any = None) -> dict[int, float]:
        """The probability of each cluster, by id."""
        return self._learner.probabilities(x)

    def learn_many(self, X: Any, *, w: Any = None, t: Any = None) -> None:
        """`learn_one` for each row of a table. If any row is refused, none is learned.

        Parameters
        ----------
        X
            An array, a data frame, a list of dicts or `Columns`. In the first data frame that a model
            learns, columns of a categorical type join `categorical`.
        w
            One weight, or one for each row.
        t
            One time stamp, or one for each row.

        Examples
        --------
        >>> model = EvolvingGaussianClusterer()
        >>> model.learn_many([[20, 1.5], [22, 1.4]])
        >>> model.features, model.n_samples
        ((0, 1), 2)

        """
        self.process(Batch(X, t, w), want=())

    def predict_many(self, X: Any, t: Any = None) -> Any:
        """`predict_one` for each row: a series for a data frame, and an array for any other table."""
        return like(X, "cluster", self.process(Batch(X), learn=False).columns["cluster"])

    def as_columns(self, X: Any) -> Columns:
        """A table as this model reads it: named columns of doubles or categories, less `time_key`."""
        return self._read(X).columns(self._learner.features.columns)

    def process(self, batch: Batch, learn: bool = True, want: Collection[str] | None = None) -> Result:
        """For the package's own use: see `evostream.models.protocol`."""
        want = self.answers if want is None or "cluster" in want else ()
        return self._process(batch, LEARN * learn | PREDICT * bool(want), want)

    def _process(self, batch: Batch, jobs: int, want: Collection[str], judge: Judge | None = None) -> Result:
        """Do the engine's jobs for each row, for this model or for a detector that reads it."""
        with self._learner.lock:
            learner, n_before = self._learner, self.n_samples
            if not n_before and (
                typed := with_typed_categories(batch.table, self.categorical, [self.time_key])
            ):
                # A twin takes the batch, so that this model stays as it is if the batch is refused.
                twin = self.clone({"categorical": typed})
                twin._learner.lock = learner.lock
                result = twin._process(batch, jobs, want, judge)
                if twin.n_samples:
                    vars(self).update(vars(twin))
                return result
            table = self._read(batch.table)
            # With absent="zero", rows of words that are all new are ordinary input.
            if n_before and not jobs & LEARN and table is not batch.table and self.absent != "zero":
                require_known(table, learner.features.slots)
            answers, reasons = learner.run(table, jobs, batch.w, batch.t, judge, "reasons" in want)
            events = takewhile(lambda event: event.sample > n_before, reversed(learner.engine.events))
        columns = {name: values for name, values in answers._asdict().items() if name in want}
        return Result(columns, reasons, events=[(None, event) for event in events][::-1])

    def _read(self, X: Any) -> Table:
        learner, features = self._learner, self._learner.features
        known = (*features.names, *features.categorical) if learner.clock or features.names else ()
        return read_batch(X, known, self.time_key, Coder(features.columns), learner.absent)

    @property
    def clusterer(self) -> Self:
        """This model, so that `model.clusterer` serves for a clusterer and a detector alike."""
        return self

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The numeric features, in the order in which they were met."""
        return self._learner.features.names

    @property
    def skewed(self) -> tuple[Hashable, ...]:
        """The features that the model now reads on a logarithmic scale."""
        with self._learner.lock:
            widths = self._learner.engine.state.skew.width[self._learner.features.order]
            return tuple(name for name, width in zip(self.features, widths, strict=True) if width)

    @property
    def n_samples(self) -> int:
        """How many samples have been learned, whatever their weights."""
        return self._learner.engine.state.n_samples

    @property
    def clusters(self) -> dict[int, Cluster]:
        """Each `Cluster` by its id: every one that a label can name, the dormant ones included."""
        return summarise(self._learner).clusters

    def working_clusters(self) -> tuple[Skew, dict[int, Cluster]]:
        """For the package's own pictures: the features' scales, and `clusters` on those scales."""
        return working_clusters(self._learner)

    @property
    def dormant(self) -> dict[int, Cluster]:
        """Those of `clusters` that have stopped, by id. They still count as normal, and may return."""
        return summarise(self._learner).dormant

    @property
    def noise(self) -> Cluster | None:
        """The moments of the strays and background that are in no cluster, if there are any."""
        return summarise(self._learner).noise

    @property
    def centers(self) -> dict[int, dict[Hashable, float]]:
        """Each cluster's mean, by id, for the features that it has had."""
        return {
            id: {
                name: value
                for name, value in zip(self.features, cluster.mean.tolist(), strict=True)
                if value == value
            }
            for id, cluster in self.clusters.items()
        }

    @property
    def events(self) -> list[Event]:
        """The last 1,000 births, merges, splits, removals, dormancies and returns, the oldest first."""
        return list(self._learner.engine.events)

    @property
    def hierarchy(self) -> Hierarchy:
        """How the components join into clusters, and those into one."""
        return hierarchy_of(self._learner)

    @property
    def levels(self) -> list[int]:
        """The numbers of clusters that the data support, best first."""
        return self.hierarchy.levels

    def cut(self, k: int) -> Self:
        """A new model that has k clusters at once, and keeps to that number as it goes on learning."""
        return self.clone({"n_clusters": k}, include_attributes=True)

    def merge(
        self, *others: EvolvingGaussianClusterer, previous: EvolvingGaussianClusterer | None = None
    ) -> Self:
        """A new model that knows what this one and the others do. It keeps this one's settings and ids.

        Given the `previous` round's merged model, it keeps that one's ids instead.
        """
        for other in others if previous is None else (*others, previous):
            _require_clusterer("merge", other)
        sharing.require_same((self, *others), ("half_life", "absent", "measure", "threshold"))
        merged = sharing.merged([self._learner, *(other._learner for other in others)])
        return self._with(merged if previous is None else sharing.with_ids_of(merged, previous._learner))

    def match(self, site: EvolvingGaussianClusterer) -> dict[int, int]:
        """For each cluster id of another model, the id that most of its samples have in this one."""
        _require_clusterer("match", site)
        return sharing.matches(self._learner, site._learner)

    def export(self, min_count: int = 10) -> Self:
        """A model to share, in which every cell stands for at least `min_count` samples.

        Smaller cells are pooled within their cluster, or dropped. If none is left, it raises
        `NothingToExportError`. This is no formal privacy.
        """
        return self._with(sharing.exported(self._learner, arguments.whole_number("min_count", min_count, 1)))

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the whole model, atomically, for `evostream.load`. Only a sound model is overwritten.

        `notes` is a dict of your own that JSON can hold, for `evostream.read_notes`.
        """
        store.write(path, self._record(), notes, self._from_record)

    def _record(self) -> store.Record:
        header, arrays = learner_file.record_of(self._learner)
        given = self._get_params() | {
            "categorical": None if self.categorical is None else self._learner.features.categorical
        }
        return store.Record({"kind": "clusterer", "clusterer": store.encoded_all(given)} | header, arrays)

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        given = store.decoded_all(record.header["clusterer"])
        if given["device"] == "gpu" and missing_for_gpu():
            given["device"] = "auto"
        if given.get("categorical") is not None:
            given["categorical"] = list(given["categorical"])
        model = cls(**given)
        learner_file.restore(model._learner, record)
        return model

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A new model with the same arguments and, with `include_attributes`, all that this has learned.

        `new_params` changes arguments, by name. Those that shape the state cannot change once a model has
        learned: half_life, max_cells, covariance, absent, time_key, categorical and skew.
        """
        clone = super().clone(new_params)
        if not include_attributes or not self.n_samples:
            return clone
        for name in ("half_life", "max_cells", "covariance", "absent", "time_key", "categorical", "skew"):
            if getattr(clone, name) != getattr(self, name):
                raise ValueError(
                    f"{name} cannot change once a model has learned. Clone it without its attributes."
                )
        settings, earlier = clone._learner.engine.settings, self._learner.engine.settings
        clone._learner = learner = copy.deepcopy(self._learner)
        learner.engine.settings = settings
        if (settings.n_clusters, settings.measure, settings.threshold) != (
            earlier.n_clusters,
            earlier.measure,
            earlier.threshold,
        ):
            learner.engine = learner.engine.regrouped(settings)
        return clone

    def _with(self, learner: Learner) -> Self:
        model = copy.copy(self)
        model._learner = learner
        return model

    def _repr_html_(self) -> str:
        return summary_html(type(self).__name__, self._learner)


def _require_clusterer(method: str, model: object) -> None:
    if not isinstance(model, EvolvingGaussianClusterer):
        raise TypeError(
            f"{method} takes EvolvingGaussianClusterer models, not {type(model).__name__}. "
            "For a detector give detector.clusterer, and for a list give *models."
        )
