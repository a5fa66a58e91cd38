"""The kernel's parts, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest

from evostream.monitor import places, yardstick
from evostream.monitor.state import CHANNELS, FAST_MEAN, ROUGHNESS, VALUE
from evostream.monitor.step import JUDGE, LEARN
from tests.monitor.support import DAY, STEP, autocorrelated, daily, new_stream


def taught(X):
    stream = new_stream(X.shape[1])
    stream.run(X, STEP * np.arange(len(X)), LEARN)
    return stream


def test_the_context_has_the_running_means():
    X = autocorrelated(np.random.default_rng(0), 600, 3)
    context, frame = taught(X).watch.context.recent.reshape(3, CHANNELS), pd.DataFrame(X)
    np.testing.assert_array_equal(context[:, VALUE], X[-1])
    np.testing.assert_allclose(context[:, FAST_MEAN], frame.ewm(alpha=1 / 4).mean().iloc[-1])
    np.testing.assert_allclose(context[:, ROUGHNESS], frame.diff().abs().ewm(alpha=1 / 8).mean().iloc[-1])


def test_the_cells_and_the_scales_have_the_moments_of_the_rows_that_have_waited():
    X = np.random.default_rng(0).normal([5, -3], [1, 10], (1000, 2))
    watch = taught(X).watch
    learned, total = X[1 : len(X) - watch.waiting.size], watch.places.in_use().total()
    np.testing.assert_allclose(watch.normal.mean[VALUE::CHANNELS], learned.mean(axis=0))
    np.testing.assert_allclose(watch.normal.variance[VALUE::CHANNELS], learned.var(axis=0))
    # The cells' weights fade a little.
    np.testing.assert_allclose(total.mean[0, VALUE::CHANNELS], learned.mean(axis=0), rtol=0.02)
    np.testing.assert_allclose(
        total.scatter[0, 0, VALUE::CHANNELS] / total.weight, learned.var(axis=0), rtol=0.02
    )


@pytest.mark.parametrize("row", [[0.1, 0.2, 0.3], [6.0, -1.0, 0.0], [np.nan, 4.0, 0.5]])
def test_oddness(row):
    stream = taught(np.random.default_rng(0).normal(size=(1500, 3)))
    stream.run(np.array([row]), np.array([STEP * 1500]), JUDGE)
    watch, is_seen = stream.watch, ~np.isnan(row)
    cells, d = watch.places.in_use(), is_seen.sum()
    gaps = abs((cells.mean - watch.context.now) * watch.places.metric.sharpness).reshape(-1, 3, CHANNELS)
    costs = (gaps * np.minimum(gaps, places.KNEE))[:, is_seen]
    distances = costs.sum(axis=(1, 2)) / (CHANNELS - 1) / d
    order, share = distances.argsort(), places.NEAREST_SHARE * cells.weight.sum()
    taken = np.diff(cells.weight[order].cumsum().clip(max=share), prepend=0)
    parts = [
        np.sqrt(taken @ distances[order] / share),
        np.sqrt(distances.min()) + places.CONTEXT_FLOOR,
        np.sqrt(costs[:, :, VALUE].mean(axis=1).min()) + places.VALUE_FLOOR,
    ]
    powers = [1 - places.CONTEXT_POWER - places.VALUE_POWER, places.CONTEXT_POWER, places.VALUE_POWER]
    assert watch.oddness == pytest.approx(np.prod(np.power(parts, powers)), rel=1e-4)


def test_the_yardstick_has_the_quantiles_of_the_peaks():
    record = taught(np.random.default_rng(0).normal(size=(3000, 2))).watch.yardstick
    assert record.usual_peak == np.quantile(record.peaks, yardstick.CALM_SHARE, method="nearest")
    assert record.recurring_peak == np.sort(record.peaks)[-yardstick.RECURRENCES]


def test_the_days_profile_is_the_mean_of_each_half_hour_and_is_used_only_where_it_helps():
    rng = np.random.default_rng(0)
    X = np.c_[daily(rng, 6 * DAY + 1, 1), rng.normal(size=6 * DAY + 1)]
    stream = new_stream(2, sensitivity=1e-4)  # so that no visit is abnormal
    stream.run(X, STEP * np.arange(len(X)), LEARN)
    means = X[:-1].reshape(6, 48, 6, 2).mean(axis=(0, 2))
    np.testing.assert_allclose(stream.watch.seasons.profile[1:48], means[1:], atol=1e-9)
    assert stream.watch.seasons.chosen.tolist() == [1, 0]


def test_each_feature_is_paired_with_the_one_that_it_moves_with():
    X = np.random.default_rng(0).normal(size=(4000, 4))
    X[:, 3] = 0.5 * X[:, 3] - X[:, 1]
    normal = taught(X).watch.normal
    assert normal.partner[[1, 3]].tolist() == [3, 1]
    assert normal.correlation[1] == pytest.approx(np.corrcoef(X.T)[1, 3], abs=0.03)
