"""State that Python and the kernels both reach by plain attributes.

Passing an array to a kernel costs about as much as learning a sample does. So a `Packed` object keeps a
table of its numbers and of where its arrays are, and a kernel gets only the table's address.

Kernels check no index. Instead every array names its axes, and an object cannot be made unless all axes
of one name have one length and every index is in range.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, Self, TypeVar, cast, dataclass_transform

import numpy as np

NONE = -1  # in place of an index
# An axis that outgrows its memory gets this factor more, so that a growing vocabulary costs little.
GROWTH = 1.25
CACHE_LINE = 64

# The default of a scratch array, which is made with the object.
SCRATCH = np.empty(0)

_AS_BYTES, _AS_INTEGER = struct.Struct("d").pack, struct.Struct("q").unpack

Part = TypeVar("Part")


class Axes:
    """Annotates an array with the names of its axes, or a number with none.

    The values of an array that is `within` an axis are indices into it, or NONE. Such a number is a count
    of the entries in use. `scratch` belongs to one call: it starts as zero, and is never copied or saved.
    An `aligned` array starts on a cache line, for the sake of kernels that sweep it with every sample.
    """

    def __init__(
        self,
        *names: str,
        dtype: type = np.float64,
        within: str | None = None,
        scratch: bool = False,
        aligned: bool = False,
    ) -> None:
        self.names, self.within, self.scratch, self.aligned = names, within, scratch, aligned
        self.dtype: np.dtype = np.dtype(np.int64 if within else dtype)


ScratchInt = Annotated[int, Axes(scratch=True)]
ScratchFloat = Annotated[float, Axes(scratch=True)]


class Field(NamedTuple):
    name: str
    kind: type  # int, float, np.ndarray, or a Packed or NamedTuple of such fields
    axes: Axes
    word: int  # where it starts in the table


@functools.cache
def fields_of(cls: type) -> tuple[Field, ...]:
    """A number takes one word, an array its address and shape, and a Packed its address."""
    found, word = [], 0
    for name, hint in typing.get_type_hints(cls, include_extras=True).items():
        kind, axes = typing.get_args(hint) if typing.get_origin(hint) is Annotated else (hint, Axes())
        found.append(Field(name, kind, axes, word))
        word += _n_words(kind) if issubclass(kind, tuple) else 1 + len(axes.names)
    return tuple(found)


@functools.cache
def _n_words(cls: type) -> int:
    last = fields_of(cls)[-1]
    return last.word + (_n_words(last.kind) if issubclass(last.kind, tuple) else 1 + len(last.axes.names))


@dataclass_transform(kw_only_default=True, eq_default=False)
class Packed:
    """Subclasses annotate their fields. Only kernels change one in place; Python makes another.

    A NamedTuple among the fields is part of the same table, and kernels cannot change its numbers.
    """

    def __init__(self, **values: Any) -> None:
        self._lay_out(values, {})

    def _lay_out(self, values: dict[str, Any], known: dict[str, _Layout]) -> None:
        """`known` has the layouts of those NamedTuples among the values that were laid out before."""
        layout = _Layout()
        layout.add(_prepared(cast(type, type(self))), values, known)
        own = {"_lengths": layout.lengths, "_limits": layout.unchecked(), "_known": known}
        self.__dict__.update(values | _table(layout.words) | own)
        self.check()

    def check(self) -> None:
        """Raise a ValueError unless all else holds that the kernels rely on."""

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"The kernels hold the address of {type(self).__name__}: use replace().")

    def replace(self, **changes: Any) -> Self:
        """Another with these fields. It shares the other arrays with this one, which it is to succeed."""
        successor, own = object.__new__(type(self)), self.__dict__
        values = {
            f.name: getattr(self, f.name) for f in fields_of(cast(type, type(self))) if not f.axes.scratch
        }
        known = {
            name: part for name, part in own["_known"].items() if changes.get(name, own[name]) is own[name]
        }
        successor._lay_out(values | changes, known)
        return successor

    def length(self, axis: str) -> int:
        return self.__dict__["_lengths"][axis]

    def address(self) -> int:
        """What a kernel takes. It is good for as long as this object lives."""
        return self.__dict__["_address"]

    def __reduce__(self) -> tuple[Any, ...]:
        return assemble, (type(self), dict(leaves(self)))


@functools.cache
def _prepared(cls: type) -> tuple[Field, ...]:
    """The fields, once each number has become a property that reads the table."""
    for field in fields_of(cls):
        if field.kind in (int, float):
            setattr(cls, field.name, _reader(field.kind, field.word))
    return fields_of(cls)


def _reader(kind: type, word: int) -> property:
    if kind is int:
        return property(lambda self: self._integers[word])
    return property(lambda self: self._floats[word])


class _Layout:
    """A table in the making. A pass makes a dozen, so this is written for speed."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self.lengths: dict[str, int] = {}
        self.limits: list[tuple[Field, Any]] = []

    def add(self, fields: tuple[Field, ...], values: dict[str, Any], known: dict[str, _Layout]) -> None:
        """Scratch is made here, once its axes are known, and put in `values`."""
        words, lengths = self.words, self.lengths
        for field in fields:
            name, kind, axes, _ = field
            if axes.scratch:
                shape = [lengths[axis] for axis in axes.names]
                values[name] = np.zeros(shape, axes.dtype) if kind is np.ndarray else 0
            value = values[name]
            sizes: Iterable[tuple[str, int]] = ()
            if kind is np.ndarray:
                if value.dtype != axes.dtype or value.ndim != len(axes.names):
                    raise ValueError(f"{name} has the wrong type")
                if axes.aligned:
                    value = values[name] = _aligned(value)
                words += (_address(value), *value.shape) if value.flags.carray else _corner(field, value)
                sizes = zip(axes.names, value.shape, strict=False)
            elif kind is int:
                words.append(value.__index__())
            elif kind is float:
                words.append(_AS_INTEGER(_AS_BYTES(value))[0])
            elif isinstance(value, Packed):
                words.append(value.address())
                self.limits += value.__dict__["_limits"]
                sizes = value.__dict__["_lengths"].items()
            else:
                if (part := known.get(name)) is None:
                    part = known[name] = _Layout()
                    part.add(fields_of(kind), value._asdict(), {})
                words += part.words
                self.limits += part.limits
                sizes = part.lengths.items()
            for axis, length in sizes:
                if lengths.setdefault(axis, length) != length:
                    raise ValueError(f"{name} has {length} {axis}, not {lengths[axis]}")
            if axes.within:
                self.limits.append((field, value))

    def unchecked(self) -> list[tuple[Field, Any]]:
        """Check the indices. Those into another part's axis are left to the object that has both."""
        for field, value in self.limits:
            if (length := self.lengths.get(field.axes.within or "")) is None:
                continue
            if field.kind is int:
                is_inside = 0 <= value <= length
            else:
                is_inside = not np.count_nonzero((value < NONE) | (value >= length))
            if not is_inside:
                raise ValueError(f"{field.name} is out of range")
        return [limit for limit in self.limits if limit[0].axes.within not in self.lengths]


def _table(words: list[int]) -> dict[str, Any]:
    table = np.array(words, np.int64)
    return {"_address": _address(table), "_integers": table.data, "_floats": table.view(np.float64).data}


def _address(array: np.ndarray) -> int:
    """Of one that is contiguous and writable. `array.ctypes.data` takes three times as long."""
    return ctypes.addressof(ctypes.c_char.from_buffer(cast(Any, array))) if array.size else 0


def _aligned(array: np.ndarray) -> np.ndarray:
    if not array.flags.carray or _address(array) % CACHE_LINE == 0:
        return array
    memory = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    moved = np.ndarray(array.shape, array.dtype, memory, -_address(memory) % CACHE_LINE)
    moved[...] = array
    return moved


def _corner(field: Field, view: np.ndarray) -> tuple[int, ...]:
    """The words for a corner of a larger array, as `widened` makes. Kernels step by that array's shape."""
    base = view.base
    is_view = isinstance(base, np.ndarray) and base.flags.carray and view.flags.writeable
    if base is None or not is_view or (view.strides, view.ctypes.data) != (base.strides, base.ctypes.data):
        raise ValueError(f"{field.name} must be contiguous and writable")
    return base.ctypes.data, len(view), *base.shape[1:]


def _is_nested(field: Field) -> bool:
    return issubclass(field.kind, Packed | tuple)


def leaf_fields(cls: type, prefix: str = "") -> Iterator[tuple[str, Field]]:
    """The numbers and arrays at any depth that are no scratch, each with its dotted path."""
    for field in fields_of(cls):
        if _is_nested(field):
            yield from leaf_fields(field.kind, f"{prefix}{field.name}.")
        elif not field.axes.scratch:
            yield prefix + field.name, field


def leaves(part: Any) -> Iterator[tuple[str, Any]]:
    for path, _ in leaf_fields(type(part)):
        yield path, functools.reduce(getattr, path.split("."), part)


def assemble(
    cls: type[Part], values: Mapping[str, Any], lengths: Mapping[str, int] | None = None, prefix: str = ""
) -> Part:
    """The object that has copies of these `leaves`. With `lengths`, those that are not given are zero."""
    found: dict[str, Any] = {}
    for field in fields_of(cast(type, cls)):
        path = prefix + field.name
        if _is_nested(field):
            found[field.name] = assemble(field.kind, values, lengths, path + ".")
        elif field.axes.scratch:
            continue
        elif lengths is None or path in values:
            value = values[path]
            found[field.name] = np.array(value, order="C") if field.kind is np.ndarray else value
        elif field.kind is np.ndarray:
            found[field.name] = np.zeros([lengths[axis] for axis in field.axes.names], field.axes.dtype)
        else:
            found[field.name] = field.kind(0)
    return cls(**found)


def zeros(cls: type[Part], **lengths: int) -> Part:
    return assemble(cls, {}, lengths)


def widened(part: Part, **lengths: int) -> Part:
    """With those axes that long. What is new is zero, and what is old may be shared with `part`."""
    found = {}
    cls: type = type(part)
    for field in fields_of(cls):
        value = getattr(part, field.name)
        if field.axes.scratch:
            continue
        if _is_nested(field):
            value = widened(value, **lengths)
        elif field.kind is np.ndarray:
            shape = [lengths.get(axis, old) for axis, old in zip(field.axes.names, value.shape, strict=True)]
            value = _widened_array(value, tuple(shape))
        found[field.name] = value
    return cls(**found)


def _widened_array(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if shape == array.shape:
        return array
    corner, base = tuple(map(slice, shape)), array.base
    # Only here are arrays made that are not contiguous, and what lies beside them stays zero.
    if base is not None and not array.flags.c_contiguous and base[corner].shape == shape:
        return base[corner]
    spare = [
        new if new == old else max(new, int(GROWTH * old))
        for new, old in zip(shape, array.shape, strict=True)
    ]
    base = np.zeros(spare, array.dtype)
    base[tuple(map(slice, array.shape))] = array
    return base[corner]
