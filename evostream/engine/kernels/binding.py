"""Teaches Numba to read and write a `State` through its address, and a sample from packed bytes."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

from evostream.engine.kernels.state import CAPACITY_OF, FIELDS, IS_FLOAT, WORDS


class StateType(types.Opaque):
    """A `State`. Python passes its address."""


class PackedType(types.Opaque):
    """A bytes object that holds doubles."""


STATE, PACKED = StateType("EvostreamState"), PackedType("EvostreamPacked")
extending.register_model(StateType)(extending.models.OpaqueModel)
extending.register_model(PackedType)(extending.models.OpaqueModel)


@extending.unbox(StateType)
def _unbox_state(_: Any, address: Any, context: Any) -> Any:
    return extending.NativeValue(context.pyapi.long_as_voidptr(address))


@extending.unbox(PackedType)
def _unbox_packed(_: Any, packed: Any, context: Any) -> Any:
    return extending.NativeValue(context.pyapi.bytes_as_string(packed))


def _type_of(name: str) -> Any:
    if name in FIELDS:
        return types.Array(numba.from_dtype(np.dtype(FIELDS[name].dtype)), len(FIELDS[name].axes), "C")
    return None if name not in IS_FLOAT else types.float64 if IS_FLOAT[name] else types.int64


@extending.infer_getattr
class _StateAttributes(AttributeTemplate):
    key = StateType

    def generic_resolve(self, _: Any, name: str) -> Any:
        return _type_of(name)


def _word(builder: Any, state: Any, name: str) -> Any:
    kind = ir.DoubleType() if IS_FLOAT.get(name) else ir.IntType(64)
    return cgutils.pointer_add(builder, state, 8 * WORDS[name], kind.as_pointer())


@extending.lower_getattr_generic(StateType)
def _read(context: Any, builder: Any, _: Any, state: Any, name: str) -> Any:
    word = builder.load(_word(builder, state, name))
    if name not in FIELDS:
        return word
    kind = _type_of(name)
    shape = [builder.load(_word(builder, state, CAPACITY_OF[axis])) for axis in FIELDS[name].axes]
    strides = [context.get_constant(types.intp, np.dtype(FIELDS[name].dtype).itemsize)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    data = cgutils.pointer_add(builder, state, word, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@extending.lower_setattr_generic(StateType)
def _write(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    value = context.cast(builder, arguments[1], signature.args[1], _type_of(name))
    builder.store(value, _word(builder, arguments[0], name))


@extending.intrinsic
def doubles(_: Any, packed: Any) -> Any:
    """A pointer to the doubles in packed bytes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(packed), build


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
