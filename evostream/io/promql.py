"""Range queries to Prometheus, or to a server with the same API, and the series that come back."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evostream.io.errors import listed
from evostream.io.http import Server, ServerError

# The key of a series that has no labels, as `sum(...)` gives.
NO_LABELS = "all"

_PLAIN = r'[^\s,="\\]+'
# No string can hold this, since its quotes would be escaped.
_POINTS = re.compile(rb'"values"\s*:\s*\[\s*(\[[^{}:]*\])\s*\]')
_LABEL = re.compile(rf'({_PLAIN}|"(?:[^"\\]|\\.)*")=({_PLAIN}|"(?:[^"\\]|\\.)*")')


class QueryError(ServerError):
    """The server is there, but this query has no answer that can be used. A shorter range may have one."""


class Series(NamedTuple):
    """The answer to one query."""

    keys: list[str]
    places: np.ndarray  # for each point, of its key among `keys`
    stamps: np.ndarray  # in milliseconds
    values: np.ndarray
    warnings: list[str]
    is_partial: bool


NO_SERIES = Series([], np.empty(0, int), np.empty(0, int), np.empty(0), [], False)


def key_of(labels: Mapping[str, str]) -> str:
    """
    >>> key_of({"__name__": "up", "job": "a, b", "instance": "web1:80"})
    'instance=web1:80,job="a, b"'
    """

    def shown(text: str) -> str:
        return text if re.fullmatch(_PLAIN, text) else json.dumps(text, ensure_ascii=False)

    pairs = (f"{shown(name)}={shown(value)}" for name, value in sorted(labels.items()) if name != "__name__")
    return ",".join(pairs) or NO_LABELS


def labels_of(key: str) -> dict[str, str]:
    def read(text: str) -> str:
        return str(json.loads(text)) if text.startswith('"') else text

    return {read(name): read(value) for name, value in _LABEL.findall(key)}


def query_range(server: Server, query: str, stamps: range, max_series: int) -> Series:
    """`stamps` are in milliseconds."""
    fields = {
        "query": query,
        "start": _seconds(stamps[0]),
        "end": _seconds(stamps[-1]),
        "step": _seconds(stamps.step),
        "limit": max_series + 1,
        # Otherwise VictoriaMetrics moves the stamps of a long range, to suit its cache.
        "nocache": 1,
    }
    try:
        reply = server.post("/api/v1/query_range", urlencode(fields), "application/x-www-form-urlencoded")
    except ServerError as error:
        is_too_slow = error.status in (503, 504) and re.search(
            "time.?out|timed out", str(error), re.IGNORECASE
        )
        raise (QueryError(str(error)) if error.status in (400, 422) or is_too_slow else error) from None
    try:
        return _series(decode(reply), max_series)
    except (ValueError, LookupError, TypeError, AttributeError):
        server.failures += 1
        raise ServerError(
            f"{server.name} did not answer as Prometheus does. Give the URL that comes before /api/v1."
        ) from None


def decode(reply: bytes) -> tuple[dict[str, Any], np.ndarray]:
    """The JSON with the number of points for each list of them, and all those as rows of a time and a value.

    Making Python objects of the points would take most of the time of a backfill.
    """
    lists: list[bytes] = []

    def count(match: re.Match[bytes]) -> bytes:
        lists.append(match[1])
        return b'"values":%d' % match[1].count(b"[")

    answer = json.loads(_POINTS.sub(count, reply))
    if answer["status"] != "success":
        raise QueryError(f"The server answered {answer.get('error')!r:.300}.")
    texts = pa.array([points.translate(None, b'[]" \t\r\n') for points in lists], pa.large_string())
    return answer, pc.split_pattern(texts, ",").flatten().cast(pa.float64()).to_numpy().reshape(-1, 2)


def _series(decoded: tuple[dict[str, Any], np.ndarray], max_series: int) -> Series:
    answer, points = decoded
    result = answer["data"]["result"]
    if len(result) > max_series:
        raise QueryError(
            f"It gives more than {max_series:,} series, and each needs a model of its own. "
            "Aggregate it, as sum by (instance) (...) does, or raise --max-series."
        )
    if any("histograms" in one for one in result):
        raise QueryError("It gives histograms. Turn them into numbers, as histogram_quantile() does.")
    keys = [key_of(one["metric"]) for one in result]
    if len(set(keys)) < len(keys):
        names = dict.fromkeys(one["metric"].get("__name__") for one in result)
        raise QueryError(f"It gives {listed(names)} under the same labels. Give each a query of its own.")
    places = np.repeat(np.arange(len(keys)), [one.get("values") or 0 for one in result])
    warnings = list(map(str, answer.get("warnings") or ()))
    # Any warning that is not about the expression comes from a store that failed to answer.
    is_partial = bool(answer.get("isPartial")) or not all(text.startswith("PromQL ") for text in warnings)
    return Series(
        keys, places, np.round(points[:, 0] * 1000).astype(np.int64), points[:, 1], warnings, is_partial
    )


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}".removesuffix(".000")
