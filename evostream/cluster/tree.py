"""The hierarchy of the last pass, as a state keeps it and users read it."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from evostream.packing import Axes


class Tree(NamedTuple):
    """It has no levels if there has been no pass since a model was rebuilt from its file."""

    joins: Annotated[np.ndarray, Axes("joins", "pair", within="components")]  # the first then stands for both
    heights: Annotated[np.ndarray, Axes("joins")]
    levels: Annotated[np.ndarray, Axes("levels", dtype=np.int64)]

    @classmethod
    def unknown(cls) -> Tree:
        return cls(np.empty((0, 2), np.int64), np.empty(0), np.empty(0, np.int64))

    def linkage(self) -> tuple[np.ndarray, np.ndarray]:
        """The joins in SciPy's form, and the component at each leaf."""
        leaves = np.unique(self.joins)
        node = {component: leaf for leaf, component in enumerate(leaves.tolist())}
        size, rows = dict.fromkeys(node, 1), np.empty((len(self.joins), 4))
        for step, (p, q) in enumerate(self.joins.tolist()):
            size[p] += size[q]
            rows[step] = node[p], node[q], self.heights[step], size[p]
            node[p] = len(leaves) + step
        return rows, leaves
