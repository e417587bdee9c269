"""Vectors of eight float32 for kernels, in LLVM's portable instructions.

Numba vectorises plain loops, but cannot transpose in registers or write past the cache. Positions
count the elements of a C-contiguous array of float32 or uint8, or those after a pointer. Nothing
checks bounds.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from gluon_reid.core.jit import inner_kernel, intrinsic

LANES = 8

_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
# Each stage of a transposition mixes the vectors that lie this far apart, in these two ways.
_TRANSPOSITION = (
    (1, (0, 8, 2, 10, 4, 12, 6, 14), (1, 9, 3, 11, 5, 13, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_vector = _Vector("float32x8")
_colours = types.UniTuple(_vector, 3)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    if not isinstance(array_type, types.CPointer):
        array = context.make_array(array_type)(context, builder, array).data
    return builder.gep(array, [position])


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _store(builder: Any, pointer: Any, value: Any) -> Any:
    return builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _read(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    pointer = _pointer(context, builder, array_type, array, position)
    if array_type.dtype == types.uint8:
        return builder.uitofp(_load(builder, pointer, _BYTES), _FLOATS)
    return _load(builder, pointer, _FLOATS)


def _narrowed(builder: Any, array_type: Any, value: Any) -> Any:
    if array_type.dtype == types.uint8:  # this truncates, and the value must fit
        return builder.trunc(builder.fptosi(value, _INTS), _BYTES)
    return value


def _write(
    context: Any, builder: Any, array_type: Any, array: Any, position: Any, value: Any
) -> Any:
    pointer = _pointer(context, builder, array_type, array, position)
    return _store(builder, pointer, _narrowed(builder, array_type, value))


def _store_some(builder: Any, pointer: Any, value: Any, count: Any, lane_bytes: int) -> None:
    spare = cgutils.alloca_once(builder, value.type)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (full, part):
        with full:
            _store(builder, pointer, value)
        with part:
            builder.store(value, spare)
            cgutils.raw_memcpy(builder, pointer, spare, count, lane_bytes)


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(list(order)))


def _bytes_at(builder: Any, octets: Any, starts: Sequence[int], skip: int) -> Any:
    """Eight of 32 bytes as floats: quick if four lie in each half."""
    order = [at for start in starts for at in (start + skip, 32, 32, 32)]  # little-endian words
    words = builder.bitcast(_shuffle(builder, octets, octets.type(None), order), _INTS)
    return builder.sitofp(words, _FLOATS)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _read(context, builder, array, *arguments)

    return _vector(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        _write(context, builder, array, *arguments)

    return types.void(array, types.intp, _vector), generate


@intrinsic
def store_some(_: Any, array: Any, position: Any, value: Any, count: Any) -> Any:
    """`store`, of no more than `count` lanes."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, array, *arguments[:2])
        value = _narrowed(builder, array, arguments[2])
        _store_some(builder, pointer, value, arguments[3], array.dtype.bitwidth // 8)

    return types.void(array, types.intp, _vector, types.intp), generate


@intrinsic
def load_rgb(_: Any, array: Any, position: Any, count: Any) -> Any:
    """The red, green and blue of no more than `count` uint8 pixels. Further lanes are zero."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer, count = _pointer(context, builder, array, *arguments[:2]), arguments[2]
        kind = ir.VectorType(ir.IntType(8), 3 * LANES)
        spare = cgutils.alloca_once(builder, kind)
        is_short = builder.icmp_signed("<", count, count.type(LANES))
        with builder.if_then(is_short, likely=False):
            builder.store(kind(None), spare)
            cgutils.raw_memcpy(builder, spare, pointer, count, 3)
        pointer = builder.select(is_short, builder.bitcast(spare, pointer.type), pointer)
        # Two halves that overlap, so that no byte has to cross from one to the other.
        half = ir.VectorType(ir.IntType(8), 16)
        low, high = (_load(builder, builder.gep(pointer, [_INT(at)]), half) for at in (0, 8))
        both = _shuffle(builder, low, high, range(32))
        starts = (0, 3, 6, 9, 20, 23, 26, 29)
        channels = [_bytes_at(builder, both, starts, channel) for channel in range(3)]
        return context.make_tuple(builder, _colours, channels)

    return _colours(array, types.intp, types.intp), generate


@intrinsic
def store_rgb(
    _: Any, array: Any, position: Any, red: Any, green: Any, blue: Any, count: Any
) -> Any:
    """Write no more than `count` uint8 pixels. This truncates, and the values must fit."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        words = _INTS(None)
        for place, value in enumerate(arguments[2:5]):
            shifted = builder.shl(builder.fptosi(value, _INTS), _INTS([8 * place] * LANES))
            words = builder.or_(words, shifted)
        padded = builder.bitcast(words, ir.VectorType(ir.IntType(8), 4 * LANES))
        packed = _shuffle(builder, padded, padded, [at for at in range(4 * LANES) if at % 4 < 3])
        pointer = _pointer(context, builder, array, *arguments[:2])
        _store_some(builder, pointer, packed, arguments[5], 3)

    return types.void(array, types.intp, _vector, _vector, _vector, types.intp), generate


@intrinsic
def store_offsets(_: Any, offsets: Any, at: Any, stride: Any, rows: Any, columns: Any) -> Any:
    """Write where the pixels at `rows` and `columns` start to `offsets`, which is uint32."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        rows, columns = (builder.fptosi(value, _INTS) for value in arguments[3:])
        stride = builder.insert_element(_INTS(None), builder.trunc(arguments[2], _INT), _INT(0))
        down = builder.mul(rows, _shuffle(builder, stride, stride, (0,) * LANES))
        value = builder.add(down, builder.mul(columns, _INTS([3] * LANES)))
        _store(builder, _pointer(context, builder, offsets, *arguments[:2]), value)

    return types.void(offsets, types.intp, types.intp, _vector, _vector), generate


@intrinsic
def gather_pairs(_: Any, array: Any, position: Any, offsets: Any, at: Any) -> Any:
    """The red, green and blue of the pixels at eight `offsets`, then of those to their right.

    It reads two bytes past each pair.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        origin = _pointer(context, builder, array, *arguments[:2])
        first = _pointer(context, builder, offsets, *arguments[2:])
        halves, long = [], ir.IntType(64)
        for lanes in ((0, 1, 4, 5), (2, 3, 6, 7)):
            words = ir.VectorType(long, 4)(None)
            for place, lane in enumerate(lanes):
                offset = builder.zext(builder.load(builder.gep(first, [_INT(lane)])), long)
                word = _load(builder, builder.gep(origin, [offset]), long)
                words = builder.insert_element(words, word, _INT(place))
            halves.append(builder.bitcast(words, _INTS))
        values = []
        for half, count in ((0, 4), (1, 2)):
            words = _shuffle(
                builder, halves[0], halves[1], [at + half for at in (0, 2, 8, 10, 4, 6, 12, 14)]
            )
            octets = builder.bitcast(words, ir.VectorType(ir.IntType(8), 32))
            values += [_bytes_at(builder, octets, range(0, 32, 4), skip) for skip in range(count)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(_vector, 6)(array, types.intp, offsets, types.intp), generate


@intrinsic
def copy_bytes(_: Any, target: Any, start: Any, source: Any, origin: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        to = _pointer(context, builder, target, *arguments[:2])
        of = _pointer(context, builder, source, *arguments[2:4])
        cgutils.raw_memcpy(builder, to, of, arguments[4], 1)

    return types.void(target, types.intp, source, types.intp, types.intp), generate


@intrinsic
def stream(_: Any, array: Any, position: Any, value: Any) -> Any:
    """`store` floats past the cache: to a multiple of 32 bytes, and before a `fence`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        instruction = _write(context, builder, array, *arguments)
        instruction.align = 4 * LANES
        instruction.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))

    return types.void(array, types.intp, _vector), generate


@intrinsic
def fence(_: Any) -> Any:
    """Make what was streamed visible to other cores."""

    def generate(_: Any, builder: Any, *unused: Any) -> None:
        if builder.module.triple.startswith("x86"):  # where LLVM's own fence leaves streams out
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(
                cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.sfence"), []
            )
        else:
            builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), arguments[0], _INT(0))
        return _shuffle(builder, first, first, (0,) * LANES)

    return _vector(types.float32), generate


@intrinsic
def count_up(_: Any) -> Any:
    """Each lane's number."""
    return _vector(), lambda *unused: _FLOATS([float(lane) for lane in range(LANES)])


@intrinsic
def reverse(_: Any, value: Any) -> Any:
    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffle(builder, arguments[0], arguments[0], range(LANES)[::-1])

    return _vector(_vector), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, in float64."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = (builder.extract_element(arguments[0], _INT(lane)) for lane in range(LANES))
        return reduce(builder.fadd, (builder.fpext(lane, ir.DoubleType()) for lane in lanes))

    return types.float64(_vector), generate


@intrinsic
def truncate(_: Any, value: Any) -> Any:
    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.fptosi(arguments[0], _INTS), _FLOATS)

    return _vector(_vector), generate


@intrinsic
def magnitude(_: Any, value: Any) -> Any:
    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unsigned = builder.and_(builder.bitcast(arguments[0], _INTS), _INTS([2**31 - 1] * LANES))
        return builder.bitcast(unsigned, _FLOATS)

    return _vector(_vector), generate


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _vector(_vector, _vector, _vector, _vector), generate


@inner_kernel
def least(left: Any, right: Any) -> Any:
    return if_less(left, right, left, right)


@inner_kernel
def most(left: Any, right: Any) -> Any:
    return if_less(right, left, left, right)


@inner_kernel
def clip(value: Any, lowest: Any, highest: Any) -> Any:
    """NaN becomes `lowest`."""
    return least(most(value, lowest), highest)


@intrinsic
def cover(_: Any, value: Any, paint: Any) -> Any:
    """`paint`, and `value` where that is NaN."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, paint = arguments
        return builder.select(builder.fcmp_ordered("ord", paint, paint), paint, value)

    return _vector(_vector, _vector), generate


@intrinsic
def transpose(
    _: Any,
    source: Any,
    start: Any,
    stride: Any,
    count: Any,
    target: Any,
    target_start: Any,
    target_stride: Any,
) -> Any:
    """Copy a square to `target`, with its rows as columns. Past `count` rows, the first repeats."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def rows(array: Any, start: Any, stride: Any, count: Any) -> Iterator[tuple[Any, Any]]:
            for row in map(stride.type, range(LANES)):
                there = builder.select(builder.icmp_signed("<", row, count), row, row.type(0))
                yield array, builder.add(start, builder.mul(stride, there))

        square = [_read(context, builder, source, *row) for row in rows(*arguments[:4])]
        for apart, low, high in _TRANSPOSITION:
            square = [
                _shuffle(builder, square[i & ~apart], square[i | apart], high if i & apart else low)
                for i in range(LANES)
            ]
        for value, row in zip(
            square, rows(*[*arguments[4:], arguments[3].type(LANES)]), strict=True
        ):
            _write(context, builder, target, *row, value)

    index = types.intp
    return types.void(source, index, index, index, target, index, index), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _vector(_vector, _vector), generate

    @overload(operation)
    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda left, right: apply(left, right)) if left == right == _vector else None


# Products are rounded before they are added, so that every CPU gives the same values.
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
