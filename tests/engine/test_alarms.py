"""What the default detector ranks high, and how often it raises an alarm."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.anomaly.alarms import WARM_UP
from tests.models.support import clusterer_on, knowledge, state_of

CLEAN = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "counts": lambda rng, shape: rng.poisson(5, shape),
    "clusters": lambda rng, shape: rng.normal(10 * rng.integers(3, size=(shape[0], 1)), size=shape),
}


def after_normal_samples(n, d):
    detector = MultivariateGaussianAnomaly()
    detector.learn_many(np.random.default_rng(d).normal(size=(n, d)))
    return detector


@pytest.mark.parametrize(
    ("d", "rate"),
    [(1, 0.02), (2, 0.001), *(pytest.param(8, rate, marks=pytest.mark.slow) for rate in (0.02, 0.001))],
)
@pytest.mark.parametrize("kind", CLEAN)
def test_clean_data_alarm_at_the_rate_asked_for(kind, d, rate):
    rows = CLEAN[kind](np.random.default_rng(d), (60_000 if rate < 0.01 else 20_000, d))
    alarms = MultivariateGaussianAnomaly(false_alarm_rate=rate).process_many(rows).anomaly
    assert not alarms[:WARM_UP].any()
    assert rate / 2 < alarms[WARM_UP:].mean() < rate * 2


@pytest.mark.parametrize("d", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_a_long_flat_stream_keeps_few_components_and_its_alarm_rate(d):
    detector = MultivariateGaussianAnomaly(false_alarm_rate=0.001)
    alarms = detector.process_many(np.random.default_rng(2).random((150_000, d))).anomaly
    assert len(state_of(detector.clusterer).trust.mass) < 50
    assert alarms.mean() < 0.003


@pytest.mark.parametrize("d", [1, 2, 8, 32])
def test_gross_outliers_are_flagged_beyond_the_rate(d):
    rng = np.random.default_rng(d)
    rows, is_outlier = rng.normal(size=(8000, d)), rng.random(8000) < 0.03
    lengths = np.linalg.norm(rows[is_outlier], axis=1)
    rows[is_outlier] *= (rng.uniform(15, 40, len(lengths)) / lengths)[:, None]
    alarms = MultivariateGaussianAnomaly().process_many(rows).anomaly[500:]
    assert alarms[is_outlier[500:]].mean() > 0.95
    assert alarms[~is_outlier[500:]].mean() < 0.002


@pytest.mark.parametrize("d", [2, 8])
def test_a_burst_keeps_scoring_high(d):
    detector, rng = after_normal_samples(5000, d), np.random.default_rng(0)
    burst = detector.process_many(rng.normal(10 * np.eye(d)[0], 0.01, (500, d)))
    assert burst.anomaly.all()
    assert burst.score.min() > detector.score_many(rng.normal(size=(2000, d))).max()


@pytest.mark.parametrize("before", [5000, 200_000])
def test_a_lasting_change_is_normal_within_1500_samples(before):
    changed = np.random.default_rng(0).normal(10, size=(3000, 4))
    alarms = after_normal_samples(before, 4).process_many(changed).anomaly
    assert alarms[:500].all()
    assert alarms[1500:].mean() < 0.03


@pytest.mark.parametrize("away", [10, 30, 1000])
@pytest.mark.parametrize("d", [2, 8])
def test_a_lone_sample_outranks_a_small_cluster_that_was_always_there(d, away):
    rng, axis = np.random.default_rng(d), np.eye(d)[0]
    is_member = rng.random(20_000) < 0.01
    rows = rng.normal(size=(20_000, d)) + away * np.outer(is_member, axis)
    detector = MultivariateGaussianAnomaly()
    alarms = detector.process_many(rows).anomaly
    assert detector.score_many([-10 * axis])[0] > detector.score_many(rows[is_member]).max()
    assert alarms[5000:].mean() < 0.002


def test_learned_clumps_of_anomalies_still_rank_high():
    rng = np.random.default_rng(0)
    rows, is_anomaly = rng.normal(size=(10_000, 4)), rng.random(10_000) < 0.04
    rows[is_anomaly] = rng.normal(rng.choice(6 * np.eye(4), is_anomaly.sum()), 0.1)
    assert roc_auc_score(is_anomaly, MultivariateGaussianAnomaly().process_many(rows).score) > 0.98


def test_a_wide_cluster_does_not_take_all_the_alarms():
    rng = np.random.default_rng(0)
    rows, is_wide = rng.normal(size=(20_000, 2)), rng.random(20_000) < 0.15
    rows[is_wide] = 5 * rows[is_wide] + 40
    detector = MultivariateGaussianAnomaly()
    assert detector.process_many(rows).anomaly[is_wide].mean() < 0.01
    assert detector.is_anomaly({0: -10, 1: 0})


@pytest.mark.parametrize(("d", "share", "size"), [(8, 0.1, 5), (8, 0.01, 5), (3, 0.2, 30), (1, 0.03, 50)])
def test_sparse_counts_stay_quiet(d, share, size):
    rng = np.random.default_rng(d)
    rows = (rng.random((40_000, d)) < share) * rng.poisson(size, (40_000, d))
    assert MultivariateGaussianAnomaly().process_many(rows).anomaly[10_000:].mean() < 0.003


def test_a_daily_square_wave_stays_quiet():
    level = lfilter([0.2], [1, -0.8], np.tile(np.repeat([20.0, 80.0], [180, 108]), 20))
    rows = level * np.random.default_rng(0).uniform(0.9, 1.1, len(level))
    assert MultivariateGaussianAnomaly().process_many(rows[:, None]).anomaly[600:].mean() < 0.005


def test_one_long_fault_does_not_deafen_it_to_a_smaller_one():
    rows = np.random.default_rng(0).normal(size=(9000, 2))
    rows[5000:5400, 0] += np.linspace(0, 60, 400)
    rows[8000:8020, 1] -= 12
    assert MultivariateGaussianAnomaly().process_many(rows).anomaly[8000:8020].all()


def test_a_stated_share_of_faults_is_flagged_though_they_form_a_cluster():
    rng = np.random.default_rng(0)
    is_faulty = rng.random(15_000) < 0.06
    rows = rng.standard_t(5, (15_000, 4)) + 25 * is_faulty[:, None]
    unaware, told = (
        MultivariateGaussianAnomaly(contamination=share).process_many(rows).anomaly for share in (None, 0.06)
    )
    assert unaware[is_faulty].mean() < 0.5
    assert told[is_faulty].mean() > 0.9 and is_faulty[told].mean() > 0.9


@pytest.mark.parametrize("density", ["mixture", "single", "independent"])
def test_a_detector_that_is_attached_later_changes_nothing_and_alarms_at_its_rate(density):
    rows = np.random.default_rng(0).standard_t(4, (80_000, 3))
    model = clusterer_on(rows[:60_000])
    before = knowledge(model)
    reader = MultivariateGaussianAnomaly(model, learn=False, density=density, false_alarm_rate=0.02)
    assert 0.012 < reader.process_many(rows[60_000:]).anomaly.mean() < 0.03
    assert knowledge(model) == before


def test_reasons_and_usual_values_are_those_from_before_each_row():
    rows = np.random.default_rng(0).normal([50, 7], [3, 1], (3400, 2))
    rows[3000:, 0] += 40
    detector, twin = MultivariateGaussianAnomaly(), MultivariateGaussianAnomaly()
    answers, reasons = detector.explain_many(rows)
    assert list(reasons) == np.flatnonzero(answers.anomaly).tolist() and set(range(3000, 3400)) <= set(
        reasons
    )
    twin.learn_many(rows[:3399])
    last = dict(enumerate(rows[3399]))
    assert (reasons[3399], reasons[3399].usual) == (twin.explain_one(last), twin.usual_one(last))
    assert reasons[3399][0] > 0.95 and reasons[3399].usual[0] == pytest.approx((50, 3), abs=1)


def test_a_stream_of_ever_new_runs_is_not_all_alarms():
    rng = np.random.default_rng(0)
    rows = rng.normal(rng.normal(0, 5, (20, 10))[rng.integers(20, size=60)].repeat(150, axis=0))
    assert MultivariateGaussianAnomaly().process_many(rows).anomaly.mean() < 0.05


def test_one_odd_feature_of_sixty_alarms():
    detector, rng = after_normal_samples(8000, 60), np.random.default_rng(0)
    healthy, odd = rng.normal(size=(2, 2000, 60))
    odd[np.arange(2000), rng.integers(60, size=2000)] = 6
    detector.learn = False
    assert detector.process_many(healthy).anomaly.mean() < 0.004
    assert detector.process_many(odd).anomaly.mean() > 0.9


def test_a_new_category_alarms_however_wild_the_numbers_are():
    rng = np.random.default_rng(0)
    numbers, protocols = rng.standard_cauchy((6000, 20)), rng.choice(["tcp", "udp"], 6000).tolist()
    rows = [
        dict(enumerate(row)) | {"protocol": name}
        for row, name in zip(numbers.tolist(), protocols, strict=True)
    ]
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(categorical=["protocol"]))
    assert detector.process_many(rows).anomaly.mean() < 0.005
    assert all(detector.is_anomaly(x | {"protocol": "new"}) for x in rows[:50])
    assert next(iter(detector.explain_one(dict.fromkeys(range(20), 0.0) | {"protocol": "new"}))) == "protocol"


@pytest.mark.parametrize("d", [1, 2, 8])
@pytest.mark.parametrize("seed", range(4))
def test_a_young_detector_alarms_for_a_gross_outlier(seed, d):
    detector = MultivariateGaussianAnomaly()
    detector.learn_many(np.random.default_rng(seed).normal(size=(400, d)))
    assert detector.is_anomaly(dict(enumerate(10 * np.eye(d)[0])))
