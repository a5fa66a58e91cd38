"""`process`, and the kinds of table that reach the models through it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from evostream.models.protocol import BLANK, Batch

from .support import NAMES, blobs, dicts, knowledge, taught

X = blobs()[0]
ZONES = ["east", "west", "east"] * 300


def test_the_columns_are_those_that_the_model_announces(model):
    result = model.process(Batch(X))
    assert tuple(result.columns) == model.answers
    assert all(values.dtype == BLANK[name].dtype for name, values in result.columns.items())
    assert model.process(Batch(X), want=()).columns == {}
    assert model.n_samples == 2 * len(X)


def test_answering_without_learning_changes_nothing(model):
    model.learn_many(X)
    twin = model.clone(include_attributes=True)
    model.process(Batch(X + 5), learn=False, want=(*model.answers, "reasons"))
    for one in (model, twin):
        one.learn_many(X)
    assert knowledge(model) == knowledge(twin)


def test_each_event_comes_once(model):
    events = [event for part in np.array_split(X, 40) for _, event in model.process(Batch(part)).events]
    assert events == model.clusterer.events
    assert len(events) > 1


def test_a_table_with_no_known_column_is_refused(model):
    model.learn_many(X)
    with pytest.raises(ValueError, match="knows none of the table's columns, such as 'a'"):
        model.process(Batch(Columns(NAMES, X)), learn=False)
    assert model.process(Batch(Columns([0, "b", "c"], X)), learn=False).columns["cluster"].min() >= 0


def test_labels_are_not_taken_for_weights(model):
    with pytest.raises(TypeError, match="positional"):
        model.learn_many(X, np.ones(len(X)))
    with pytest.raises(TypeError, match="positional"):
        model.learn_one({"a": 1.0}, 1)


@pytest.mark.parametrize("absent", ["missing", "zero"])
def test_a_list_of_dicts_is_a_table(absent):
    samples = [
        x | {"zone": zone, "at": row} for row, (x, zone) in enumerate(zip(dicts(X), ZONES, strict=True))
    ]
    for x in samples[5::7]:
        del x["b"], x["zone"]
    many = EvolvingGaussianClusterer(absent=absent, categorical=["zone"], time_key="at", half_life=500)
    one = taught(many.clone(), samples)
    many.learn_many(samples)
    assert knowledge(many) == knowledge(one)
    assert many.predict_many(samples).tolist() == list(map(one.predict_one, samples))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"ms": X[:, 0], "zone": pd.Categorical(ZONES)}),
        pl.DataFrame({"ms": X[:, 0], "zone": pl.Series(ZONES, dtype=pl.Categorical)}),
        pl.DataFrame({"ms": X[:, 0], "zone": pl.Series(ZONES, dtype=pl.Enum(["east", "west"]))}),
        pa.table({"ms": X[:, 0], "zone": pa.array(ZONES).dictionary_encode()}),
    ],
)
def test_categorical_columns_need_no_naming(model, frame, tmp_path):
    named = EvolvingGaussianClusterer(categorical=["zone"])
    named = named if model is model.clusterer else MultivariateGaussianAnomaly(named)
    assert model.process(Batch(frame), learn=False).columns["cluster"].max() == -1
    with pytest.raises(ValueError, match="weight"):
        model.learn_many(frame, w=-1)
    assert model.categorical is None
    for one in (model, named):
        one.learn_many(frame)
    assert knowledge(model) == knowledge(named)
    model.save(tmp_path / "model.evo")
    assert load(tmp_path / "model.evo").categorical == ["zone"]
