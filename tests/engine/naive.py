"""What the kernels compute, in plain NumPy that shares no code with them."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def as_matrix(rows):
    """A stored matrix, which is one row if it is diagonal."""
    return np.diag(rows[0]) if len(rows) == 1 else rows


def components(state):
    """Each one's share of the weight, mean and covariance."""
    density = state.density
    for k, log_peak in enumerate(density.log_peak):
        mean, whitener = density.mean_of(k), as_matrix(density.whitener_of(k))
        yield np.exp(log_peak) / np.linalg.det(whitener), mean, np.linalg.inv(whitener.T @ whitener)


def distances(state, x):
    seen = np.flatnonzero(~np.isnan(x))
    gaps = [((x - mean)[seen], cov[np.ix_(seen, seen)]) for _, mean, cov in components(state)]
    return np.array([gap @ np.linalg.solve(cov, gap) for gap, cov in gaps])


def log_fits(state, x):
    seen = np.flatnonzero(~np.isnan(x))
    return np.array([
        np.log(share) + multivariate_normal.logpdf(x[seen], mean[seen], cov[np.ix_(seen, seen)])
        for share, mean, cov in components(state)
    ])  # fmt: skip


def log_density(state, x):
    return logsumexp(log_fits(state, x))


def label(state, x):
    best = np.where(state.density.cluster >= 0, log_fits(state, x), -np.inf).argmax()
    return state.tracks.id[state.density.cluster[best]]


def cell_distances(state, x):
    gaps = x - state.summary.in_use().mean
    if np.isnan(x).any():
        whitened = np.nan_to_num(gaps * state.summary.metric.sharpness)
    else:
        whitened = gaps @ as_matrix(state.summary.metric.whitener).T
    return (whitened**2).sum(axis=1) + state.summary.width_penalty[: len(gaps)]


def mean_of_nearest(distances, mass, share):
    total, wanted = 0.0, share
    for index in np.argsort(distances):
        taken = min(wanted, mass[index])
        total, wanted = total + taken * distances[index], wanted - taken
    return total / share


def score(state, x, near_mass, close_mass, rarity, cell_width, familiar_doubt):
    """As docs/anomalies.md defines it."""
    unseen = np.isnan(x).sum()
    to_components = distances(state, x) + unseen
    to_cells = cell_distances(state, x) / state.trust.cell_unit + unseen
    by_components, least = (
        mean_of_nearest(to_components, state.trust.mass, share) for share in (near_mass, close_mass)
    )
    broad = np.sqrt(by_components * mean_of_nearest(to_cells, state.summary.cells.mass, near_mass))
    doubts, owner = state.trust.doubt, state.summary.cells.component[to_cells.argmin()]
    close = to_cells.min() + cell_width * (len(x) - unseen)
    close = max(close, min(broad, close * (np.inf if owner < 0 else doubts[owner] / familiar_doubt)))
    remoteness = max((broad**2 * close) ** (1 / 3), least - len(x))
    vouched = (to_components + rarity * remoteness / (rarity + remoteness)) * doubts
    return 1 - (1 + np.log1p(min(remoteness, vouched.min()) / state.summary.gates.opening)) ** -2


def moments(rows, weights):
    mean = np.average(rows, axis=0, weights=weights)
    return weights.sum(), mean, (weights[:, None] * (rows - mean)).T @ (rows - mean)


def cheapest_merges(weights, places, spreads, usual, wanted):
    """Greedy merging over all pairs, where a group costs weight × ln(usual + its variance)."""

    def cost(members):
        total, _, scatter = moments(places[members], weights[members])
        return total * np.log(usual + (spreads[members].sum() + np.trace(scatter)) / total)

    groups = [[index] for index in range(len(weights))]
    while len(groups) > wanted:
        pairs = [(p, q) for index, p in enumerate(groups) for q in groups[:index]]
        p, q = min(pairs, key=lambda pair: cost(pair[0] + pair[1]) - cost(pair[0]) - cost(pair[1]))
        groups = [group for group in groups if group not in (p, q)] + [p + q]
    return sorted(map(sorted, groups))
