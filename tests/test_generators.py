import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evostream.generators import GENERATORS, NO_CLUSTER, Blobs, Block, Servers


def whole(generator):
    return Block(*map(np.concatenate, zip(*generator.blocks(), strict=True)))


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(st.sampled_from(list(GENERATORS.values())), st.integers(0, 1000), st.integers(1, 2500))
def test_a_seed_fixes_the_stream_and_more_samples_extend_it(kind, seed, samples):
    short, long = (whole(kind(samples=count, seed=seed, anomaly_rate=0.1)) for count in (samples, 3000))
    assert short.values.shape == (samples, len(kind().names))
    for part, longer in zip(short, long, strict=True):
        np.testing.assert_array_equal(part, longer[:samples])
    assert not np.array_equal(
        short.values, whole(kind(samples=samples, seed=seed + 1, anomaly_rate=0.1)).values
    )
    np.testing.assert_array_equal(long.cluster == NO_CLUSTER, long.anomaly)
    assert long.anomaly.mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("features", [2, 10])
def test_blobs_are_nearest_their_own_centres(features):
    values, cluster, _ = whole(Blobs(features=features, clusters=5))
    distances = []
    for members in (values[cluster == label] for label in range(5)):
        offsets = values - members.mean(axis=0)
        distances.append((offsets @ np.linalg.inv(np.cov(members.T)) * offsets).sum(axis=1))
    assert (np.argmin(distances, axis=0) == cluster).mean() > 0.999


@pytest.mark.parametrize(("drift", "moves"), [(0.0, False), (1.0, True)])
def test_only_drifting_blobs_move(drift, moves):
    values, cluster, _ = whole(Blobs(drift=drift))
    members = values[cluster == 0]
    shift = np.abs(members[-200:].mean(axis=0) - members[:200].mean(axis=0)) / members[:200].std(axis=0)
    assert (shift.max() > 1) == moves


def test_a_servers_anomaly_is_ordinary_in_each_feature_but_not_in_both():
    values, _, anomaly = whole(Servers())
    normal = values[~anomaly]
    offsets = values[anomaly] - normal.mean(axis=0)
    assert np.abs(offsets / normal.std(axis=0)).max() < 2
    assert (offsets @ np.linalg.inv(np.cov(normal.T)) * offsets).sum(axis=1).min() > 4**2


@pytest.mark.parametrize(
    "wrong", [{"features": 1}, {"anomaly_rate": 2.0}, {"drift": float("nan")}, {"sed": 1}]
)
def test_wrong_settings_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Blobs(**wrong)
