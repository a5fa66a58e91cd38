"""The parts of a pass, each against plain NumPy or a property that it must have."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evostream.cluster import appraisal, joining, mixture, separation
from evostream.cluster.components import MergeRule, find_components
from evostream.cluster.hierarchy import _most_lasting, build_hierarchy
from evostream.core.metric import WIDE, WhitenedCells
from evostream.gaussian.merge_pass import Edges

RULE = MergeRule("overlap", 5.0, "cpu")
SEEDS = st.integers(0, 2**31)
quickly = settings(max_examples=20, deadline=None, derandomize=True)


def cells_of(rows, cells):
    members = [rows[cells == cell] for cell in np.unique(cells)]
    weights, places = np.array([len(m) for m in members], float), np.array([m.mean(axis=0) for m in members])
    scatters = np.array([(m - place).T @ (m - place) for m, place in zip(members, places, strict=True)])
    return WhitenedCells.of(weights, places, scatters, 0.01 * np.eye(rows.shape[1]), rows.shape[1])


def membership(found):
    shares = np.zeros((len(found.groups), found.size))
    np.add.at(shares, (np.arange(len(shares))[:, None], found.owners), found.shares)
    return shares


def blobs_and_strays(seed, d):
    rng = np.random.default_rng(seed)
    rows = 12 * rng.normal(size=(6, d))[rng.integers(6, size=600)] + 2 * rng.normal(size=(600, d))
    rows[:3] *= 100
    return cells_of(rows, ((rows[:, None] - rows[:60]) ** 2).sum(axis=2).argmin(axis=1))


@quickly
@given(SEEDS, st.integers(2, 9), st.sampled_from([1.0, 0.25]))
def test_each_join_is_of_the_least_separated_groups(seed, k, plane):
    rng = np.random.default_rng(seed)
    weights, levels = rng.uniform(5, 500, k), rng.normal(size=k)
    drawn = np.triu(rng.uniform(0.1, 9, (4, k, k)), 1)
    drawn[:3] *= rng.random((k, k)) < 0.6
    touches, valleys, banks, contacts = drawn + drawn.swapaxes(1, 2)

    def apartness(a, b):
        between, masses, fading = (
            np.ix_(a, b),
            (weights[a].sum(), weights[b].sum()),
            plane**joining.VALLEY_FADING,
        )
        touch, contact, empty = (
            touches[between].sum(),
            contacts[between].sum(),
            max(joining.EMPTY_VALLEY, min(masses) ** 0.5),
        )
        apart = joining.ISOLATION_ERRORS * math.log(min(masses) / contact)
        apart += joining.MIXING_ERRORS * (1 - plane) * math.log(math.prod(masses) / weights.sum() / contact)
        if not touch:
            return max(apart + empty, joining.EMPTY_VALLEY)
        level = min(np.average(levels[group], weights=weights[group]) for group in (a, b))
        bridge = np.clip(level - banks[between].sum() / touch, 0, joining.DEEPEST_BRIDGE)
        valley = fading * valleys[between].sum() / touch + joining.BRIDGE_ERRORS * bridge
        return apart + min(valley, empty) - fading * math.log(len(a + b) - 1)

    joins, heights, touched = joining.join_groups(
        np.stack([touches, valleys, banks, contacts], axis=2), weights, levels, plane
    )
    groups = {part: [part] for part in range(k)}
    for (p, q), height, touch in zip(joins, heights, touched, strict=True):
        assert touch == pytest.approx(touches[np.ix_(groups[p], groups[q])].sum())
        assert height == pytest.approx(apartness(groups[p], groups[q]))
        assert height == pytest.approx(
            min(apartness(*two) for two in itertools.combinations(groups.values(), 2))
        )
        groups[p] += groups.pop(q)


@pytest.mark.parametrize(
    ("height", "touch", "is_one"), [(2.0, 1.0, True), (2.0, 0.0, False), (7.0, 1.0, False)]
)
def test_two_close_groups_stay_two_if_apart_however_far_a_third_is(height, touch, is_one):
    joins, shares = np.array([[0, 1], [0, 2]]), np.array([0.4, 0.4, 0.2])
    _, is_within = _most_lasting(joins, np.array([height, 1e3]), np.array([touch, 0.0]), shares, 1.0)
    assert is_within.tolist() == [is_one, False]


@quickly
@given(SEEDS, st.integers(1, 4))
def test_every_cut_has_its_count_and_lies_within_the_coarser_one(seed, d):
    whitened = blobs_and_strays(seed, d)
    found = find_components(whitened, RULE, None, 1)
    hierarchy = build_hierarchy(whitened, found, RULE)
    cuts = [hierarchy.cut(k) for k in range(1, found.size + 1)]
    assert [len(set(cut) - {-1}) for cut in cuts] == list(range(1, found.size + 1))
    for coarse, fine in itertools.pairwise(cuts):
        assert all(len(set(coarse[fine == cluster])) == 1 for cluster in range(fine.max() + 1))
    assert set(np.flatnonzero(hierarchy.cut(hierarchy.levels[0]) < 0)) == set(hierarchy.noise)
    assert len(set(hierarchy.levels)) == len(hierarchy.levels)


@quickly
@given(SEEDS, st.integers(1, 4), st.integers(1, 30))
def test_components_keep_the_moments_of_the_cells_and_their_least_count(seed, d, fewest):
    whitened = blobs_and_strays(seed, d)
    found = find_components(whitened, RULE, np.zeros(len(whitened.weights), np.int64), fewest)
    shares = membership(found) * whitened.weights[:, None]
    assert found.size >= fewest
    np.testing.assert_allclose(shares.sum(axis=1), whitened.weights)
    np.testing.assert_allclose(found.weights[:, None] * found.means, shares.T @ whitened.means, atol=1e-6)


def test_the_threshold_bounds_the_joins_within_clusters():
    whitened = blobs_and_strays(0, 2)
    cells = mixture.pool_groups(whitened, np.arange(len(whitened.weights)))
    loose, strict = (
        build_hierarchy(whitened, cells, RULE._replace(threshold=bound)) for bound in (5.0, -math.inf)
    )
    assert loose.levels[0] <= 6
    assert strict.levels[0] == len(strict.joins) + 1


@quickly
@given(SEEDS, st.integers(2, 4))
def test_boundaries_against_numpy(seed, d):
    cells = blobs_and_strays(seed, d)
    found = mixture.refitted(cells, mixture.pool_groups(cells, np.arange(len(cells.weights)) % 9), 1)
    boundaries = separation.measure_boundaries(cells, found, RULE._replace(threshold=math.inf))
    shares, near, traces = membership(found), cells.near, found.covariances.trace(0, 1, 2)

    distances = ((cells.means[near] - cells.means[:, None]) ** 2).sum(axis=2)
    pulls = np.exp(-2 * distances / distances[:, -1:]) * cells.weights[near]
    pulls *= (cells.weights / pulls.sum(axis=1))[:, None]
    contacts = np.einsum("cp,cm,cmq->pq", shares, pulls, shares[near])
    apart = ((found.means - found.means[:, None]) ** 2).sum(axis=2)
    width = np.exp(np.average(np.log(traces), weights=found.weights))
    mixed = np.outer(found.weights, found.weights) / found.weights.sum()
    contacts = (contacts + contacts.T) / 2 + separation.REMOTE_CONTACT * mixed / (1 + apart / width) ** 2
    np.testing.assert_allclose(boundaries[..., separation.CONTACT], contacts, rtol=1e-3)

    pairs = np.argwhere(np.triu(boundaries[..., separation.TOUCH]))
    assert len(pairs)
    for p, q in pairs:
        shift, own = found.means[q] - found.means[p], found.covariances[[p, q]]
        line = np.linalg.solve(own.sum(axis=0), shift)
        line /= line @ shift
        freedoms = np.maximum(cells.weights - 1, cells.weights / 2)
        widths = np.sqrt(3 * (line @ cells.scatters @ line / freedoms + line @ cells.floor @ line))
        away = np.linspace(0, 1, separation.STATIONS)[:, None] - (cells.means - found.means[p]) @ line
        windows = np.array(separation.WINDOWS)[:, None, None]
        covered = (np.minimum(widths, away + windows) - np.maximum(-widths, away - windows)).clip(0)
        counts = covered / (2 * widths) @ (cells.weights * shares[:, [p, q]].sum(axis=1))
        banks = [min(counts[0, : at + 1].max(), counts[0, at:].max()) for at in range(separation.STATIONS)]
        scale = windows[:, 0] / windows[0, 0]
        counted = (2 * (np.sqrt(scale * banks + 0.375) - np.sqrt(counts + 0.375)) / np.sqrt(1 + scale)).max()
        samples, gap = 2 / (1 / found.weights[[p, q]]).sum(), 1 / np.sqrt(line @ own @ line).sum()
        by_gap = np.clip(
            separation.GAP_ERRORS * samples**0.5 * (gap - separation.HALVES_GAP), *separation.GAP_RANGE
        )
        in_line = max(d * (shift @ own @ shift / (shift @ shift) / traces[[p, q]]).min() - 1, 0) / (d - 1)
        valley = (counted + by_gap) * min(1, separation.MOST_SAMPLES / samples) ** 0.5
        touch, summed = boundaries[p, q, [separation.TOUCH, separation.VALLEY]]
        assert summed / touch == pytest.approx(valley - separation.IN_LINE_ERRORS * in_line, abs=1e-5)


@quickly
@given(SEEDS, st.integers(1, 3))
def test_a_round_takes_the_best_two_edges_of_each_gaussian_that_save_more_than_they_lose(seed, d):
    rng, whitened = np.random.default_rng(seed), blobs_and_strays(seed, d)
    pieces = mixture.refitted(
        whitened, mixture.pool_groups(whitened, np.arange(len(whitened.weights)) % 12), 1
    )
    found = mixture.merged(whitened, pieces, np.arange(pieces.size) % 7)
    pairs = rng.permutation(list(itertools.combinations(range(found.size), 2)))
    (p, q), n = found.weights[pairs.T], len(pairs)
    edges = Edges(*pairs.T.copy(), np.zeros(n), rng.uniform(0, 3, n) * (p + q), rng.uniform(0, 4, n))

    prior, total = mixture.prior_samples(whitened), p + q
    free = total * np.log(1 + (p + 1) * (q + 1) / (total + 2) * edges.distance / total)
    held = (total + prior) * np.log(1 + p * q / total * edges.distance / (total + prior))
    cost = appraisal.LOCATION_COST * (d + 1) * np.log(d * total + 2)
    cost += appraisal.COVARIANCE_COST * d * (d + 1) / 2 * p / (p + prior) * q / (q + prior)
    losses = (edges.loss - free + held) / 2 - cost
    labels = -p * np.log(p / total) - q * np.log(q / total)
    entropies = np.log(2) * whitened.weights @ (4 * membership(found)[:, pairs].prod(axis=2)) ** 0.75
    grain = appraisal.GRAIN if d > 1 else appraisal.LINE_GRAIN
    is_worth = losses < labels * (1 + grain / np.log(2)) - np.minimum(entropies, labels)
    worth = sorted(np.flatnonzero(is_worth), key=losses.__getitem__)
    expected = [
        e for at, e in enumerate(worth) if all((pairs[worth[:at]] == end).sum() < 2 for end in pairs[e])
    ]

    taken, own_losses = appraisal.worth_merging(whitened, found, edges)
    assert taken.tolist() == expected
    np.testing.assert_allclose(own_losses, losses[expected])


@quickly
@given(SEEDS, st.integers(2, 5))
def test_covariances_lean_on_the_typical_one(seed, d):
    whitened = blobs_and_strays(seed, d)
    found, identity = mixture.pool_groups(whitened, np.arange(len(whitened.weights)) % 5), np.eye(d)
    scatters = found.scatters.reshape(-1, d, d)
    weights, traces, total = found.weights, scatters.trace(0, 1, 2), found.weights.sum()
    widths, sphere = (traces + d) / (weights + 1), 2 * d
    widest = WIDE * np.exp(np.average(np.log(widths), weights=weights))
    pooled, roundness = (
        np.tensordot(np.minimum(1, widest / widths), scatters, 1),
        sphere / (sphere + total - 5),
    )
    typical = ((1 - roundness) * pooled + (roundness * pooled.trace() / d + 6) * identity) / (total + 1)
    sizes = (traces / weights / typical.trace())[:, None, None]
    sizes[sizes <= WIDE] = 1
    prior = mixture.prior_samples(whitened)
    expected = (scatters + prior * sizes * typical) / (weights + prior)[:, None, None] + whitened.floor
    np.testing.assert_allclose(found.covariances, expected, rtol=1e-6)
