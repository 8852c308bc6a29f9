"""Tiles: tuples of lanes, for sums that fill the CPU's vector registers however many it has."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from pottics_dask.simd.lanes import _call, _intrinsic, _Lanes, _pointer, _splat

HAS_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""Whether the CPU has 32 registers of 16 lanes. Others have room for about a quarter as many values."""


@_intrinsic
def tile(_: Any, lanes: Any, count: Any) -> Any:
    """`count` copies of `lanes`."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.UniTuple(lanes, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, kind, [values[0]] * len(kind))

    return kind(lanes, count), build


@_intrinsic
def add_scaled(_: Any, array: Any, index: Any, step: Any, lanes: Any, sums: Any) -> Any:
    """sums[i] + lanes * the value that lies i * `step` places after the tuple `index`, for each i."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.bitcast(
            _pointer(context, builder, signature, values, _Lanes(1)), ir.FloatType().as_pointer()
        )
        stride, added = context.cast(builder, values[2], step, types.intp), []
        for i, before in enumerate(cgutils.unpack_tuple(builder, values[4])):
            value = builder.load(builder.gep(first, [builder.mul(stride, stride.type(i))], inbounds=True))
            factors = _splat(builder, value, before.type)
            added.append(_call(builder, "fmuladd", before.type, factors, values[3], before, flags=()))
        return context.make_tuple(builder, sums, added)

    return sums(array, index, step, lanes, sums), build
