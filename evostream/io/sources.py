"""The data that a config names, as a table: a file, a River data set or a generator."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import pyarrow as pa

from evostream.generators import Block, Generator
from evostream.io.config import Config
from evostream.io.errors import InputError, UsageError, suggestion
from evostream.io.options import TableOptions
from evostream.io.parquet import arrow_table
from evostream.io.reading import open_table
from evostream.io.records import Record, as_text, batches_of, flattened
from evostream.io.table import TableStream

RIVER_TARGET = "target"


@contextmanager
def open_source(config: Config) -> Iterator[tuple[TableStream, TableOptions]]:
    """The table, and the config's options for it with the source's own labels filled in."""
    if config.file is not None:
        with open_table(config.file, config.data) as table:
            yield table, config.data
    elif config.generator is not None:
        labels = {"cluster_label": "true_cluster", "anomaly_label": "true_anomaly"}
        yield _generated(config.generator), config.data.model_copy(update=labels)
    elif config.data.river is not None:
        yield _from_river(config.data.river, config)
    else:
        raise UsageError(f"{config.path} names no data. Under [data], set one of file, river and generator.")


def _generated(generator: Generator) -> TableStream:
    features = dict.fromkeys(generator.names, pa.float64())
    schema = pa.schema(features | {"true_cluster": pa.int64(), "true_anomaly": pa.bool_()})

    def batch(block: Block) -> pa.RecordBatch:
        clusters = pa.array(block.cluster, mask=block.anomaly)
        return pa.record_batch([*block.values.T, clusters, block.anomaly], schema=schema)

    return arrow_table(type(generator).__name__, schema, map(batch, generator.blocks()), generator.samples)


def _from_river(name: str, config: Config) -> tuple[TableStream, TableOptions]:
    from river import datasets  # slow to import, and only some configs need it

    names = [name for name in datasets.__all__ if isinstance(getattr(datasets, name), type)]
    if name not in names:
        raise UsageError(
            f"{config.path}: [data] river: there is no data set {name!r}. {suggestion(name, names)}"
        )
    dataset = getattr(datasets, name)()
    rows_read = 0

    def records() -> Iterator[Record]:
        nonlocal rows_read
        try:
            if not getattr(dataset, "is_downloaded", True):
                with redirect_stdout(sys.stderr):
                    dataset.download()
            for rows_read, (features, target, *_) in enumerate(dataset, 1):
                yield Record(rows_read, flattened(features) | {RIVER_TARGET: as_text(target)})
        except OSError as error:
            raise InputError(
                f"River could not fetch {name} ({error}). Try a bundled set, such as Shuttle."
            ) from None

    table = TableStream(name, "parquet", batches_of(records(), name))
    if dataset.n_samples:
        table.share_read = lambda: rows_read / dataset.n_samples
    options = config.data
    if RIVER_TARGET in (options.cluster_label, options.anomaly_label, *options.ignore):
        return table, options
    role = {datasets.base.BINARY_CLF: "anomaly_label", datasets.base.MULTI_CLF: "cluster_label"}.get(
        dataset.task
    )
    if role is None or getattr(options, role) is not None:
        return table, options.model_copy(update={"ignore": [*options.ignore, RIVER_TARGET]})
    return table, options.model_copy(update={role: RIVER_TARGET})
