"""Split a graph into cliques, the largest first, with a bound on the work that needs no clock.

Listing maximal cliques is exponential on dense graphs and needless on very sparse ones, so networkx
lists them only where there is a choice to make and the graph is sparse enough:

1. Dense cores give up greedily grown cliques until they are dense no more.
2. Of the edges that lie in triangles, those that form a complete component are one clique as they stand.
3. networkx lists the maximal cliques among the other edges in triangles, and the best are taken in turn.
4. No triangle is then left, so the remaining edges are the maximal cliques. The cheapest go first.

Throughout, `leaders[node]` is the lowest node of its clique, or FREE.
"""

from __future__ import annotations

import heapq
import itertools

import numpy as np

from evostream.compiling import kernel
from evostream.gaussian.dense_cores import FEWEST_CORE_EDGES, grow_cliques_in_core

FREE = -1


def group_by_cliques(n: int, first: np.ndarray, second: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Label n nodes 0..k-1, in the order of each group's first node, so that every group is a clique.

    Edge e joins `first[e]` and `second[e]`; no edge is listed twice or joins a node to itself. Among
    cliques of one size, that with the lowest sum of `cost` goes first. No edge is left between two
    nodes that both stay alone.
    """
    first, second = np.ascontiguousarray(first, np.int64), np.ascontiguousarray(second, np.int64)
    leaders = np.full(n, FREE, np.int64)
    if len(first) >= FEWEST_CORE_EDGES and (cliques := grow_cliques_in_core(n, first, second, cost)):
        for clique in cliques:
            leaders[clique] = min(clique)
        left = (leaders[first] == FREE) & (leaders[second] == FREE)
        first, second, cost = first[left], second[left], cost[left]
    nodes, edges = np.zeros((4, n), np.int64), np.zeros((3, len(first)), np.int64)
    if contested := _take_complete_components(first, second, nodes, edges, leaders):
        chosen = edges[0, :contested]
        _take_best_cliques(first[chosen].tolist(), second[chosen].tolist(), cost[chosen].tolist(), leaders)
    _take_edges_and_label(first, second, cost.argsort(kind="stable"), leaders)
    return leaders


@kernel
def _take_complete_components(
    first: np.ndarray, second: np.ndarray, nodes: np.ndarray, edges: np.ndarray, leaders: np.ndarray
) -> int:
    """Step 2. Return how many edges are left for step 3, and list them at the start of `edges[0]`.

    `nodes` (4, n) and `edges` (3, m) are zeroed scratch.
    """
    head, seen_from, degree, incomplete = nodes[0], nodes[1], nodes[2], nodes[3]
    after_first, after_second, triangles = edges[0], edges[1], edges[2]
    # Each node's edges form a linked list. Links and marks count from 1, so that 0 means none.
    for edge in range(len(first)):
        after_first[edge], after_second[edge] = head[first[edge]], head[second[edge]]
        head[first[edge]] = head[second[edge]] = edge + 1
    for edge in range(len(first)):
        for node in (first[edge], second[edge]):
            at = head[node] - 1
            while at >= 0:
                other = first[at] + second[at] - node
                if seen_from[other] == edge + 1:
                    triangles[edge] += 1
                seen_from[other] = edge + 1
                at = (after_first[at] if first[at] == node else after_second[at]) - 1
        if triangles[edge]:
            degree[first[edge]] += 1
            degree[second[edge]] += 1
    # A node that shares all its neighbours with each of them lies in a complete component.
    for edge in range(len(first)):
        p, q = first[edge], second[edge]
        if triangles[edge] and not degree[p] == degree[q] == triangles[edge] + 1:
            incomplete[p] = incomplete[q] = 1
    contested = 0
    for edge in range(len(first)):
        p, q = first[edge], second[edge]
        if triangles[edge] and incomplete[p]:
            after_first[contested] = edge
            contested += 1
        elif triangles[edge]:
            lower = p if p < q else q
            for node in (p, q):
                if leaders[node] == FREE or lower < leaders[node]:
                    leaders[node] = lower
    return contested


def _take_best_cliques(first: list[int], second: list[int], cost: list[float], leaders: np.ndarray) -> None:
    """Step 3. A clique that has lost nodes to a better one queues again with those it has left."""
    import networkx  # slow to import, and a model's own passes never come here

    costs = {(p, q) if p < q else (q, p): value for p, q, value in zip(first, second, cost, strict=True)}

    def ranked(clique: list[int]) -> tuple[int, float, list[int]]:
        return -len(clique), sum(map(costs.__getitem__, itertools.combinations(clique, 2))), clique

    graph = networkx.Graph()
    graph.add_edges_from(costs)
    queue = [ranked(sorted(clique)) for clique in networkx.find_cliques(graph)]
    heapq.heapify(queue)
    taken: set[int] = set()
    while queue:
        clique = heapq.heappop(queue)[2]
        free = [node for node in clique if node not in taken]
        if len(free) < 3:
            continue
        if len(free) < len(clique):
            heapq.heappush(queue, ranked(free))
            continue
        taken.update(clique)
        for node in clique:
            leaders[node] = clique[0]


@kernel
def _take_edges_and_label(
    first: np.ndarray, second: np.ndarray, order: np.ndarray, leaders: np.ndarray
) -> None:
    """Step 4, after which the leaders are replaced by group numbers."""
    for rank in range(len(order)):
        p, q = first[order[rank]], second[order[rank]]
        if leaders[p] == FREE and leaders[q] == FREE:
            leaders[p] = leaders[q] = p if p < q else q
    n_groups = 0
    for node in range(len(leaders)):
        if leaders[node] == FREE or leaders[node] == node:
            leaders[node] = n_groups
            n_groups += 1
        else:
            leaders[node] = leaders[leaders[node]]
