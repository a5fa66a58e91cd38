"""The store under its earlier names, until every model has moved to `evostream.store`."""

from typing import Any

from evostream import store
from evostream.store import DAMAGE, decoded, decoded_all, encoded, encoded_all, encoded_key  # noqa: F401
from evostream.store import Record as Contents


def write(path: store.Pathlike, contents: Contents, notes: dict[str, Any] | None) -> None:
    store.write(path, contents, notes, lambda record: None)
