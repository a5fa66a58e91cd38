"""Which columns of a table are features, and why the others are not."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from evostream.io.errors import InputError, UsageError, listed, quoted, suggestion
from evostream.io.fields import as_option
from evostream.io.formats import influx
from evostream.io.numerals import fitting_marks, split_unit
from evostream.io.options import TableOptions
from evostream.io.parsing.cells import Cells
from evostream.io.parsing.numbers import why_no_number
from evostream.limits import MAX_FEATURES

NAMED_LIKE_A_TIME = "named like a time"
# Numbers under these names do not measure anything. "response_time" and "t" might, so they are not here.
NOT_MEASUREMENTS = {
    "named like an id": re.compile(r"(.*_)?(id|uuid)|id_.*|index|idx|row|seq|unnamed_\d+|index_level_\d+"),
    NAMED_LIKE_A_TIME: re.compile(r"(.*_)?(timestamp|datetime|date|ts)|time|epoch|unix_?time|.*ed_at"),
    "named like a label": re.compile(r"label|class"),
}
# Under such a name, 0 and 1 are labels. Other numbers may be measured, as a temperature anomaly is.
_LABEL_IF_BINARY = re.compile(r"(is_)?(anomaly|outlier)|change_?point")
_BINARY = re.compile(r"[01]([.,]0*)?")
# Columns that were left out unread may name a series if they are called so, and text may unless it is these.
_KEY_NAME = re.compile(r"(.*_)?(id|uuid|host|hostname|instance|device|sensor|metric|field)")
_NO_KEY = re.compile(r"(true|false|yes|no)$|\d+[-/:]\d|[\[{]", re.IGNORECASE)
# The columns that a run adds. A table that has all three side by side is the output of an earlier one.
ANSWER_NAMES = ("cluster", "score", "anomaly")
_WATCH_ANSWER = re.compile(r"incident|.+_(low|usual|high)")
CLASH_PREFIX = "evostream_"
NO_VALUES = "no values"
IGNORED = "ignored"
# A sensor that fails writes a few words such as "err". A column with more different texts is text for good.
MOST_ERROR_TEXTS = 20


def tidy_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _words(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _is_earlier_answer(names: Sequence[str], column: int) -> bool:
    def bare(name: str) -> str:
        return name.replace(CLASH_PREFIX, "")

    start = column
    while start > 0 and _WATCH_ANSWER.fullmatch(bare(names[start])):
        start -= 1
    if start < column and bare(names[start + 1]) == "incident":
        column = start
    if bare(names[column]) not in ANSWER_NAMES:
        return False
    first = column - ANSWER_NAMES.index(bare(names[column]))
    return first >= 0 and tuple(map(bare, names[first : first + len(ANSWER_NAMES)])) == ANSWER_NAMES


@dataclass
class _Undecided:
    """A column that has had no values, or texts where numbers may yet come."""

    texts: set[str | None] = field(default_factory=lambda: {None})
    numbers_in_a_row: int = 0
    first_faults: list[str] = field(default_factory=list)  # to report if it proves to be a feature


class ColumnChoice:
    """The role of each column, decided as the rows arrive.

    A column that nobody names is a feature from its first number on. If texts came before that, it takes as
    many numbers in a row as there were different texts.
    `known` are the features of a saved model, and `added` those that it has gained from this stream.
    """

    def __init__(
        self, name: str, options: TableOptions, known: Sequence[Hashable] = (), added: Sequence[Hashable] = ()
    ) -> None:
        self.names: list[str] = []
        self.features: dict[Hashable, int] = {}  # the model's name for it -> column
        self.roles: dict[str, int] = {}  # option -> column
        self.keys: dict[str, int] = {}  # each name in --by -> column
        self.categories: dict[str, int] = {}  # the same for --categorical
        self.chosen: set[int] = set()  # the features that an option or the model names
        self.reasons: dict[int, str] = {}  # why each other column is left out
        self.possible_keys: set[int] = set()  # those of them that could name a series
        self._with_units: set[int] = set()
        self._undecided: dict[int, _Undecided] = {}
        self._name_counts: Counter[str] = Counter()
        self._table_name = name
        self._options = options
        self._known = {str(feature): feature for feature in (*known, *added)}
        self._is_resumed = bool(known)
        self._has_seen_number = False
        categorical = {tidy_name(name).casefold() for name in options.categorical or ()}
        self._wanted = [
            (option, name)
            for option, name in options.named_columns
            if not (option == "features" and tidy_name(name).casefold() in categorical)
        ]

    @property
    def left_out(self) -> dict[str, str]:
        return {self.names[column]: reason for column, reason in sorted(self.reasons.items())}

    @property
    def absent(self) -> list[str]:
        """The features of the model that the table has not shown."""
        return [name for name, feature in self._known.items() if feature not in self.features]

    @property
    def unit_advice(self) -> str | None:
        """How to use the columns that were left out for their units, if there are any."""
        if not self._with_units:
            return None
        names = (self.names[column] for column in sorted({*self.features.values(), *self._with_units}))
        return f"Numbers with a unit are used only if named: --features {as_option(names)}"

    @property
    def pending(self) -> tuple[str, ...]:
        """The columns that have had no value yet or, before there is a feature, no number."""
        columns = (c for c in self._undecided if self.reasons[c] == NO_VALUES or not self.features)
        return tuple(self.names[column] for column in columns)

    @property
    def is_settled(self) -> bool:
        return not self._undecided

    def require_named_columns(self) -> None:
        for option, name in self._wanted:
            raise UsageError(
                f"{self._table_name} has no column {name!r}, which --{option.replace('_', '-')} names. "
                + suggestion(name, self.names)
            )

    def require_features(self) -> None:
        if self.features or self.categories:
            return
        reasons = listed(f"{name} ({reason})" for name, reason in self.left_out.items())
        model = f" The model's features are {listed(self._known)}." if self._known else ""
        cure = "Name the columns with --features or --categorical, or check --delimiter and --decimal."
        raise InputError(
            f"{self._table_name} has no numeric column to use. Left out: {reasons or 'none'}.{model} "
            + (self.unit_advice or cure)
        )

    def meet(self, names: Sequence[str]) -> None:
        """Take in the columns that are new, and decide what their names alone can."""
        first = len(self.names)
        if len(names) == first:
            return
        for name in map(tidy_name, names[first:]):
            self._name_counts[name] += 1
            repeat = self._name_counts[name]
            label = name if repeat == 1 else f"{name} ({repeat})"
            self.names.append(label if name else f"column_{len(self.names) + 1}")
        named, known = self._match(first)
        is_influx = influx.is_export(names)
        for column in range(first, len(names)):
            option = named.get(column)
            if option == "features" or (option is None and column in known and not self._options.features):
                self._add(column, known.get(column))
                self.chosen.add(column)
            elif option in ("by", "ignore"):
                self.reasons[column] = "the key" if option == "by" else IGNORED
            elif option == "categorical":
                continue
            elif option is not None:
                self.roles[option] = column
                self.reasons[column] = f"the {option.replace('_', ' ')}"
            elif self._options.features is None and _is_earlier_answer(names, column):
                self.reasons[column] = "an earlier answer"
            elif is_influx and self.names[column].lower() in influx.BOOKKEEPING:
                self.reasons[column] = "InfluxDB's bookkeeping"
            elif reason := self._reason_in_name(names[column]):
                self.reasons[column] = reason
                if _KEY_NAME.fullmatch(_words(names[column])):
                    self.possible_keys.add(column)
            else:
                self.reasons[column] = NO_VALUES
                self._undecided[column] = _Undecided()

    def observe(self, cells: Cells) -> tuple[dict[int, int], list[tuple[int, str]]]:
        """Returns the row at which each new feature starts, and with that row its earlier bad cells."""
        columns = list(self._undecided)
        grid = cells.values(columns).to_numpy(False).reshape(len(columns), len(cells)) if columns else ()
        found = (
            (self._start(cells, column, texts), column) for column, texts in zip(columns, grid, strict=True)
        )
        starts = sorted((row, column) for row, column in found if row is not None)
        first_row = -1  # the table's first with a number, if it is in this batch
        if self._is_resumed and not self._has_seen_number:
            is_there = cells.values(list(self.chosen)).is_valid().to_numpy(False).reshape(-1, len(cells))
            first_row = min([*is_there.any(axis=0).nonzero()[0][:1], *(row for row, _ in starts)], default=-1)
            self._has_seen_number = first_row >= 0
        faults = []
        for row, column in starts:
            earlier = self._undecided.pop(column).first_faults
            self.possible_keys.discard(column)
            self._with_units.discard(column)
            is_label = _LABEL_IF_BINARY.fullmatch(_words(self.names[column]))
            if is_label and _BINARY.fullmatch(cells.values([column])[row].as_py()):
                self.reasons[column] = "named like a label"
            elif row == first_row:
                # The model's first run saw this column too, and was told to do without it.
                self.reasons[column] = "not in the saved model"
            else:
                self._add(column)
                faults += [(row, fault) for fault in earlier]
        return {column: row for row, column in starts if column not in self.reasons}, faults

    def _start(self, cells: Cells, column: int, texts: Sequence[str | None]) -> int | None:
        """The row at which an undecided column proves to hold numbers."""
        seen = self._undecided[column]
        is_listed = len(seen.first_faults) == MOST_ERROR_TEXTS
        if is_listed and not seen.numbers_in_a_row and seen.texts.issuperset(texts):
            return None
        for row, text in enumerate(texts):
            if text is None:
                continue
            if text not in seen.texts and fitting_marks(text):
                seen.numbers_in_a_row += 1
                if seen.numbers_in_a_row >= len(seen.texts) - 1:
                    return row
                continue
            if not seen.first_faults:
                self._describe(column, text)
            if len(seen.first_faults) < MOST_ERROR_TEXTS:
                place = cells.rows.table.place(cells.rows.lines[row])
                seen.first_faults.append(f"{place}: {cells.cell(text, column)} {why_no_number(text)}")
            seen.texts.add(text)
            seen.numbers_in_a_row = 0
            if len(seen.texts) > MOST_ERROR_TEXTS:
                del self._undecided[column]
                break
        return None

    def _describe(self, column: int, text: str) -> None:
        has_unit = bool(split_unit(text)[1])
        self.reasons[column] = f"{'numbers with a unit,' if has_unit else 'text'} such as {quoted(text)}"
        if has_unit:
            self._with_units.add(column)
        elif not _NO_KEY.match(text):
            self.possible_keys.add(column)

    def _match(self, first: int) -> tuple[dict[int, str], dict[int, Hashable]]:
        """Which of the new columns the options name, and which the model knows."""
        exact = {name: column for column, name in enumerate(self.names[first:], first)}
        folded = Counter(name.casefold() for name in exact)
        loose = {name.casefold(): column for name, column in exact.items() if folded[name.casefold()] == 1}

        def find(name: str) -> int | None:
            return exact.get(tidy_name(name), loose.get(tidy_name(name).casefold()))

        named: dict[int, str] = {}
        for option, name in self._wanted:
            column = find(name)
            if column is not None and named.setdefault(column, option) != option:
                raise UsageError(f"Column {name!r} is named by both {named[column]} and {option}. Keep one.")
            if column is not None and option in ("by", "categorical"):
                (self.keys if option == "by" else self.categories)[name] = column
        self._wanted = [(option, name) for option, name in self._wanted if find(name) is None]
        known = {column: self._known[name] for name in self.absent if (column := find(name)) is not None}
        return named, known

    def _reason_in_name(self, name: str) -> str | None:
        if self._options.features is not None:
            return "not in --features"
        if not name.strip():
            return "no name"
        return next(
            (reason for reason, names in NOT_MEASUREMENTS.items() if names.fullmatch(_words(name))), None
        )

    def _add(self, column: int, feature: Hashable | None = None) -> None:
        if len(self.features) == MAX_FEATURES:
            raise InputError(
                f"{self._table_name} has more than the limit of {MAX_FEATURES:,} features. "
                "Choose fewer with --features or --ignore."
            )
        self.reasons.pop(column, None)
        self.features[self.names[column] if feature is None else feature] = column
