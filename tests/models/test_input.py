"""What a sample may be, and that what it may not be is refused with the model untouched."""

import math
from collections import Counter, OrderedDict, defaultdict
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from tests.models.support import NAMES, blobs, dicts, knowledge, taught

SAMPLES = dicts(blobs(120)[0])
GOOD = SAMPLES[0]
ONE_SAMPLE_CALLS = (
    "learn_one", "predict_one", "predict_proba_one",
    "score_one", "is_anomaly", "log_density_one", "explain_one",
)  # fmt: skip
BATCH_CALLS = ("learn_many", "predict_many", "score_many", "process_many")


@pytest.fixture(scope="module")
def detector():
    return taught(MultivariateGaussianAnomaly(), SAMPLES)


def assert_refused(detector, calls, *arguments, match, error=(TypeError, ValueError), **keywords):
    before = knowledge(detector)
    for name in calls:
        with pytest.raises(error, match=match):
            getattr(detector if hasattr(detector, name) else detector.clusterer, name)(*arguments, **keywords)
        assert knowledge(detector) == before, name


def test_keys_come_in_any_order():
    rng = np.random.default_rng(0)
    shuffled = [{key: x[key] for key in rng.permutation(NAMES).tolist()} for x in SAMPLES]
    one, other = (taught(MultivariateGaussianAnomaly(), stream) for stream in (SAMPLES, shuffled))
    assert one.clusterer.features != other.clusterer.features
    assert knowledge(one) == knowledge(other)
    assert one.clusterer.centers == other.clusterer.centers


def test_keys_are_of_any_hashable_type():
    names = (1, "1", (1, "a"), 2.5, None, frozenset([1]), date(2020, 1, 1), b"1")
    X = np.random.default_rng(0).normal(10 * np.arange(len(names)), 0.1, (200, len(names)))
    model = taught(EvolvingGaussianClusterer(n_clusters=1), dicts(X, names))
    assert model.features == names
    (centre,) = model.centers.values()
    assert centre == pytest.approx(dict(zip(names, X.mean(axis=0), strict=True)), abs=0.05)


def test_none_may_name_a_column():
    model = EvolvingGaussianClusterer()
    model.learn_many(pd.DataFrame([[1, 2]], columns=pd.Index([None, "a"], object)))
    assert list(model.centers.values()) == [{None: 1, "a": 2}]


@pytest.mark.parametrize("number", [bool, int, np.bool_, np.int8, np.uint64, np.float16, Decimal, Fraction])
def test_booleans_and_other_scalars_are_numbers(number):
    rows = np.random.default_rng(0).integers(2, size=(40, 3))
    typed = [{key: number(value) for key, value in x.items()} for x in dicts(rows)]
    model, plain = (taught(MultivariateGaussianAnomaly(), each) for each in (typed, dicts(rows * 1.0)))
    assert knowledge(model) == knowledge(plain)
    assert model.score_one(typed[0]) == plain.score_one(dicts(rows * 1.0)[0])


@pytest.mark.parametrize(
    "mapping", [OrderedDict, Counter, MappingProxyType, pd.Series, lambda x: defaultdict(float, x)]
)
def test_any_mapping_is_a_sample(mapping):
    # As many keys as features, but one is another: a mapping with a default must not supply the rest.
    samples = [*SAMPLES[:20], {"a": 1.0, "b": 2.0, "z": 3.0}]
    model = taught(EvolvingGaussianClusterer(), map(mapping, samples))
    assert knowledge(model) == knowledge(taught(EvolvingGaussianClusterer(), samples))


@pytest.mark.parametrize("absent", ["missing", "zero"])
@pytest.mark.parametrize("empty", [{}, {"a": None}, dict.fromkeys(NAMES, math.nan), {"new": None}])
def test_a_sample_with_no_values_is_harmless(empty, absent):
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(absent=absent))
    for samples in ([], SAMPLES):
        before = knowledge(taught(detector, samples))
        detector.learn_one(empty)
        assert knowledge(detector) == before
        assert detector.score_one({}) == 0.0
        assert not detector.is_anomaly({})
        assert detector.explain_one({}) == {}
        assert detector.clusterer.predict_one(empty) in (detector.clusterer.centers or [-1])


NOT_NUMBERS = [
    "text", "1.5", "", b"1", np.str_("text"), [1.0], (1.0,), {1: 2}, 1j, object(), np.ones(2),
    datetime(2020, 1, 1), timedelta(1), np.datetime64("2020-01-01"), pd.Timestamp(0),
]  # fmt: skip


@pytest.mark.parametrize("value", NOT_NUMBERS, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("key", ["b", "new"])
def test_what_is_no_number_is_refused_by_name(detector, key, value):
    assert_refused(detector, ONE_SAMPLE_CALLS, GOOD | {key: value}, match=f"'{key}'.*not a number")


@pytest.mark.parametrize(
    "value", [math.inf, -math.inf, 1e101, 10**400, np.float32("inf"), Decimal("Infinity")], ids=range(6)
)
@pytest.mark.parametrize("key", ["b", "new"])
def test_infinity_is_refused_by_name(detector, key, value):
    assert_refused(
        detector, ONE_SAMPLE_CALLS, GOOD | {key: value}, match=f"'{key}'.*finite", error=ValueError
    )


@pytest.mark.parametrize("value", ["text", math.inf])
def test_a_bad_first_sample_leaves_no_features(value):
    assert_refused(MultivariateGaussianAnomaly(), ONE_SAMPLE_CALLS, GOOD | {"c": value}, match="'c'")


@pytest.mark.parametrize("x", [[1.0, 2.0, 3.0], np.ones(3), "abc", None, 1.0])
def test_a_sample_must_be_a_mapping(detector, x):
    assert_refused(detector, ONE_SAMPLE_CALLS, x, match="must be a dict", error=TypeError)


@pytest.mark.parametrize(
    "w",
    [-1, math.nan, math.inf, 1e-31, 1e31, 10**400, "2", None, [1.0], np.ones(2), np.timedelta64(1)],
    ids=range(11),
)
def test_a_bad_weight_is_refused(detector, w):
    assert_refused(detector, ["learn_one"], GOOD, w=w, match="weight w")
    assert_refused(detector, ["learn_one"], GOOD | {"new": 1}, w=w, match="weight w")
    weights = np.array([1, None], object)
    weights[1] = w
    assert_refused(detector, ["learn_many", "process_many"], np.ones((2, 3)), w=weights, match="weight w")


@pytest.mark.parametrize("w", [True, np.True_, np.int8(2), np.float32(0.5), Decimal(2), Fraction(1, 2)])
def test_a_weight_is_any_number(w):
    model = EvolvingGaussianClusterer()
    model.learn_one(GOOD, w=w)
    model.learn_many(Columns(NAMES, np.array([list(GOOD.values())])), w=[w])
    assert [cluster.weight for cluster in model.clusters.values()] == [2 * float(w)]


BAD_TABLES = {
    "infinity": (np.array([[1, 2, 3], [4, np.inf, 6]]), "'b'.*row 1"),
    "infinity by NaN": (np.array([[np.nan, 2, 3], [4, 5, -np.inf]]), "'c'.*row 1"),
    "too large": (np.array([[1, 2, 3], [1e200, 5, 6]]), "'a'.*row 1"),
    "text in a list": ([[1, 2, 3], [4, "five", 6]], "'b'.*five"),
    "text in pandas": (pd.DataFrame({"new": [1, 2], "b": ["x", "y"]}), "'b'.*not a number"),
    "text in polars": (pl.DataFrame({"new": [1, 2], "b": ["1", "2"]}), "'b'.*not a number"),
    "dates in pandas": (pd.DataFrame({"b": pd.to_datetime([0, 1])}), "'b'.*not a number"),
    "dates in an array": (np.zeros((2, 3), "datetime64[ns]"), "'a'.*not a number"),
    "durations in an array": (np.zeros((2, 3), "timedelta64[ns]"), "'a'.*not a number"),
    "complex": (np.ones((2, 3), complex), "'a'.*not a number"),
    "masked text": (np.ma.array([["1", "2", "3"]]), "'a'.*not a number"),
    "infinity in a new column": (pl.DataFrame({"new": [1.0, math.inf]}), "'new'.*row 1"),
    "too narrow": (np.ones((2, 2)), "2 columns.*3 features"),
    "one row": (np.ones(3), "2-D"),
    "three axes": (np.ones((2, 3, 1)), "2-D"),
    "one dict": (SAMPLES[0], "_one methods"),
    "text in a dict": ([SAMPLES[0], {"b": "five"}], "'b'.*five"),
    "a row among dicts": ([SAMPLES[0], [1, 2, 3]], "must be a dict"),
    "lazy": (pl.LazyFrame({"a": [1.0]}), "eager"),
    "sparse": (sparse.csr_array(np.ones((2, 3))), "toarray"),
    "ragged": ([[1, 2, 3], [4, 5]], "differ in length"),
    "a name twice": (Columns(["a", "a"], np.ones((2, 2))), "'a' twice"),
    "a name twice in pandas": (pd.DataFrame(np.ones((2, 2)), columns=["a", "a"]), "'a'"),
    "too few names": (Columns(["a"], np.ones((2, 2))), "2 columns"),
}


@pytest.mark.parametrize("name", BAD_TABLES)
def test_a_table_with_one_fault_is_refused_whole(detector, name):
    X, message = BAD_TABLES[name]
    assert_refused(detector, BATCH_CALLS, X, match=message)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"w": [1, -1]}, "row 1"),
        ({"w": [1, 2, 3]}, "each of the 2 rows"),
        ({"w": [1, [2, 3]]}, "each of the 2 rows"),
        ({"w": np.ma.array([1, 2], mask=[0, 1])}, "weight w"),
        ({"t": [1, 2]}, "Earlier samples came with no stamps"),
        ({"t": [1, math.nan]}, "Row 1"),
        ({"t": [1, None]}, "Row 1"),
        ({"t": np.ma.array([1, 2], mask=[0, 1])}, "Row 1"),
        ({"t": [1, 10**400]}, "finite"),
        ({"t": np.array(["2020-01-01", "NaT"], "datetime64[s]")}, "Row 1"),
        ({"t": ["2020-01-01", "2020-01-02"]}, "Parse it"),
        ({"t": np.array([1, 2], "timedelta64[ns]")}, "number or a datetime"),
        ({"t": [1, datetime(2020, 1, 1)]}, "mix"),
    ],
)
def test_bad_weights_and_stamps_refuse_a_whole_batch(detector, keywords, message):
    X = Columns(["a", "new"], np.ones((2, 2)))
    assert_refused(detector, ["learn_many", "process_many"], X, match=message, **keywords)


@pytest.mark.parametrize(
    "t", [math.nan, math.inf, 10**400, pd.NaT, np.datetime64("NaT"), "noon", timedelta(1)], ids=range(7)
)
def test_a_bad_stamp_is_refused(t):
    assert_refused(MultivariateGaussianAnomaly(), ["learn_one"], GOOD, t=t, match="time stamp must be")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("half_life", value) for value in (0, -1, math.nan, "1h", True, timedelta(0), np.ones(2))),
        *(("n_clusters", value) for value in (0, 1.5, "3", True, 129)),
        *(("max_cells", value) for value in (15, 4097, None, math.nan)),
        *(("merge_every", value) for value in (0, 2.5, math.inf)),
        *(("threshold", value) for value in (math.nan, "low")),
        *((name, "other") for name in ("measure", "covariance", "absent", "device")),
        *((name, ["list"]) for name in ("measure", "covariance", "absent", "device", "time_key")),
    ],
)
def test_a_bad_argument_of_the_clusterer_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        EvolvingGaussianClusterer(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("clusterer", value) for value in (EvolvingGaussianClusterer, "auto")),
        *(("false_alarm_rate", value) for value in (0, 1, math.nan, None)),
        *(("epsilon", value) for value in (0, -1, math.inf, math.nan, "small")),
        ("learn", "no"),
        ("density", "full"),
    ],
)
def test_a_bad_argument_of_the_detector_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        MultivariateGaussianAnomaly(**{name: value})
    detector = MultivariateGaussianAnomaly()
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(detector, name, value)
    assert repr(detector) == repr(MultivariateGaussianAnomaly())


def test_the_clusterers_arguments_cannot_be_assigned():
    model = EvolvingGaussianClusterer()
    for name, value in model._get_params().items():
        with pytest.raises(AttributeError, match=f"{name} is fixed.*clone"):
            setattr(model, name, value)


@pytest.mark.parametrize(
    ("arguments", "most"),
    [
        ({}, 20_000),
        ({"max_cells": 4096}, 1250),
        ({"covariance": "full"}, 256),
        ({"covariance": "full", "max_cells": 4096}, 181),
    ],
)
def test_too_many_features_are_refused(arguments, most):
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(**arguments))
    message = f"{most + 1:,} features.*limit is {most:,}"
    assert_refused(detector, ["learn_many", "process_many"], np.ones((2, most + 1)), match=message)
    detector.learn_one({0: 1.0})
    assert_refused(detector, ["learn_one"], dict.fromkeys(range(1, most + 1), 1.0), match=message)
