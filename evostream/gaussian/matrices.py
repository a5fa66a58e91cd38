"""Algebra on matrices of shape (..., rows, d). A single row stands for a diagonal matrix.

Outside the kernels, only this file tells the two forms apart.
"""

from __future__ import annotations

import numpy as np

from evostream.compiling import subroutine


def is_diagonal(matrices: np.ndarray) -> bool:
    return matrices.shape[-2] == 1


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return matrices[..., 0, :] if is_diagonal(matrices) else matrices.diagonal(0, -2, -1)


def from_diagonal(values: np.ndarray, rows: int) -> np.ndarray:
    return values[..., None, :] if rows == 1 else values[..., None, :] * np.eye(rows)


def squeezed(matrices: np.ndarray) -> np.ndarray:
    """In the shape that `evostream.gaussian` takes."""
    return matrices[..., 0, :] if is_diagonal(matrices) else matrices


def flat(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(len(matrices), matrices.shape[1] * matrices.shape[2])


def outer(first: np.ndarray, second: np.ndarray, rows: int) -> np.ndarray:
    return (first * second)[..., None, :] if rows == 1 else first[..., :, None] * second[..., None, :]


@subroutine
def add_square(total: np.ndarray, scatter: np.ndarray, gap: np.ndarray, share: float) -> None:
    """Add that share of a scatter and of a vector's outer product with itself. Both matrices are flat."""
    d, entries = len(gap), len(total)
    for row in range(entries // d):
        start, along = np.uintp(row * d), gap[row]
        for j in range(d):
            at = start + np.uintp(j)
            total[at] += share * (scatter[at] + gap[j] * (along if entries > d else gap[j]))


def apply(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors * matrix if is_diagonal(matrix) else vectors @ matrix.T


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first * second if is_diagonal(second) else first @ second


def gram(matrix: np.ndarray) -> np.ndarray:
    """MᵀM."""
    return matrix**2 if is_diagonal(matrix) else matrix.T @ matrix


def transformed(matrix: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """M C Mᵀ."""
    if is_diagonal(matrix):
        return covariances * matrix * matrix
    d = len(matrix)
    half = (covariances.reshape(-1, d) @ matrix.T).reshape(covariances.shape)
    return matrix @ half
