"""Greedy cliques for the part of a graph that is too dense to list its maximal cliques."""

from __future__ import annotations

import numpy as np

# The core is the largest subgraph in which every node has more neighbours than this. A graph with no
# core has at most n 2^10 cliques, maximal or not, and a search for the maximal ones meets none twice.
MOST_SPARSE_NEIGHBOURS = 10
FEWEST_CORE_EDGES = (MOST_SPARSE_NEIGHBOURS + 1) * (MOST_SPARSE_NEIGHBOURS + 2) // 2


def grow_cliques_in_core(n: int, first: np.ndarray, second: np.ndarray, cost: np.ndarray) -> list[list[int]]:
    """Disjoint cliques of three or more nodes, without which the graph is quick to search.

    Each node of the core in turn, the best connected first, seeds a clique if it still has many free
    neighbours. A seed that finds no triangle is in none, so it cannot slow the search.
    """
    first, second, cost = _core(n, first, second, cost)
    if len(first) == 0:
        return []
    owners, others = np.concatenate([first, second]), np.concatenate([second, first])
    costs = np.concatenate([cost, cost])
    degrees = np.bincount(owners, minlength=n)
    edges_of = np.split(np.argsort(owners, kind="stable"), degrees.cumsum()[:-1])
    seeds = np.lexsort((np.bincount(owners, costs, n), -degrees))[: np.count_nonzero(degrees)].tolist()
    links = {node: _as_bits(others[edges_of[node]], n) for node in seeds}
    free = np.ones(n, bool)
    cliques = []
    for seed in seeds:
        edges = edges_of[seed][free[others[edges_of[seed]]]]
        if free[seed] and len(edges) > MOST_SPARSE_NEIGHBOURS:
            clique = [seed, *_grow(others[edges[np.lexsort((others[edges], costs[edges]))]], links, n)]
            if len(clique) > 2:
                free[clique] = False
                cliques.append(clique)
    return cliques


def _core(n: int, first: np.ndarray, second: np.ndarray, cost: np.ndarray) -> tuple[np.ndarray, ...]:
    while True:
        dense = np.bincount(first, minlength=n) + np.bincount(second, minlength=n) > MOST_SPARSE_NEIGHBOURS
        if np.count_nonzero(dense) <= MOST_SPARSE_NEIGHBOURS + 1:
            return first[:0], second[:0], cost[:0]
        inside = (dense[first] & dense[second]).nonzero()[0]
        if len(inside) == len(first):
            return first, second, cost
        first, second, cost = first[inside], second[inside], cost[inside]


def _grow(candidates: np.ndarray, links: dict[int, int], n: int) -> list[int]:
    """A maximal clique among the candidates: always add the one that keeps the most, or the earliest."""
    clique: list[int] = []
    nodes, remaining = candidates.tolist(), _as_bits(candidates, n)
    while nodes:
        kept = [(links[node] & remaining).bit_count() for node in nodes]
        most = max(kept)
        best = [node for node, count in zip(nodes, kept, strict=True) if count == most]
        # Those linked to all the others exclude nobody, so they can join together.
        for node in best if most == len(nodes) - 1 else best[:1]:
            clique.append(node)
            remaining &= links[node]
        nodes = [node for node in nodes if remaining >> node & 1]
    return clique


def _as_bits(nodes: np.ndarray, n: int) -> int:
    """A set of nodes as the bits of an integer, which intersects and counts 30 nodes at a step."""
    members = np.zeros(n, bool)
    members[nodes] = True
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")
