"""A short vector of doubles for Numba kernels, so that each SIMD lane can work on a pair of its own.

LLVM does not vectorise an outer loop, and the loop over pairs is the outermost. These are LLVM's
generic vectors, which it splits into whatever registers the processor has. Values support + - * /,
with each other and with floats. Nothing here checks bounds, and arrays must be C-contiguous.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

# One AVX-512 register or two of AVX2. Twice as many would spill the factorisation's six sums on AVX2.
WIDTH = 8

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_PICKS = ir.VectorType(ir.IntType(32), WIDTH)
_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
_SMALLEST_NORMAL = 2.0**-1022
# Adding this leaves a small whole number in the low bits of a double.
_WHOLE_OFFSET = 1.5 * 2.0**_FRACTION_BITS
# Both series are cut where the next term is below 1e-17 over the reduced range of the argument.
_ATANH_SERIES = [2 / (2 * power + 1) for power in range(11)]
_EXP_SERIES = [1 / math.factorial(power) for power in range(14)]


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"Lanes{WIDTH}")


_LANES = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, _DOUBLES)


def _doubles(value: float) -> ir.Constant:
    return ir.Constant(_DOUBLES, [value] * WIDTH)


def _bits(value: int) -> ir.Constant:
    return ir.Constant(_BITS, [value] * WIDTH)


def _widen(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if value.type == _DOUBLES:
        return value
    first_lane = builder.insert_element(_doubles(0.0), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.Constant(_PICKS, [0] * WIDTH))


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    # Declared at this low level because `overload` would compile a function for every case.
    operands = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]

    @infer_global(operation)
    class Typing(ConcreteTemplate):
        key = operation
        cases = tuple(signature(_LANES, *pair) for pair in operands)

    def emit(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        return getattr(builder, instruction)(*(_widen(builder, value) for value in values))

    for pair in operands:
        lower_builtin(operation, *pair)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _lanewise(emit: Callable[..., ir.Value], *operands: Any) -> tuple[Any, Callable[..., ir.Value]]:
    def generate(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        return emit(builder, *(_widen(builder, value) for value in values))

    return _LANES(*operands), generate


def _address(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
    data = context.make_array(call.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _DOUBLES.as_pointer()), [values[1]])


def _mantissa(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    fraction = builder.and_(builder.bitcast(x, _BITS), _bits(2**_FRACTION_BITS - 1))
    return builder.bitcast(builder.or_(fraction, _bits(_EXPONENT_BIAS << _FRACTION_BITS)), _DOUBLES)


def _exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    # AVX2 cannot convert 64-bit integers, so the field is dropped into the low bits of a double.
    field = builder.lshr(builder.bitcast(x, _BITS), _bits(_FRACTION_BITS))
    shifted = builder.or_(field, builder.bitcast(_doubles(_WHOLE_OFFSET), _BITS))
    power = builder.fsub(builder.bitcast(shifted, _DOUBLES), _doubles(_WHOLE_OFFSET + _EXPONENT_BIAS))
    return builder.select(
        builder.fcmp_ordered(">=", x, _doubles(_SMALLEST_NORMAL)), power, _doubles(math.nan)
    )


def _multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return builder.fadd(builder.fmul(a, b), c)


def _polynomial(builder: ir.IRBuilder, coefficients: Sequence[float], x: ir.Value) -> ir.Value:
    """Estrin's scheme, whose chain of dependent steps is far shorter than Horner's."""
    terms = [_doubles(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        paired = [
            _multiply_add(builder, high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms = paired + terms[2 * len(paired) :]
        x = builder.fmul(x, x)
    return terms[0]


def _log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    fraction, power = _mantissa(builder, x), _exponent(builder, x)
    large = builder.fcmp_ordered(">", fraction, _doubles(math.sqrt(2)))
    fraction = builder.select(large, builder.fmul(fraction, _doubles(0.5)), fraction)
    power = builder.select(large, builder.fadd(power, _doubles(1.0)), power)
    # ln m = 2 atanh((m - 1) / (m + 1))
    ratio = builder.fdiv(builder.fsub(fraction, _doubles(1.0)), builder.fadd(fraction, _doubles(1.0)))
    series = _polynomial(builder, _ATANH_SERIES, builder.fmul(ratio, ratio))
    result = _multiply_add(builder, ratio, series, builder.fmul(power, _doubles(math.log(2))))
    return builder.select(builder.fcmp_ordered("==", x, _doubles(math.inf)), x, result)


def _decay(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    floor = _doubles(math.log(_SMALLEST_NORMAL))
    x = builder.bitcast(builder.or_(builder.bitcast(x, _BITS), _bits(-(2**63))), _DOUBLES)
    x = builder.select(builder.fcmp_ordered("<", x, floor), floor, x)
    # Not rounded by adding and subtracting a large number, since fast-math would cancel the two.
    nearest = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.rint.v{WIDTH}f64"
    )
    power = builder.call(nearest, [builder.fmul(x, _doubles(1 / math.log(2)))])
    rest = _multiply_add(builder, power, _doubles(-math.log(2)), x)
    field = builder.bitcast(builder.fadd(power, _doubles(_WHOLE_OFFSET + _EXPONENT_BIAS)), _BITS)
    power_of_two = builder.bitcast(builder.shl(field, _bits(_FRACTION_BITS)), _DOUBLES)
    return builder.fmul(_polynomial(builder, _EXP_SERIES, rest), power_of_two)


@intrinsic
def load(typing: Any, array: Any, slot: Any) -> Any:
    """The values from `slot * WIDTH` on, counting through the array as if it were flat."""
    return _LANES(array, types.intp), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def store(typing: Any, array: Any, slot: Any, lanes: Any) -> Any:
    """Write where `load` reads."""

    def generate(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        builder.store(values[2], _address(context, builder, call, values), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), generate


@intrinsic
def load_from(typing: Any, array: Any, start: Any) -> Any:
    """As `load`, from any value on."""

    def generate(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        data = context.make_array(call.args[0])(context, builder, values[0]).data
        return builder.load(builder.bitcast(builder.gep(data, [values[1]]), _DOUBLES.as_pointer()), align=8)

    return _LANES(array, types.intp), generate


@intrinsic
def transpose(typing: Any, array: Any, slot: Any) -> Any:
    """Transpose in place the square of WIDTH vectors that starts at this slot."""

    def generate(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        start = _address(context, builder, call, values)
        places = [builder.gep(start, [values[1].type(row)]) for row in range(WIDTH)]
        rows = [builder.load(place, align=8) for place in places]
        # Each round swaps one bit of the row's number with that bit of the lane's.
        for bit in (1 << power for power in range(WIDTH.bit_length() - 1)):
            for low in (row for row in range(WIDTH) if not row & bit):
                pair = rows[low], rows[low + bit]
                for half in (0, bit):
                    picks = [(lane & ~bit) + half + (WIDTH if lane & bit else 0) for lane in range(WIDTH)]
                    rows[low + half] = builder.shuffle_vector(*pair, ir.Constant(_PICKS, picks))
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def gather(typing: Any, array: Any, indices: Any, slot: Any) -> Any:
    """`array[indices[slot * WIDTH + lane]]`. Lanes past the end of `indices` repeat its last."""

    def generate(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        source, index = (context.make_array(call.args[k])(context, builder, values[k]) for k in (0, 1))
        whole = values[2].type
        start, last = builder.mul(values[2], whole(WIDTH)), builder.sub(index.nitems, whole(1))
        lanes = _doubles(0.0)
        for lane in range(WIDTH):
            at = builder.add(start, whole(lane))
            at = builder.select(builder.icmp_signed("<", at, last), at, last)
            value = builder.load(builder.gep(source.data, [builder.load(builder.gep(index.data, [at]))]))
            lanes = builder.insert_element(lanes, value, ir.IntType(32)(lane))
        return lanes

    return _LANES(array, indices, types.intp), generate


@intrinsic
def lane_of(typing: Any, lanes: Any, lane: Any) -> Any:
    """The value in one lane."""
    return types.float64(_LANES, types.intp), lambda _, builder, call, values: builder.extract_element(
        *values
    )


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """One value in every lane."""
    return _lanewise(lambda builder, x: x, types.float64)


@intrinsic
def mantissa(typing: Any, x: Any) -> Any:
    """The m in [1, 2) with x = m 2^e."""
    return _lanewise(_mantissa, _LANES)


@intrinsic
def exponent(typing: Any, x: Any) -> Any:
    """The e with x = m 2^e, or NaN unless x is positive and not subnormal."""
    return _lanewise(_exponent, _LANES)


@intrinsic
def log(typing: Any, x: Any) -> Any:
    """The natural logarithm, or NaN unless x is positive and not subnormal."""
    return _lanewise(_log, _LANES)


@intrinsic
def decay(typing: Any, x: Any) -> Any:
    """exp(-|x|), to within 1e-15 absolute."""
    return _lanewise(_decay, _LANES)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each lane."""
    return _lanewise(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), _LANES, _LANES
    )


@intrinsic
def above(typing: Any, x: Any, floor: Any) -> Any:
    """x where it exceeds the floor, and NaN elsewhere."""

    def emit(builder: ir.IRBuilder, x: ir.Value, floor: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", x, floor), x, _doubles(math.nan))

    return _lanewise(emit, _LANES, _LANES)


@intrinsic
def split(typing: Any, x: Any) -> Any:
    """The mantissa and integer exponent of one positive float: `math.frexp` in a form that vectorises."""

    def generate(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        whole = ir.IntType(64)
        bits = builder.bitcast(values[0], whole)
        fraction = builder.and_(bits, whole(2**_FRACTION_BITS - 1))
        fraction = builder.bitcast(
            builder.or_(fraction, whole(_EXPONENT_BIAS << _FRACTION_BITS)), ir.DoubleType()
        )
        power = builder.sub(builder.lshr(bits, whole(_FRACTION_BITS)), whole(_EXPONENT_BIAS))
        return context.make_tuple(builder, call.return_type, [fraction, power])

    return types.Tuple([types.float64, types.int64])(types.float64), generate
