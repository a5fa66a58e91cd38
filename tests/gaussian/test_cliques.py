import itertools

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from evostream.gaussian.cliques import group_by_cliques
from evostream.gaussian.dense_cores import MOST_SPARSE_NEIGHBOURS

from . import naive


def random_graph(n, density, seed=0):
    rng = np.random.default_rng([n, seed])
    first, second = np.triu(rng.random((n, n)) < density, 1).nonzero()
    return n, first, second, rng.normal(size=len(first))


def from_networkx(graph):
    first, second = np.array(networkx.convert_node_labels_to_integers(graph).edges).T
    return len(graph), first, second, np.zeros(len(first))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 11), st.sampled_from([0.1, 0.2, 0.3, 0.5, 0.7, 0.9]), st.integers(0, 999))
def test_small_graphs_match_exhaustive_search_whatever_the_order_of_the_edges(n, density, seed):
    _, first, second, cost = random_graph(n, density, seed)
    expected = naive.groups(n, dict(zip(zip(first, second, strict=True), cost, strict=True)))
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(cost))
    first, second = rng.permuted([first, second], axis=0)
    assert_array_equal(group_by_cliques(n, first[order], second[order], cost[order]), expected)


HARD_GRAPHS = {
    "nearly complete": lambda: random_graph(300, 0.97),
    "half of all edges": lambda: random_graph(400, 0.5),
    "at the edge of having a core": lambda: random_graph(2000, 0.008),
    "3^40 maximal cliques": lambda: from_networkx(networkx.complete_multipartite_graph(*[3] * 40)),
    "dense with no triangle": lambda: from_networkx(networkx.complete_bipartite_graph(60, 60)),
    "a hub": lambda: from_networkx(networkx.wheel_graph(2000)),
    "a long band": lambda: from_networkx(networkx.circulant_graph(2000, range(1, 9))),
}


@pytest.mark.parametrize("name", HARD_GRAPHS)
def test_hard_graphs_split_into_true_cliques_with_few_listed(name, monkeypatch):
    n, first, second, cost = HARD_GRAPHS[name]()
    find_cliques = networkx.find_cliques

    def find_cliques_if_sparse(graph):
        assert max(networkx.core_number(graph).values()) <= MOST_SPARSE_NEIGHBOURS
        return find_cliques(graph)

    monkeypatch.setattr(networkx, "find_cliques", find_cliques_if_sparse)
    groups = group_by_cliques(n, first, second, cost)
    sizes = np.bincount(groups)
    inside = groups[first] == groups[second]
    assert sizes.min() >= 1
    assert_array_equal(np.bincount(groups[first[inside]], minlength=len(sizes)), sizes * (sizes - 1) // 2)
    assert not ((sizes[groups[first]] == 1) & (sizes[groups[second]] == 1)).any()
    assert_array_equal(group_by_cliques(n, first, second, cost), groups)


def test_planted_cliques_are_found_whole_among_stray_edges():
    planted = np.repeat(np.arange(4), [60, 40, 25, 15])
    linked = (planted[:, None] == planted) | (np.random.default_rng(0).random((140, 140)) < 0.05)
    first, second = np.triu(linked, 1).nonzero()
    assert_array_equal(group_by_cliques(140, first, second, np.ones(len(first))), planted)


def test_networkx_is_not_asked_when_there_is_nothing_to_choose(monkeypatch):
    monkeypatch.delattr(networkx, "find_cliques")
    first, second = np.array([*itertools.combinations(range(1, 5), 2), (0, 1), (4, 5), (5, 6)]).T
    assert group_by_cliques(8, first, second, np.ones(9)).tolist() == [0, 1, 1, 1, 1, 2, 2, 3]
