"""Settling whether a table writes 1.5 or 1,5, without misreading 1,234."""

from __future__ import annotations

from collections.abc import Iterable

from evostream.io.errors import quoted
from evostream.io.numerals import OTHER_MARK, TRUTHS, fitting_marks, read_number

_WORDS = {".": "point", ",": "comma"}
_CURE = "Give the decimal mark with --decimal . or --decimal ,"


class AmbiguousNumberError(ValueError):
    """A number has two readings. Other rows may have been affected too, so reading cannot go on."""


class DecimalMark:
    """A table's decimal mark, settled by the first row in which a number has a point or a comma.

    JSON and Parquet write their numbers with a point, so there a given mark is only for texts with a comma.
    """

    def __init__(self, given: str | None, delimiter: str | None) -> None:
        self.known = given if delimiter else "."
        self._given = given
        self._delimiter = delimiter
        self._presumed_from: str | None = None

    @property
    def mark(self) -> str:
        return self.known or "."

    def settle(self, texts: Iterable[str]) -> str | None:
        """Learn from one row's values. Returns a note for the user if the choice is in doubt."""
        if self.known:
            return None
        fits = {text: fitting_marks(text) for text in texts if "." in text or "," in text}
        sure = {mark: text for text, marks in fits.items() if len(marks) == 1 for mark in marks}
        unsure = [text for text, marks in fits.items() if len(marks) == 2]
        if self._delimiter == "," and ("." in sure or any("." in text for text in unsure)):
            self.known = "."
        elif len(sure) == 2:
            raise AmbiguousNumberError(
                f"{quoted(sure['.'])} and {quoted(sure[','])} have different decimal marks. {_CURE}"
            )
        elif sure:
            [self.known] = sure
        elif unsure:
            return self._presume(unsure[0])
        return None

    def _presume(self, text: str) -> str | None:
        # Spreadsheets turn to semicolons because the comma is their decimal mark.
        usual = "," if self._delimiter == ";" else "."
        mark = "," if "," in text else "."
        if mark == "," != usual:
            raise _either_comma(text)
        self.known, self._presumed_from = mark, text
        if mark != usual:
            return f"Reading {text} with a decimal point. If it marks thousands, give --decimal ,"
        return None

    def mark_in(self, text: str) -> str:
        """The decimal mark with which to read a text."""
        return self._given if self._given and "," in text else self.mark

    def read(self, text: str) -> float | None:
        """The value of a trimmed text, with true as 1 and false as 0, or None if it has none."""
        if not (self._delimiter or self._given) and "," in text and len(fitting_marks(text)) == 2:
            raise _either_comma(text)
        other = OTHER_MARK[self.mark]
        # Two of the presumed mark in one number show that it stands between thousands.
        is_suspect = other in text or text.count(self.mark) > 1
        if self._presumed_from and is_suspect and other in fitting_marks(text):
            raise AmbiguousNumberError(
                f"{quoted(text)} suggests a decimal {_WORDS[other]}, but {quoted(self._presumed_from)} "
                f"was read with a decimal {_WORDS[self.mark]}. {_CURE}"
            )
        return TRUTHS.get(text.lower(), read_number(text, self.mark_in(text)))


def _either_comma(text: str) -> AmbiguousNumberError:
    return AmbiguousNumberError(f"{quoted(text)} could have a decimal or a thousands comma. {_CURE}")
