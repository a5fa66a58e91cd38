import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evostream.gaussian import cpu, merge_overlapping
from evostream.gaussian.measures import MEASURES
from evostream.gaussian.merge_pass import find_edges

from . import naive

both_shapes = pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])


def assert_edges(found, expected):
    assert all(type(column) is np.ndarray for column in found)
    assert_allclose(np.column_stack(found), expected, rtol=1e-9, atol=1e-9)


@both_shapes
@pytest.mark.parametrize("measure", MEASURES)
def test_edges_match_the_oracle(device, measure, diagonal):
    gaussians = naive.random_gaussians(14, 3, diagonal=diagonal)
    threshold = np.quantile(naive.edges(measure, np.inf, np.inf, *gaussians)[:, 2], 0.705)
    expected = naive.edges(measure, threshold, 2.0, *gaussians)
    assert 10 < len(expected) < len(naive.edges(measure, threshold, np.inf, *gaussians))
    assert_edges(
        find_edges(*gaussians, measure=measure, threshold=threshold, guard=2.0, device=device), expected
    )


@both_shapes
@pytest.mark.parametrize("pairs", [0, 1, 8, 37])
def test_only_candidates_are_measured(device, diagonal, pairs):
    gaussians = naive.random_gaussians(20, 3, diagonal=diagonal, spread=3)
    listed = np.column_stack(np.triu_indices(20, 1))[::5][:pairs]
    options = {"measure": "overlap", "threshold": 3.0, "guard": True, "device": device}
    found = find_edges(*gaussians, **options, candidates=(listed[:, 0], listed[:, 1]))
    assert_edges(found, naive.edges("overlap", 3.0, 36, *gaussians, pairs=listed))


@pytest.mark.parametrize("d", [1, 7, 8, 9, 15, 16, 17, 33])
def test_the_cpu_kernel_for_listed_pairs_at_every_remainder_of_its_vectors(d):
    gaussians = naive.random_gaussians(7, d)
    found = find_edges(*gaussians, measure="overlap", threshold=np.inf, guard=False, device="cpu")
    assert_edges(found, naive.edges("overlap", np.inf, np.inf, *gaussians))


def test_all_pairs_in_several_chunks(monkeypatch):
    monkeypatch.setattr(cpu, "PAIRS_AT_ONCE", 50)
    gaussians = naive.random_gaussians(17, 2)
    found = find_edges(*gaussians, measure="overlap", threshold=1.0, guard=False, device="cpu")
    assert_edges(found, naive.edges("overlap", 1.0, np.inf, *gaussians))


@pytest.mark.parametrize("measure", MEASURES)
def test_a_singular_covariance_gets_no_edges_and_spoils_no_others(device, measure):
    gaussians = naive.random_gaussians(6, 3)
    expected = naive.edges(measure, np.inf, np.inf, *gaussians)
    gaussians[2][0] = 1
    found = find_edges(*gaussians, measure=measure, threshold=np.inf, guard=False, device=device)
    assert_edges(found, expected[expected[:, 0] > 0])


@both_shapes
@pytest.mark.parametrize("seed", range(3))
def test_the_whole_pass_matches_the_oracle(device, diagonal, seed):
    gaussians = naive.random_gaussians(11, 3, diagonal=diagonal, spread=1.8, seed=seed)
    costs = {(int(i), int(j)): value for i, j, value, *_ in naive.edges("overlap", 1.5, 36, *gaussians)}
    merged = merge_overlapping(*gaussians, device=device)
    assert_array_equal(merged.groups, naive.groups(11, costs))
    assert 1 < len(merged.counts) == merged.groups.max() + 1 < 11
    for group in range(len(merged.counts)):
        expected = naive.merge(*(part[merged.groups == group] for part in gaussians))
        for found, wanted in zip(merged[1:], expected, strict=True):
            assert_allclose(found[group], wanted, rtol=1e-11)


@pytest.mark.parametrize("measure", [name for name in MEASURES if name != "wasserstein"])
@pytest.mark.parametrize(("gap", "groups"), [(3.72, [0, 0]), (3.74, [0, 1])])
def test_default_thresholds_agree_on_equal_gaussians(measure, gap, groups):
    merged = merge_overlapping([1e6, 1e6], [[0, 0], [gap, 0]], [np.eye(2)] * 2, measure=measure)
    assert merged.groups.tolist() == groups


@pytest.mark.parametrize(
    ("counts", "gap", "variance", "guarded", "unguarded"),
    [
        pytest.param([9000, 100], 12, 1, 2, 1, id="far apart with unequal counts"),
        pytest.param([500, 500], 1e6, 1e-4, 2, 1, id="far apart with unequal volumes"),
        pytest.param([500, 20], 2, 1e-4, 1, 1, id="small inside large"),
    ],
)
def test_the_guard_refuses_only_what_is_far_apart(counts, gap, variance, guarded, unguarded):
    gaussians = counts, [np.zeros(50), np.eye(50)[0] * gap], [np.eye(50), np.eye(50) * variance]
    assert len(merge_overlapping(*gaussians).counts) == guarded
    assert len(merge_overlapping(*gaussians, guard=False).counts) == unguarded


def test_infinite_thresholds_join_nothing_and_everything():
    gaussians = naive.random_gaussians(30, 2, spread=5)
    assert_array_equal(merge_overlapping(*gaussians, threshold=-np.inf).groups, np.arange(30))
    assert not merge_overlapping(*gaussians, threshold=np.inf, guard=False).groups.any()


def test_300_nearly_all_overlapping_gaussians_give_the_same_few_groups_each_time():
    gaussians = naive.random_gaussians(300, 2, spread=0.7)
    merged = merge_overlapping(*gaussians)
    assert 1 < len(merged.counts) < 15
    assert merged.counts.sum() == pytest.approx(gaussians[0].sum())
    for once, again in zip(merged, merge_overlapping(*gaussians), strict=True):
        assert_array_equal(once, again)


@pytest.mark.parametrize("c", [0, 1])
def test_too_few_to_merge(device, c):
    gaussians = naive.random_gaussians(c, 3)
    merged = merge_overlapping(*gaussians, device=device)
    assert merged.groups.tolist() == [0] * c
    for found, given in zip(merged[1:], gaussians, strict=True):
        assert_allclose(found, given, strict=True)
