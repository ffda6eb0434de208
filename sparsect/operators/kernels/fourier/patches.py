"""Numba intrinsics for the square of complex cells around one sample. A row of it is one SIMD vector.

A patch is named by an array and a flat offset into it, and its weights by two rows of a table. Nothing is checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

TAPS = 4  # a patch's side

_INT = ir.IntType(32)
_PARTS = 2 * TAPS  # real numbers in a row


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(lanes))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _patch(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[tuple[Any, Any, Any]]]:
    """The weights along a row, and each row's address, cells and weight."""
    (cells, offset, stride, table, down, across), kinds = values[:6], signature.args
    element = context.get_value_type(kinds[3].dtype)
    taps, row = ir.VectorType(element, TAPS), ir.VectorType(element, _PARTS)
    down, across = (
        builder.load(_pointer(context, builder, kinds[3], table, builder.mul(n, n.type(TAPS)), taps), align=4, typ=taps)
        for n in (down, across)
    )
    rows = []
    for tap in range(TAPS):
        address = _pointer(context, builder, kinds[0], cells, offset, row)
        rows.append((address, builder.load(address, align=4, typ=row), _shuffle(builder, down, [tap] * _PARTS)))
        offset = builder.add(offset, stride)
    return _shuffle(builder, across, [part // 2 for part in range(_PARTS)]), rows


def _muladd(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


def _signature(cells: Any, table: Any, samples: Any) -> Any:
    return types.void(cells, types.intp, types.intp, table, types.intp, types.intp, samples, types.intp)


@intrinsic
def spread_sample(
    _: Any, cells: Any, offset: Any, stride: Any, table: Any, down: Any, across: Any, samples: Any, number: Any
) -> Any:
    """Add `samples[number]`, times the outer product of `table[down]` and `table[across]`, to a patch."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        weights, rows = _patch(context, builder, signature, values)
        pair = ir.VectorType(weights.type.element, 2)
        sample = builder.load(_pointer(context, builder, samples, values[6], values[7], pair), align=4, typ=pair)
        line = builder.fmul(_shuffle(builder, sample, [0, 1] * TAPS), weights)
        for address, held, weight in rows:
            builder.store(_muladd(builder, line, weight, held), address, align=4)

    return _signature(cells, table, samples), emit


@intrinsic
def gather_sample(
    _: Any, cells: Any, offset: Any, stride: Any, table: Any, down: Any, across: Any, samples: Any, number: Any
) -> Any:
    """The adjoint of `spread_sample`: set `samples[number]` to the weighted sum of a patch."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        weights, (first, *rows) = _patch(context, builder, signature, values)
        line = builder.fmul(*first[1:])
        for _, held, weight in rows:
            line = _muladd(builder, held, weight, line)
        line = builder.fmul(line, weights)
        while (half := line.type.count // 2) > 1:
            line = builder.fadd(*(_shuffle(builder, line, list(range(n, n + half))) for n in (0, half)))
        builder.store(line, _pointer(context, builder, samples, values[6], values[7], line.type), align=4)

    return _signature(cells, table, samples), emit
