"""What a monitor stores beside its clusterer: promised fields, and a cache that only its own release reads.

`docs/monitor.md` lists the promised fields. A release with other internals builds its state from those.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from evostream.models.clock import DATES, NUMBERS, UNSTAMPED
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.features import Features
from evostream.models.monitor_modes import REVISED_EVERY, Modes
from evostream.models.monitor_stream import ROW_SECONDS, Clock, Stream
from evostream.monitor import promised
from evostream.monitor.incidents import Entry, Part, symptom_of
from evostream.monitor.rarity import Tally
from evostream.store import DAMAGE, Record, decoded, encoded, encoded_key

FOLDER, CACHE = "monitor/", "monitor/cache"


def record_of(arguments: dict[str, Any], stream: Stream, modes: Modes) -> Record:
    """That of the clusterer of its modes, once it has one, with the monitor's own beside it."""
    (header, arrays), own = modes.record(), _record_of_stream(stream)
    header |= {
        "kind": "monitor",
        "monitor": {name: _encoded_argument(value) for name, value in arguments.items()},
        "stream": own.header | {"mode_rows": modes.n_rows},
    }
    return Record(header, arrays | own.arrays | {FOLDER + "mode_sample": modes.sample})


def _encoded_argument(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {"each": [[encoded_key(feature), encoded(own)] for feature, own in value.items()]}
    return list(map(encoded, value)) if isinstance(value, list | tuple) else encoded(value)


def arguments_in(record: Record) -> dict[str, Any]:
    saved = record.header["monitor"]
    if record.version < 3:
        saved = saved | {"categorical": record.header["clusterer"]["categorical"]}
    found = {
        name: dict(decoded(value["each"])) if isinstance(value, dict) and "each" in value else decoded(value)
        for name, value in saved.items()
    }
    return found | {"categorical": None if found["categorical"] is None else list(found["categorical"])}


def restore(stream: Stream, modes: Modes, record: Record) -> None:
    """Give the parts of a new monitor, made with the saved arguments, all that the saved one had learned."""
    _restore_stream(stream, record)
    if "clusterer" in record.header:
        clusterer = EvolvingGaussianClusterer._from_record(record)
        if record.version < 3:
            clusterer = clusterer.clone({"merge_every": REVISED_EVERY}, include_attributes=True)
        modes.store(clusterer, stream.features.names)
    if record.version >= 3:
        modes.n_rows, modes.sample = (
            int(record.header["stream"]["mode_rows"]),
            record.arrays[FOLDER + "mode_sample"],
        )
        if modes.sample.ndim != 2 or modes.sample.shape[1] > len(stream.features.names):
            raise ValueError("its features do not match its arrays")


def _record_of_stream(stream: Stream) -> Record:
    """With copies of the arrays."""
    watch, incidents, names = stream.watch, stream.incidents, stream.names
    numbers, arrays = promised.fields_of(watch)
    header = {
        "features": [encoded_key(name) for name in stream.features.names],
        "slots": stream.features.order.tolist(),
        "tallies": [[tally.rows, list(tally.counts.items())] for tally in stream.tallies],
        "clock": list(stream.clock),
        "numbers": {name: encoded(value) for name, value in numbers.items()},
        "incidents": [_encoded_entry(incidents.so_far(entry, watch, names)) for entry in incidents.entries],
        "next_id": incidents.next_id,
        "verdicts": [
            [id, is_real, _encoded_parts(parts)] for id, (is_real, parts) in incidents.verdicts.items()
        ],
        "cache": {
            "layout": watch.layout(),
            "ended": [_encoded_parts(entry.parts) for entry in incidents.open_ones()],
        },
    }
    return Record(
        header, {FOLDER + name: array for name, array in arrays.items()} | {CACHE: watch.as_bytes()}
    )


def _restore_stream(stream: Stream, record: Record) -> None:
    header, incidents = record.header["stream"], stream.incidents
    names, clock = tuple(map(decoded, header["features"])), Clock(*header["clock"])
    if sorted(header["slots"]) != list(range(len(set(names)))):
        raise ValueError("its features do not match its arrays")
    if clock.kind not in (UNSTAMPED, NUMBERS, DATES):
        raise ValueError("its clock is unknown")
    if len(header["tallies"]) != len(stream.tallies):
        raise ValueError("its categories do not match its arguments")
    stream.tallies = [Tally(rows, dict(counts)) for rows, counts in header["tallies"]]
    stream.features = Features(names, header["slots"], stream.features.categorical)
    stream.admit((), clock)
    arrays = {
        name.removeprefix(FOLDER): array for name, array in record.arrays.items() if name.startswith(FOLDER)
    }
    numbers = {name: decoded(value) for name, value in header["numbers"].items()}
    if record.version < 3:
        if not numbers:
            return
        incidents.entries = [_entry_of_version_2(fields, stream) for fields in header["incidents"]]
        incidents.next_id = incidents.entries[-1].id + 1 if incidents.entries else 0
        numbers, arrays = _promised_by_version_2(numbers, arrays, stream)
    else:
        incidents.entries, incidents.next_id = (
            list(map(_decoded_entry, header["incidents"])),
            int(header["next_id"]),
        )
        incidents.verdicts = {
            id: (is_real, _decoded_parts(parts)) for id, is_real, parts in header["verdicts"]
        }
    for entry in incidents.open_ones():
        if not set(entry.active) <= set(stream.names).intersection(entry.parts):
            raise ValueError("its incidents do not match its features")
        incidents.categories |= {
            name: entry.parts[name].seen for name in entry.active if name in stream.features.columns
        }
    with suppress(*DAMAGE):  # then the cache is another release's, or is damaged
        ended = dict(
            zip(
                (entry.id for entry in incidents.open_ones()),
                map(_decoded_parts, header["cache"]["ended"]),
                strict=True,
            )
        )
        stream.watch = stream.watch.from_bytes(arrays["cache"], header["cache"]["layout"])
        for entry in incidents.open_ones():
            entry.parts = ended[entry.id]
        return
    promised.rebuild(stream.watch, numbers, arrays)
    incidents.resume(stream.watch, stream.names)


def _encoded_parts(parts: Mapping[Hashable, Part]) -> list[dict[str, Any]]:
    return [
        {name: encoded(value) for name, value in part._asdict().items() if name not in ("band", "symptom")}
        | {
            "feature": encoded_key(feature),
            "band": list(map(encoded, part.band)),
            "is_low": part.symptom == 1,
        }
        for feature, part in parts.items()
    ]


def _decoded_parts(saved: list[dict[str, Any]]) -> dict[Hashable, Part]:
    parts = {}
    for fields in saved:
        own = {name: decoded(fields[name]) for name in Part._fields if name != "symptom"}
        parts[decoded(fields["feature"])] = Part(**own, symptom=symptom_of(own["kind"], fields["is_low"]))
    return parts


_PLAIN = [field.name for field in dataclasses.fields(Entry) if field.name not in ("active", "parts")]


def _encoded_entry(entry: Entry) -> dict[str, Any]:
    plain = {name: encoded(getattr(entry, name)) for name in _PLAIN}
    return plain | {"active": list(map(encoded_key, entry.active)), "parts": _encoded_parts(entry.parts)}


def _decoded_entry(fields: dict[str, Any]) -> Entry:
    plain = {name: decoded(fields[name]) for name in _PLAIN}
    return Entry(**plain, active=list(decoded(fields["active"])), parts=_decoded_parts(fields["parts"]))


def _entry_of_version_2(fields: dict[str, Any], stream: Stream) -> Entry:
    start, end, kind, parts = fields["start"], fields["end"], fields["kind"], {}
    began, ended = stream.clock.seconds(np.array([start, start if end is None else end], float)).tolist()
    for name, share, seen, *band in decoded(fields["blamed"]):
        gap = 0.0 if name in stream.features.columns or not math.isfinite(seen - band[1]) else seen - band[1]
        parts[name] = Part(
            kind, symptom_of(kind, gap < 0), share, abs(gap) or 1.0, ended - began, seen, tuple(band), False
        )
    return Entry(
        *(
            int(fields["id"]),
            start,
            start,
            began,
            -math.inf if end is None else end,
            fields["peak"],
            fields["accepted"],
        ),
        is_open=end is None,
        active=list(parts) if end is None else [],
        parts=parts,
    )


def _promised_by_version_2(
    numbers: dict[str, Any], arrays: dict[str, np.ndarray], stream: Stream
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """It saved its internals. Each profile held what the shorter ones left, and stamps were seconds."""
    d, stamp = len(stream.features.names), numbers["readings.time"]
    time = stream.clock.seconds(np.array([stamp], float)).item()
    seconds = (
        time / stamp if stamp else ROW_SECONDS if stream.clock.kind == UNSTAMPED else 1.0
    )  # in a unit of stamp

    def own(name: str) -> np.ndarray:
        return arrays[name][..., :d]

    chosen, periods, every = own("seasons.chosen"), arrays["seasons.period"], np.arange(d)
    per_rate = np.where(own("readings.is_counter") & (stream.clock.kind != UNSTAMPED), 1 / seconds, 1.0)
    mean, variance = (arrays[name].reshape(-1, 6)[:d, 0] for name in ("normal.mean", "normal.variance"))
    tables = np.split(own("seasons.profile"), np.cumsum(arrays["seasons.n_slots"])[:-1])[: len(periods)]
    level = own("seasons.level")[chosen, every] + own("normal.drift")
    profiles = np.full((d, len(periods), promised.POINTS), np.nan)
    for c, period in enumerate(periods if seconds == 1 else ()):  # other stamps gave no real seasons
        times = (np.arange(promised.POINTS) + 0.5) / promised.POINTS * period
        parts = [
            table[(times % own / own * len(table)).astype(int)]
            for table, own in zip(tables, periods, strict=True)
        ]
        profiles[:, c] = (parts[0] + np.nansum(parts[1 : c + 1], axis=0) + level * (chosen > 0)).T
    found = {
        "usual": np.where(own("normal.count") > 0, np.where(chosen > 0, mean, level), np.nan) * per_rate,
        "deviation": np.sqrt(variance) * per_rate,
        "error": np.sqrt(np.maximum(own("normal.above"), own("normal.below"))) * per_rate,
        "last": own("readings.last"),
        "last_time": own("readings.last_time") * seconds,
        "is_counter": own("readings.is_counter"),
        "is_signed": own("readings.is_signed"),
        "periods": np.tile(periods, (d, 1)),
        "profiles": profiles * per_rate[:, None, None],
        "weights": (chosen[:, None] > np.arange(len(periods))) * float(seconds == 1),
    }
    columns = len(stream.tallies)
    padded = {
        name: np.concatenate([np.full((columns, *array.shape[1:]), np.nan), array])
        for name, array in found.items()
    }
    counts = {name: numbers[name] for name in ("n_rows", "n_samples")}
    return counts | {"time": time, "stamp": stamp, "step": numbers["readings.step"] * seconds}, padded
