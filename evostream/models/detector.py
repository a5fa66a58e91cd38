"""The anomaly detector."""

from __future__ import annotations

import copy
import math
import os
import warnings
from collections.abc import Collection, Hashable, Sequence
from typing import Any, Self

import numpy as np
from river import base

from evostream import store
from evostream.anomaly.histograms import INDEPENDENT, MIXTURE, SINGLE, STRICT
from evostream.engine.engine import Judge, Processed
from evostream.engine.step import DENSITY_UNIT, LEARN, PREDICT, RECORD, SCORE
from evostream.models import arguments, sharing
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.features import Sample, not_a_sample
from evostream.models.learner import Reasons
from evostream.models.notebook import summary_html
from evostream.models.protocol import Batch, Result
from evostream.models.tables import Columns, like, require_known

DENSITIES = {"mixture": MIXTURE, "single": SINGLE, "independent": INDEPENDENT}
# A detector that only reads warns after this many calls on an empty clusterer. Behind a filter each
# sample makes several calls before the clusterer gets it.
EMPTY_CALLS = 100


class MultivariateGaussianAnomaly(base.AnomalyDetector):
    """Scores anomalies from the state of an `EvolvingGaussianClusterer`, and keeps none of its own.

    By default a sample is as anomalous as it is far from the nearest tenth of the stream, so a clump of
    anomalies does not make itself normal. A small cluster counts as normal once it has persisted, unless
    `feedback_one` says that its samples are real anomalies.

    Parameters
    ----------
    clusterer
        The model to read. By default the detector makes its own.
    learn
        False leaves the training to others, such as a pipeline or another detector with that clusterer.
    density
        "mixture" uses the clusters. "single" is one multivariate Gaussian for the whole stream, and
        "independent" one Gaussian for each feature.
    false_alarm_rate
        The share of normal samples for which `is_anomaly` is true.
    epsilon
        If given, `is_anomaly` is p(x) < epsilon instead.
    contamination
        The share of the stream that is faulty, if you know it. So many of the highest scores earn an alarm,
        besides the false ones, and no cluster below a tenth of the stream counts as normal. Scores that lie
        far apart from all the rest earn one in any case.

    Examples
    --------
    Memory use rises with CPU load, so low load with high memory use is odd, though each alone is not:

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> detector = MultivariateGaussianAnomaly()
    >>> for load in rng.normal(50, 10, 2000):
    ...     detector.learn_one({"cpu": load, "memory": 80 * load + rng.normal(0, 150)})
    >>> detector.is_anomaly({"cpu": 62, "memory": 5000}), detector.is_anomaly({"cpu": 38, "memory": 5000})
    (False, True)

    """

    answers = ("cluster", "score", "anomaly")

    def __init__(
        self,
        clusterer: EvolvingGaussianClusterer | None = None,
        *,
        learn: bool = True,
        density: str = "mixture",
        false_alarm_rate: float = 0.001,
        epsilon: float | None = None,
        contamination: float | None = None,
    ) -> None:
        self.clusterer = EvolvingGaussianClusterer() if clusterer is None else clusterer
        self.learn = learn
        self.false_alarm_rate = false_alarm_rate
        self.epsilon = epsilon
        self.contamination = contamination
        self.density = density
        self._empty_calls = 0

    def __setattr__(self, name: str, value: Any) -> None:
        """The detector has no state of its own, so any argument may change at any time."""
        _check_argument(name, value)
        super().__setattr__(name, value)
        if name in ("density", "false_alarm_rate", "epsilon", "contamination") and hasattr(self, "density"):
            log_epsilon = None if self.epsilon is None else math.log(self.epsilon)
            density = STRICT if self.contamination and self.density == "mixture" else DENSITIES[self.density]
            self._judge = Judge(density, self.false_alarm_rate, self.contamination, log_epsilon)
            self._scoring = SCORE | self._judge.density * DENSITY_UNIT
            self._learning = LEARN | RECORD | self._judge.density * DENSITY_UNIT

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"learn", "density", "false_alarm_rate", "epsilon", "contamination"}

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The numeric features, in the order in which they were met."""
        return self.clusterer.features

    @property
    def categorical(self) -> Sequence[Hashable] | None:
        """The clusterer's categorical features."""
        return self.clusterer.categorical

    @property
    def time_key(self) -> Hashable | None:
        """The key under which the clusterer finds each sample's time stamp."""
        return self.clusterer.time_key

    @property
    def skewed(self) -> tuple[Hashable, ...]:
        """The features that its clusterer now reads on a logarithmic scale."""
        return self.clusterer.skewed

    @property
    def n_samples(self) -> int:
        """How many samples the clusterer has learned."""
        return self.clusterer.n_samples

    def learn_one(self, x: Sample, *, w: float = 1.0, t: Any = None) -> None:
        """Train the clusterer on a sample, with weight `w` and time stamp `t`, unless `learn` is False."""
        if self.learn:
            self.clusterer._learner.learn(x, self._learning, w, t)
        else:
            self._note_calls(1)

    def learn_many(self, X: Any, *, w: Any = None, t: Any = None) -> None:
        """`learn_one` for each row of a table. The arguments are those of the clusterer's `learn_many`."""
        self.process(Batch(X, t, w), want=())

    def score_one(self, x: Sample, t: Any = None) -> float:
        """How anomalous the sample is, in [0, 1). It is 0 before any learning.

        Like the other methods that only answer, it accepts River's `t` and ignores it.

        Examples
        --------
        >>> detector = MultivariateGaussianAnomaly()
        >>> detector.learn_many(np.random.default_rng(0).normal(size=(500, 2)))
        >>> detector.score_one({0: 0, 1: 0}) < detector.score_one({0: 0, 1: 9}) < 1
        True

        """
        score = self.clusterer._learner.answer(x, self._scoring)
        if score == 0:
            self._note_calls(1)
        return score

    def score_many(self, X: Any, t: Any = None) -> Any:
        """`score_one` for each row: a series for a data frame, and an array for any other table."""
        return like(X, "score", self.process(Batch(X), False, ("score",)).columns["score"])

    def is_anomaly(self, x: Sample, t: Any = None) -> bool:
        """Whether the sample earns an alarm, by `epsilon` if there is one and else by `false_alarm_rate`."""
        self._note_calls(1)
        return self.clusterer._learner.is_anomaly(x, self._judge)

    def log_density_one(self, x: Sample, t: Any = None) -> float:
        """The natural logarithm of the density at the sample, over the features that it has."""
        self._note_calls(1)
        return self.clusterer._learner.log_density(x, self._judge)

    def explain_one(self, x: Sample, t: Any = None) -> Reasons:
        """Each feature's share of the sample's anomaly, the largest first. Missing ones are left out.

        Examples
        --------
        >>> detector = MultivariateGaussianAnomaly()
        >>> detector.learn_many(np.random.default_rng(0).normal(size=(500, 2)))
        >>> [(feature, round(share, 1)) for feature, share in detector.explain_one({0: 0, 1: 9}).items()]
        [(1, 1.0), (0, 0.0)]

        """
        self._note_calls(1)
        return self.clusterer._learner.reasons(x, self._judge)

    def usual_one(self, x: Sample, t: Any = None) -> dict[Hashable, tuple[float, float]]:
        """Each numeric feature's mean and deviation in what the sample is held against.

        For a range that is also right for a skewed feature, use `explain_one(x).ranges`.
        """
        self._note_calls(1)
        return self.clusterer._learner.reasons(x, self._judge).usual

    def feedback_one(self, x: Sample, anomaly: bool) -> None:
        """Take a verdict on a sample: True if it was a real anomaly, and False if it was harmless.

        Samples like a confirmed one then score higher and alarm, and those like a cleared one stop. The
        sample is not learned again. Verdicts may come at any time, and a later one on the same sample
        replaces the earlier. `explain_one(x).verdict_factor` tells by how much verdicts have moved a sample's
        score.

        Examples
        --------
        >>> import numpy as np
        >>> detector = MultivariateGaussianAnomaly()
        >>> detector.learn_many(np.random.default_rng(0).normal(size=(2000, 2)))
        >>> detector.is_anomaly({0: 8.2, 1: 0.1})
        True
        >>> detector.feedback_one({0: 8.0, 1: 0.0}, anomaly=False)
        >>> detector.is_anomaly({0: 8.2, 1: 0.1}), detector.is_anomaly({0: -8.2, 1: 0.1})
        (False, True)

        """
        if not hasattr(x, "items"):
            raise not_a_sample(x)
        self.feedback_many([x], anomaly)

    def feedback_many(self, X: Any, anomaly: Any) -> None:
        """`feedback_one` for each row of a table. `anomaly` is a verdict for each row, or one for all."""
        if self.density != "mixture" or self.epsilon is not None:
            raise ValueError(
                "Verdicts move the default score and its alarms, but this detector goes by a plain density. "
                "Set density='mixture' and epsilon=None."
            )
        learner = self.clusterer._learner
        with learner.lock:
            table = self.clusterer._read(X)
            if learner.features.names and self.clusterer.absent != "zero":
                require_known(table, learner.features.slots)
            learner.teach(table, arguments.verdicts(anomaly, len(table.values)))

    def describe(self) -> list[dict[str, Any]]:
        """A row for each cluster, as the clusterer's `describe` gives it."""
        return self.clusterer.describe()

    def process_many(self, X: Any, *, w: Any = None, t: Any = None) -> Processed:
        """For each row in turn: its cluster, score and alarm, and then learn it unless `learn` is False.

        Parameters
        ----------
        X
            An array, a data frame, a list of dicts or `Columns`.
        w
            One weight, or one for each row.
        t
            One time stamp, or one for each row.

        Examples
        --------
        >>> rows = np.random.default_rng(0).normal(size=(500, 2))
        >>> rows[400, 1] = 30
        >>> MultivariateGaussianAnomaly().process_many(rows).anomaly[399:402].tolist()
        [False, True, False]

        """
        return processed(X, self.process(Batch(X, t, w)))

    def explain_many(self, X: Any, *, w: Any = None, t: Any = None) -> tuple[Processed, dict[int, Reasons]]:
        """`process_many`, and for each row with an alarm what `explain_one` said before it was learned.

        Those `Reasons` are keyed by the row's position in the table, counted from 0.
        """
        result = self.process(Batch(X, t, w), want=(*self.answers, "reasons"))
        return processed(X, result), dict(result.reasons)

    def process(self, batch: Batch, learn: bool = True, want: Collection[str] | None = None) -> Result:
        """For the package's own use: see `evostream.models.protocol`."""
        want = self.answers if want is None else want
        judge = self._judge if "anomaly" in want or "reasons" in want else None
        jobs = self._learning * bool(learn and self.learn) | PREDICT * ("cluster" in want)
        jobs |= self._scoring * ("score" in want) | (judge.jobs if judge else 0)
        if not self.learn and not self.n_samples:
            self._note_calls(len(batch.table.values if isinstance(batch.table, Columns) else batch.table), 4)
        return self.clusterer._process(batch, jobs, want, judge)

    def merge(
        self, *others: MultivariateGaussianAnomaly, previous: MultivariateGaussianAnomaly | None = None
    ) -> Self:
        """A new detector on the merged clusterers, with their alarm calibrations and this one's settings.

        It has the verdicts of all. Given the `previous` round's merged detector, it keeps that one's ids.
        """
        for other in others if previous is None else (*others, previous):
            _require_detector("merge", other)
        sharing.require_same((self, *others), ("density",))
        sites = (other.clusterer for other in others)
        return self._with(
            self.clusterer.merge(*sites, previous=None if previous is None else previous.clusterer)
        )

    def match(self, site: MultivariateGaussianAnomaly) -> dict[int, int]:
        """For each cluster id of another detector, the id that most of its samples have in this one."""
        _require_detector("match", site)
        return self.clusterer.match(site.clusterer)

    def export(self, min_count: int = 10) -> Self:
        """A detector to share, on `clusterer.export(min_count)`."""
        return self._with(self.clusterer.export(min_count))

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the detector and its clusterer, atomically, for `evostream.load`."""
        store.write(path, self._record(), notes, self._from_record)

    def _record(self) -> store.Record:
        header, arrays = self.clusterer._record()
        return store.Record(
            header | {"kind": "detector", "detector": store.encoded_all(self._own_params())}, arrays
        )

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        given = store.decoded_all(record.header["detector"])
        return cls(EvolvingGaussianClusterer._from_record(record), **given)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A new detector on a clone of the clusterer, which keeps its state with `include_attributes`."""
        params = self._own_params() | (new_params or {})
        clusterer = params.pop("clusterer", {})
        if isinstance(clusterer, tuple):  # as River's _get_params describes a nested model
            clusterer = clusterer[1]
        if isinstance(clusterer, dict):
            clusterer = self.clusterer.clone(clusterer, include_attributes)
        return type(self)(clusterer, **params)

    def _own_params(self) -> dict[str, Any]:
        return {name: value for name, value in self._get_params().items() if name != "clusterer"}

    def _with(self, clusterer: EvolvingGaussianClusterer) -> Self:
        detector = copy.copy(self)
        detector.clusterer = clusterer
        return detector

    def _note_calls(self, count: int, depth: int = 3) -> None:
        if self.learn or self._empty_calls >= EMPTY_CALLS or self.clusterer.n_samples:
            return
        self._empty_calls += count
        if self._empty_calls >= EMPTY_CALLS:
            warnings.warn(
                "This detector has learn=False, and nobody has trained its clusterer, so every score is 0. "
                "Train that clusterer, or set learn=True. Cloning a pipeline gives the detector a clusterer "
                "of its own: use copy.deepcopy to keep the link.",
                stacklevel=depth,
            )

    def _repr_html_(self) -> str:
        alarm = (
            f"false alarm rate {self.false_alarm_rate:g}" if self.epsilon is None else f"ε {self.epsilon:g}"
        )
        return summary_html(type(self).__name__, self.clusterer._learner, f"Density {self.density}, {alarm}.")


def processed(X: Any, result: Result) -> Processed:
    return Processed(*(like(X, name, result.columns[name]) for name in Processed._fields))


def clusterer_of(model: object) -> EvolvingGaussianClusterer:
    """For functions that take either kind of model as their first argument."""
    if isinstance(model, MultivariateGaussianAnomaly):
        return model.clusterer
    if isinstance(model, EvolvingGaussianClusterer):
        return model
    raise TypeError(
        "The first argument must be an EvolvingGaussianClusterer or a MultivariateGaussianAnomaly, "
        f"not {type(model).__name__}. For a pipeline give that step, and for a file evostream.load(path)."
    )


def _check_argument(name: str, value: Any) -> None:
    # River's isinstance takes a pipeline for its last step.
    if name == "clusterer" and not issubclass(type(value), EvolvingGaussianClusterer):
        raise TypeError(f"clusterer must be an EvolvingGaussianClusterer, not {type(value).__name__}.")
    if name == "learn" and not isinstance(value, bool | np.bool_):
        raise TypeError(f"learn must be True or False, not {value!r}.")
    if name == "density":
        arguments.choice(name, value, tuple(DENSITIES))
    if name == "false_alarm_rate" and not (arguments.is_number(value) and 0 < value < 1):
        raise ValueError(f"false_alarm_rate must be above 0 and below 1, not {value!r}.")
    if (
        name == "contamination"
        and value is not None
        and not (arguments.is_number(value) and 0 <= value <= 0.5)
    ):
        raise ValueError(f"contamination must be None or a share from 0 to 0.5, not {value!r}.")
    if name == "epsilon" and value is not None and not (arguments.is_number(value) and 0 < value < math.inf):
        raise ValueError(f"epsilon must be None or a density above 0, not {value!r}.")


def _require_detector(method: str, model: object) -> None:
    if not isinstance(model, MultivariateGaussianAnomaly):
        raise TypeError(
            f"{method} takes MultivariateGaussianAnomaly models, not {type(model).__name__}. "
            "Wrap a clusterer in one, and for a list give *models."
        )
