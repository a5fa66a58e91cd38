"""What a monitor stores in a model file, beside its clusterer."""

from __future__ import annotations

from collections.abc import Hashable
from datetime import datetime
from typing import Any

import numpy as np

from evostream.models.clock import DATES, NUMBERS, UNSTAMPED, read_stamp
from evostream.models.features import Features
from evostream.models.model_file import Contents, decoded, decoded_all, encoded, encoded_all, encoded_key
from evostream.models.monitor_answers import Band, Incident
from evostream.models.monitor_stream import Clock, Stream, width_of
from evostream.monitor.making import blank_watch
from evostream.monitor.rarity import Tally
from evostream.monitor.state import Watch
from evostream.packing import assemble, leaves

FOLDER = "monitor/"


def contents_of(stream: Stream) -> Contents:
    """With copies of the arrays."""
    values = {} if stream.watch is None else dict(leaves(stream.watch))
    arrays = {path: value.copy() for path, value in values.items() if isinstance(value, np.ndarray)}
    header = {
        "features": [encoded_key(name) for name in stream.features.names],
        "slots": stream.features.order.tolist(),
        "tallies": [[tally.rows, list(tally.counts.items())] for tally in stream.tallies],
        "clock": list(stream.clock),
        "incidents": [_encoded_incident(incident) for incident in stream.incidents()],
        "numbers": encoded_all({path: value for path, value in values.items() if path not in arrays}),
    }
    return Contents(header, {FOLDER + path: array for path, array in arrays.items()})


def stream_in(contents: Contents, categorical: tuple[Hashable, ...]) -> Stream:
    """A field that the file lacks starts afresh, so that later releases may add some."""
    header, stream = contents.header, Stream()
    names, stream.clock = tuple(map(decoded, header["features"])), Clock(*header["clock"])
    if sorted(header["slots"]) != list(range(len(set(names)))):
        raise ValueError("its features do not match its arrays")
    if stream.clock.kind not in (UNSTAMPED, NUMBERS, DATES):
        raise ValueError("its clock is unknown")
    stream.features = Features(names, header["slots"], categorical)
    stream.tallies = [Tally(rows, dict(counts)) for rows, counts in header["tallies"]]
    if len(stream.tallies) != len(categorical):
        raise ValueError("its categories do not match its arguments")
    stream.listed = tuple(_decoded_incident(fields, stream.clock) for fields in header["incidents"])
    if names or header["numbers"]:
        saved = decoded_all(header["numbers"])
        saved |= {
            name.removeprefix(FOLDER): a for name, a in contents.arrays.items() if name.startswith(FOLDER)
        }
        blank = blank_watch(width_of(stream.features), saved["seasons.period"].tolist(), 1.0)
        stream.watch = assemble(Watch, dict(leaves(blank)) | saved)
        if stream.watch.length("features") != width_of(stream.features):
            raise ValueError("its features do not match its arrays")
    return stream


def _encoded_incident(incident: Incident) -> dict[str, Any]:
    blamed = [
        [encoded_key(name), *map(encoded, (share, incident.seen[name], *incident.expected[name]))]
        for name, share in incident.reasons.items()
    ]
    start, end = (
        read_stamp(stamp)[1] if isinstance(stamp, datetime | np.datetime64) else stamp
        for stamp in (incident.start, incident.end)
    )
    plain = {name: getattr(incident, name) for name in ("id", "peak", "kind", "accepted")}
    return plain | {"start": start, "end": end, "blamed": blamed}


def _decoded_incident(fields: dict[str, Any], clock: Clock) -> Incident:
    blamed = decoded(fields["blamed"])
    return Incident(
        id=int(fields["id"]),
        start=clock.stamp(fields["start"]),
        end=None if fields["end"] is None else clock.stamp(fields["end"]),
        peak=fields["peak"],
        kind=fields["kind"],
        reasons={name: share for name, share, *_ in blamed},
        accepted=fields["accepted"],
        seen={name: value for name, _, value, *_ in blamed},
        expected={name: Band(*band) for name, _, _, *band in blamed},
    )
