"""Categorical columns. A value comes as its code: a whole number, which is a hash of it.

Cells count the values that they have had. To find a sample's cell, its values are also summed into a few
coordinates, the sketch, in which two samples are as far apart as the number of columns that differ.
"""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import subroutine
from evostream.core.cells import Cells
from evostream.limits import MAX_CATEGORIES
from evostream.packing import Axes

# The last slot of a column counts all the values that have none of their own.
SLOTS = MAX_CATEGORIES + 1
# Each bit of a code is a sign in the sketch, which has this many coordinates and as many for each column,
# up to that many.
SKETCH_STEP, WIDEST_SKETCH = 4, 32
# Values of one column are √2 apart. No Gaussian has less variance than this in the sketch, so they leave
# hardly a valley, and only columns that change together make clusters.
SKETCH_FLOOR = 0.3
# A value is rare once it, and all that are rarer, have less than this share of the stream.
RARE_SHARE = 0.005

Slots = Annotated[np.ndarray, Axes("columns", "values")]


class Vocabulary(NamedTuple):
    """The commonest values of each column, by the Space-Saving rule of Metwally and others."""

    code: Slots  # 0 for a free slot
    weight: Slots  # since the value got its slot
    claim: Slots  # that weight, and the claim of the value that it displaced

    def decayed(self, kept: float) -> Vocabulary:
        return Vocabulary(self.code, self.weight * kept, self.claim * kept)

    def keeping(self, codes: np.ndarray, cells: Cells) -> Cells:
        """Cells that count by this vocabulary, as they would by one with those codes."""
        counts = np.zeros(cells.counts.shape)
        for column, (own, kept) in enumerate(zip(self.code, codes, strict=True)):
            is_same = (own[:, None] == kept) & (kept > 0)
            is_same[:, -1] = ~is_same.any(axis=1)
            counts[:, column] = cells.counts[:, column] @ is_same
        return cells._replace(counts=counts)


def commonest(vocabularies: list[Vocabulary]) -> np.ndarray:
    """The codes of a vocabulary for several streams together."""
    codes = np.zeros(vocabularies[0].code.shape)
    for column, kept in enumerate(codes):
        met, which = np.unique([each.code[column] for each in vocabularies], return_inverse=True)
        weights = np.bincount(which.ravel(), np.ravel([each.weight[column] for each in vocabularies]))
        heaviest = met[met > 0][np.argsort(-weights[met > 0], kind="stable")[:MAX_CATEGORIES]]
        kept[: len(heaviest)] = heaviest
    return codes


def vocabulary_of(codes: np.ndarray, cells: Cells) -> Vocabulary:
    return Vocabulary(codes, cells.counts.sum(axis=0), cells.counts.sum(axis=0))


def sketch_width(n_columns: int) -> int:
    return min(SKETCH_STEP * (1 + n_columns), WIDEST_SKETCH) if n_columns else 0


@subroutine
def sketch(codes: np.ndarray, point: np.ndarray) -> None:
    """Fill `point`. A missing value adds nothing, and with no value at all the sketch is missing."""
    size, seen = 1 / math.sqrt(len(point)), 0
    for j in range(len(point)):
        point[j] = 0.0
    for code in codes:
        if code == code:
            seen += 1
            for j in range(len(point)):
                point[j] += size if int(code) >> j & 1 else -size
    for j in range(0 if seen else len(point)):
        point[j] = math.nan


@subroutine
def count_values(
    vocabulary: Vocabulary, counts: np.ndarray, cell: int, codes: np.ndarray, weight: float
) -> None:
    for column in range(len(codes)):
        known, claim, total, code = (
            vocabulary.code[column],
            vocabulary.claim[column],
            vocabulary.weight[column],
            codes[column],
        )
        if code != code:
            continue
        slot = 0
        for each in range(MAX_CATEGORIES):
            if known[each] == code:
                slot = each
                break
            slot = each if claim[each] < claim[slot] else slot
        if known[slot] != code:
            total[-1] += total[slot]
            known[slot], total[slot] = code, 0.0
            for other in range(len(counts)):
                counts[other, column, -1] += counts[other, column, slot]
                counts[other, column, slot] = 0.0
        total[slot] += weight
        claim[slot] += weight
        counts[cell, column, slot] += weight


@subroutine
def rarity(vocabulary: Vocabulary, column: int, code: float, unit: float) -> float:
    """How many times rarer than RARE_SHARE a value is, and at least 1. `unit` is one sample's weight.

    Among endless ids every value is rare, so that none stands out.
    """
    known, weights, own = vocabulary.code[column], vocabulary.weight[column], 0.0
    for slot in range(MAX_CATEGORIES):
        own += weights[slot] if known[slot] == code else 0.0
    total = as_rare = weights[-1] + unit
    for slot in range(MAX_CATEGORIES):
        total += weights[slot]
        as_rare += weights[slot] if weights[slot] <= own + unit else 0.0
    return max(1.0, RARE_SHARE * total / as_rare) if code == code and as_rare > 0 else 1.0
