"""The streams that the benchmarks share."""

import math

import numpy as np


def mixture(rows, features, clusters, seed):
    """Tilted Gaussians of unequal weight. The seed chooses the samples, and the Gaussians stay the same."""
    shape, rng = np.random.default_rng([features, clusters]), np.random.default_rng(seed)
    # Centres lie about seven deviations apart at any width, which is not too easy.
    centres = shape.normal(size=(clusters, features)) * 5 / math.sqrt(features)
    tilts = shape.normal(size=(clusters, features, features)) / math.sqrt(features)
    y = rng.choice(clusters, rows, p=shape.dirichlet(np.full(clusters, 5.0)))
    X = rng.normal(size=(rows, features))
    for cluster in range(clusters):
        X[y == cluster] = centres[cluster] + X[y == cluster] @ tilts[cluster]
    return X, y


def labelled_sets(folder):
    """The name, X and y of each .npz file in a folder."""
    if not (files := sorted(folder.glob("*.npz"))):
        raise SystemExit(f"{folder} has no .npz files. Each needs the arrays X and y.")
    for file in files:
        with np.load(file) as arrays:
            yield file.stem, arrays["X"].astype(float), arrays["y"]


def as_dicts(X):
    return [dict(enumerate(row)) for row in X.tolist()]


def standardised(X):
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)


def in_unit_box(X):
    return (X - X.min(axis=0)) / np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
