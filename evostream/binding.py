"""Teaches Numba to read a `Packed` object through its address, and a row from packed bytes."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

from evostream.packing import Field, Packed, fields_of

WORD_BYTES = 8


class TableType(types.Opaque):
    """In a kernel's signature, a `Packed` class. Python passes the object's `address()`."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        super().__init__(f"{cls.__module__}.{cls.__qualname__}")

    def field(self, name: str) -> Field | None:
        return next((field for field in fields_of(self.cls) if field.name == name), None)


class BytesType(types.Array):
    """In a kernel's signature, a bytes object of doubles. The kernel sees an array."""

    def __init__(self) -> None:
        super().__init__(types.float64, 1, "C", readonly=True, name="EvostreamBytes")


BYTES = BytesType()
extending.register_model(TableType)(extending.models.OpaqueModel)
extending.register_model(BytesType)(extending.models.ArrayModel)


@extending.unbox(TableType)
def _unbox_table(_: Any, address: Any, call: Any) -> Any:
    return extending.NativeValue(call.pyapi.long_as_voidptr(address))


@extending.unbox(BytesType)
def _unbox_bytes(kind: BytesType, packed: Any, call: Any) -> Any:
    data = cgutils.alloca_once(call.builder, cgutils.voidptr_t)
    size = cgutils.alloca_once(call.builder, cgutils.intp_t)
    is_read = call.pyapi.bytes_as_string_and_size(packed, data, size)
    length = call.builder.udiv(call.builder.load(size), cgutils.intp_t(WORD_BYTES))
    array = _array(call.context, call.builder, kind, call.builder.load(data), [length])
    return extending.NativeValue(array, is_error=call.builder.not_(is_read))


def _type_of(field: Field) -> Any:
    if field.kind is np.ndarray:
        return types.Array(numba.from_dtype(field.axes.dtype), len(field.axes.names), "C")
    return {int: types.int64, float: types.float64}.get(field.kind) or TableType(field.kind)


@extending.infer_getattr
class _Attributes(AttributeTemplate):
    key = TableType

    def generic_resolve(self, table: TableType, name: str) -> Any:
        field = table.field(name)
        return field and _type_of(field)


def _word(builder: Any, table: Any, index: int, kind: Any) -> Any:
    return cgutils.pointer_add(builder, table, WORD_BYTES * index, kind.as_pointer())


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@extending.lower_getattr_generic(TableType)
def _read(context: Any, builder: Any, kind: Any, table: Any, name: str) -> Any:
    field = kind.field(name)
    if field.kind in (int, float):
        return builder.load(_word(builder, table, field.word, context.get_value_type(_type_of(field))))
    if issubclass(field.kind, tuple):
        return _word(builder, table, field.word, ir.IntType(8))
    address = builder.load(_word(builder, table, field.word, cgutils.voidptr_t))
    if issubclass(field.kind, Packed):
        return address
    words = range(field.word + 1, field.word + 1 + len(field.axes.names))
    shape = [builder.load(_word(builder, table, word, cgutils.intp_t)) for word in words]
    return _array(context, builder, _type_of(field), address, shape)


@extending.lower_setattr_generic(TableType)
def _write(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    kind, field = signature.args[0], signature.args[0].field(name)
    if not issubclass(kind.cls, Packed) or field.kind not in (int, float):
        raise TypeError(f"A kernel can assign only to the numbers of a Packed object, not to {name}.")
    value = context.cast(builder, arguments[1], signature.args[1], _type_of(field))
    builder.store(value, _word(builder, arguments[0], field.word, value.type))


@extending.intrinsic
def doubles_at(_: Any, start: Any, length: Any) -> Any:
    """`numba.carray`, which cannot be used without reference counts."""
    kind = types.float64[::1]
    return kind(start, length), lambda context, builder, _, at: _array(context, builder, kind, at[0], [at[1]])


@extending.intrinsic
def bits(_: Any, value: Any) -> Any:
    """A float32 as an int32. Those of positive numbers keep their order, and their minimum vectorises."""
    return types.int32(value), lambda _, builder, __, arguments: builder.bitcast(arguments[0], ir.IntType(32))


@extending.intrinsic
def from_bits(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow = context.cast(builder, arguments[0], signature.args[0], types.int32)
        return builder.bitcast(narrow, ir.FloatType())

    return types.float32(value), build
