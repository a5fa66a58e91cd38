"""Seeded streams, and plain NumPy to hold the models to."""

import numpy as np

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.packing import leaves

NAMES = ("a", "b", "c")


def blobs(n=900, d=3, k=3, seed=0):
    """Unit Gaussians, 20 apart in every feature, and which one each row is from."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    centres = 20.0 * ((np.arange(k)[:, None] + np.arange(d)) % k)
    return centres[labels] + rng.normal(size=(n, d)), labels


def dicts(X, names=NAMES):
    return [dict(zip(names, row, strict=True)) for row in X.tolist()]


def taught(model, samples):
    for x in samples:
        model.learn_one(x)
    return model


def clusterer_on(X, w=None, t=None, **arguments):
    model = EvolvingGaussianClusterer(**arguments)
    model.learn_many(X, w=w, t=t)
    return model


def detector_on(X, density="mixture", epsilon=None, **arguments):
    clusterer = EvolvingGaussianClusterer(**{"half_life": None} | arguments)
    detector = MultivariateGaussianAnomaly(clusterer, density=density, epsilon=epsilon)
    detector.learn_many(X)
    return detector


def state_of(model):
    return model.clusterer._learner.engine.state


def knowledge(model):
    """All that a model has learned, to the bit, in a form that == compares."""
    learner = model.clusterer._learner
    values = {path: np.asarray(value).tobytes() for path, value in leaves(state_of(model))}
    return values | {
        "slots": learner.features.slots,
        "clock": learner.clock,
        "events": model.clusterer.events,
    }


def weighted_moments(X, w=None):
    """The weight, mean and scatter of rows."""
    w = np.ones(len(X)) if w is None else w
    mean = np.average(X, axis=0, weights=w)
    return w.sum(), mean, (w[:, None] * (X - mean)).T @ (X - mean)


def total_moments(model):
    """The same, of a model's clusters and noise together."""
    model = model.clusterer
    parts = [*model.clusters.values(), *filter(None, [model.noise])]
    weight, mean, scatter = weighted_moments(
        np.array([part.mean for part in parts]), np.array([part.weight for part in parts])
    )
    for part in parts:
        covariance = part.covariance if part.covariance.ndim == 2 else np.diag(part.covariance)
        scatter += covariance * (part.weight - 1 if part.weight > 1 + 1e-9 else part.weight)
    return weight, mean, scatter


def assert_moments(model, X, w=None, rtol=1e-9):
    (weight, mean, scatter), found = weighted_moments(X, w), total_moments(model)
    if next(iter(model.clusterer.clusters.values())).covariance.ndim == 1:
        scatter, found = np.diag(scatter), (*found[:2], np.diag(found[2]))
    np.testing.assert_allclose(found[0], weight, rtol=rtol)
    np.testing.assert_allclose(found[1], mean, rtol=rtol, atol=rtol * np.abs(mean).max())
    np.testing.assert_allclose(found[2], scatter, rtol=rtol, atol=rtol * np.abs(scatter).max())


def same_partition(labels, truth):
    labels, truth = list(labels), list(truth)
    return len(set(zip(labels, truth, strict=True))) == len(set(labels)) == len(set(truth))
