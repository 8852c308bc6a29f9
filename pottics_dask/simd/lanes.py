"""Lanes: a few float32 values that a kernel holds in vector registers, with `+`, `-` and `*`.

numba vectorises long loops, but neither short rows nor sums that should stay in registers. These are LLVM's
own vectors, so they compile for any CPU. A width is a constant power of two. An index must not be negative.
Lanes may run on into the next row; with NUMBA_BOUNDSCHECK=1, running out of the array is an IndexError.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pottics_dask.jit import FASTMATH

_FLAGS = sorted(FASTMATH)
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic(prefer_literal=True)


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"lanes{width}")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.width))


def _is_dense(array: Any, index: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C" and len(index) == array.ndim


def _pointer(context: Any, builder: Any, signature: Any, values: Any, lanes: _Lanes) -> Any:
    array, kinds = signature.args[:2]
    places = zip(cgutils.unpack_tuple(builder, values[1]), kinds, strict=True)
    index = [context.cast(builder, place, kind, types.intp) for place, kind in places]
    fields = context.make_array(array)(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, array, fields, index)
    if context.enable_boundscheck:
        offset = builder.sub(*(builder.ptrtoint(address, cgutils.intp_t) for address in (first, fields.data)))
        for lane in (0, lanes.width - 1):
            place = builder.add(builder.sdiv(offset, fields.itemsize), cgutils.intp_t(lane))
            cgutils.do_boundscheck(context, builder, place, fields.nitems)
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


def _splat(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _call(builder: Any, name: str, result: Any, *values: Any, flags: Any = _FLAGS) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, shape, f"llvm.{name}.v{values[-1].type.count}f32"
    )
    return builder.call(function, values, fastmath=flags)


@_intrinsic
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` values of a contiguous array, from the tuple `index` on."""
    if not (_is_dense(array, index) and isinstance(width, types.IntegerLiteral)):
        return None
    lanes = _Lanes(width.literal_value)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, lanes), align=4)

    return lanes(array, index, width), build


@_intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write lanes to a contiguous array, from the tuple `index` on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _pointer(context, builder, signature, values, lanes), align=4)
        return context.get_dummy_value()

    return (types.none(array, index, lanes), build) if _is_dense(array, index) else None


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line at the tuple `index`, without waiting for it."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_pointer(context, builder, signature, values, _Lanes(1)), cgutils.voidptr_t)
        to_read_and_keep_data = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, *to_read_and_keep_data])
        return context.get_dummy_value()

    return (types.none(array, index), build) if _is_dense(array, index) else None


@_intrinsic
def repeat(_: Any, value: Any, width: Any) -> Any:
    """One number in each of `width` lanes."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes = _Lanes(width.literal_value)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _splat(builder, values[0], context.get_value_type(lanes))

    return lanes(types.float32, width), build


@_intrinsic
def root(_: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, values: _call(builder, "sqrt", values[0].type, *values)


@_intrinsic
def absolute(_: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, values: _call(builder, "fabs", values[0].type, *values)


def _choose(builder: Any, *values: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[-2:])


@_intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    return first(first, first), lambda _, builder, __, values: _choose(builder, *values)


@_intrinsic
def where_greater(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    return first(first, first, first, first), lambda _, builder, __, values: _choose(builder, *values)


@_intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), *values)

    return types.float32(lanes), build


@_intrinsic
def greatest(_: Any, lanes: Any) -> Any:
    """The largest of the lanes, in each of them."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (found,), indices = values, ir.VectorType(ir.IntType(32), lanes.width)
        for bit in range(lanes.width.bit_length() - 1):
            partners = indices([lane ^ 1 << bit for lane in range(lanes.width)])
            found = _choose(builder, found, builder.shuffle_vector(found, found, partners))
        return found

    return lanes(lanes), build


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @type_callable(operation)
    def infer(_: Any) -> Any:
        return lambda first, second: first if isinstance(first, _Lanes) and first == second else None

    @lower_builtin(operation, _Lanes, _Lanes)
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=_FLAGS)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
