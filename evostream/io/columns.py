"""Which columns of a table are features, and why the others are not."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence

from evostream.io import influx
from evostream.io.errors import InputError, UsageError, listed, quoted, suggestion
from evostream.io.fields import as_option
from evostream.io.options import TableOptions
from evostream.io.table import TableStream
from evostream.io.units import split_unit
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


class ColumnChoice:
    """The role of each column, decided as the rows arrive.

    A column that nobody names is a feature if either of its first two values is a number.
    `known` are the features of a saved model, and `from_earlier_files` those that this run has added.
    """

    def __init__(
        self,
        table: TableStream,
        options: TableOptions,
        known: Sequence[Hashable] = (),
        from_earlier_files: Sequence[Hashable] = (),
    ) -> None:
        self.names: list[str] = []
        self.features: dict[Hashable, int] = {}  # the model's name for it -> column
        self.roles: dict[str, int] = {}  # option -> column
        self.keys: dict[str, int] = {}  # each name in --by -> column
        self.categories: dict[str, int] = {}  # the same for --categorical
        self.chosen: list[int] = []  # the features that an option or the model names
        self.with_units: list[int] = []  # left out for that reason
        self.undecided: list[int] = []
        self._reasons: dict[int, str] = {}
        self._could_be_keys: list[int] = []
        self._first_text: dict[int, tuple[int, str]] = {}
        self._name_counts: Counter[str] = Counter()
        self._table = table
        self._options = options
        self._known = {str(feature): feature for feature in (*known, *from_earlier_files)}
        self._is_resumed = bool(known)

        roles = options.model_dump(include={"time", "weight", "cluster_label", "anomaly_label"})
        self._wanted = [(option, name) for option, name in roles.items() if name is not None]
        categorical = {tidy_name(name).casefold() for name in options.categorical or ()}
        numeric = (name for name in options.features or () if tidy_name(name).casefold() not in categorical)
        self._wanted += [("features", name) for name in numeric]
        self._wanted += [("categorical", name) for name in options.categorical or ()]
        self._wanted += [("by", name) for name in options.by or ()]
        self._wanted += [("ignore", name) for name in options.ignore]
        if table.names is not None:
            self.meet(table.names)
            self.require_named_columns()

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each column that is no feature."""
        return {self.names[column]: reason for column, reason in sorted(self._reasons.items())}

    @property
    def absent(self) -> list[str]:
        """The features of the model that the table has not shown."""
        return [name for name, feature in self._known.items() if feature not in self.features]

    @property
    def unit_advice(self) -> str | None:
        """How to use the columns that were left out for their units, if there are any."""
        if not self.with_units:
            return None
        names = (self.names[column] for column in sorted([*self.features.values(), *self.with_units]))
        return f"Numbers with a unit are used only if named: --features {as_option(names)}"

    @property
    def pending(self) -> tuple[str, ...]:
        """The columns that have had no value yet or, before there is a feature, no number."""
        columns = (c for c in self.undecided if self._reasons[c] == NO_VALUES or not self.features)
        return tuple(self.names[column] for column in columns)

    @property
    def possible_keys(self) -> list[int]:
        """The columns that were left out and could name a series."""
        return [column for column in self._could_be_keys if column in self._reasons]

    @property
    def tags(self) -> list[int]:
        """In a long export from InfluxDB, the columns that name a series and that no option names."""
        if not (influx.is_export(self.names) and "_value" in self.names):
            return []
        used = {*self.chosen, *self.roles.values(), *self.keys.values(), *self.categories.values()}
        others = (*influx.BOOKKEEPING, "_time", "_value")
        return [
            column
            for column, name in enumerate(self.names)
            if column not in used
            and name not in others
            and self._reasons.get(column) not in (IGNORED, "no name")
        ]

    def require_named_columns(self) -> None:
        for option, name in self._wanted:
            raise UsageError(
                f"{self._table.name} has no column {name!r}, which --{option.replace('_', '-')} names. "
                + suggestion(name, self.names)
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
            if option == "categorical":
                continue
            if option == "by":
                self._reasons[column] = "the key"
            elif option not in (None, "features", "ignore"):
                self.roles[str(option)] = column
                self._reasons[column] = f"the {str(option).replace('_', ' ')}"
            elif option == "ignore":
                self._reasons[column] = IGNORED
            elif option == "features" or (column in known and self._options.features is None):
                self._add(column, known.get(column))
                self.chosen.append(column)
            elif self._options.features is None and _is_earlier_answer(names, column):
                self._reasons[column] = "an earlier answer"
            elif is_influx and self.names[column].lower() in influx.BOOKKEEPING:
                self._reasons[column] = "InfluxDB's bookkeeping"
            elif reason := self._reason_in_name(names[column]):
                self._reasons[column] = reason
                if _KEY_NAME.fullmatch(_words(names[column])):
                    self._could_be_keys.append(column)
            else:
                self._reasons[column] = NO_VALUES
                self.undecided.append(column)

    def observe(
        self, column: int, line: int, text: str, is_number: bool, is_first: bool
    ) -> tuple[int, str] | None:
        """Learn from a value of an undecided column.

        If that makes it a feature after a first value that was text, returns that line and text.
        """
        earlier = self._first_text.pop(column, None)
        if not is_number and earlier is None:
            self._first_text[column] = line, text
            kind = "text"
            if split_unit(text)[1]:
                kind = "numbers with a unit,"
                self.with_units.append(column)
            elif not _NO_KEY.match(text):
                self._could_be_keys.append(column)
            self._reasons[column] = f"{kind} such as {quoted(text)}"
            return None
        self.undecided.remove(column)
        if not is_number:
            return None
        if column in self.with_units:
            self.with_units.remove(column)
        if _LABEL_IF_BINARY.fullmatch(_words(self.names[column])) and _BINARY.fullmatch(text):
            self._reasons[column] = "named like a label"
            return None
        if self._is_resumed and is_first:
            # The model's first run saw this column too, and was told to do without it.
            self._reasons[column] = "not in the saved model"
            return None
        self._add(column)
        return earlier

    def require_features(self) -> None:
        if self.features or self.categories:
            return
        reasons = listed(f"{name} ({reason})" for name, reason in self.left_out.items())
        model = f" The model's features are {listed(self._known)}." if self._known else ""
        raise InputError(
            f"{self._table.name} has no numeric column to use. Left out: {reasons or 'none'}.{model} "
            + (
                self.unit_advice
                or "Name the columns with --features or --categorical, or check --delimiter and --decimal."
            )
        )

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
                f"{self._table.name} has more than the limit of {MAX_FEATURES:,} features. "
                "Choose fewer with --features or --ignore."
            )
        self._reasons.pop(column, None)
        self.features[self.names[column] if feature is None else feature] = column
