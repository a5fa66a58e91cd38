"""What holds for any stream, however odd. NumPy's warnings are errors here, as in the whole folder."""

import math
import pickle
from contextlib import suppress

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.models.sharing import NothingToExportError
from tests.models.support import assert_moments, clusterer_on, dicts, knowledge, total_moments

# A recipe is short as it is, and shrinking one takes minutes.
quickly = settings(max_examples=25, phases=[Phase.explicit, Phase.generate])


def spiked(rng, base):
    return np.where(rng.random(len(base)) < 0.03, 10.0 ** rng.integers(3, 101), base)


# Each makes a column from a generator and a column of two clusters.
COLUMNS = {
    "noise": lambda rng, base: rng.normal(size=len(base)),
    "collinear": lambda rng, base: base * rng.normal(),
    "constant": lambda rng, base: np.full(len(base), rng.choice([0, 0.1, -1e100, 1e-100])),
    "constant at first": lambda rng, base: base * (np.arange(len(base)) > len(base) / 2),
    "integers": lambda rng, base: rng.integers(3, size=len(base)),
    "rare": lambda rng, base: rng.random(len(base)) < 0.02,
    "tiny": lambda rng, base: base * 1e-100,
    "huge": lambda rng, base: base * 1e98,
    "offset": lambda rng, base: base + 1e12,
    "any size": lambda rng, base: np.sign(base) * 10 ** rng.uniform(-100, 100, len(base)),
    "spikes": spiked,
    "counter": lambda rng, base: np.arange(len(base)),
}
GAPPY_COLUMNS = {
    "all missing": lambda rng, base: base * np.nan,
    "gaps": lambda rng, base: np.where(rng.random(len(base)) < 0.5, np.nan, base),
    "late": lambda rng, base: np.where(np.arange(len(base)) < 0.8 * len(base), np.nan, base),
}
WEIGHTS = {
    "none": lambda rng, n: np.ones(n),
    "counts": lambda rng, n: rng.integers(1, 5, n) * 1.0,
    "tiny": lambda rng, n: np.full(n, 1e-30),
    "huge": lambda rng, n: np.full(n, 1e30),
    "any size": lambda rng, n: 10 ** rng.uniform(-30, 30, n),
}


def stream_of(columns, weights, n, repeats, seed):
    rng = np.random.default_rng(seed)
    base = rng.normal(rng.choice([-8, 8], n))
    rows = np.column_stack([(COLUMNS | GAPPY_COLUMNS)[name](rng, base) for name in columns]).astype(float)
    return rows[np.arange(n) // repeats], WEIGHTS[weights](rng, n)


def recipes(columns=COLUMNS | GAPPY_COLUMNS, weights=WEIGHTS):
    """The arguments of `stream_of`, which read better in a failure than the rows would."""
    return st.tuples(
        st.lists(st.sampled_from(list(columns)), min_size=1, max_size=4),
        st.sampled_from(list(weights)),
        st.sampled_from([250, 40, 3]),
        st.sampled_from([1, 1, 20]),
        st.integers(0, 99),
    )


ARGUMENTS = st.fixed_dictionaries({
    "half_life": st.sampled_from(["auto", None, 30, 0.01]),
    "covariance": st.sampled_from(["full", "diagonal"]),
    "max_cells": st.sampled_from([16, 64]),
    "n_clusters": st.sampled_from([None, None, 3]),
})  # fmt: skip
DENSITIES = st.sampled_from(["mixture", "single", "independent"])


def assert_sound(detector, rows):
    model, scores = detector.clusterer, detector.score_many(rows)
    assert ((scores >= 0) & (scores < 1)).all()
    assert set(model.predict_many(rows).tolist()) <= (model.centers.keys() or {-1})
    for cluster in model.clusters.values():
        is_known = ~np.isnan(cluster.mean)
        variances = cluster.covariance if cluster.covariance.ndim == 1 else cluster.covariance.diagonal()
        assert np.isfinite([cluster.weight, *cluster.mean[is_known], *variances[is_known]]).all()
    d = rows.shape[1]
    for x in dicts(np.vstack([rows[-2:], np.full(d, 1e100), np.zeros(d)]), range(d)):
        assert math.isfinite(detector.log_density_one(x))
        assert 0 <= detector.score_one(x) < 1
        for shares in (model.predict_proba_one(x), detector.explain_one(x)):
            assert not shares or math.isclose(sum(shares.values()), 1)


@settings(quickly, max_examples=60)
@given(recipes(), ARGUMENTS, DENSITIES)
def test_every_answer_is_finite(recipe, arguments, density):
    rows, w = stream_of(*recipe)
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(**arguments), density=density)
    scores = detector.process_many(rows, w=w).score
    assert ((scores >= 0) & (scores < 1)).all()
    assert_sound(detector, rows)


@quickly
@given(recipes(), ARGUMENTS, DENSITIES)
def test_merged_and_exported_models_are_sound(recipe, arguments, density):
    rows, w = stream_of(*recipe)
    first, second = (
        MultivariateGaussianAnomaly(clusterer_on(rows[part], w[part], **arguments), density=density)
        for part in np.array_split(np.arange(len(rows)), 2)
    )
    with suppress(NothingToExportError):
        second = second.export(3)
    merged = first.merge(second)
    assert_sound(merged, rows)
    assert merged.match(first).keys() == first.clusterer.clusters.keys()


@quickly
@given(recipes(COLUMNS, ["none", "counts", "huge", "tiny"]), st.sampled_from(["full", "diagonal"]))
def test_without_forgetting_no_sample_is_lost(recipe, covariance):
    rows, w = stream_of(*recipe)
    model = clusterer_on(rows, w, half_life=None, covariance=covariance, max_cells=16)
    weight, mean, scatter = total_moments(model)
    assert math.isclose(weight, w.sum())
    # Each feature is held to its own size, as they differ by up to 200 powers of ten.
    size, expected = np.abs(rows).max(axis=0), np.average(rows, axis=0, weights=w)
    assert (np.abs(mean - expected) <= 1e-12 * size).all()
    deviation = np.sqrt(np.average((rows - expected) ** 2, axis=0, weights=w))
    assert (np.abs(np.sqrt(scatter.diagonal() / weight) - deviation) <= 1e-12 * size).all()


@quickly
@given(recipes(), ARGUMENTS, DENSITIES, st.floats(0, 1))
def test_a_batch_cut_by_a_restart_equals_sample_by_sample(recipe, arguments, density, share):
    rows, w = stream_of(*recipe)
    cut, samples = int(share * len(rows)), dicts(rows, range(rows.shape[1]))
    one, many = (
        MultivariateGaussianAnomaly(EvolvingGaussianClusterer(**arguments), density=density) for _ in range(2)
    )
    expected = []
    for x, weight in zip(samples, w, strict=True):
        expected.append(one.score_one(x))
        one.learn_one(x, w=weight)
    found = many.process_many(rows[:cut], w=w[:cut]).score.tolist()
    many = pickle.loads(pickle.dumps(many))
    found += many.process_many(rows[cut:], w=w[cut:]).score.tolist()
    assert found == expected
    assert knowledge(many) == knowledge(one)


@quickly
@given(st.lists(st.floats(0, 1000), min_size=2, max_size=40), st.floats(100, 1e6))
def test_stamps_in_any_order_decay_by_the_formula(stamps, half_life):
    t = np.array(stamps)
    rows = np.random.default_rng(len(t)).normal(size=(len(t), 2))
    assert_moments(clusterer_on(rows, t=t, half_life=half_life), rows, 2 ** ((t - t.max()) / half_life))
