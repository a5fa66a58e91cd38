"""All that the per-sample kernels know, in one block of memory.

Passing an array to a kernel costs about as much as learning a sample does. So the numbers and arrays
below share a block, and a kernel gets only its address. Python and the kernels use the same names.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

MIXTURE, SINGLE, INDEPENDENT = 0, 1, 2
# Each density has a record of scores. One more has those of the mixture that a trusted component explains.
N_DENSITIES = FAMILIAR = 3
NONE = -1  # in place of a cluster or a component
SCORE_BINS = 1024

# The lengths of the arrays' axes. `room` is at least d, so that a new feature seldom moves the block.
# A covariance has `room` rows, or one if it is diagonal.
AXES = ("capacity", "room", "rows", "records", "bins")
INTEGERS = (
    *AXES,
    "d",
    "n_rows",  # of a covariance: d, or 1 if it is diagonal
    "n_cells",
    "n_components",
    "n_clustered",  # the components that belong to a cluster, which come first
    "n_clusters",
    "n_moving",
    "n_varying",  # the features that were not constant when the metric was fitted
    "n_samples",
    "n_novel",  # the samples since the last pass that fitted no cluster
    "next_id",
    "due",  # the sample count of the next pass
    "earliest",  # and the count to which a surprise may bring it forward
    "passed_at",
    "settled_at",  # the sample count at the last upkeep of any kind
    "settling_due",  # and by which the next must come
    "adapts",  # whether half_life is "auto"
    "watched",  # a bit for each density that a detector reads
)
FLOATS = (
    "half_life",  # infinite for none
    "now",
    "epoch",  # the time at which a sample's weight is stored as it is given
    "pace",
    "gate",
    "novel_gate",
    "stray_gate",
    "novel_rate",
    "surprise",
    "run_weight",  # of the latest sample, and of the copies of it that came just before
    "cell_unit",
    "score_unit",
)

# About the sample at hand: how many of its values are not missing, and the answers for it.
# Those named "scored" are about the last sample that the mixture scored, which is usually learned next.
SCRATCH_INTEGERS = ("n_observed", "label", "is_familiar", "scored_at", "scored_d")
SCRATCH_FLOATS = ("remoteness", "score", "log_density", "scored_remoteness")


class Field(NamedTuple):
    """An array. Its axes are named by how much of each is in use; `CAPACITY_OF` has the whole length."""

    axes: tuple[str, ...]
    dtype: type = np.float64
    is_scratch: bool = False


CAPACITY_OF = {
    "n_cells": "capacity",
    "n_components": "capacity",
    "n_clusters": "capacity",
    "d": "room",
    "n_rows": "rows",
    "records": "records",
    "bins": "bins",
}
_CELL, _COMPONENT, _CLUSTER, _FEATURE = ("n_cells",), ("n_components",), ("n_clusters",), ("d",)
_MATRIX = ("n_rows", "d")

# docs/model-files.md says what each holds.
FIELDS = {
    "cell_weight": Field(_CELL),
    "cell_squares": Field(_CELL),
    "cell_repeats": Field(_CELL),
    "cell_arrival": Field(_CELL),
    "cell_arrival_scatter": Field(_CELL),
    "cell_mean": Field(_CELL + _FEATURE),
    "cell_observed": Field(_CELL + _FEATURE),
    "cell_trend": Field(_CELL + _FEATURE),
    "cell_scatter": Field(_CELL + _MATRIX),
    "cell_cluster": Field(_CELL, np.int64),
    "cell_component": Field(_CELL, np.int64),
    "cell_mass": Field(_CELL, np.float32),
    "cell_handicap": Field(_CELL, np.float32),
    "cell_gate": Field(_CELL, np.float32),
    "cell_place": Field(_FEATURE + _CELL, np.float32),
    "feature_last": Field(_FEATURE),
    "feature_step": Field(_FEATURE),
    "feature_mode": Field(_FEATURE),
    "feature_lead": Field(_FEATURE),
    "feature_votes": Field(_FEATURE),
    "metric_origin": Field(_FEATURE),
    "metric_sharpness": Field(_FEATURE),
    "metric_whitener": Field(_MATRIX),
    "component_cluster": Field(_COMPONENT, np.int64),
    "component_log_peak": Field(_COMPONENT),
    "component_mass": Field(_COMPONENT),
    "component_doubt": Field(_COMPONENT),
    "component_mean": Field(_COMPONENT + _FEATURE),
    "component_whitener": Field(_COMPONENT + _MATRIX),
    "cluster_id": Field(_CLUSTER, np.int64),
    "cluster_motion": Field(_CLUSTER, np.int64),
    "cluster_heard": Field(_CLUSTER),
    "cluster_interval": Field(_CLUSTER),
    "cluster_centre": Field(_CLUSTER + _FEATURE),
    "cluster_sharpness": Field(_CLUSTER + _FEATURE),
    "cluster_lean": Field(_CLUSTER + _FEATURE),
    "cluster_swell": Field(_CLUSTER + _FEATURE),
    "cluster_velocity": Field(_CLUSTER + _FEATURE),
    "cluster_memory": Field(_CLUSTER + _FEATURE),
    "whole_mean": Field(_FEATURE),
    "whole_observed": Field(_FEATURE),
    "whole_scatter": Field(_MATRIX),
    "scores_settled": Field(("records", "bins")),
    "scores_recent": Field(("records", "bins")),
    "sample": Field(_FEATURE, is_scratch=True),
    "scored_sample": Field(_FEATURE, is_scratch=True),
    "gap": Field(_FEATURE, is_scratch=True),
    "image": Field(_FEATURE, is_scratch=True),
    "solved": Field(_FEATURE, is_scratch=True),
    "place": Field(_FEATURE, np.float32, is_scratch=True),
    "square": Field(_MATRIX, is_scratch=True),
    "cell_distance": Field(_CELL, np.float32, is_scratch=True),
    "component_distance": Field(_COMPONENT, is_scratch=True),
    "component_fit": Field(_COMPONENT, is_scratch=True),
}

# The block starts with a word for each number, and a word for each array's offset in bytes.
IS_FLOAT = dict.fromkeys(INTEGERS + SCRATCH_INTEGERS, False) | dict.fromkeys(FLOATS + SCRATCH_FLOATS, True)
WORDS = {name: index for index, name in enumerate((*IS_FLOAT, *FIELDS))}
_LENGTH_WORDS = {name: [WORDS[axis] for axis in field.axes] for name, field in FIELDS.items()}
CACHE_LINE = 64


def _number(name: str) -> property:
    index = WORDS[name]
    if IS_FLOAT[name]:
        return property(lambda self: self._floats[index], lambda self, x: self._floats.__setitem__(index, x))
    return property(lambda self: self._integers[index], lambda self, x: self._integers.__setitem__(index, x))


class State:
    """The block, with each name above as an attribute. `used(name)` is the part of an array in use."""

    def __init__(self, capacity: int, room: int, diagonal: bool) -> None:
        lengths = dict(
            zip(AXES, (capacity, room, 1 if diagonal else room, FAMILIAR + 1, SCORE_BINS), strict=True)
        )
        layout, end = {}, 8 * len(WORDS)
        for name, field in FIELDS.items():
            shape = tuple(lengths[CAPACITY_OF[axis]] for axis in field.axes)
            start = end + -end % CACHE_LINE
            layout[name], end = (start, shape), start + math.prod(shape) * np.dtype(field.dtype).itemsize
        # The system commits zeroed pages only when they are touched, so spare capacity is nearly free.
        memory = np.zeros(end + CACHE_LINE, np.uint8)
        block = memory[-memory.ctypes.data % CACHE_LINE :]
        self.address = block.ctypes.data
        self._integers = block[: 8 * len(WORDS)].view(np.int64).data
        self._floats = block[: 8 * len(WORDS)].view(np.float64).data
        for name, length in lengths.items():
            setattr(self, name, length)
        for name, (start, shape) in layout.items():
            self._integers[WORDS[name]] = start
            setattr(self, name, np.ndarray(shape, FIELDS[name].dtype, block, start))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def used(self, name: str) -> np.ndarray:
        array, words, lengths = getattr(self, name), _LENGTH_WORDS[name], self._integers
        if len(words) == 1 or (lengths[words[-1]] == self.room and words[-1] == WORDS["d"]):
            return array[: lengths[words[0]]]
        return array[tuple([slice(lengths[word]) for word in words])]

    def put(self, name: str, values: np.ndarray | float) -> None:
        """Fill the part in use. A matrix may be given flat or, if it is diagonal, as its diagonal."""
        target = self.used(name)
        target[...] = values.reshape(target.shape) if isinstance(values, np.ndarray) else values

    def numbers(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in (*INTEGERS, *FLOATS)}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: self.used(name) for name, field in FIELDS.items() if not field.is_scratch}

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs a block, and so an address, of its own.
        return assemble, (self.numbers(), {name: array.copy() for name, array in self.arrays().items()})


for _name in (*INTEGERS, *FLOATS):
    setattr(State, _name, _number(_name))


def assemble(numbers: dict[str, Any], arrays: dict[str, np.ndarray]) -> State:
    """The state that gave these `numbers()` and `arrays()`."""
    state = State(numbers["capacity"], numbers["room"], numbers["rows"] == 1)
    for name, value in numbers.items():
        if name not in AXES:
            setattr(state, name, value)
    for name, array in arrays.items():
        state.used(name)[...] = array
    return state
