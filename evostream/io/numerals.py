"""Which texts are numbers, with a decimal point or a decimal comma, and which mean "missing"."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "none", "null"})
TRUTHS = {"true": 1.0, "false": 0.0}
OTHER_MARK = {".": ",", ",": "."}

_MISSING_TEXTS = pa.array(MISSING, pa.string())
_SPACERS = "' \u00a0\u202f\u2019"
# The minus of typesetting, and the signs that go with full-width digits.
_TYPESET_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e", "--+.")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
# Some network addresses would pass for billions with points between the thousands.
_ADDRESS = re.compile(r"\d{1,3}(\.\d{3}){3}")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d?\d?(?P<spacer>[{other}{_SPACERS}])\d{{3}}(?:(?P=spacer)\d{{3}})*)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}
# How accounts write a negative: (12.50) or 12.50-.
_LEDGER_NEGATIVE = re.compile(r"\((\d.*)\)|(\d.*)-")
_WITH_UNIT = re.compile(
    r"(?P<sign>[-+\u2212]?)(?P<currency>[$€£¥]?)\s?(?P<number>[-+\u2212]?\d(?:[\d.,'\s]*\d)?(?:[eE][-+]?\d+)?)"
    r"(?P<unit>\s(?:[^\W\d]|[%‰°$€£¥])\S{0,11}|(?:[^\W\d]|[%‰°$€£¥])[^\d\s]{0,11})?"
)
_PLAIN_NUMBER = r"^-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?$"


def read_number(text: str, mark: str) -> float | None:
    """The value of a trimmed text, or None if it is no number with this decimal mark.

    >>> read_number("1.234,5", ","), read_number("1,234", "."), read_number("1,23", ".")
    (1234.5, 1234.0, None)
    """
    text = text.translate(_TYPESET_SIGNS)
    if negative := _LEDGER_NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if _INFINITY.fullmatch(text):
        return float(text)
    match = _NUMBER[mark].fullmatch(text)
    if match is None or _ADDRESS.fullmatch(text):
        return None
    return float(text.replace(match["spacer"] or " ", "").replace(mark, "."))


def fitting_marks(text: str) -> set[str]:
    """The decimal marks with which a trimmed text is a number."""
    return {mark for mark in OTHER_MARK if read_number(text, mark) is not None}


def split_unit(text: str) -> tuple[str, str]:
    """The number in a trimmed text and its unit, or the whole text and no unit.

    >>> split_unit("21.0 °C"), split_unit("-$5"), split_unit("1e3"), split_unit("12 Main Street")
    (('21.0', '°C'), ('-5', '$'), ('1e3', ''), ('12 Main Street', ''))
    """
    match = _WITH_UNIT.fullmatch(text)
    if match is None or not fitting_marks(match["sign"] + match["number"]):
        return text, ""
    return match["sign"] + match["number"], match["currency"] + (match["unit"] or "").strip()


def without_missing(cells: pa.Array) -> pa.Array:
    """The cells trimmed, with null for each way of writing that there is no value."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING_TEXTS), None, cells)


def holds_mark(cells: pa.Array) -> np.ndarray:
    """Which cells could be numbers with a point or a comma in them."""
    pattern = rf"^[(+\x{{2212}}-]?[\p{{Nd}}{_SPACERS}]*[.,][\p{{Nd}}.,eE)+\x{{2212}}-]*$"
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def read_plain_numbers(cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Convert the ordinary numbers all at once, to the values that `read_number` gives.

    Returns the values, with NaN for nulls and for the other cells, and the positions of those others.
    """
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "x"), ",", ".")
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(cells, _PLAIN_NUMBER), cells, None).cast(pa.float64())
    values = numbers.to_numpy(zero_copy_only=False, writable=True)
    others = ~np.isfinite(values) & cells.is_valid().to_numpy(zero_copy_only=False)
    values[others] = np.nan
    return values, np.flatnonzero(others)
