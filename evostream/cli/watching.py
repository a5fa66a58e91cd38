"""The answers of `watch`: incidents as they open and close, and each row's score and bands."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import evostream
from evostream.cli.fleets import Keys, for_each_key, is_fleet, key_facts, template_of, with_same_keys
from evostream.cli.models import Answerer, batch_of, blaming_config, blaming_settings, require_same
from evostream.cli.report import Page
from evostream.io.config import Config
from evostream.io.errors import UsageError
from evostream.io.samples import Samples
from evostream.io.writing import Added
from evostream.rounding import LARGEST_PLAIN, SMALLEST_PLAIN
from evostream.runlog.findings import main_reasons
from evostream.runlog.keys import key_text

BAND_PARTS = ("low", "usual", "high")


class News(NamedTuple):
    """An incident that opened or closed, as it stood then."""

    event: str
    key: Hashable | None
    incident: Any
    zone: str  # what follows a date: "Z" where the input's have zones, and so were turned to UTC


def new_monitor(config: Config) -> Any:
    if config.data.weight is not None:
        raise UsageError(f"{config.path}: a monitor takes no weights. Move that column to ignore.")
    with blaming_config(config):
        monitor = evostream.Monitor(categorical=config.data.categorical, **config.monitor.given)
        return for_each_key(monitor, config.data)


def resumed_monitor(saved: Any, path: Path, config: Config) -> Any:
    if not isinstance(template_of(saved), evostream.Monitor):
        raise UsageError(
            f"{path} holds no monitor. Go on with it by `evostream run`, or start a new model file."
        )
    require_same(template_of(saved), config.monitor.given, path)
    return with_same_keys(saved, path, config.data)


class Watcher(Answerer):
    """Gives samples to a monitor or a fleet of them, and then each batch and its news to the listeners."""

    def __init__(
        self, monitor: Any, page: Page | None = None, *, learns: bool = True, with_bands: bool = False
    ) -> None:
        self.listeners: list[Callable[[Samples, Added, list[News]], None]] = []
        self.blank = {
            "cluster": np.empty(0, np.int64),
            "score": np.empty(0),
            "anomaly": np.empty(0, bool),
            "incident": np.empty(0, np.int64),
        }
        self._monitor = monitor
        self._page = page
        self._learns = learns
        self._with_bands = with_bands
        self._keys = Keys(monitor)
        self._opened = 0
        monitors = monitor.items() if is_fleet(monitor) else [(None, monitor)]
        # The keys that have an open incident, as an ordered set.
        self.open_keys = {
            key: None for key, one in monitors if any(i.end is None for i in one.incidents[-1:])
        }

    @property
    def model(self) -> Any:
        return self._monitor

    @property
    def n_samples(self) -> int:
        return int(self._monitor.n_rows)

    def facts(self, alarms: int) -> dict[str, str]:
        facts = key_facts(self._monitor) if is_fleet(self._monitor) else {}
        return facts | {"incidents": f"{self._opened:,}", "open now": f"{len(self.open_keys):,}"}

    def answer(self, samples: Samples) -> Added:
        answers: dict[str, np.ndarray] = dict(self.blank)
        news, expected = [], None
        if samples.usable.any():
            batch, keys = batch_of(samples, self.categorical), self._keys.argument(samples)
            with blaming_settings(self.n_samples):
                result = self._monitor.process_many(batch.columns, t=batch.stamps, learn=self._learns, **keys)
            if self._page:
                self._page.note(self._monitor, samples, batch, result, keys.get("keys"))
            answers, expected = {name: getattr(result, name) for name in self.blank}, result.expected
            zone = "Z" if samples.has_zones else ""
            news = [
                News(change.event, getattr(change, "key", None), change.incident, zone)
                for change in result.changes
            ]
        if self._with_bands:
            answers |= self._bands(samples, expected)
        self._follow(news)
        self._last = samples, answers, news
        return answers

    def announce(self) -> None:
        for listener in self.listeners:
            listener(*self._last)

    def _follow(self, news: list[News]) -> None:
        for one in news:
            if one.event == "open":
                self.open_keys[one.key] = None
                self._opened += 1
            else:
                self.open_keys.pop(one.key, None)
        if is_fleet(self._monitor) and self._monitor.n_retired:
            for key in [key for key in self.open_keys if key not in self._monitor]:
                del self.open_keys[key]

    def _bands(self, samples: Samples, expected: Any) -> Added:
        """A table's columns are fixed at its first row, so those that may become features get bands too."""
        places = {feature: place for place, feature in enumerate(self._monitor.features)} if expected else {}
        unknown = np.full(samples.usable.sum(), np.nan)
        return {
            f"{feature}_{part}": getattr(expected, part)[:, places[feature]] if feature in places else unknown
            for feature in (*samples.features, *samples.pending)
            for part in BAND_PARTS
        }


def as_object(news: News) -> dict[str, Any]:
    """For a program. A missing value is null."""

    def plain(value: Any) -> Any:
        if isinstance(value, datetime):
            return value.isoformat() + news.zone
        if hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, dict):
            return {str(name): plain(member) for name, member in value.items()}
        value = value.item() if isinstance(value, np.generic) else value
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {"event": news.event} | ({} if news.key is None else {"key": news.key}) | plain(news.incident)


def as_sentence(news: News) -> str:
    """For a person."""
    incident = news.incident

    def moment(stamp: Any) -> str:
        if isinstance(stamp, datetime):
            return stamp.isoformat(" ") + news.zone
        return f"{stamp:.15g}" if isinstance(stamp, float) else f"sample {stamp}"

    if news.event == "open":
        when = incident.start
        what = "; ".join(_reason(incident, feature) for feature, _ in main_reasons(incident.reasons))
    else:
        when = incident.end
        what = f"since {moment(incident.start)}, peak score {incident.peak:.3f}"
        what += ", now taken as normal" if incident.accepted else ""
    key = [] if news.key is None else [key_text(news.key)]
    return "  ".join([moment(when), *key, f"{news.event:5}", f"#{incident.id} {incident.kind}: {what}"])


def _reason(incident: Any, feature: Hashable) -> str:
    seen, (low, _, high) = incident.seen[feature], incident.expected[feature]
    if not isinstance(seen, float):
        return f"{feature} is {seen!r}"
    if not math.isfinite(high - low):
        return f"{feature} is {'missing' if math.isnan(seen) else format(seen, '.6g')}"
    # Enough digits to tell the band's ends apart, however far from zero it is.
    size = max(abs(low), abs(high))
    digits = 3 + (max(0, int(math.log10(size / (high - low)))) if high > low else 3)
    low, high, shown = (_to_digits(x, digits) for x in (low, high, seen))
    return f"{feature} is {'missing' if math.isnan(seen) else shown}, expected {low} to {high}"


def _to_digits(value: float, digits: int) -> str:
    if SMALLEST_PLAIN <= abs(value) < LARGEST_PLAIN:
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return f"{value:.{digits}g}"
