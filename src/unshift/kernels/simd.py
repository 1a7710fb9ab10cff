"""Vectors of floats for numba, which vectorises neither short loops nor min and max by itself.

Each function is a few portable LLVM instructions, and can only be called from compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# The features that numba compiles for. They are part of its cache's key, so cached code always has these lanes.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8

inlined = njit(forceinline=True, error_model="numpy")

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_WHOLE = ir.VectorType(_INDEX, LANES)
_POINTER = types.CPointer(types.float32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(None), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, _WHOLE(None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for `emit(builder, *vectors)`. A scalar argument fills all lanes."""
    return lambda context, builder, signature, args: emit(
        builder, *(_as_vector(context, builder, *pair) for pair in zip(args, signature.args, strict=True))
    )


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda context: lambda left, right: _VECTOR if _VECTOR in (left, right) else None)
    generate = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract",)))
    for pair in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *pair)(generate)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _at_least(builder: Any, bound: Any, values: Any) -> Any:
    left, right = (builder.bitcast(vector, _WHOLE) for vector in (bound, values))
    return builder.bitcast(builder.select(builder.icmp_signed(">", left, right), left, right), _FLOATS)


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, left, right: (_VECTOR(left, right), _lanewise(emit)))


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for distance in (LANES >> halvings for halvings in range(1, LANES.bit_length())):
            partners = _WHOLE([lane ^ distance for lane in range(LANES)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, _INDEX(0))

    return intrinsic(lambda typing, vector: (types.float32(vector), _lanewise(emit)))


# Where either is NaN, these two give their second argument.
maximum = _binary(_larger)
minimum = _binary(_smaller)
# `maximum` where the first is positive; it may lose a NaN. It compares as integers, for which CPUs have more units.
at_least = _binary(_at_least)

largest = _reduction(_larger)
smallest = _reduction(_smaller)
total = _reduction(lambda builder, left, right: builder.fadd(left, right))
multiplied = _reduction(lambda builder, left, right: builder.fmul(left, right))


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _VECTOR(value), _lanewise(lambda builder, vector: vector)


@intrinsic
def truncate(typing: Any, vector: Any) -> Any:
    return _VECTOR(vector), _lanewise(lambda builder, vector: builder.sitofp(builder.fptosi(vector, _WHOLE), _FLOATS))


@intrinsic
def frexp(typing: Any, vector: Any) -> Any:
    """Positive floats as mantissas from 1 to 2, and exponents."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, (fraction, one, shift, bias) = (
            builder.bitcast(args[0], _WHOLE),
            map(_WHOLE, (2**23 - 1, 127 << 23, 23, 127)),
        )
        mantissas = builder.bitcast(builder.or_(builder.and_(bits, fraction), one), _FLOATS)
        exponents = builder.sitofp(builder.sub(builder.lshr(bits, shift), bias), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [mantissas, exponents])

    return types.UniTuple(_VECTOR, 2)(vector), generate


@intrinsic
def pointer(typing: Any, address: Any) -> Any:
    return _POINTER(types.intp), lambda context, builder, _, args: builder.inttoptr(args[0], _floats_at(context))


@intrinsic
def advance(typing: Any, start: Any, floats: Any) -> Any:
    return _POINTER(start, types.intp), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic(prefer_literal=True)
def scratch(typing: Any, vectors: Any) -> Any:
    """Stack memory for a constant number of vectors. Where it is indexed by constants, it becomes registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), vectors.literal_value * LANES))
        return builder.bitcast(memory, _floats_at(context))

    return _POINTER(vectors), generate


@intrinsic
def load(typing: Any, start: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_at(builder, *args), align=4, typ=_FLOATS)

    return _VECTOR(start, types.intp), generate


@intrinsic
def store(typing: Any, start: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _vector_at(builder, *args[:2]), align=4)

    return types.none(start, types.intp, vector), generate


@intrinsic
def prefetch(typing: Any, start: Any, offset: Any) -> Any:
    """Start reading the memory at an offset, which may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        for_reading, into_second_level, data = _INDEX(0), _INDEX(2), _INDEX(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, into_second_level, data])

    return types.none(start, types.intp), generate


@intrinsic
def gather_pairs(typing: Any, start: Any, offsets: Any) -> Any:
    """The floats at these offsets, which are given as floats, and the floats after them: one load for each pair."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = ir.DoubleType()
        indices, pairs = builder.fptosi(args[1], _WHOLE), ir.VectorType(pair, LANES)(None)
        for lane in map(_INDEX, range(LANES)):
            address = builder.bitcast(builder.gep(args[0], [builder.extract_element(indices, lane)]), pair.as_pointer())
            pairs = builder.insert_element(pairs, builder.load(address, align=4, typ=pair), lane)
        floats = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * LANES))
        halves = [builder.shuffle_vector(floats, floats, _WHOLE(list(range(half, 2 * LANES, 2)))) for half in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_VECTOR, 2)(start, offsets), generate


@inlined
def lane_numbers() -> Any:
    numbers = scratch(1)
    for lane in range(LANES):
        numbers[lane] = lane
    return load(numbers, 0)


def _floats_at(context: Any) -> Any:
    return context.get_value_type(_POINTER)


def _vector_at(builder: Any, start: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), _FLOATS.as_pointer())
