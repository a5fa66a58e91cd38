"""Scores, densities against SciPy, reasons, and a detector that only reads."""

import math
import warnings

import numpy as np
import pytest
from scipy import stats

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from tests.models.support import blobs, clusterer_on, detector_on, dicts, knowledge, weighted_moments

DENSITIES = ["mixture", "single", "independent"]
RNG = np.random.default_rng(0)
TILTED = RNG.normal(size=(800, 4)) @ RNG.normal(size=(4, 4)) * [1, 100, 0.01, 5] + [0, 1e4, 3, -50]
QUERIES = TILTED.mean(axis=0) + 2 * RNG.normal(size=(10, 4)) * TILTED.std(axis=0)
LOAD = RNG.normal(size=2000)
# CPU load, memory use that rises with it, and a disk that has nothing to do with either.
SERVERS = np.column_stack([50 + 10 * LOAD, 16 + 3 * LOAD + RNG.normal(0, 0.5, 2000), RNG.normal(5, 1, 2000)])
LEAK = {0: 38.0, 1: 19.6, 2: 5.0}


def gaussian_of(rows, density, w=None):
    weight, mean, scatter = weighted_moments(rows, w)
    covariance = scatter / weight
    return stats.multivariate_normal(mean, covariance if density == "single" else covariance.diagonal())


@pytest.mark.parametrize("density", ["single", "independent"])
@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [0, 2, 3], [1, 3], [2]], ids=str)
def test_densities_and_their_marginals_are_scipys(density, kept):
    detector = detector_on(TILTED, density)
    deviations = TILTED.std(axis=0)[kept]  # SciPy takes such unequal scales for a singular covariance
    expected = gaussian_of(TILTED[:, kept] / deviations, density).logpdf(QUERIES[:, kept] / deviations)
    found = [detector.log_density_one(x) for x in dicts(QUERIES[:, kept], kept)]
    np.testing.assert_allclose(found, expected - np.log(deviations).sum(), rtol=1e-8)


@pytest.mark.parametrize("density", ["single", "independent"])
def test_densities_follow_weights_and_forgetting(density):
    w = np.random.default_rng(0).uniform(0.5, 2, 2000)
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(half_life=300), density=density)
    detector.learn_many(SERVERS, w=w)
    expected = gaussian_of(SERVERS, density, w * 2 ** (np.arange(-1999, 1) / 300))
    assert detector.log_density_one(LEAK) == pytest.approx(expected.logpdf(list(LEAK.values())), rel=1e-8)


@pytest.mark.parametrize("density", ["single", "independent"])
def test_a_detector_that_comes_late_has_the_whole_streams_density(density):
    model = clusterer_on(SERVERS[:1500], half_life=None)
    detector = MultivariateGaussianAnomaly(model, learn=False, density=density)
    model.learn_many(SERVERS[1500:])
    expected = gaussian_of(SERVERS, density).logpdf(list(LEAK.values()))
    assert detector.log_density_one(LEAK) == pytest.approx(expected, rel=1e-8)


def test_a_trained_detector_takes_new_arguments():
    detector = detector_on(SERVERS[:500])
    detector.mutate({"density": "single", "epsilon": 1e-300})
    expected = gaussian_of(SERVERS[:500], "single").logpdf(list(LEAK.values()))
    assert detector.log_density_one(LEAK) == pytest.approx(expected)
    assert not detector.is_anomaly(LEAK)
    detector.clusterer = clusterer_on(SERVERS[500:1000], half_life=None)
    expected = gaussian_of(SERVERS[500:1000], "single").logpdf(list(LEAK.values()))
    assert detector.log_density_one(LEAK) == pytest.approx(expected)


def test_a_single_density_on_a_diagonal_clusterer_is_the_independent_one():
    expected = gaussian_of(SERVERS, "independent").logpdf(list(LEAK.values()))
    assert detector_on(SERVERS, "single", covariance="diagonal").log_density_one(LEAK) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_mixtures_marginal_is_the_integral_of_its_density(covariance):
    detector = detector_on(blobs(d=2, k=2)[0] @ [[1, 0.5], [0, 2]], covariance=covariance)
    grid = np.arange(-30, 70, 0.25)

    def integral(x, key):
        return 0.25 * sum(math.exp(detector.log_density_one(x | {key: value})) for value in grid)

    assert integral({}, 0) == pytest.approx(1, rel=1e-4)
    assert integral({0: 19.0}, 1) == pytest.approx(math.exp(detector.log_density_one({0: 19.0})), rel=1e-4)


@pytest.mark.parametrize("density", DENSITIES)
def test_with_epsilon_an_alarm_is_exactly_a_density_below_it(density):
    model = clusterer_on(SERVERS, half_life=None)
    level = MultivariateGaussianAnomaly(model, density=density).log_density_one(LEAK)
    for nudge in (-1e-9, 1e-9):
        detector = MultivariateGaussianAnomaly(
            model, learn=False, density=density, epsilon=math.exp(level + nudge)
        )
        assert detector.is_anomaly(LEAK) is (nudge > 0)
        assert detector.process_many([list(LEAK.values())]).anomaly.tolist() == [nudge > 0]
        assert not detector.is_anomaly({})


def test_epsilon_works_where_the_density_itself_would_underflow():
    detector = detector_on(SERVERS, "single", epsilon=5e-324)
    assert -math.inf < detector.log_density_one({2: 105.0}) < -4000
    assert (detector.is_anomaly({2: 105.0}), detector.is_anomaly({2: 35.0})) == (True, False)


@pytest.mark.parametrize("epsilon", [None, 1e-6])
def test_only_a_full_covariance_sees_low_load_with_high_memory(epsilon):
    alarms = [detector_on(SERVERS, density, epsilon).is_anomaly(LEAK) for density in DENSITIES]
    assert alarms == [True, True, False]
    assert not detector_on(SERVERS, "single", epsilon).is_anomaly(LEAK | {0: 62.0})


@pytest.mark.parametrize("density", DENSITIES)
@pytest.mark.parametrize(
    "rows",
    [
        SERVERS[:1],
        SERVERS[:2],
        SERVERS[:4],
        SERVERS[:1].repeat(300, axis=0),
        SERVERS[:300, [0, 0, 0]],
        SERVERS[:300] * [1, 0, 1],
    ],
    ids=["one", "two", "four", "repeats", "collinear", "constant"],
)
def test_few_samples_and_singular_covariances_still_rank(rows, density):
    detector, centre = detector_on(rows, density), rows.mean(axis=0)
    near, far = dicts(np.array([centre, centre + np.array([300, -300, 300])]), range(3))
    assert -math.inf < detector.log_density_one(far) < detector.log_density_one(near) < math.inf
    assert 0 <= detector.score_one(near) < detector.score_one(far) < 1


def test_with_too_few_samples_the_full_model_is_near_the_diagonal_one():
    rows = np.random.default_rng(0).normal(size=(25, 30))
    full, diagonal = (detector_on(rows[:20], density) for density in ("single", "independent"))
    for x in dicts(rows[20:], range(30)):
        assert full.log_density_one(x) == pytest.approx(diagonal.log_density_one(x), rel=0.3)


def test_a_singular_covariance_still_shows_a_broken_relation():
    detector = detector_on(SERVERS[:, [0, 0, 2]], "single")
    assert not detector.is_anomaly({0: 55, 1: 55, 2: 5})
    assert detector.is_anomaly({0: 55, 1: 45, 2: 5})


@pytest.mark.parametrize("density", DENSITIES)
def test_scores_do_not_saturate(density):
    scores = detector_on(SERVERS, density).score_many([[50, 16, 10.0**power] for power in range(1, 13)])
    assert (np.diff([0, *scores, 1]) > 0).all()


@pytest.mark.parametrize("density", DENSITIES)
def test_asking_changes_nothing(density):
    asked, left_alone = (detector_on(SERVERS[:300], density, half_life=500) for _ in range(2))
    for x in [*dicts(SERVERS[300:400], range(3)), {0: 1.0}, {"new": 1.0}]:
        model = asked.clusterer
        for ask in (model.predict_one, model.predict_proba_one, asked.score_one, asked.is_anomaly):
            assert ask(x, t=1e9) == ask(x)
        (
            asked.explain_one(x),
            asked.log_density_one(x),
            asked.score_many(QUERIES[:, :3] if len(x) == 3 else []),
        )
        assert model.centers.keys() == model.clusters.keys()
        asked.learn_one(x)
        left_alone.learn_one(x)
    assert knowledge(asked) == knowledge(left_alone)


@pytest.mark.parametrize("density", DENSITIES)
def test_the_reason_for_a_spike_is_its_feature(density):
    shares = detector_on(SERVERS, density).explain_one({0: 50, 1: 16, 2: 20})
    assert sum(shares.values()) == pytest.approx(1)
    assert list(shares.values()) == sorted(shares.values(), reverse=True)
    assert shares[2] > 0.95


@pytest.mark.parametrize("density", ["mixture", "single"])
def test_the_reason_for_a_broken_correlation_is_both_its_features(density):
    shares = detector_on(SERVERS, density).explain_one(LEAK)
    assert shares == pytest.approx({0: 0.5, 1: 0.5, 2: 0}, abs=0.1)


def test_independent_shares_are_squared_standard_scores():
    squares = ((list(LEAK.values()) - SERVERS.mean(axis=0)) / SERVERS.std(axis=0)) ** 2
    expected = dict(enumerate(squares / squares.sum()))
    assert detector_on(SERVERS, "independent").explain_one(LEAK) == pytest.approx(expected)


@pytest.mark.parametrize("density", DENSITIES)
def test_reasons_do_not_depend_on_units_and_leave_out_what_is_missing(density):
    units = [1e-6, 1e9, -3.0]
    plain, scaled = detector_on(SERVERS, density), detector_on(SERVERS * units, density)
    for x in (LEAK, {0: 20.0, 2: 9.0}):
        shares = scaled.explain_one({key: value * units[key] for key, value in x.items()} | {"new": 1})
        assert shares == pytest.approx(plain.explain_one(x), abs=1e-3)
        assert shares.keys() == x.keys()


def test_detectors_that_only_read_share_one_clusterer():
    model = EvolvingGaussianClusterer(half_life=None)
    readers = [MultivariateGaussianAnomaly(model, learn=False, density=density) for density in DENSITIES]
    model.learn_many(SERVERS)
    before = knowledge(model)
    for reader in readers:
        reader.learn_one(LEAK)
        reader.learn_many(SERVERS)
        scores = reader.process_many(SERVERS[:50]).score
        assert scores.tolist() == detector_on(SERVERS, reader.density).score_many(SERVERS[:50]).tolist()
    assert knowledge(model) == before


@pytest.mark.parametrize(
    "call",
    [
        *("learn_one", "score_one", "is_anomaly", "log_density_one", "explain_one"),
        *("learn_many", "score_many", "process_many"),
    ],
)
def test_a_reader_of_an_untrained_clusterer_warns_once(call):
    ask = getattr(MultivariateGaussianAnomaly(learn=False), call)
    given = LEAK if call.endswith(("one", "anomaly")) else SERVERS[:1]
    for _ in range(20):
        ask(given)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(300):
            ask(given)
    assert [(warning.filename, "learn=False" in str(warning.message)) for warning in caught] == [
        (__file__, True)
    ]


@pytest.mark.parametrize(("keywords", "message"), [({"w": -1}, "weight"), ({"t": "noon"}, "stamp")])
def test_a_reader_checks_what_it_does_not_learn(keywords, message):
    reader = MultivariateGaussianAnomaly(clusterer_on(SERVERS[:20]), learn=False)
    with pytest.raises((TypeError, ValueError), match=message):
        reader.process_many(SERVERS[:2], **keywords)
