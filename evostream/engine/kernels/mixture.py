"""`state.sample` under the components, and under one Gaussian for the whole stream."""

from __future__ import annotations

import math

from evostream.compiling import inlined, subroutine
from evostream.engine.kernels.state import MIXTURE, SINGLE, State

# Squared distances stop here, so that sums and products of them stay finite.
FARTHEST = 1e150
# A feature that the others explain but for this share of its variance makes the covariance singular.
SINGULAR_SHARE = 1e-11
# Correlations then shrink by this much: enough for a stable inverse, and a broken one still stands out.
SINGULAR_SHRINKAGE = 1e-3


@inlined
def log_density(state: State, density: int) -> float:
    """Over the features that the sample and the model both have. NaN, which is below nothing, if none."""
    if not state.n_components:
        return math.nan
    if density != MIXTURE:
        value = measure_whole(state, density)[1]
        return value if state.n_observed else math.nan
    best, total, modelled = state.component_fit[measure_components(state, state.n_components)], 0.0, 0
    for k in range(state.n_components):
        total += math.exp(state.component_fit[k] - best)
    for j in range(state.d):
        is_known = state.component_whitener[0, j if state.rows > 1 else 0, j] > 0
        modelled += is_known and state.sample[j] == state.sample[j]
    return best + math.log(total) - modelled * math.log(2 * math.pi) / 2 if modelled else math.nan


@subroutine
def measure_components(state: State, count: int) -> int:
    """Fill `component_distance` and `component_fit` for the first `count`, and return the best fit.

    They are the squared Mahalanobis distance and the weighted log density, but for its term in 2π.
    Missing features are marginalised.
    """
    d, x, gap = state.d, state.sample, state.gap
    mean, whitener, fit = state.component_mean, state.component_whitener, state.component_fit
    best = 0
    for k in range(count):
        distance, log_peak = 0.0, state.component_log_peak[k]
        if state.n_observed < d:
            distance, log_peak = _marginal(state, k)
        elif state.rows == 1:
            for j in range(d):
                e = whitener[k, 0, j] * (x[j] - mean[k, j])
                distance += e * e
        else:
            for j in range(d):
                gap[j] = x[j] - mean[k, j]
            for row in range(d):
                e = 0.0
                for j in range(d):
                    e += whitener[k, row, j] * gap[j]
                distance += e * e
        distance = distance if distance < FARTHEST else FARTHEST
        state.component_distance[k], fit[k] = distance, log_peak - distance / 2
        best = k if fit[k] > fit[best] else best
    return best


@inlined
def _marginal(state: State, k: int) -> tuple[float, float]:
    """The distance and log peak over the observed features.

    The marginal distance is the least over all values of the missing ones: the length of the whitened
    gap once their columns of the whitener are projected out, here by Gram and Schmidt.
    """
    d, x, gap, image, basis = state.d, state.sample, state.gap, state.image, state.square
    whitener, log_peak, distance = state.component_whitener[k], state.component_log_peak[k], 0.0
    for j in range(d):
        gap[j] = x[j] - state.component_mean[k, j] if x[j] == x[j] else 0.0
    if state.rows == 1:
        for j in range(d):
            distance += (whitener[0, j] * gap[j]) ** 2
            if x[j] != x[j] and whitener[0, j] > 0:
                log_peak -= math.log(whitener[0, j])
        return distance, log_peak
    for row in range(d):
        along = 0.0
        for j in range(d):
            along += whitener[row, j] * gap[j]
        image[row] = along
    size = 0
    for missing in range(d):
        if x[missing] == x[missing] or whitener[missing, missing] == 0:
            continue
        for j in range(d):
            basis[size, j] = whitener[j, missing] / whitener[missing, missing]
        for earlier in range(size):
            along = 0.0
            for j in range(d):
                along += basis[earlier, j] * basis[size, j]
            for j in range(d):
                basis[size, j] -= along * basis[earlier, j]
        length = along = 0.0
        for j in range(d):
            length += basis[size, j] ** 2
            along += basis[size, j] * image[j]
        for j in range(d):
            image[j] -= along / length * basis[size, j]
            basis[size, j] /= math.sqrt(length)
        log_peak -= math.log(math.sqrt(length) * whitener[missing, missing])
        size += 1
    for j in range(d):
        distance += image[j] ** 2
    return distance, log_peak


@subroutine
def measure_whole(state: State, density: int) -> tuple[float, float]:
    """The squared distance and log density under the maximum-likelihood Gaussian of the whole stream.

    Leaves the standardised gap in `gap`, the reciprocal deviations in `image`, zero for the features
    left out, and for a full covariance the Cholesky factor of the correlations in `square`.
    """
    d, x, gap, sharpness, observed = state.d, state.sample, state.gap, state.image, state.whole_observed
    distance, log_peak, weight = 0.0, 0.0, math.inf
    for j in range(d):
        gap[j] = sharpness[j] = 0.0
        if x[j] == x[j] and observed[j] > 0:
            variance = state.whole_scatter[j if state.rows > 1 else 0, j] / observed[j]
            sharpness[j] = 1 / math.sqrt(variance) if variance > 0 else state.metric_sharpness[j]
        if sharpness[j] > 0:
            gap[j] = (x[j] - state.whole_mean[j]) * sharpness[j]
            distance += gap[j] ** 2
            log_peak += math.log(sharpness[j] / math.sqrt(2 * math.pi))
            weight = min(weight, observed[j])
    if density == SINGLE and state.rows > 1:
        weight *= 2.0 ** ((state.epoch - state.now) / state.half_life)
        # With under two samples a feature, the smallest eigenvalues are far too small.
        shrinkage = d / (weight + d) if weight < 2 * d else 0.0
        while not _factor_correlations(state, shrinkage):
            shrinkage = min(1.0, max(SINGULAR_SHRINKAGE, 10 * shrinkage))
        distance, factor, solved = 0.0, state.square, state.solved
        for row in range(d):
            total = gap[row]
            for j in range(row):
                total -= factor[row, j] * solved[j]
            total = solved[row] = total / factor[row, row]
            distance += total * total
            log_peak -= math.log(factor[row, row])
    distance = distance if distance < FARTHEST else FARTHEST
    return distance, log_peak - distance / 2


@inlined
def _factor_correlations(state: State, shrinkage: float) -> bool:
    factor, sharpness, observed = state.square, state.image, state.whole_observed
    for row in range(state.d):
        for column in range(row + 1):
            total = 1.0 if row == column else 0.0
            if row != column and sharpness[row] > 0 and sharpness[column] > 0 and shrinkage < 1:
                total = state.whole_scatter[row, column] * sharpness[row] * sharpness[column]
                total *= (1 - shrinkage) / (math.sqrt(observed[row]) * math.sqrt(observed[column]))
            for j in range(column):
                total -= factor[row, j] * factor[column, j]
            if row == column and not total > SINGULAR_SHARE:
                return False
            factor[row, column] = math.sqrt(total) if row == column else total / factor[column, column]
    return True
