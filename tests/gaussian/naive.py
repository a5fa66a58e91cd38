"""The paper's formulas in plain NumPy, one pair at a time, sharing no code with the package."""

import itertools

import numpy as np


def random_gaussians(c, d, *, diagonal=False, spread=1.0, seed=0):
    rng = np.random.default_rng([c, d, seed])
    counts, means = rng.uniform(1.5, 300, c), spread * rng.normal(size=(c, d))
    if diagonal:
        return counts, means, rng.uniform(0.2, 3, (c, d))
    factors = rng.normal(size=(c, d, 2 * d + 2)) * rng.uniform(0.7, 1.4, (c, 1, 1))
    return counts, means, factors @ factors.swapaxes(1, 2) / (2 * d + 2)


def full(covariance):
    return np.diag(covariance) if covariance.ndim == 1 else covariance


def log_det(covariance):
    return np.log(covariance).sum() if covariance.ndim == 1 else np.linalg.slogdet(covariance)[1]


def root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def merge(counts, means, covariances):
    """The last form of eq. 12, with a term for every two members."""
    total = counts.sum()
    scatter = sum((n - 1) * covariance for n, covariance in zip(counts, covariances, strict=True))
    for i, j in itertools.combinations(range(len(counts)), 2):
        gap = means[i] - means[j]
        square = gap**2 if covariances.ndim == 2 else np.outer(gap, gap)
        scatter = scatter + counts[i] * counts[j] / total * square
    return total, counts @ means / total, scatter / (total - 1)


def mahalanobis(gap, covariance):
    return gap @ (gap / covariance if covariance.ndim == 1 else np.linalg.solve(covariance, gap))


def kullback_leibler(mean, covariance, other_mean, other):
    ratio = np.trace(np.linalg.solve(full(other), full(covariance)))
    return (
        ratio + log_det(other) - log_det(covariance) + mahalanobis(other_mean - mean, other) - len(mean)
    ) / 2


def measure(name, counts, means, covariances):
    """One measure of two Gaussians."""
    if name == "overlap_hadamard":
        return measure("overlap", counts, means, np.array([np.diag(full(one)) for one in covariances]))
    (p, q), gap, middle = covariances, means[0] - means[1], covariances.mean(axis=0)
    log_sum = np.logaddexp(log_det(p), log_det(q))
    if name == "overlap":
        return log_det(merge(counts, means, covariances)[2]) - (log_sum - np.log(2))
    if name == "egauss":
        return np.exp(log_det(merge(counts, means, covariances)[2]) - log_sum)
    if name == "bhattacharyya":
        return mahalanobis(gap, middle) / 8 + (log_det(middle) - (log_det(p) + log_det(q)) / 2) / 2
    if name == "arithmetic_bhattacharyya":
        return mahalanobis(gap, middle) / 8 + (log_det(middle) - (log_sum - np.log(2))) / 2
    if name == "jensen_shannon":
        return sum(kullback_leibler(means[k], covariances[k], means.mean(axis=0), middle) for k in (0, 1)) / 2
    assert name == "wasserstein"
    p, q = full(p), full(q)
    return gap @ gap + np.trace(p + q - 2 * root(root(p) @ q @ root(p)))


def matrix(name, counts, means, covariances):
    values = np.empty((len(counts), len(counts)))
    for i, j in itertools.combinations_with_replacement(range(len(counts)), 2):
        values[i, j] = values[j, i] = measure(name, counts[[i, j]], means[[i, j]], covariances[[i, j]])
    return values


def loss(counts, means, covariances):
    total, _, merged = merge(counts, means, covariances)
    own = sum((n - 1) * log_det(covariance) for n, covariance in zip(counts, covariances, strict=True))
    return (total - 2) * log_det((total - 1) * merged / (total - 2)) - own


def edges(name, threshold, bound, counts, means, covariances, pairs=None):
    """Rows of (first, second, value, loss, distance)."""
    rows = []
    for i, j in itertools.combinations(range(len(counts)), 2) if pairs is None else pairs:
        two = counts[[i, j]], means[[i, j]], covariances[[i, j]]
        value = measure(name, *two)
        if value < threshold and mahalanobis(means[i] - means[j], covariances[i] + covariances[j]) < bound:
            within = np.average(two[2], axis=0, weights=two[0] - 1)
            rows.append((i, j, value, loss(*two), mahalanobis(means[i] - means[j], within)))
    return np.array(rows).reshape(-1, 5)


def groups(n, costs):
    """Try every set of nodes, largest then cheapest first. `costs` has the edges (i, j), i < j, as keys."""
    free, cliques = set(range(n)), []
    for size in range(n, 0, -1):
        found = [
            (sum(costs[pair] for pair in itertools.combinations(nodes, 2)), nodes)
            for nodes in itertools.combinations(sorted(free), size)
            if all(pair in costs for pair in itertools.combinations(nodes, 2))
        ]
        for _, nodes in sorted(found):
            if free.issuperset(nodes):
                free -= set(nodes)
                cliques.append(nodes)
    labels = np.empty(n, int)
    for label, nodes in enumerate(sorted(cliques)):
        labels[list(nodes)] = label
    return labels
