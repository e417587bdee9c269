"""A faster stand-in for libjpeg's Huffman decoder, where a photo spends most of its time.

libjpeg calls `decode_unit` for each unit of a sequential scan. It gains by taking the stuffed bytes
out beforehand, by a wider table, and by reading a code and its value in one step. It accepts only a
scan that is exactly right, and leaves any other to the library's own decoder.
"""

from typing import Any

import numpy as np
from numpy import int64, uint64

from gluon_reid.core.jit import inner_kernel
from gluon_reid.images import native

# The version and the struct size of the one interface whose fields are named below.
INTERFACE = 62, 632
ENTROPY_AT = 592
# A decoder's jmp_buf lies this far before its jpeg_decompress_struct.
STRUCT_AT = 1024

_LOOKAHEAD = 10
_ROOM = 8 << 10
# More than any unit can consume: 10 blocks of 64 values, each of at most 16 + 11 bits.
_UNIT_BYTES = 2560
_MAX_SIZE = 11
# A table's entry is the bits to consume, the step along the block, and the mask of the value.
_STEP_SHIFT, _MASK_SHIFT = 8, 16
_END_OF_BLOCK = 128

_OURS = 2048
_TABLES_AT = _OURS + 512
# The definitions from which the tables were built: 17 counts and 256 symbols each.
_KNOWN_AT, _DEFINITION = _TABLES_AT + 8 * 4 * (1 << _LOOKAHEAD), 273
_BUFFER_AT = _KNOWN_AT + 8 * _DEFINITION
_FIELDS: Any = {
    "source": ("i8", 40),
    "definitions": ("8i8", 232),  # four tables for the first value of a block, four for the rest
    "interval": ("u4", 368),
    "components": ("4i8", 440),
    "units_across": ("u4", 472),
    "units_down": ("u4", 476),
    "blocks": ("i4", 480),
    "membership": ("10i4", 484),
    "units_done": ("i8", _OURS),
    "units_to_restart": ("i8", _OURS + 8),
    # Of the buffer: the next bit, the bytes that it holds, and whether a marker follows them.
    "position": ("i8", _OURS + 16),
    "filled": ("i8", _OURS + 24),
    "at_marker": ("i8", _OURS + 32),
    "predictions": ("4i8", _OURS + 40),
    "skipped_block": ("64i2", _OURS + 128),
    "buffer": (f"{_ROOM + _UNIT_BYTES}u1", _BUFFER_AT),
}
STATE = np.dtype(_FIELDS)

state_at = native.viewer(STATE)
_bytes, _shorts, _ints, _words = map(native.viewer, ("u1", "i2", "u4", "i8"))

# The place in a block of each step along its zigzag. Steps past the end stay on the last place.
_ZIGZAG = np.full(256, 63, np.uint8)
_ZIGZAG[:64] = sorted(range(64), key=lambda i: (i // 8 + i % 8, i * (-1) ** (i // 8 + i % 8 + 1)))


def decode_unit(struct: int, blocks: int) -> int:
    """Fill the zeroed blocks whose addresses are at `blocks`, which is 0 for a unit to skip."""
    state = state_at(struct)
    if not state.units_to_restart:
        _start_interval(state, struct)
    if state.filled - (state.position >> 3) < _UNIT_BYTES and not state.at_marker:
        _top_up(state, struct)

    at = struct + _BUFFER_AT + (state.position >> 3)
    bits, count, at = _refilled(uint64(0), uint64(0), at)
    bits, count = bits << uint64(state.position & 7), count - uint64(state.position & 7)
    for number in range(state.blocks):
        block = _shorts(_words(blocks)[number] if blocks else struct + _OURS + 128)
        member = state.membership[number]
        component = _ints(state.components[member])
        first_table, table = int64(component[5]), int64(component[6]) + 4

        bits, count, at = _refilled(bits, count, at)
        bits, count, _, value = _next_value(state, struct, first_table, bits, count)
        value += state.predictions[member]
        block[0] = state.predictions[member] = value
        step = 0
        while step < 63:  # a refill lasts for two values
            bits, count, steps, value = _next_value(state, struct, table, bits, count)
            step += steps
            block[_ZIGZAG[uint64(step)]] = value
            if step >= 63:
                break
            bits, count, at = _refilled(bits, count, at)
            bits, count, steps, value = _next_value(state, struct, table, bits, count)
            step += steps
            block[_ZIGZAG[uint64(step)]] = value
        if 63 < step < _END_OF_BLOCK or block[0] != state.predictions[member]:
            _give_up(struct)

    state.position = 8 * (at - struct - _BUFFER_AT) - int64(count)
    state.units_done += 1
    state.units_to_restart -= 1
    spare = 8 * state.filled - state.position
    if spare < 0 or not (state.units_to_restart or (spare < 8 and state.at_marker)):
        _give_up(struct)
    return 1


@inner_kernel
def _give_up(struct: int) -> None:
    native.long_jump(struct - STRUCT_AT, np.intc(1))


@inner_kernel
def _refilled(bits: Any, count: Any, at: Any) -> tuple[Any, Any, Any]:
    """At least 56 bits, without a branch. `at` is the first byte that `count` does not cover."""
    bits |= native.read_64(at, True) >> count
    return bits, count | uint64(56), at + int64((uint64(63) - count) >> uint64(3))


@inner_kernel
def _next_value(state: Any, struct: int, table: int, bits: Any, count: Any) -> tuple[Any, ...]:
    """The bits and their count after a value, its step along the block, and the value."""
    entries = _ints(struct + _TABLES_AT + (table << _LOOKAHEAD + 2))
    entry = uint64(entries[bits >> uint64(64 - _LOOKAHEAD)])
    if not entry:
        entry = uint64(_long_entry(state.definitions[table], table, int64(bits >> uint64(48))))
        if not entry:
            _give_up(struct)
    length, mask = entry & uint64(63), int64(entry >> uint64(_MASK_SHIFT))
    value = int64(bits >> (-length & uint64(63))) & mask
    value -= mask & (2 * value - mask >> 63)  # the lower half of the codes are negative
    return bits << length, count - length, int64(entry >> uint64(_STEP_SHIFT)) & 255, value


@inner_kernel
def _entry(table: int, length: int, symbol: int) -> int:
    """0 for a value that is too large for 8-bit pixels."""
    size = symbol & 15 if table >= 4 else symbol
    steps = (symbol >> 4) + 1 if size or symbol == 0xF0 else _END_OF_BLOCK
    entry = length + size | steps << _STEP_SHIFT | (1 << size) - 1 << _MASK_SHIFT
    return entry if size <= _MAX_SIZE else 0


@inner_kernel
def _long_entry(definition: int, table: int, ahead: int) -> int:
    """For the code that starts 16 bits. A definition is 17 counts by length, then the symbols."""
    numbers, first_code, first_symbol = _bytes(definition), 0, 17
    for length in range(1, 17):
        offset = (ahead >> 16 - length) - first_code
        if offset < numbers[length]:
            return _entry(table, length, int64(numbers[first_symbol + offset]))
        first_code, first_symbol = (
            2 * (first_code + numbers[length]),
            first_symbol + numbers[length],
        )
    return 0


@inner_kernel
def _start_interval(state: Any, struct: int) -> None:
    source = _words(state.source)
    if state.units_done:
        expected = 0xD0 + ((state.units_done // state.interval - 1) & 7) if state.interval else -1
        if _bytes(source[0])[1] != expected:
            _give_up(struct)
        source[0], source[1] = source[0] + 2, source[1] - 2
    else:
        _build_tables(state, struct)
    left = int64(state.units_across) * int64(state.units_down) - state.units_done
    state.units_to_restart = int64(state.interval) if 0 < state.interval < left else left
    state.position = state.filled = state.at_marker = 0
    for member in range(4):
        state.predictions[member] = 0


@inner_kernel
def _build_tables(state: Any, struct: int) -> None:
    for table in range(8):
        definition, known = state.definitions[table], struct + _KNOWN_AT + table * _DEFINITION
        # The files of a set mostly share their tables, which a small one takes long to repay.
        if not definition or not native.compare_bytes(known, definition, _DEFINITION):
            continue
        native.move_bytes(known, definition, _DEFINITION)
        numbers = _bytes(definition)
        entries = _ints(struct + _TABLES_AT + (table << _LOOKAHEAD + 2))
        place, length, symbol, left = 0, 0, 17, 0
        while place < 1 << _LOOKAHEAD:
            while not left and length <= _LOOKAHEAD:
                length += 1
                left += numbers[length]
            short = length <= _LOOKAHEAD
            entry = _entry(table, length, int64(numbers[symbol])) if short else 0
            end = place + (1 << _LOOKAHEAD - length) if short else 1 << _LOOKAHEAD
            while place < end:
                entries[place] = entry
                place += 1
            symbol, left = symbol + 1, left - 1


@inner_kernel
def _top_up(state: Any, struct: int) -> None:
    """Copy the source to the buffer up to a marker, without the zero that follows each 0xFF."""
    source, buffer, used = _words(state.source), struct + _BUFFER_AT, state.position >> 3
    at, end, filled = source[0], source[0] + source[1], state.filled - used
    native.move_bytes(buffer, buffer + used, filled)
    while filled < _ROOM - 1:
        length = end - at if end - at < _ROOM - 1 - filled else _ROOM - 1 - filled
        found = native.find_byte(at, np.intc(0xFF), length)
        length = found - at if found else length
        native.move_bytes(buffer + filled, at, length)
        at, filled = at + length, filled + length
        if at + 2 > end:
            _give_up(struct)
        if found and _bytes(at)[1]:
            state.at_marker = 1
            break
        if found:
            _bytes(buffer)[filled] = 0xFF
            at, filled = at + 2, filled + 1
    source[0], source[1], state.position, state.filled = at, end - at, state.position & 7, filled
