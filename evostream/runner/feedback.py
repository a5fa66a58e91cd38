"""Verdicts for a saved model, which a run may be holding.

A verdict is left as a file in a hidden folder beside the model. Whoever holds the model's lock applies it,
saves, and only then deletes the file. A later verdict replaces an earlier one, so applying one twice after
a crash does no harm.
"""

from __future__ import annotations

import json
import os
import shutil
import time
import uuid
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import evostream
from evostream.io.base import Messages
from evostream.io.config import Config
from evostream.io.errors import InputError, UsageError, suggestion
from evostream.io.opening import make_source
from evostream.rounding import key_text
from evostream.runner.answering import Batcher
from evostream.runner.checkpoints import Busy, beside, locked, open_model, save_model
from evostream.runner.models import key_columns, kind_of, with_columns_of

# A run looks for verdicts five times a second, but a large batch or a save can hold it up.
PATIENCE_SECONDS, POLL_SECONDS = 30.0, 0.05


def find_key(model: Any, text: str | None, name: object) -> Hashable:
    """The key of a fleet that a user has typed."""
    if not key_columns(model):
        raise UsageError(f"{name} holds one model for all rows. Leave --key out.")
    if text is None:
        raise UsageError(f"{name} holds a model for each key. Choose one with --key.")
    keys = {key_text(key): key for key in model}
    if text not in keys:
        raise UsageError(f"{name} has no key {text!r}. {suggestion(text, list(keys))}")
    return keys[text]


def verdicts_in(table: Path, model: Any, config: Config, messages: Messages) -> dict[str, Any]:
    """The labelled rows of a table, with the columns that the model has."""
    if kind_of(model) != "detector":
        cure = "Give a verdict on one of its incidents with --incident" if kind_of(model) == "monitor" else ""
        raise UsageError(
            f"Only a detector takes verdicts on rows. {cure or 'Save one with `evostream run`'}."
        )
    features = list(map(str, model.features))
    flags = {"by": key_columns(model) or None, "features": features + list(map(str, model.categorical or ()))}
    options = with_columns_of(model, config, "The model").with_flags(flags).data
    source = make_source(table, options.model_copy(update={"time": None, "time_format": None}), strict=True)
    source.open(None, Messages(warn=messages.warn), model.features)
    batcher, names = Batcher(model), [*model.features, *(model.categorical or ())]
    rows: list[list[Any]] = []
    keys: list[Hashable] = []
    labels: list[bool] = []
    for samples in source:
        if (
            samples.anomaly_labels is None
            or not (chosen := samples.usable & ~np.isnan(samples.anomaly_labels)).any()
        ):
            continue
        batch = batcher.batch(samples, chosen)
        found = (dict(zip(batch.table.names, row, strict=True)) for row in batch.table.values.tolist())
        rows += [[row.get(name) for name in names] for row in found]
        keys += batch.keys or []
        labels += (samples.anomaly_labels[chosen] == 1).tolist()
    if not rows:
        raise InputError(
            f"{table} has no row with a verdict. Put 1 for real or 0 for harmless in its label column."
        )
    return {"names": names, "rows": rows, "keys": keys, "anomaly": labels}


def send(path: Path, verdict: dict[str, Any]) -> bool:
    """Returns whether it has been saved. If not, the run that holds the model will save it later."""
    inbox = beside(path, "feedback")
    letter = inbox / f"{time.time_ns():020}-{uuid.uuid4().hex}.json"
    inbox.mkdir(exist_ok=True)
    _give_rights_of(inbox.parent, inbox)
    (draft := letter.with_suffix(".tmp")).touch()
    _give_rights_of(path, draft)
    draft.write_text(json.dumps(verdict), "utf-8")
    draft.rename(letter)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while letter.exists():
        if time.monotonic() > deadline:
            return False
        with suppress(Busy), locked(path):
            own = Inbox(path, model := open_model(path), Messages())
            if own.apply():
                save_model(model, path, evostream.read_notes(path))
                own.clear()
        time.sleep(POLL_SECONDS)
    if (refusal := letter.with_suffix(".refused")).exists():
        cause = refusal.read_text("utf-8")
        refusal.unlink()
        raise UsageError(cause)
    return True


def _give_rights_of(original: Path, path: Path) -> None:
    """A service must be able to take what root has left it, and rows must be as private as the model."""
    with suppress(OSError, AttributeError):  # only root may change an owner, and Windows has none
        shutil.copymode(original, path)
        os.chown(path, original.stat().st_uid, original.stat().st_gid)


class Inbox:
    """For the holder of a model's lock."""

    def __init__(self, path: Path, model: Any, messages: Messages) -> None:
        self._path = path
        self._folder = beside(path, "feedback")
        self._model = model
        self._messages = messages
        self._applied: list[Path] = []
        self._seen: set[Path] = set()  # so that one which cannot be deleted is not taken again and again

    def apply(self) -> bool:
        """Give the model the verdicts that have come, in their order. Returns whether there were any."""
        before = len(self._applied)
        for letter in sorted(set(self._folder.glob("*.json")) - self._seen):
            self._seen.add(letter)
            try:
                self._messages.tell(self._give(json.loads(letter.read_text("utf-8"))))
                self._applied.append(letter)
            except (OSError, ValueError, TypeError, LookupError) as error:
                self._messages.warn(f"A verdict was refused: {error}")
                with suppress(OSError):
                    letter.with_suffix(".refused").write_text(str(error), "utf-8")
                    letter.unlink()
        return len(self._applied) > before

    def clear(self) -> None:
        """Once the model has been saved."""
        while self._applied:
            with suppress(OSError):  # which is no reason to stop watching
                self._applied.pop(0).unlink()

    def _give(self, verdict: dict[str, Any]) -> str:
        model, is_fleet = self._model, bool(key_columns(self._model))
        if "rows" in verdict:
            table = evostream.Columns(_tuples(verdict["names"]), np.array(verdict["rows"], object))
            keys = {"keys": _tuples(verdict["keys"])} if is_fleet else {}
            model.feedback_many(table, np.array(verdict["anomaly"], bool), **keys)
            return f"Took verdicts on {len(verdict['rows']):,} rows."
        if kind_of(model) != "monitor":
            raise UsageError(f"{self._path} holds no monitor, so it has no incidents. Give a labelled file.")
        has_key = is_fleet or verdict["key"] is not None
        key = {"key": find_key(model, verdict["key"], self._path)} if has_key else {}
        model.feedback(verdict["incident"], verdict["anomaly"], **key)
        return f"Took incident #{verdict['incident']} as {'real' if verdict['anomaly'] else 'expected'}."


def _tuples(value: Any) -> Any:
    """JSON has turned them into lists."""
    return [tuple(one) if isinstance(one, list) else one for one in value]
