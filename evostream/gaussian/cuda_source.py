"""How the GPU kernels are laid out for a given d, and their CUDA source. Nothing here needs CuPy."""

from __future__ import annotations

import functools
from importlib import resources
from typing import NamedTuple

from evostream.gaussian.checks import ASYMMETRY_ALLOWED
from evostream.gaussian.factoring import PIVOT_NOISE
from evostream.limits import MAX_FULL_FEATURES

WARP = 32
# Four warps. With 255 registers a thread, two such blocks fit on a multiprocessor.
SMALLEST_BLOCK = 128
# A warp for each pair pays only once the features fill it.
MOST_DIAGONAL_FEATURES_ALONE = 32

# (largest d, multiple that d is padded to, team rows, team columns, tile). The fewer threads share a
# matrix the less they wait for each other, so each team is the smallest whose registers hold it, at about
# 100 doubles a thread. Padding lets one compiled kernel serve several d. Past 176 features no block has
# the registers, and the compiler moves the excess to cached local memory.
FULL_LAYOUTS = (
    (8, 1, 1, 1, 16),
    (16, 4, 2, 1, 8),
    (32, 4, 4, 2, 8),
    (64, 4, 8, 4, 8),
    (112, 8, 16, 8, 4),
    (MAX_FULL_FEATURES, 16, 16, 16, 4),
)


class Layout(NamedTuple):
    """The kernels' compile-time constants, explained in cuda/. `size` is 0 for diagonal covariances."""

    size: int
    rows: int
    columns: int
    tile: int

    @property
    def team(self) -> int:
        return self.rows * self.columns

    @property
    def block(self) -> int:
        return max(self.team, SMALLEST_BLOCK)

    @property
    def packed_length(self) -> int:
        """Doubles for each Gaussian in the packed copy."""
        return (self.size // self.rows + 1) * self.rows * self.size


@functools.cache
def layout_for(d: int, diagonal: bool) -> Layout:
    if diagonal:
        return Layout(0, 1, 1, 16) if d <= MOST_DIAGONAL_FEATURES_ALONE else Layout(0, WARP, 1, 8)
    _, multiple, *shape = next(row for row in FULL_LAYOUTS if d <= row[0])
    return Layout(-(-d // multiple) * multiple, *shape)


def pairs_source(layout: Layout) -> str:
    """The kernels `prepare`, `compare` and `overlap_matrix`."""
    constants = {name.upper(): getattr(layout, name) for name in (*layout._fields, "team", "block")}
    constants |= {"PIVOT_NOISE": PIVOT_NOISE, "ASYMMETRY_ALLOWED": ASYMMETRY_ALLOWED}
    header = "".join(f"#define {name} {value!r}\n" for name, value in constants.items())
    return header + "".join(map(_read, ("common", "full" if layout.size else "diagonal", "pairs")))


def pool_source() -> str:
    """The kernel `pool`."""
    return _read("pool")


def _read(name: str) -> str:
    return (resources.files("evostream.gaussian") / "cuda" / f"{name}.cu").read_text(encoding="utf-8")
