"""The calls on tables give what the calls on samples do, to the bit."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from tests.models.support import NAMES, blobs, clusterer_on, detector_on, dicts, knowledge

X = blobs(500)[0]
X[[250, 400]] += 300
GAPPY = np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X)
GAPPY[[0, 100]] = np.nan
FORMS = {
    "pandas": lambda rows: pd.DataFrame(rows, columns=NAMES),
    "pandas nullable": lambda rows: pd.DataFrame(rows, columns=NAMES).astype("Float64"),
    "pandas objects": lambda rows: pd.DataFrame(rows, columns=NAMES).astype(object),
    "pandas reordered": lambda rows: pd.DataFrame(rows, columns=NAMES).iloc[:, ::-1],
    "polars": lambda rows: pl.DataFrame(rows, schema=NAMES, orient="row"),
    "polars nulls": lambda rows: pl.DataFrame(rows, schema=NAMES, orient="row").fill_nan(None),
    "arrow": lambda rows: pa.table(dict(zip(NAMES, rows.T, strict=True))),
    "columns": lambda rows: Columns(NAMES, rows),
}


def new_detector(density="mixture", epsilon=None, **arguments):
    return MultivariateGaussianAnomaly(
        EvolvingGaussianClusterer(**arguments), density=density, epsilon=epsilon
    )


def one_by_one(detector, samples, w=None, t=None):
    answers = []
    for index, x in enumerate(samples):
        answers.append((detector.clusterer.predict_one(x), detector.score_one(x), detector.is_anomaly(x)))
        detector.learn_one(x, w=1.0 if w is None else w[index], t=None if t is None else t[index])
    return answers


def rows_of(processed):
    return list(zip(*(np.asarray(column).tolist() for column in processed), strict=True))


@pytest.mark.parametrize("rows", [X, GAPPY], ids=["whole", "gaps"])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"half_life": 100, "max_cells": 16},
        {"covariance": "diagonal", "absent": "zero"},
        {"density": "single", "half_life": 300},
        {"density": "independent", "merge_every": 70},
        {"epsilon": 1e-6},
    ],
    ids=str,
)
def test_batches_may_be_cut_anywhere(rows, arguments):
    w, t = np.random.default_rng(0).integers(4, size=len(rows)), np.arange(len(rows)) // 3
    expected = new_detector(**arguments)
    answers = one_by_one(expected, dicts(rows, range(3)), w, t)
    for cuts in ([0, 500], [0, 0, 1, 2, 16, 17, 100, 101, 333, 333, 500]):
        processing, learning, found = new_detector(**arguments), new_detector(**arguments), []
        for part in itertools.starmap(slice, itertools.pairwise(cuts)):
            found += rows_of(processing.process_many(rows[part], w=w[part], t=t[part]))
            learning.learn_many(rows[part], w=w[part], t=t[part])
        assert found == answers
        assert knowledge(processing) == knowledge(learning) == knowledge(expected)


@pytest.fixture(scope="module")
def sample_by_sample():
    detector = new_detector()
    return detector, one_by_one(detector, dicts(GAPPY))


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_table_gives_the_same(form, sample_by_sample):
    (expected, answers), detector, table = sample_by_sample, new_detector(), FORMS[form]
    found = [
        row for part in np.split(GAPPY, [7, 7, 300]) for row in rows_of(detector.process_many(table(part)))
    ]
    assert found == answers
    assert knowledge(detector) == knowledge(expected)
    scores, labels = detector.score_many(table(GAPPY)), detector.clusterer.predict_many(table(GAPPY))
    assert np.asarray(scores).tolist() == list(map(expected.score_one, dicts(GAPPY)))
    assert np.asarray(labels).tolist() == list(map(expected.clusterer.predict_one, dicts(GAPPY)))


def read_only(rows):
    return np.frombuffer(rows.tobytes()).reshape(rows.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        read_only,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda rows: rows.astype(np.float32),
        lambda rows: rows.astype(">f8"),
        lambda rows: rows.repeat(2, axis=1)[:, ::2],
        lambda rows: np.ma.array(np.nan_to_num(rows, nan=1e9), mask=np.isnan(rows)),
    ],
    ids=["fortran", "read-only", "lists", "numbered frame", "float32", "big-endian", "strided", "masked"],
)
def test_every_layout_of_array_gives_the_same(form):
    rows = GAPPY[:60].round()
    given = form(rows.copy())
    assert knowledge(clusterer_on(given)) == knowledge(clusterer_on(rows))
    np.testing.assert_array_equal(np.asarray(given), np.asarray(form(rows)))


@pytest.mark.parametrize("absent", ["missing", "zero"])
def test_columns_may_come_and_go(absent):
    expected, detector = new_detector(absent=absent), new_detector(absent=absent)
    frames = np.split(GAPPY, 5)
    for rows, columns in zip(frames, (["b"], ["a", "b"], ["c"], ["c", "a", "b"], ["b", "c"]), strict=True):
        frame = pd.DataFrame(rows, columns=NAMES)[columns]
        assert rows_of(detector.process_many(frame)) == one_by_one(expected, frame.to_dict("records"))
    assert knowledge(detector) == knowledge(expected)
    assert detector.clusterer.features == ("b", "a", "c")


def test_answers_come_in_the_form_of_the_table():
    detector = detector_on(FORMS["pandas"](X))
    frame = FORMS["pandas"](X[:3]).set_axis(["x", "y", "x"])
    for table, kind in ((X[:3], np.ndarray), (frame, pd.Series), (FORMS["polars"](X[:3]), pl.Series)):
        answers = (
            detector.clusterer.predict_many(table),
            detector.score_many(table),
            *detector.process_many(table),
        )
        assert [type(answer) for answer in answers] == [kind] * 5
        assert "".join(np.asarray(answer).dtype.kind for answer in answers) == "ififb"
    assert detector.score_many(frame).index.tolist() == ["x", "y", "x"]


@pytest.mark.parametrize("empty", [[], np.empty((0, 3)), pd.DataFrame(), pl.DataFrame()])
def test_an_empty_table_is_harmless(empty):
    for detector in (new_detector(), detector_on(X[:30])):
        before = knowledge(detector)
        assert [len(column) for column in detector.process_many(empty)] == [0, 0, 0]
        assert knowledge(detector) == before


def test_with_absent_zero_rows_of_no_columns_are_empty_samples():
    detector = detector_on(X, absent="zero")
    assert detector.score_many(pd.DataFrame(index=range(2))).tolist() == [detector.score_one({})] * 2


@pytest.mark.parametrize("arguments", [{}, {"half_life": 100, "max_cells": 16}], ids=str)
@pytest.mark.parametrize("d", [1, 3, 9])
def test_answers_do_not_depend_on_where_arrays_lie_in_memory(d, arguments):
    rng, held, found = np.random.default_rng(d), [], set()
    rows = np.exp(rng.normal(3 * rng.integers(6, size=(1500, 1)), size=(1500, d)) / 3)
    for _ in range(8):
        detector, scores = new_detector(**arguments), []
        for part in np.split(rows, 30):
            held.append([np.empty(rng.integers(1, 40)) for _ in range(20)][::2])  # leaves holes in the heap
            scores += detector.process_many(part).score.tolist()
        found.add(tuple(scores))
    assert len(found) == 1
