"""Numbered lines of text from a byte stream, as soon as they arrive."""

from __future__ import annotations

import codecs
import csv
import io
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import cast

from evostream.io.errors import InputError
from evostream.io.fields import split_fields

# Room for the most features a model takes, each with a long name and every digit.
MAX_LINE_CHARACTERS = 4_000_000
# One read: larger is no faster, and delays the progress bar and a stop.
READ_BYTES = 1 << 20
# A stray quote holds up a live pipe for this many lines, so it is no more than a long comment needs.
MAX_ROW_LINES = 50

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))

# Bytes that are not text are marked in place, so that the lines before them are read and the error names
# its line. The mark is half a character, because sound files hold the usual U+FFFD too.
_UNDECODABLE, _MARKING = "\udcff", "evostream.mark"
codecs.register_error(_MARKING, lambda error: (_UNDECODABLE, cast(UnicodeDecodeError, error).end))


class Lines:
    """A queue of lines, without their ends, that reads more only when asked to."""

    def __init__(self, read: Callable[[int], bytes], name: str, encoding: str) -> None:
        self.name = name
        self.waiting: deque[str] = deque()
        self.number = 1  # of the first waiting line
        self.unfinished: int | None = None  # the number of a last line that has no line end
        self._arrivals = self._split(self._decode(read, encoding))

    def peek(self, ahead: int = 0) -> str | None:
        """A line yet to be taken, waiting for it if need be. None past the end."""
        while len(self.waiting) <= ahead:
            lines = next(self._arrivals, None)
            if lines is None:
                return None
            self.waiting.extend(lines)
        return self.waiting[ahead]

    def take(self) -> str:
        self.number += 1
        return self.waiting.popleft()

    def drop(self, count: int) -> range:
        """Take several lines at once, and return their numbers."""
        self.waiting = deque(islice(self.waiting, count, None))
        self.number += count
        return range(self.number - count, self.number)

    def _error(self, message: str) -> InputError:
        return InputError(f"{self.name}, line {self.number + len(self.waiting)}: {message}")

    def _decode(self, read: Callable[[int], bytes], encoding: str) -> Iterator[str]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(_MARKING), True)
        try:
            while True:
                data = read(READ_BYTES)
                text, is_undecodable, _ = decoder.decode(data, final=not data).partition(_UNDECODABLE)
                yield text
                if is_undecodable:
                    raise UnicodeError
                if not data:
                    return
        except UnicodeError:
            raise self._error(
                f"this is not {encoding.removesuffix('-sig').upper()} text. "
                "Name its encoding with --encoding, such as cp1252 or utf-16."
            ) from None

    def _split(self, texts: Iterator[str]) -> Iterator[list[str]]:
        unfinished = ""
        for text in texts:
            lines = (unfinished + text).split("\n")
            # A read is shorter than the limit, so only a line begun in an earlier one can pass it.
            if len(lines[0]) > MAX_LINE_CHARACTERS:
                raise self._error(
                    f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                    "Put each row on a line of its own."
                )
            unfinished = lines.pop()
            yield lines
        if unfinished:
            self.unfinished = self.number + len(self.waiting)
            yield [unfinished]


def peek_row(lines: Lines, ahead: int, delimiter: str) -> tuple[str, list[str]] | None:
    """The text and fields of the row that starts on a waiting line, or None if its quotes do not pair up."""
    text = lines.waiting[ahead]
    if (fields := split_fields(text, delimiter)) is not None:
        return text, fields
    for offset in range(1, MAX_ROW_LINES):
        line = lines.peek(ahead + offset)
        if line is None or len(text) + len(line) >= MAX_LINE_CHARACTERS:
            break
        text += "\n" + line
        if split_fields(text, delimiter) is not None:
            try:
                # Strictly, or the opening quote of a later row would be taken to close a stray one.
                return text, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
            except csv.Error:
                break
    return None
