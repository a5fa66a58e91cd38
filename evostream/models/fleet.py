"""The working of `PerKey`: rows go to their keys' models, and the answers come back in the rows' order."""

from __future__ import annotations

import math
import pickle
import threading
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from evostream import store
from evostream.models import clock, memory
from evostream.models.assembly import Assembly
from evostream.models.features import Sample
from evostream.models.key_store import Call, KeyStore, Receiver, Reply, as_it_is
from evostream.models.key_table import SAVED_FIELDS, KeyTable, Segment
from evostream.models.keyed_rows import KeyedRows, Names, read_rows, split_sample, takes_absent_for_zero
from evostream.models.protocol import Batch, KeyedChange, Result
from evostream.models.tables import Columns, require_known


class Task(NamedTuple):
    """A batch on its way through the keys."""

    rows: KeyedRows
    learn: bool
    want: Collection[str]
    answers: Assembly


class RetiredKeysWarning(UserWarning):
    """A `PerKey` is full. It has retired the idle keys in `keys`, or else turned new ones away."""

    keys: tuple[Hashable, ...] = ()


class Fleet:
    """A model for each key. Threads take turns."""

    def __init__(self, model: Any, by: Names, max_keys: int | None) -> None:
        self.model, self.by = model, by
        self.table = KeyTable(max_keys)
        self.features: dict[Hashable, None] = {}
        self.clock: str | None = None
        self.lock = threading.RLock()
        self.is_monitor = "incident" in model.answers
        self._store = KeyStore(pickle.dumps(model), {})
        self._settings = self._current_settings()
        self._checked: set[Hashable] = set()  # the columns that a blank model is known to take together
        self._key_bytes = 0
        self._warned_of = 0
        self._checkpoint: store.Checkpoint | None = None
        self._changed: set[Hashable] = set()  # since that checkpoint
        self._lent: set[Hashable] = set()  # whose models the user holds, and may change at any time

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            models = KeyStore(self.models.blank, dict(self.members()), self.models.n_samples)
            own: dict[str, Any] = vars(self) | {
                "lock": None,
                "_store": models,
                "_checkpoint": None,
                "_lent": set(),
            }
            return {"pickled": pickle.dumps(own)}  # here, as another thread may learn once the lock is free

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickle.loads(state["pickled"]), lock=threading.RLock())

    @property
    def models(self) -> KeyStore:
        """The models, with every setting that has been assigned to the blank one."""
        if (settings := self._current_settings()) != self._settings:
            for name in [name for name, value in settings.items() if value != self._settings[name]]:
                self.assign(name, settings[name])
        return self._store

    def _current_settings(self) -> dict[str, Any]:
        return {name: getattr(self.model, name) for name in self.model._mutable_attributes}

    def assign(self, name: str, value: Any) -> None:
        with self.lock:
            setattr(self.model, name, value)  # which checks it
            self._settings[name], self._store.blank = getattr(self.model, name), pickle.dumps(self.model)
            self.call_all("__setattr__", name, value)

    def members(self) -> list[tuple[Hashable, Any]]:
        with self.lock:
            models = self.models
            return [(key, models.get(key)) for key in self.table.keys()]  # noqa: SIM118

    def lend(self, key: Hashable) -> Any:
        with self.lock:
            self._lent.add(key)
            return self.models.lend(key)

    def call_all(self, method: str, *arguments: Any) -> dict[Hashable, Reply]:
        with self.lock:
            self._changed.update(self.table.slots)
            replies = self._store.run(dict.fromkeys(self.table.slots, Call(method, arguments)))
            for key, reply in replies.items():
                self.table.expect(key, reply.overdue_at)
            return replies

    def call(self, key: Hashable, method: str, *arguments: Any) -> Any:
        """A method that changes the model of a key that the fleet has."""
        with self.lock:
            self.require_keys([key])
            self._changed.add(key)
            return getattr(self.models.lend(key), method)(*arguments)

    def require_keys(self, keys: list[Hashable]) -> None:
        if unknown := [key for key in keys if key not in self.table.slots]:
            raise ValueError(f"The fleet has no key {unknown[0]!r}. Its keys are {self.table.keys()!r:.100}.")

    def require_known(self, rows: KeyedRows) -> None:
        if self.features and not takes_absent_for_zero(self.model):
            require_known(rows.batch.table, [*self.features, *(self.model.categorical or ())])

    def drop(self, features: Collection[Hashable]) -> list[KeyedChange]:
        replies = self.call_all("drop", *features)
        self.features = {name: None for name in self.features if name not in features}
        self._checked = set()
        return [
            KeyedChange(0, one.event, one.incident, key)
            for key, reply in replies.items()
            for one in reply.answer
        ]

    @contextmanager
    def trying(self, model: Any) -> Iterator[None]:
        """Give a fleet with no keys another blank model, which stays if a key is made."""
        earlier, self.model, self._store.blank = self.model, model, pickle.dumps(model)
        try:
            yield
        finally:
            if not self.table.slots:
                self.model, self._store.blank = earlier, pickle.dumps(earlier)

    def ask(self, method: str, x: Sample, **named: Any) -> Any:
        """A method that changes nothing. The blank model answers for an unknown key."""
        key, rest = split_sample(x, self.by)
        with self.lock:
            model = self.models.get(key) if key in self.table.slots else self.model
            return getattr(model, method)(rest, **named)

    def feed(
        self, method: str, x: Sample, adds: bool, **named: Any
    ) -> tuple[Hashable, Any, list[KeyedChange]]:
        """Give one row to a method. Return its key, the answer, and the changes in other keys' incidents."""
        (key, rest), time_key = split_sample(x, self.by), self.model.time_key
        stamp = rest.get(time_key) if named["t"] is None and time_key is not None else named["t"]
        kind, time = clock.read_stamp(stamp)
        changes: list[KeyedChange] = []
        with self.lock:
            models, is_new = self.models, key not in self.table.slots
            if key is not None:
                clock.require_same_clock(self.clock, kind, None, time_key)
            # The model checks the sample, so the key is noted only afterwards.
            model = pickle.loads(models.blank) if is_new else models.lend(key)
            n_before, features_before = model.n_samples, model.features
            answer = getattr(model, method)(rest, **named)
            if key is None:
                return key, answer, changes
            if is_new:
                if adds and len(self.table.slots) < self.table.max_keys:
                    self._require_memory(1, self._key_bytes or len(pickle.dumps(model)))
                [segment] = self.table.enter([key], np.zeros(1, np.int64), np.array([time]), adds)
                changes += self._retire(segment.retired, lambda _: stamp)
                if key in self.table.slots:
                    models.put(key, model)
                self._warn([key for key, _ in segment.retired], 4)
                if key not in self.table.slots:
                    return key, answer, changes
            else:
                self.table.note(key, time)
            self.clock = kind
            self._changed.add(key)
            models.n_samples += model.n_samples - n_before
            if model.features != features_before:
                self.features.update(dict.fromkeys(model.features))
            if self.is_monitor:
                self.table.expect(key, model.overdue_at)
                if silent := self.table.silent_keys(time):
                    changes += self._advance({other: (0, stamp, False) for other, _ in silent})
            return key, answer, changes

    def read(self, batch: Batch) -> KeyedRows:
        return read_rows(batch, self.by, tuple(self.features), self.model)

    def process(self, batch: Batch, learn: bool, want: Collection[str]) -> Result:
        with self.lock:
            rows, learn = self.read(batch), bool(learn and getattr(self.model, "learn", True))
            if self.is_monitor and batch.w is not None:
                raise ValueError("A monitor takes no weights. Leave them out.")
            if not learn:
                self.require_known(rows)
            if changes_keys := bool(rows.keys) and (learn or self.is_monitor):
                self._admit(rows, learn)
            banded = tuple(self.features) if self.is_monitor and "expected" in want else None
            answers = Assembly(len(rows.codes), [name for name in self.model.answers if name in want], banded)
            task = Task(rows, learn, want, answers)
            if not changes_keys:
                is_known = np.array([key in self.table.slots for key in rows.keys], bool)
                self._process(task, rows.groups(np.flatnonzero(is_known[rows.codes])))
                return answers.result()
            retired = []
            for segment in self.table.enter(rows.keys, rows.codes, rows.times, learn):
                answers.fleet_changes += self._retire(segment.retired, rows.stamp)
                retired += [key for key, _ in segment.retired]
                self._process_segment(task, segment)
            self._warn(retired, 5)
            return answers.result()

    def run(
        self, calls: Mapping[Hashable, Call], changes: bool = True, receive: Receiver = as_it_is
    ) -> dict[Hashable, Reply]:
        if changes:
            self._changed.update(calls)
        return self.models.run(calls, changes, receive) if calls else {}

    def _process(self, task: Task, groups: dict[Hashable, np.ndarray]) -> dict[Hashable, Reply]:
        rows, learn, want, answers = task
        calls = {key: Call("process", (rows.part(own), learn, want), len(own)) for key, own in groups.items()}
        replies = self.run(
            calls, learn or self.is_monitor, lambda key, reply: answers.place(groups[key], reply)
        )
        for key, own in groups.items():
            answers.add(key, own, replies[key].answer)
        return replies

    def _process_segment(self, task: Task, segment: Segment) -> None:
        """A monitor's rows are cut where it may have fallen silent."""
        table, start, rows, answers = self.table, segment.start, task.rows, task.answers
        groups = rows.groups(start + np.flatnonzero(~np.isnan(segment.silent_from)))
        if not self.is_monitor or rows.batch.t is None:
            self._process(task, groups)
            return

        gappy = {
            rows.keys[code] for code in rows.codes[start + np.flatnonzero(np.isfinite(segment.silent_from))]
        }
        while groups:
            firsts = {key: own[0] - start for key, own in groups.items() if key in gappy}
            answers.fleet_changes += self._missing(
                rows, segment, {key: (segment.silent_from[row], row) for key, row in firsts.items()}
            )
            cuts = {key: table.first_suspect(key, segment, groups[key] - start) for key in firsts}
            heads = {key: own[: cuts.get(key)] for key, own in groups.items()}
            for key, reply in self._process(task, heads).items():
                table.expect(key, reply.overdue_at, rows.times[heads[key][-1]])
            groups = {key: groups[key][cut:] for key, cut in cuts.items() if cut < len(groups[key])}
        silent = table.silent_keys(segment.times.max())
        answers.fleet_changes += self._missing(
            rows, segment, {key: (since, len(segment.times)) for key, since in silent}
        )

    def _missing(
        self, rows: KeyedRows, segment: Segment, silences: dict[Hashable, tuple[float, int]]
    ) -> list[KeyedChange]:
        """The incidents of silences, each given by the `elapsed` at its start and the row at its end."""
        is_muted, changes, told = rows.batch.is_muted, [], dict.fromkeys(silences, -1)
        while told:
            overdue = {}
            for key, earlier in told.items():
                if (
                    row := self.table.overdue_row(key, segment, *silences[key])
                ) is not None and row > earlier:
                    stamp = rows.stamp(segment.start + row)
                    overdue[key] = segment.start + row, stamp, bool(is_muted and is_muted(key, stamp))
            changes += self._advance(overdue)
            # Maintenance only moves a key's deadline on, which may then pass again within the batch.
            told = {key: row - segment.start for key, (row, _, muted) in overdue.items() if muted}
        return changes

    def _advance(self, overdue: dict[Hashable, tuple[int, Any, bool]]) -> list[KeyedChange]:
        """Tell each key's monitor how late it is, given the row, its stamp, and whether the key is muted."""
        changes = []
        for key, reply in self.run({key: Call("advance", at[1:]) for key, at in overdue.items()}).items():
            self.table.expect(key, reply.overdue_at)
            changes += [
                KeyedChange(overdue[key][0], change.event, change.incident, key) for change in reply.answer
            ]
        return changes

    def _retire(
        self, retired: list[tuple[Hashable, int]], stamp_of: Callable[[int], Any]
    ) -> list[KeyedChange]:
        changes = []
        if self.is_monitor:
            replies = self.run({key: Call("close_incidents", (stamp_of(row),)) for key, row in retired})
            changes = [
                KeyedChange(row, one.event, one.incident, key)
                for key, row in retired
                for one in replies[key].answer
            ]
        keys = [key for key, _ in retired]
        self.models.drop(keys)
        self._lent.difference_update(keys)
        self._changed.difference_update(keys)
        return changes

    def _admit(self, rows: KeyedRows, adds: bool) -> None:
        """Refuse what any one key would refuse, by trying all the features and a stamp on a blank model."""
        clock.require_same_clock(self.clock, rows.clock, None, self.model.time_key)
        features, key_bytes, names = self.features, self._key_bytes, rows.batch.table.names
        if not (self._checked.issuperset(names) and key_bytes):
            names, trial = tuple(dict.fromkeys([*self.features, *names])), self.model.clone()
            stamps = None if rows.batch.t is None else rows.batch.t[:1]
            trial.process(Batch(Columns(names, np.zeros((1, len(names)))), stamps), want=())
            features, key_bytes = dict.fromkeys(trial.features), len(pickle.dumps(trial))
        n_new = sum(key not in self.table.slots for key in rows.keys) * adds
        self._require_memory(int(min(n_new, self.table.max_keys - len(self.table.slots))), key_bytes)
        if adds or self.table.slots:
            self._checked.update(names)
            self.features, self.clock = features, rows.clock

    def _require_memory(self, n_new: int, key_bytes: int) -> None:
        n_keys = len(self.table.slots) + n_new
        growth = n_keys * key_bytes - len(self.table.slots) * (self._key_bytes or key_bytes)
        if growth > 0 and growth > (spare := memory.spare_bytes()):
            raise ValueError(
                f"A fleet of {n_keys:,} keys does not fit in memory. At {key_bytes / 1e6:.3g} MB or more for "
                f"each, it needs another {growth / 1e6:,.0f} MB, and {spare / 1e6:,.0f} MB are left. "
                "Use fewer features, lower max_keys, or share the keys among several machines."
            )
        self._key_bytes = key_bytes

    def _warn(self, retired: list[Hashable], depth: int) -> None:
        full, refused = f"There are more keys than max_keys={self.table.max_keys:,}", self.table.refused
        if retired:
            # Python remembers each text that it has warned of, so only the first names a key.
            which = f"{retired[0]!r} first" if self.table.n_retired == len(retired) else "more of them"
            warning = RetiredKeysWarning(
                f"{full}, so idle ones are retired, {which}. One that comes back starts blank. "
                "Raise max_keys to keep them."
            )
            warning.keys = tuple(retired)
            warnings.warn(warning, stacklevel=depth)
        if len(refused) > 2 * self._warned_of:
            self._warned_of = len(refused)
            warnings.warn(
                f"{full}, and none is idle. So far {len(refused):,} were turned away, such as "
                f"{min(refused, key=repr)!r}, and their rows get no answers. Raise max_keys to take them in.",
                RetiredKeysWarning,
                stacklevel=depth,
            )

    def absorb(
        self, other: Fleet, model_of: Callable[[Hashable, Any], Any], only: Collection[Hashable] | None = None
    ) -> None:
        """Take in another fleet's keys, as if their rows came after these. Only the latest may fit."""
        with other.lock:
            if other.clock is not None:
                clock.require_same_clock(self.clock, other.clock, None, None)
                self.clock = other.clock
            ours, theirs, table = self.table.fields(), other.table.fields(), KeyTable(None)
            keys = {key: self.table.fields_of(key) for key in self.table.keys()}  # noqa: SIM118
            offsets = {"last_row": ours["n_rows"], "seen_at": ours["elapsed"], "run_from": ours["elapsed"]}
            for key in [key for key in other.table.keys() if only is None or key in only]:  # noqa: SIM118
                keys.pop(key, None)
                keys[key] = {name: v + offsets.get(name, 0) for name, v in other.table.fields_of(key).items()}
            retired = list(keys)[: int(max(len(keys) - self.table.max_keys, 0))]
            for key in retired:
                del keys[key]
            for key in keys.keys() & other.table.slots.keys():
                self._store.put(key, model_of(key, other.models.get(key)))
            self._store.drop(retired)
            self._store.n_samples += other.models.n_samples
            self.features |= other.features
        table.restore({name: ours[name] + theirs[name] for name in ours})
        table.max_keys, table.n_retired, self.table = (
            self.table.max_keys,
            table.n_retired + len(retired),
            table,
        )
        for key, fields in keys.items():
            self._restore_key(key, fields, self._store.get(key))
        self._warn(retired, 4)

    def _restore_key(self, key: Hashable, fields: dict[str, Any], model: Any) -> None:
        self.table.restore_key(key, fields)
        self.table.expect(key, getattr(model, "overdue_at", math.inf))
        self._store.put(key, model)

    def save(self, path: store.Pathlike, arguments: dict[str, Any], notes: dict[str, Any] | None) -> None:
        def record_of(key: Hashable) -> store.Record:
            return self._store.get(key)._record().with_header(**store.encoded_all(self.table.fields_of(key)))

        with self.lock:
            models, names = self.models, [store.encoded_key(name) for name in self.features]
            own = {"features": names, "clock": self.clock, "n_samples": models.n_samples}
            record = self.model._record().with_header(fleet=arguments | own | self.table.fields())
            changed = self._changed | self._lent
            self._checkpoint = store.write_fleet(
                path, record, notes, self.table.slots, record_of, self._checkpoint, changed
            )
            self._changed = set()

    def restore(self, saved: store.SavedFleet, model_of: Callable[[store.Record], Any]) -> None:
        own = saved.record.header["fleet"]
        self.features, self.clock = dict.fromkeys(map(store.decoded, own["features"])), own["clock"]
        self._store.n_samples, self._checkpoint = own["n_samples"], saved.checkpoint
        self.table.restore(own)
        for key, record in saved.members:
            fields = {name: record.header[name] for name in SAVED_FIELDS if name in record.header}
            self._restore_key(key, store.decoded_all(fields), model_of(record))

    @contextmanager
    def kept_in(self, other_store: Callable[[KeyStore], KeyStore]) -> Iterator[None]:
        """For `evostream.dask`: keep the models in another store for a while."""
        with self.lock:
            if type(self._store) is not KeyStore:
                raise ValueError("This fleet is on a cluster already. Leave that `with` block first.")
            self._store = other_store(self._store)
        try:
            yield
        finally:
            with self.lock:
                self._store = self._store.local()
