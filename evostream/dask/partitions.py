"""Learning from a Dask data frame or array, and answering for one."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed, delayed

from evostream.dask.strings import Spellings, category_spellings, with_objects
from evostream.dask.workers import warn_if_no_workers
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.detector import MultivariateGaussianAnomaly, clusterer_of
from evostream.models.protocol import BLANK, Batch
from evostream.models.tables import Columns

Model = TypeVar("Model", EvolvingGaussianClusterer, MultivariateGaussianAnomaly)

# Every merge compresses cells, so a shallow tree loses least. This many default models are as many
# cells as one merge compares at once, so a wider one would gain nothing and leave workers idle.
FAN_IN = 8


def learn(
    model: Model, collection: Any, *, w: Any = None, t: Any = None, previous: Model | None = None
) -> Model:
    """A new model that knows what `model` does, and every row of the collection.

    Each partition is learned in order by a model of its own, and these are merged. The result depends on
    the partitions, but not on the workers. It runs at once, on Dask's current scheduler.

    Parameters
    ----------
    model
        A clusterer or a detector, which gives the settings. It is left as it is.
    collection
        A Dask data frame whose other columns are all features, or a 2-D Dask array.
    w, t
        Weights and time stamps: a column's name for a data frame, and a 1-D array for an array.
    previous
        An earlier result, whose cluster ids the new model keeps. What it had learned is not added.

    Examples
    --------
    >>> X = da.random.default_rng(0).normal(size=(400, 2), chunks=(100, 2))
    >>> learn(EvolvingGaussianClusterer(), X).n_samples
    400

    """
    clusterer = clusterer_of(model)
    if not getattr(model, "learn", True):
        raise ValueError("A detector with learn=False trains nothing. Give its clusterer, or set learn=True.")
    if previous is not None and type(previous) is not type(model):
        raise TypeError(f"previous must be a {type(model).__name__} too, not {type(previous).__name__}.")
    # Partitions start empty, or what the model already knows would count once for each of them.
    blank = _shipped(model.clone())
    if isinstance(collection, dd.DataFrame):
        _require_columns(collection, w=w, t=t)
        spellings = delayed(category_spellings(model, collection), traverse=False)
        parts = [delayed(_learn_frame)(blank, spellings, frame, w, t) for frame in collection.to_delayed()]
    else:
        array = _by_rows(collection)
        names = delayed(_column_names(clusterer, array.shape[1]), traverse=False)
        blocks = array.to_delayed().ravel(), _beside(array, "w", w), _beside(array, "t", t)
        parts = [delayed(_learn_block)(blank, names, *block) for block in zip(*blocks, strict=True)]
    warn_if_no_workers()
    return _merge(copy.deepcopy(model), merge_tree(parts).compute(), previous=previous)


def merge_tree(models: Sequence[Any], previous: Any = None) -> Delayed:
    """The lazy merge of delayed models or futures, in a tree that depends only on their order.

    Parameters
    ----------
    models
        Clusterers or detectors, each delayed or a future.
    previous
        The last round's merged model, whose cluster ids the result keeps.

    Examples
    --------
    >>> def site(rows):
    ...     model = EvolvingGaussianClusterer()
    ...     model.learn_many(rows)
    ...     return model
    >>> merge_tree([delayed(site)(rows) for rows in np.arange(60.0).reshape(3, 20, 1)]).compute().n_samples
    60

    """
    if not len(models):
        raise ValueError("There are no models to merge. Give at least one.")
    level = list(models)
    while len(level) > FAN_IN:
        level = [delayed(_merge)(*level[start : start + FAN_IN]) for start in range(0, len(level), FAN_IN)]
    return delayed(_merge)(*level, previous=previous)


def apply(model: EvolvingGaussianClusterer | MultivariateGaussianAnomaly, collection: Any) -> Any:
    """Each row's `cluster` and, for a detector, its `score` and `anomaly`, lazily. Nothing is learned.

    A data frame gives a data frame with the same index, and its columns that are not features are
    ignored. An array gives a structured 1-D array. The answers are those of the model as it is now.

    Parameters
    ----------
    model
        A clusterer or a detector that has learned.
    collection
        A Dask data frame or 2-D array.

    Examples
    --------
    >>> X = da.random.default_rng(0).normal(size=(400, 2), chunks=(100, 2))
    >>> apply(learn(EvolvingGaussianClusterer(), X), X)["cluster"].compute().shape
    (400,)

    """
    clusterer = clusterer_of(model)
    if not clusterer.n_samples:
        raise ValueError(
            "The model has learned nothing, so it has no answers. "
            "learn() leaves its argument as it is: use model = learn(model, collection)."
        )
    reader, dtype = _shipped(model), _dtype_of(model)
    if not isinstance(collection, dd.DataFrame):
        array = _by_rows(collection)
        _column_names(clusterer, array.shape[1])  # refuses a wrong width now, and not on a worker
        return array.map_blocks(_answer_block, reader, drop_axis=1, meta=np.empty(0, dtype))
    known = [*model.features, *(model.categorical or ())]
    if not (features := [name for name in collection.columns if name in known]):
        raise ValueError(
            f"The data frame has none of the model's features, such as {known[0]!r}. "
            "Name its columns as they were named for learning."
        )
    meta = pd.DataFrame(np.empty(0, dtype), index=collection._meta.index)
    spellings = delayed(category_spellings(model, collection), traverse=False)
    return collection[features].map_partitions(_answer_frame, reader, spellings, meta=meta)


def _shipped(model: object) -> Delayed:
    """As bytes, so that each task has its own copy: even answering writes to a model's scratch space."""
    return delayed(pickle.dumps(model), traverse=False)


def _require_columns(frame: dd.DataFrame, **roles: Any) -> None:
    for role, name in roles.items():
        if name is not None and not (isinstance(name, Hashable) and name in frame.columns):
            given = repr(name) if isinstance(name, str | int) else f"a {type(name).__name__}"
            raise ValueError(
                f"{role} must name a column of the data frame, but it is {given}. "
                f"The columns are {list(frame.columns)!r:.200}."
            )


def _by_rows(collection: Any) -> da.Array:
    if not isinstance(collection, da.Array):
        raise TypeError(
            f"The collection must be a Dask data frame or array, not {type(collection).__name__}. "
            "Use dask.dataframe.from_pandas or dask.array.from_array, or the model's own _many methods."
        )
    if collection.ndim != 2:
        raise ValueError(
            f"The array must be 2-D with a row for each sample, not of shape {collection.shape}. "
            "Use X[:, None] for one feature."
        )
    if np.isnan(collection.shape[1]):
        raise ValueError("The array's number of columns is unknown. Call its compute_chunk_sizes() first.")
    return collection.rechunk({1: -1})


def _column_names(clusterer: EvolvingGaussianClusterer, width: int) -> tuple[Hashable, ...]:
    """What the model calls an array's columns, which a blank one would only number."""
    names = tuple(clusterer.as_columns(np.empty((0, width))).names)
    return names if len(names) == width else tuple(range(width))  # the column at time_key is no feature


def _beside(array: da.Array, role: str, values: Any) -> Sequence[Any]:
    """One value for each row, in the array's blocks."""
    if values is None:
        return [None] * array.numblocks[0]
    column = da.asarray(values)
    if column.ndim == 1 and np.isnan([array.shape[0], column.shape[0]]).any():
        # Blocks of unknown length cannot be cut anew. If they do not pair up, learn_many says so.
        if column.numblocks[0] == array.numblocks[0]:
            return column.to_delayed()
        raise ValueError(f"{role} and the array have other chunks. Call compute_chunk_sizes() on both.")
    if column.shape != array.shape[:1]:
        raise ValueError(
            f"{role} must be a 1-D array with a value for each of the {array.shape[0]} rows, "
            f"not of shape {column.shape}."
        )
    return column.rechunk((array.chunks[0],)).to_delayed()


def _learn_frame(
    blank: bytes, spellings: Spellings, frame: pd.DataFrame, w: Hashable | None, t: Hashable | None
) -> Any:
    model = pickle.loads(blank)
    if len(frame):
        frame = with_objects(frame, spellings)
        features = frame.drop(columns=[name for name in (w, t) if name is not None])
        model.process(Batch(features, *(None if name is None else frame[name] for name in (t, w))), want=())
    return model


def _learn_block(blank: bytes, names: tuple[Hashable, ...], block: np.ndarray, w: Any, t: Any) -> Any:
    model = pickle.loads(blank)
    if len(block):
        model.process(Batch(Columns(names, block), t, w), want=())
    return model


def _merge(*models: Any, previous: Any = None) -> Any:
    first, *others = [model for model in models if model.n_samples] or models[:1]
    return first.merge(*others, previous=previous) if others or previous is not None else first


def _dtype_of(model: Any) -> np.dtype:
    return np.dtype([(name, BLANK[name].dtype) for name in model.answers])


def _answer_block(block: Any, reader: bytes) -> np.ndarray:
    model = pickle.loads(reader)
    answers = np.empty(len(block), _dtype_of(model))
    for name, values in model.process(Batch(block), learn=False).columns.items():
        answers[name] = values
    return answers


def _answer_frame(frame: pd.DataFrame, reader: bytes, spellings: Spellings) -> pd.DataFrame:
    return pd.DataFrame(_answer_block(with_objects(frame, spellings), reader), index=frame.index)
