"""A SIMD vector type for Numba, whose own vectoriser turns table look-ups into slow scalar code.

Vectors take `+ - * / >> &` with each other and with scalars. Addresses are flat offsets into
C-contiguous arrays, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_AVX512, _AVX2 = "+avx512f" in _FEATURES, "+avx2" in _FEATURES
LANES = 16 if _AVX512 else 8

_INT = ir.IntType(32)
_INDICES = ir.VectorType(_INT, LANES)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def _math(builder: Any, name: str, *values: Any) -> Any:
    return _call(builder, f"llvm.{name}.{_suffix(values[0].type)}", values[0].type, *values)


def _splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(single, single, _INDICES(None))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    if not isinstance(source, Vector):
        return _splat(builder, context.cast(builder, value, source, target.dtype))
    if source == target:
        return value
    if source.dtype == types.int32:
        return builder.sitofp(value, context.get_value_type(target))
    cast = {types.int32: builder.fptosi, types.float32: builder.fptrunc, types.float64: builder.fpext}[target.dtype]
    return cast(value, context.get_value_type(target))


def _lanewise(function: Any, on_floats: Callable[..., Any] | None, on_ints: Callable[..., Any] | None) -> None:
    """Teach Numba a binary `function` whose result has the type of its first vector argument."""

    @type_callable(function)
    def result_type(_: Any) -> Any:
        return lambda left, right: next((side for side in (left, right) if isinstance(side, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = signature.return_type
        sides = [_convert(context, builder, *side, result) for side in zip(values, signature.args, strict=True)]
        emit = on_ints if result.dtype == types.int32 else on_floats
        assert emit is not None
        return emit(builder, *sides)

    for sides in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *sides)(lower)


def _choose(comparison: Callable[..., Any], relation: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.select(comparison(builder, relation, left, right), left, right)


_B = ir.IRBuilder
_lanewise(operator.add, _B.fadd, _B.add)
_lanewise(operator.sub, _B.fsub, _B.sub)
_lanewise(operator.mul, _B.fmul, _B.mul)
_lanewise(operator.truediv, _B.fdiv, None)
_lanewise(operator.rshift, None, _B.ashr)
_lanewise(operator.and_, None, _B.and_)
_lanewise(max, _choose(_B.fcmp_ordered, ">"), _choose(_B.icmp_signed, ">"))
_lanewise(min, _choose(_B.fcmp_ordered, "<"), _choose(_B.icmp_signed, "<"))


def _converter(dtype: Any) -> Any:
    @intrinsic
    def convert(_: Any, value: Any) -> Any:
        return Vector(dtype)(value), lambda c, b, _, values: _convert(c, b, values[0], value, Vector(dtype))

    return convert


# Each spreads a scalar over the lanes, or converts a vector; `ints` rounds towards zero.
floats, doubles, ints = _converter(types.float32), _converter(types.float64), _converter(types.int32)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return Vector(types.int32)(), lambda *_: _INDICES(list(range(LANES)))


@intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    return vector.dtype(vector, number), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    """The greatest lane of floats, none of which may be NaN."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        best = values[0]
        for bit in range(LANES.bit_length() - 1):
            other = builder.shuffle_vector(best, best, _INDICES([n ^ (LANES >> bit + 1) for n in range(LANES)]))
            best = _choose(_B.fcmp_ordered, ">")(builder, best, other)
        return builder.extract_element(best, _INT(0))

    return vector.dtype(vector), emit


@intrinsic
def root(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: _math(builder, "sqrt", *values)


@intrinsic
def muladd(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, fused where the CPU can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = (_convert(context, builder, *term, left) for term in zip(values, signature.args, strict=True))
        return _math(builder, "fmuladd", *terms)

    return left(left, right, addend), emit


@intrinsic
def keep_where_positive(_: Any, vector: Any, test: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        passed = builder.fcmp_ordered(">=", values[1], values[1].type(None))
        return builder.select(passed, values[0], values[0].type(None))

    return vector(vector, test), emit


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address named by a call's first two arguments: an array and an offset."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])


def _as_vector(builder: Any, address: Any, element: Any) -> Any:
    return builder.bitcast(address, ir.VectorType(element, LANES).as_pointer())


def _load(builder: Any, address: Any, element: Any) -> Any:
    return builder.load(_as_vector(builder, address, element), align=4, typ=ir.VectorType(element, LANES))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(builder, _address(context, builder, signature, values), context.get_value_type(array.dtype))

    return Vector(array.dtype)(array, offset), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching a value into the nearest cache. Any address will do."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.void(array, offset), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        builder.store(values[2], _as_vector(builder, address, values[2].type.element), align=4)

    return types.void(array, offset, Vector(array.dtype)), emit


@intrinsic
def store_quads(_: Any, array: Any, offset: Any, stride: Any, vector: Any) -> Any:
    """Write the lanes as rows of four, `stride` apart."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        for first in range(0, LANES, 4):
            quad = builder.shuffle_vector(values[3], values[3], ir.VectorType(_INT, 4)(list(range(first, first + 4))))
            builder.store(quad, builder.bitcast(address, quad.type.as_pointer()), align=4)
            address = builder.gep(address, [values[2]])

    return types.void(array, offset, types.intp, Vector(array.dtype)), emit


@intrinsic
def transpose(
    _: Any, source: Any, offset: Any, stride: Any, target: Any, target_offset: Any, target_stride: Any
) -> Any:
    """Copy a square of LANES rows, which lie `stride` apart, with its rows and columns swapped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(array: Any, data: Any, first: Any, step: Any) -> list[Any]:
            address = builder.gep(context.make_array(array)(context, builder, data).data, [first])
            return [builder.gep(address, [builder.mul(step, step.type(n))]) for n in range(LANES)]

        element, half = context.get_value_type(source.dtype), LANES // 2
        vectors = [_load(builder, address, element) for address in rows(source, *values[:3])]
        halves = [_INDICES([first + n // 2 + n % 2 * LANES for n in range(LANES)]) for first in (0, half)]
        # Each round of interleaving moves one bit from the row's number to the column's.
        for _ in range(half.bit_length()):
            vectors = [builder.shuffle_vector(vectors[n], vectors[n + half], h) for n in range(half) for h in halves]
        for vector, address in zip(vectors, rows(target, *values[3:]), strict=True):
            builder.store(vector, _as_vector(builder, address, element), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _pick(builder: Any, address: Any, element: Any, indices: Any, window: int) -> Any:
    """Read `address[indices]`. Indices known to be below `window` × LANES become register shuffles."""
    result = ir.VectorType(element, LANES)
    if not (window and _AVX2) or isinstance(element, ir.DoubleType):
        picked = result(None)
        for number in map(_INT, range(LANES)):
            source = builder.gep(address, [builder.extract_element(indices, number)])
            picked = builder.insert_element(picked, builder.load(source, typ=element), number)
        return picked
    single = ir.VectorType(ir.FloatType(), LANES)
    parts = [_load(builder, builder.gep(address, [_INT(n * LANES)]), single.element) for n in range(window)]
    if _AVX512 and window == 2:
        picked = _call(builder, "llvm.x86.avx512.vpermi2var.ps.512", single, parts[0], indices, parts[1])
    else:
        shuffle = "llvm.x86.avx512.permvar.sf.512" if _AVX512 else "llvm.x86.avx2.permps"
        picked, *upper = (_call(builder, shuffle, single, part, indices) for part in parts)
        if upper:
            picked = builder.select(builder.icmp_signed(">=", indices, _splat(builder, _INT(LANES))), upper[0], picked)
    return builder.bitcast(picked, result)


@intrinsic(prefer_literal=True)
def pick(_: Any, array: Any, offset: Any, indices: Any, window: Any) -> Any:
    """`array[offset + indices]`; `window` is a literal 1 or 2, or 0 if the indices have no bound."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return _pick(builder, address, context.get_value_type(array.dtype), values[2], window.literal_value)

    return Vector(array.dtype)(array, offset, indices, window), emit


@intrinsic(prefer_literal=True)
def add_picks(_: Any, array: Any, offset: Any, stride: Any, indices: Any, window: Any, weight: Any, sums: Any) -> Any:
    """Add `weight * pick(...)` to each vector of the tuple `sums`, moving `stride` on from one to the next."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        factor = _convert(context, builder, values[5], weight, sums.dtype)
        totals = []
        for total in cgutils.unpack_tuple(builder, values[6]):
            picked = _pick(builder, address, factor.type.element, values[3], window.literal_value)
            totals.append(_math(builder, "fmuladd", picked, factor, total))
            address = builder.gep(address, [values[2]])
        return context.make_tuple(builder, sums, totals)

    return sums(array, offset, types.intp, indices, window, weight, sums), emit


@intrinsic
def load_each(_: Any, array: Any, offset: Any, slots: Any) -> Any:
    """A tuple of consecutive vectors, one per entry of `slots`."""
    result = types.UniTuple(Vector(array.dtype), len(slots))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, element = _address(context, builder, signature, values), context.get_value_type(array.dtype)
        vectors = [_load(builder, builder.gep(address, [_INT(n * LANES)]), element) for n in range(len(slots))]
        return context.make_tuple(builder, result, vectors)

    return result(array, offset, slots), emit


@intrinsic
def store_each(_: Any, array: Any, offset: Any, vectors: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        for number, vector in enumerate(cgutils.unpack_tuple(builder, values[2])):
            target = builder.gep(address, [_INT(number * LANES)])
            builder.store(vector, _as_vector(builder, target, vector.type.element), align=4)

    return types.void(array, offset, vectors), emit
