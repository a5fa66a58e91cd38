"""Determinants and Mahalanobis distances of several matrices at once, one in each SIMD lane."""

from __future__ import annotations

from typing import Any

import numpy as np

from evostream.compiling import kernel
from evostream.gaussian.lanes import WIDTH, above, exponent, load, mantissa, spread, store

# A pivot below d times this share of its diagonal entry is rounding error: the matrix is singular.
PIVOT_NOISE = 4 * 2.0**-52


def workspace(d: int, spare: int = 0) -> np.ndarray:
    """Room for `factor`, followed by `spare` more vectors."""
    size = ((d + 1) * (d + 2) // 2 + 3 * (d + 1) + spare) * WIDTH
    buffer = np.zeros(size + WIDTH)
    # A vector that straddles two cache lines takes twice as long to load.
    skip = -buffer.__array_interface__["data"][0] // 8 % WIDTH
    return buffer[skip : skip + size]


@kernel
def _entry(work: np.ndarray, at: int, blend: tuple | None) -> Any:
    if blend is None:
        return load(work, at)
    vectors, vectors_share, numbers, numbers_share = blend
    return vectors_share * load(work, vectors + at) + numbers_share * work[np.uintp(numbers + at)]


@kernel
def factor(work: np.ndarray, d: int, blend: tuple | None) -> tuple[Any, Any, Any]:
    """Return (m, e, q) with det A = m 2^e and q = δᵀA⁻¹δ. e is NaN unless A is positive definite.

    `work` holds the lower triangle of A row by row, then δ as row d, and is overwritten. This is
    A = L D Lᵀ, keeping L D. It takes two columns and three rows at a time, so that each value loaded
    serves several sums. The determinant comes in two parts because it soon leaves the range of a double.

    A `blend` gives the entries instead as a weighted sum of two such triangles further on in `work`, one
    of vectors and one of single numbers: (first slot, share, first index, share). Forming each entry only
    when it is needed keeps the part in use within the first-level cache, up to about d = 40.
    """
    gap = d * (d + 1) // 2
    inverses = gap + d + 1
    upper, lower = inverses + d + 1, inverses + 2 * (d + 1)
    fraction, power, noise = spread(1.0), spread(0.0), PIVOT_NOISE * d
    for k in range(0, d, 2):
        top = k * (k + 1) // 2
        bottom = top + k + 1
        first, corner = _entry(work, top + k, blend), _entry(work, bottom + k, blend)
        second = _entry(work, bottom + k + 1, blend)
        first_floor, second_floor = first * noise, second * noise
        for j in range(k):
            x, y, inverse = load(work, top + j), load(work, bottom + j), load(work, inverses + j)
            u, v = x * inverse, y * inverse
            store(work, upper + j, u)
            store(work, lower + j, v)
            first, corner, second = first - x * u, corner - y * u, second - y * v
        inverse = 1.0 / first
        store(work, inverses + k, inverse)
        store(work, bottom + k, corner)
        fraction = fraction * above(first, first_floor)
        fraction, power = mantissa(fraction), power + exponent(fraction)
        if k + 1 == d:  # d is odd, so the bottom row was δ
            break
        link = corner * inverse
        second = second - corner * link
        store(work, inverses + k + 1, 1.0 / second)
        fraction = fraction * above(second, second_floor)
        fraction, power = mantissa(fraction), power + exponent(fraction)
        for row in range(k + 2, d + 1, 3):
            # Past the last row, repeat it: the same values are then stored twice.
            a = row * (row + 1) // 2
            b = a + row + 1 if row < d else gap
            c = b + row + 2 if row + 1 < d else gap
            a0, b0, c0 = _entry(work, a + k, blend), _entry(work, b + k, blend), _entry(work, c + k, blend)
            a1, b1 = _entry(work, a + k + 1, blend), _entry(work, b + k + 1, blend)
            c1 = _entry(work, c + k + 1, blend)
            for j in range(k):
                u, v = load(work, upper + j), load(work, lower + j)
                x, y, z = load(work, a + j), load(work, b + j), load(work, c + j)
                a0, b0, c0 = a0 - x * u, b0 - y * u, c0 - z * u
                a1, b1, c1 = a1 - x * v, b1 - y * v, c1 - z * v
            store(work, a + k, a0)
            store(work, b + k, b0)
            store(work, c + k, c0)
            store(work, a + k + 1, a1 - a0 * link)
            store(work, b + k + 1, b1 - b0 * link)
            store(work, c + k + 1, c1 - c0 * link)
    distance = spread(0.0)
    for j in range(d):
        x = load(work, gap + j)
        distance = distance + x * load(work, inverses + j) * x
    return fraction, power, distance
