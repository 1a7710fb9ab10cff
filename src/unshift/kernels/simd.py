"""Vectors of eight floats for numba, which vectorises neither short loops nor min and max by itself.

Each function is a few portable LLVM instructions, and can only be called from compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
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
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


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


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, left, right: (_VECTOR(left, right), _lanewise(emit)))


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for distance in (4, 2, 1):
            partners = ir.VectorType(_INDEX, LANES)([lane ^ distance for lane in range(LANES)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, _INDEX(0))

    return intrinsic(lambda typing, vector: (types.float32(vector), _lanewise(emit)))


# Where either is NaN, these two give their second argument.
maximum = _binary(_larger)
minimum = _binary(_smaller)

largest = _reduction(_larger)
smallest = _reduction(_smaller)
total = _reduction(lambda builder, left, right: builder.fadd(left, right))


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _VECTOR(value), _lanewise(lambda builder, vector: vector)


@intrinsic
def truncate(typing: Any, vector: Any) -> Any:
    whole = ir.VectorType(_INDEX, LANES)
    return _VECTOR(vector), _lanewise(lambda builder, vector: builder.sitofp(builder.fptosi(vector, whole), _FLOATS))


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
def gather(typing: Any, start: Any, offsets: Any) -> Any:
    """The floats at eight offsets, which are given as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices, result = builder.fptosi(args[1], ir.VectorType(_INDEX, LANES)), _FLOATS(None)
        for lane in map(_INDEX, range(LANES)):
            address = builder.gep(args[0], [builder.extract_element(indices, lane)])
            result = builder.insert_element(result, builder.load(address), lane)
        return result

    return _VECTOR(start, offsets), generate


def _floats_at(context: Any) -> Any:
    return context.get_value_type(_POINTER)


def _vector_at(builder: Any, start: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), _FLOATS.as_pointer())
