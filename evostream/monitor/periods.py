"""Finding a period other than the day and the week, by autocorrelation."""

from __future__ import annotations

import numpy as np

from evostream.monitor.state import HOUR, MINUTE

# A period is clear if the autocorrelation falls, and then climbs by this much to at least this height.
CLEAR = 0.6


def find_periods(history: np.ndarray, bin_seconds: float, step: float) -> np.ndarray:
    """For each row of `history`, a period in seconds that it has gone through three times, or 0.

    A short job on top of a slow wave shows only in the differences, so those are tried too.
    """
    known = np.isfinite(history)
    values = np.where(known, history, 0.0).astype(float)
    values -= known * values.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    found, best, n = np.zeros(len(history)), np.full(len(history), CLEAR), history.shape[1]
    for series in (values, np.diff(values, prepend=values[:, :1])):
        products = np.fft.irfft(np.abs(np.fft.rfft(series, 2 * n)) ** 2)[:, :n] / np.arange(n, 0, -1)
        correlation = products / np.maximum(products[:, :1], 1e-30)
        near = correlation[:, : n // 3]
        height = np.minimum(near, near - np.minimum.accumulate(near, axis=1))
        for f in np.flatnonzero(height.max(axis=1) > best):
            best[f] = height[f].max()
            lag = int(np.argmax(height[f] > 0.9 * height[f].max()))
            while lag + 1 < near.shape[1] and near[f, lag + 1] > near[f, lag]:
                lag += 1
            # The peak at a far multiple of the lag tells the period more exactly.
            exact, turns = float(lag), 1
            while (centre := round(2 * turns * exact)) + 2 < 0.75 * n:
                turns *= 2
                exact = (centre - 1 + np.argmax(correlation[f, centre - 1 : centre + 2])) / turns
            found[f] = _rounded(exact * bin_seconds, 2 * bin_seconds / turns, step)
    return found


def _rounded(period: float, tolerance: float, step: float) -> float:
    """Schedules are set in round numbers, and a profile is of no use unless its period is exact."""
    for unit in (HOUR, 5 * MINUTE, MINUTE, step):
        if abs((rounded := round(period / unit) * unit) - period) <= tolerance and rounded:
            return rounded
    return period
