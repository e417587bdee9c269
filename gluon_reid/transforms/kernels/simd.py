"""Vectors of eight float32 for kernels, in LLVM's portable instructions.

Numba vectorises plain loops, but cannot transpose in registers or write past the cache. Positions
count the elements of a C-contiguous array of float32 or uint8, or those after a pointer. Nothing
checks bounds.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

from gluon_reid.core.jit import inner_kernel, intrinsic

LANES = 8

_BYTE, _INT = ir.IntType(8), ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)
_BYTES = ir.VectorType(_BYTE, LANES)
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


_vector, _index = _Vector("float32x8"), types.intp
_memory = None  # in a signature: any array or pointer


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Decorator for code that writes LLVM. It gets a builder first, and arrays as pointers."""

    def decorate(generate: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = list(arguments)
            for at, kind in enumerate(signature.args):
                if isinstance(kind, types.Array):
                    values[at] = context.make_array(kind)(context, builder, values[at]).data
            value = generate(builder, *values)
            return context.make_tuple(builder, result, value) if type(value) is list else value

        @wraps(generate)
        def typed(_: Any, *given: Any) -> Any:
            pairs = zip(parameters, given, strict=True)
            return result(*(kind if wanted is _memory else wanted for wanted, kind in pairs)), lower

        return intrinsic(typed)

    return decorate


def _load(builder: Any, memory: Any, position: Any, kind: Any) -> Any:
    pointer = builder.bitcast(builder.gep(memory, [position]), kind.as_pointer())
    return builder.load(pointer, align=1)


def _store(builder: Any, memory: Any, position: Any, value: Any) -> Any:
    pointer = builder.bitcast(builder.gep(memory, [position]), value.type.as_pointer())
    return builder.store(value, pointer, align=1)


def _read(builder: Any, memory: Any, position: Any) -> Any:
    if memory.type.pointee == _BYTE:
        return builder.uitofp(_load(builder, memory, position, _BYTES), _FLOATS)
    return _load(builder, memory, position, _FLOATS)


def _store_some(builder: Any, memory: Any, position: Any, value: Any, count: Any, size: int) -> Any:
    spare = cgutils.alloca_once(builder, value.type)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (full, part):
        with full:
            _store(builder, memory, position, value)
        with part:
            builder.store(value, spare)
            cgutils.raw_memcpy(builder, builder.gep(memory, [position]), spare, count, size)


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(list(order)))


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return _shuffle(builder, first, first, (0,) * LANES)


def _bytes_at(builder: Any, octets: Any, starts: Sequence[int], skip: int) -> Any:
    """Eight of 32 bytes as floats: quick if four lie in each half."""
    order = [at for start in starts for at in (start + skip, 32, 32, 32)]  # little-endian words
    words = builder.bitcast(_shuffle(builder, octets, octets.type(None), order), _INTS)
    return builder.sitofp(words, _FLOATS)


load = _instruction(_vector, _memory, _index)(_read)
repeat = _instruction(_vector, types.float32)(_repeated)  # one number in every lane


@_instruction(types.void, _memory, _index, _vector)
def store(builder: Any, floats: Any, position: Any, value: Any) -> None:
    _store(builder, floats, position, value)


@_instruction(types.void, _memory, _index, _vector, _index)
def store_some(builder: Any, memory: Any, position: Any, value: Any, count: Any) -> None:
    """Write no more than `count` lanes. For uint8 this truncates, and the values must fit."""
    if is_narrow := memory.type.pointee == _BYTE:
        value = builder.trunc(builder.fptosi(value, _INTS), _BYTES)
    _store_some(builder, memory, position, value, count, 1 if is_narrow else 4)


@_instruction(types.UniTuple(_vector, 3), _memory, _index, _index)
def load_rgb(builder: Any, pixels: Any, position: Any, count: Any) -> list[Any]:
    """The red, green and blue of no more than `count` uint8 pixels. Further lanes are zero."""
    pointer, kind = builder.gep(pixels, [position]), ir.VectorType(_BYTE, 3 * LANES)
    spare = cgutils.alloca_once(builder, kind)
    is_short = builder.icmp_signed("<", count, count.type(LANES))
    with builder.if_then(is_short, likely=False):
        builder.store(kind(None), spare)
        cgutils.raw_memcpy(builder, spare, pointer, count, 3)
    pointer = builder.select(is_short, builder.bitcast(spare, pointer.type), pointer)
    # Two halves that overlap, so that no byte has to cross from one to the other.
    low, high = (_load(builder, pointer, _INT(at), ir.VectorType(_BYTE, 16)) for at in (0, 8))
    both, starts = _shuffle(builder, low, high, range(32)), (0, 3, 6, 9, 20, 23, 26, 29)
    return [_bytes_at(builder, both, starts, channel) for channel in range(3)]


@_instruction(types.void, _memory, _index, types.UniTuple(_vector, 3), _index)
def store_rgb(builder: Any, pixels: Any, position: Any, colours: Any, count: Any) -> None:
    """Write no more than `count` uint8 pixels. This truncates, and the values must fit."""
    words = _INTS(None)
    for place, value in enumerate(cgutils.unpack_tuple(builder, colours)):
        shifted = builder.shl(builder.fptosi(value, _INTS), _INTS([8 * place] * LANES))
        words = builder.or_(words, shifted)
    padded = builder.bitcast(words, ir.VectorType(_BYTE, 4 * LANES))
    packed = _shuffle(builder, padded, padded, [at for at in range(4 * LANES) if at % 4 < 3])
    _store_some(builder, pixels, position, packed, count, 3)


@_instruction(types.void, _memory, _index, types.int32, _vector, _vector)
def store_offsets(builder: Any, offsets: Any, at: Any, stride: Any, ys: Any, xs: Any) -> None:
    """Write where the pixels at rows `ys` and columns `xs` start to `offsets`, which is uint32."""
    down = builder.mul(builder.fptosi(ys, _INTS), _repeated(builder, stride))
    across = builder.mul(builder.fptosi(xs, _INTS), _INTS([3] * LANES))
    _store(builder, offsets, at, builder.add(down, across))


@_instruction(types.UniTuple(_vector, 6), _memory, _index, _memory, _index)
def gather_pairs(builder: Any, pixels: Any, position: Any, offsets: Any, at: Any) -> list[Any]:
    """The red, green and blue of the pixels at eight `offsets`, then of those to their right.

    It reads two bytes past each pair.
    """
    origin, first = builder.gep(pixels, [position]), builder.gep(offsets, [at])
    halves, long = [], ir.IntType(64)
    for lanes in ((0, 1, 4, 5), (2, 3, 6, 7)):
        words = ir.VectorType(long, 4)(None)
        for place, lane in enumerate(lanes):
            offset = builder.zext(_load(builder, first, _INT(lane), _INT), long)
            words = builder.insert_element(words, _load(builder, origin, offset, long), _INT(place))
        halves.append(builder.bitcast(words, _INTS))
    values = []
    for half, count in ((0, 4), (1, 2)):
        order = [at + half for at in (0, 2, 8, 10, 4, 6, 12, 14)]
        words = _shuffle(builder, halves[0], halves[1], order)
        octets = builder.bitcast(words, ir.VectorType(_BYTE, 32))
        values += [_bytes_at(builder, octets, range(0, 32, 4), skip) for skip in range(count)]
    return values


@_instruction(types.void, _memory, _index, _memory, _index, _index)
def copy_bytes(builder: Any, target: Any, at: Any, source: Any, origin: Any, count: Any) -> None:
    cgutils.raw_memcpy(builder, builder.gep(target, [at]), builder.gep(source, [origin]), count, 1)


@_instruction(types.void, _memory, _index, _vector)
def stream(builder: Any, floats: Any, position: Any, value: Any) -> None:
    """`store` past the cache: to a multiple of 32 bytes, and before a `fence`."""
    instruction = _store(builder, floats, position, value)
    instruction.align = 4 * LANES
    instruction.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))


@_instruction(types.void)
def fence(builder: Any) -> None:
    """Make what was streamed visible to other cores."""
    if builder.module.triple.startswith("x86"):  # where LLVM's own fence leaves streams out
        kind, name = ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse.sfence"
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])
    else:
        builder.fence("seq_cst")


@_instruction(_vector)
def count_up(builder: Any) -> Any:
    """Each lane's number."""
    return _FLOATS([float(lane) for lane in range(LANES)])


@_instruction(_vector, _vector)
def reverse(builder: Any, value: Any) -> Any:
    return _shuffle(builder, value, value, range(LANES)[::-1])


def _has_avx2() -> bool:
    *_, features = cpu_target.target_context.codegen().magic_tuple()
    return "+avx2" in features.split(",")


@_instruction(types.boolean)
def can_permute(builder: Any) -> Any:
    """Whether the CPU has an instruction for `permute`. LLVM has no portable one."""
    return cgutils.true_bit if _has_avx2() else cgutils.false_bit


@_instruction(_vector, _vector, _vector)
def permute(builder: Any, value: Any, lanes: Any) -> Any:
    """The lanes of `value` whose numbers are in `lanes`. Call it only if `can_permute`."""
    if not _has_avx2():
        return _FLOATS(ir.Undefined)
    kind, name = ir.FunctionType(_FLOATS, [_FLOATS, _INTS]), "llvm.x86.avx2.permps"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [value, builder.fptosi(lanes, _INTS)])


@_instruction(types.float64, _vector)
def total(builder: Any, value: Any) -> Any:
    """The sum of the lanes."""
    lanes = (builder.extract_element(value, _INT(lane)) for lane in range(LANES))
    return reduce(builder.fadd, (builder.fpext(lane, ir.DoubleType()) for lane in lanes))


@_instruction(_vector, _vector)
def truncate(builder: Any, value: Any) -> Any:
    return builder.sitofp(builder.fptosi(value, _INTS), _FLOATS)


@_instruction(_vector, _vector)
def magnitude(builder: Any, value: Any) -> Any:
    unsigned = builder.and_(builder.bitcast(value, _INTS), _INTS([2**31 - 1] * LANES))
    return builder.bitcast(unsigned, _FLOATS)


@_instruction(_vector, _vector, _vector, _vector, _vector)
def if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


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


@_instruction(_vector, _vector, _vector)
def cover(builder: Any, value: Any, paint: Any) -> Any:
    """`paint`, and `value` where that is NaN."""
    return builder.select(builder.fcmp_ordered("ord", paint, paint), paint, value)


@_instruction(types.void, _memory, _index, _index, _memory, _index)
def transpose(builder: Any, source: Any, stride: Any, count: Any, out: Any, apart: Any) -> None:
    """Copy a square to floats, with its rows as columns. Past `count` rows, the first repeats."""
    rows = list(map(stride.type, range(LANES)))
    there = [builder.select(builder.icmp_signed("<", row, count), row, rows[0]) for row in rows]
    square = [_read(builder, source, builder.mul(stride, row)) for row in there]
    for step, low, high in _TRANSPOSITION:
        square = [
            _shuffle(builder, square[i & ~step], square[i | step], high if i & step else low)
            for i in range(LANES)
        ]
    for value, row in zip(square, rows, strict=True):
        _store(builder, out, builder.mul(apart, row), value)


def _define(operation: Callable[..., Any], name: str) -> None:
    @_instruction(_vector, _vector, _vector)
    def apply(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, name)(left, right)

    @overload(operation)
    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda left, right: apply(left, right)) if left == right == _vector else None


# Products are rounded before they are added, so that every CPU gives the same values.
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
