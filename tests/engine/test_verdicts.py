"""Verdicts move the ranking and the alarms of their like, and of nothing else."""

import copy

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from evostream.anomaly import verdicts
from evostream.limits import MAX_VERDICTS
from tests.engine import naive
from tests.models.support import detector_on, knowledge, state_of

HARMLESS, FRAUD = np.array([9.0, 0, 0, 0, 0, 0]), np.array([0, 2.2, 2.2, 0, 0, 0])


def near(centre, n, seed=1):
    return np.random.default_rng(seed).normal(centre, 0.4, (n, 6))


def usual(n, seed=2):
    return np.random.default_rng(seed).normal(size=(n, 6))


def alarm_rate(detector, rows):
    return detector.clone({"learn": False}, True).process_many(rows).anomaly.mean()


def assert_taught(detector):
    assert alarm_rate(detector, near(HARMLESS, 300)) < 0.2 and alarm_rate(detector, near(FRAUD, 300)) > 0.6
    assert alarm_rate(detector, usual(2000)) < 0.02 and alarm_rate(detector, near(-HARMLESS, 300)) > 0.95


@pytest.fixture(scope="module")
def untaught():
    return detector_on(usual(8000, 0))


@pytest.fixture
def detector(untaught):
    detector = copy.deepcopy(untaught)
    detector.feedback_many(near(HARMLESS, 25, 3), False)
    detector.feedback_many(near(FRAUD, 25, 4), [1] * 25)
    return detector


def test_a_verdict_carries_to_its_like_and_learns_no_row(detector, untaught):
    assert alarm_rate(untaught, near(HARMLESS, 300)) == 1 and alarm_rate(untaught, near(FRAUD, 300)) < 0.1
    assert_taught(detector)
    assert detector.n_samples == untaught.n_samples
    assert alarm_rate(detector, near(4 * HARMLESS, 50)) == 1


def test_the_reasons_show_what_verdicts_did(detector, untaught):
    harmless, fraud = (dict(enumerate(row)) for row in (HARMLESS, FRAUD))
    assert detector.explain_one(harmless).verdict_factor < 1 < detector.explain_one(fraud).verdict_factor
    assert untaught.explain_one(fraud).verdict_factor == 1
    assert set(list(detector.explain_one(fraud))[:2]) == {1, 2}


def test_the_factor_against_numpy(detector):
    state = state_of(detector)
    stored, unit = state.verdicts, state.trust.cell_unit
    for row in np.vstack([near(FRAUD, 3), near(FRAUD / 2, 3), usual(3)]):
        gaps = state.summary.metric.whitened(stored.rows) - state.summary.metric.whitened(row)
        width = verdicts.VERDICT_WIDTH * 6 * unit
        to_normal = naive.mean_of_nearest(naive.cell_distances(state, row), state.summary.cells.mass, 0.1)
        nearest = state.summary.cells.mean[naive.cell_distances(state, row).argmin()]
        squares = (state.summary.metric.whitened(nearest) - state.summary.metric.whitened(row)) ** 2
        stretch = min(1, (squares @ stored.relevance + 6 * unit) / (squares.sum() + 6 * unit))
        odds = ((stretch * to_normal + width) / (gaps**2 @ stored.relevance + width)) ** 8
        expected = (1 + odds[stored.votes > 0].sum()) / (1 + odds[stored.votes < 0].sum())
        assert detector.explain_one(dict(enumerate(row))).verdict_factor == pytest.approx(expected, rel=0.02)


def test_a_later_verdict_replaces_the_earlier(untaught):
    changed, direct, x = (
        copy.deepcopy(untaught),
        copy.deepcopy(untaught),
        dict(enumerate(HARMLESS)) | {5: None},
    )
    for anomaly in (True, True, False):
        changed.feedback_one(x, anomaly)
    direct.feedback_one(x, False)
    assert knowledge(changed) == knowledge(direct) and not changed.is_anomaly(x)


def test_verdicts_survive_saving_merging_exporting_and_a_new_feature(detector, untaught, tmp_path):
    detector.save(tmp_path / "model.evo")
    assert knowledge(load(tmp_path / "model.evo")) == knowledge(detector)
    assert_taught(untaught.merge(detector))
    assert_taught(exported := detector.export(10))
    assert np.abs(state_of(exported).verdicts.votes).min() >= 10
    assert not len(state_of(detector.export(30)).verdicts.votes)
    detector.learn_many([dict(enumerate(row)) for row in np.random.default_rng(5).normal(size=(3000, 7))])
    assert not detector.is_anomaly(dict(enumerate(HARMLESS)) | {6: 0.0})


def test_verdicts_may_come_before_the_rows_and_outlive_a_change_of_scale():
    detector = MultivariateGaussianAnomaly()
    detector.feedback_many(np.exp(near(FRAUD, 10)), True)
    detector.learn_many(np.exp(usual(5000)))
    assert detector.skewed and alarm_rate(detector, np.exp(near(FRAUD, 200, 7))) > 0.6


def test_memory_is_bounded(untaught):
    detector = copy.deepcopy(untaught)
    detector.feedback_many(
        np.vstack([near(HARMLESS, 2500), near(FRAUD, 50), usual(1000, 8)]), np.arange(3550) // 50 == 50
    )
    votes = state_of(detector).verdicts.votes
    assert len(votes) <= MAX_VERDICTS and (votes[votes > 0].sum(), votes[votes < 0].sum()) == (50, -3500)
    assert_taught(detector)


@pytest.mark.parametrize("wrong", [0, 0.1])
def test_a_confirmed_clump_that_keeps_coming_is_flagged(wrong):
    rng = np.random.default_rng(0)
    is_faulty = rng.random(12_000) < 0.07
    rows = rng.standard_t(5, (12_000, 4)) + 15 * is_faulty[:, None]
    (detector := MultivariateGaussianAnomaly()).learn_many(rows[:8000])
    assert alarm_rate(detector, rows[8000:][is_faulty[8000:]]) < 0.2
    reviewed = detector.score_many(rows[:1000]).argsort()[-60:]
    detector.feedback_many(rows[reviewed], is_faulty[reviewed] ^ (rng.random(60) < wrong))
    answers = detector.process_many(rows[8000:])
    assert answers.anomaly[is_faulty[8000:]].mean() > 0.9 and answers.anomaly[~is_faulty[8000:]].mean() < 0.01
    assert average_precision_score(is_faulty[8000:], answers.score) > 0.97


def test_a_cleared_category_stops_alarming():
    rng = np.random.default_rng(0)
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(categorical=["zone"]))
    detector.learn_many([{"ms": ms, "zone": rng.choice(["east", "west"])} for ms in rng.normal(size=3000)])
    detector.feedback_many([{"ms": ms, "zone": "north"} for ms in (-1, 0, 1)], False)
    assert [detector.is_anomaly({"ms": 0.1, "zone": zone}) for zone in ("north", "south")] == [False, True]


@pytest.mark.parametrize(
    ("rows", "anomaly", "message"),
    [
        (usual(3), [True, False], "3 rows but 2 verdicts"),
        (usual(2), [1, -1], "not -1"),
        (usual(2), ["yes", "no"], "not 'yes'"),
        (usual(2), [1, np.nan], "not nan"),
        ([{"other": 1.0}], True, "knows none"),
    ],
)
def test_slips_are_refused_and_change_nothing(detector, rows, anomaly, message):
    before = knowledge(detector)
    with pytest.raises(ValueError, match=message):
        detector.feedback_many(rows, anomaly)
    assert knowledge(detector) == before


def test_a_plain_density_takes_no_verdicts():
    with pytest.raises(ValueError, match="density='mixture'"):
        MultivariateGaussianAnomaly(density="single").feedback_one({"a": 1.0}, True)
