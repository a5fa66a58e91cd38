"""How to read a table. Each field is a key of a config's [data] section, and most are flags too."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_validator, model_validator

Format = Literal["csv", "tsv", "jsonl", "parquet"]

# Time formats that are no `strptime` patterns: a spreadsheet's count of days, and numbers as they are.
SERIAL_DATES, PLAIN_NUMBERS = "serial", "number"

_ANY_MOMENT = datetime(2001, 2, 3, tzinfo=UTC)


class Section(BaseModel):
    """Settings in which an unknown key or a value of the wrong type is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the user gave, without the defaults."""
        return {key: value for key, value in self if key in self.model_fields_set}


class TableOptions(Section):
    """The layout of a table and the roles of its columns. What is left as None is worked out."""

    format: Format | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header_line: NonNegativeInt | None = None
    names: list[str] | None = None

    features: list[str] | None = None
    ignore: list[str] = []
    categorical: list[str] | None = None
    by: list[str] | None = None
    time: str | None = None
    time_format: str | None = None
    weight: str | None = None
    cluster_label: str | None = None
    anomaly_label: str | None = None

    @property
    def named_columns(self) -> list[tuple[str, str]]:
        """Each option that names a column, with that name."""
        roles = ("time", "weight", "cluster_label", "anomaly_label")
        lists = ("features", "categorical", "by", "ignore")
        named = [(option, name) for option in roles if (name := getattr(self, option)) is not None]
        return named + [(option, name) for option in lists for name in getattr(self, option) or ()]

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a known encoding; try cp1252 or utf-16") from None
        # Plain UTF-8 would leave a byte-order mark in the first column's name.
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding

    @field_validator("time_format")
    @classmethod
    def _reads_what_it_writes(cls, pattern: str | None) -> str | None:
        if pattern in (None, SERIAL_DATES, PLAIN_NUMBERS):
            return pattern
        assert pattern is not None
        with suppress(ValueError, re.error):
            datetime.strptime(_ANY_MOMENT.strftime(pattern), pattern)
            if "%" in pattern:
                return pattern
        raise ValueError(
            f"give a strptime pattern, such as '%d/%m/%Y %H:%M', or serial or number, not {pattern!r}"
        )

    @field_validator("delimiter")
    @classmethod
    def _is_one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n.' or delimiter.isalnum()):
            raise ValueError(f"give one separating character, such as ';', or 'tab', not {delimiter!r}")
        return delimiter

    @field_validator("features", "names", "categorical", "by")
    @classmethod
    def _is_not_empty(cls, names: list[str] | None) -> list[str] | None:
        if names == []:
            raise ValueError("name at least one column")
        return names

    @field_validator("categorical", "by")
    @classmethod
    def _has_each_once(cls, names: list[str] | None) -> list[str] | None:
        return names and list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _time_format_has_a_column(self) -> Self:
        if self.time_format is not None and self.time is None:
            raise ValueError("a time format needs a time column: name one with --time")
        return self
