"""What the kernels compute, in plain NumPy that shares no code with them."""

import itertools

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
    return logsumexp(log_fits(state, state.skew.to_working(x))) + np.nansum(
        np.log(state.skew.slope(x)) + 0 * x
    )


def label(state, x):
    best = np.where(state.density.cluster >= 0, log_fits(state, state.skew.to_working(x)), -np.inf).argmax()
    return state.tracks.id[state.density.cluster[best]]


def cell_distances(state, x):
    gaps = x - state.summary.in_use().mean
    if np.isnan(x).any():
        whitened = np.nan_to_num(gaps * state.summary.metric.inverse_scale)
    else:
        whitened = gaps @ as_matrix(state.summary.metric.whitener).T
    return (whitened**2).sum(axis=1) + state.summary.width_penalty[: len(gaps)]


def mean_of_nearest(distances, mass, share):
    total, wanted = 0.0, share
    for index in np.argsort(distances):
        taken = min(wanted, mass[index])
        total, wanted = total + taken * distances[index], wanted - taken
    return total / share


def remoteness(state, x, constants):
    """For ranking and for alarms, as docs/method.md defines them. `x` is in the user's units."""
    trust, d, z = state.trust, len(x), state.skew.to_working(x)
    unseen = np.isnan(x).sum()
    to_components = distances(state, z) + unseen
    to_cells = cell_distances(state, z) / trust.cell_unit + unseen
    by_components = mean_of_nearest(to_components, trust.mass, 0.1)
    by_cells = mean_of_nearest(to_cells, state.summary.cells.mass, 0.1)
    owner, close = state.summary.cells.component[to_cells.argmin()], to_cells.min()
    close += constants.CELL_WIDTH * (d - unseen)
    penalty = np.inf if owner < 0 else trust.penalty[owner] / constants.WIDE
    close = max(close, min(np.sqrt(by_components * by_cells), close * penalty))
    tail = np.nanmax(((x - trust.middle) * trust.inverse_spread) ** 2)
    tail = max(tail, (np.nanmax((x - trust.edge) * trust.inverse_margin).clip(0) * constants.SHORT_TAIL) ** 2)
    tail = 1 + tail / (1 + tail / constants.LARGEST_TAIL) / min(len(x), constants.WIDE)
    surprise = np.nansum(np.log1p(((x - trust.raw_mean) * trust.raw_inverse_deviation) ** 2))
    usual = constants.USUAL_SURPRISE * (d - unseen)
    chance = constants.CHANCE_SURPRISE * (constants.FEW_FEATURES / (d - unseen)) ** 2
    breadth = (surprise + chance) / (usual + chance)
    exponent = np.log(np.expm1(breadth * np.log1p(by_cells * by_components * close * tail / d**3))) / 3
    top = constants.LARGEST_EXPONENT
    found = d * np.exp(exponent if exponent < top else top * (1 + np.log(exponent / top)))

    best = np.where(state.density.cluster >= 0, log_fits(state, z), -np.inf).argmax()
    _, mean, covariance = list(components(state))[best]
    variances = np.maximum(covariance.diagonal(), trust.cell_unit / state.summary.metric.inverse_scale**2)
    if (excess := np.nanmax((z - mean) ** 2 / variances) - 2 * np.log(2 * d)) > 0:
        as_unlikely = (1 - 2 / (9 * d) + np.sqrt(excess * 2 / (9 * d))) ** 3
        found = max(found, min(d * as_unlikely**1.5, excess + 3 * d))
    found = max(found, by_components - d)

    is_explained, growth = to_components < state.summary.gates.stray, max(1, d / constants.FEW_FEATURES)
    return [
        ((to_components + bound * found / (bound + found)) * trust.penalty)[is_explained].min(initial=found)
        for bound in constants.RARITY * growth ** np.array([3, 1])
    ]


def score(state, x, constants):
    return 1 - (1 + np.log1p(remoteness(state, x, constants)[0] / state.summary.gates.opening)) ** -2


def segments(values, cuts, cost_each):
    """The least cost of any choice among the cuts, by trying them all, and its mean width."""
    n, found = len(values), []
    for chosen in itertools.product([False, True], repeat=len(cuts)):
        parts = np.split(values, np.array(cuts)[list(chosen)])
        shares = np.array([len(part) / n for part in parts])
        log_width = shares @ [np.log(part.var(ddof=2)) / 2 for part in parts]
        found.append((log_width - shares @ np.log(shares) + cost_each * len(parts), np.exp(log_width)))
    return min(found)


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
