"""The data that a config names, as a source: a file, a River data set or a generator."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from typing import Any

import pyarrow as pa

from evostream.generators import Block, Generator
from evostream.io.config import Config
from evostream.io.errors import InputError, UsageError, suggestion
from evostream.io.formats.parquet import read_batches
from evostream.io.formats.records import read_dicts
from evostream.io.inputs import Input, file_input
from evostream.io.options import TableOptions
from evostream.io.rows import Table
from evostream.io.table_source import TableSource

RIVER_TARGET = "target"


def config_source(config: Config, strict: bool = False, in_time_order: bool = False) -> TableSource:
    """Its options are the config's, with the data's own labels filled in."""
    if config.file is not None:
        return TableSource([file_input(config.file)], config.data, strict, in_time_order)
    if config.generator is not None:
        table = _generated(config.generator)
        labels: dict[str, Any] = {"cluster_label": "true_cluster", "anomaly_label": "true_anomaly"}
    elif config.data.river is not None:
        table, labels = _from_river(config.data.river, config)
    else:
        raise UsageError(f"{config.path} names no data. Under [data], set one of file, river and generator.")
    once = Input(table.name, lambda options: nullcontext(table), is_pipe=True)
    return TableSource([once], config.data.model_copy(update=labels), strict)


def _generated(generator: Generator) -> Table:
    features = dict.fromkeys(generator.names, pa.float64())
    schema = pa.schema(features | {"true_cluster": pa.int64(), "true_anomaly": pa.bool_()})

    def batch(block: Block) -> pa.RecordBatch:
        clusters = pa.array(block.cluster, mask=block.anomaly)
        return pa.record_batch([*block.values.T, clusters, block.anomaly], schema=schema)

    return read_batches(map(batch, generator.blocks()), type(generator).__name__, schema, generator.samples)


def _from_river(name: str, config: Config) -> tuple[Table, dict[str, Any]]:
    from river import datasets  # slow to import, and only some configs need it

    names = [name for name in datasets.__all__ if isinstance(getattr(datasets, name), type)]
    if name not in names:
        raise UsageError(
            f"{config.path}: [data] river: there is no data set {name!r}. {suggestion(name, names)}"
        )
    dataset = getattr(datasets, name)()
    rows_read = 0

    def rows() -> Iterator[dict[Any, Any]]:
        nonlocal rows_read
        try:
            if not getattr(dataset, "is_downloaded", True):
                with redirect_stdout(sys.stderr):
                    dataset.download()
            for rows_read, (features, target, *_) in enumerate(dataset, 1):  # noqa: B007
                yield {**features, RIVER_TARGET: target}
        except OSError as error:
            raise InputError(
                f"River could not fetch {name} ({error}). Try a bundled set, such as Shuttle."
            ) from None

    options: TableOptions = config.data
    table = read_dicts([rows()], name, options)
    table.share_read = lambda: rows_read / dataset.n_samples if dataset.n_samples else None
    if RIVER_TARGET in (options.cluster_label, options.anomaly_label, *options.ignore):
        return table, {}
    roles = {datasets.base.BINARY_CLF: "anomaly_label", datasets.base.MULTI_CLF: "cluster_label"}
    if (role := roles.get(dataset.task)) is None or getattr(options, role) is not None:
        return table, {"ignore": [*options.ignore, RIVER_TARGET]}
    return table, {role: RIVER_TARGET}
