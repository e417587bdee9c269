"""A check of an LMDB file's tree of pages, which the library trusts and so can crash on.

The file starts with two meta pages, of which the later one names the tree's root. A page of the
tree has a header (its number, kind, and the bounds of its free space), the offsets of its nodes,
and the nodes. A node has a size or a child's number, flags, the size of its key, and the key. In a
leaf the value follows, or the number of the page where a large value starts.
"""

import struct
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.formats.common.mapped import MappedFile

_META = struct.Struct("<16xII16xI44x4xHH24xQQQQ")
_MAGIC, _VERSION = 0xBEEFC0DE, 1
_PAGE_SIZES = [1 << bits for bits in range(9, 17)]
_HEADER_BYTES, _NODE_BYTES = 16, 8
_BRANCH, _LEAF, _KIND_BITS = 1, 2, 0x6F
_LARGE_VALUE = 1
_SEVERAL_VALUES = 4  # for one key, in trees of their own
_MAX_DEPTH = 32
_PAGES_AT_ONCE = 512


class _Meta(NamedTuple):
    magic: int
    version: int
    page_size: int
    flags: int
    depth: int
    entries: int
    root: int
    last_page: int
    transaction: int


def check_pages(file: MappedFile) -> None:
    """Refuse a file that is cut short, or whose tree is damaged. Values are not read."""
    meta = _read_meta(file)
    if meta is None:
        return
    needed = (meta.last_page + 1) * meta.page_size
    if len(file.data) < needed:
        raise DataError(
            f"{file.path}: expected {needed:,} bytes, found {len(file.data):,}; "
            "the file is cut short, so copy it again"
        )
    if meta.flags & _SEVERAL_VALUES or not (meta.entries or meta.depth):
        return
    if not 0 < meta.depth <= _MAX_DEPTH or not 2 <= meta.root <= meta.last_page:
        raise _damaged(file, "its first pages describe no tree")
    pages = file.data[:needed].view("<u2").reshape(-1, meta.page_size // 2)
    level, entries = np.array([meta.root]), 0
    for depth in range(1, meta.depth + 1):
        kind, children = _LEAF if depth == meta.depth else _BRANCH, []
        for start in range(0, len(level), _PAGES_AT_ONCE):
            found = _check_some(file, pages, level[start : start + _PAGES_AT_ONCE], kind)
            if kind == _LEAF:
                entries += len(found)
            else:
                children.append(found)
        if children:
            level = np.unique(np.concatenate(children))
            if len(level) != sum(map(len, children)):
                raise _damaged(file, "a page is in its tree twice")
    if entries != meta.entries:
        raise _damaged(file, f"expected {meta.entries:,} records, found {entries:,}")


def _read_meta(file: MappedFile) -> _Meta | None:
    """None for any layout but that of a 64-bit LMDB 0.9, which is left to the library."""
    if len(file.data) < _META.size:
        return None
    first = _Meta(*_META.unpack_from(file.data.data))
    if first[:2] != (_MAGIC, _VERSION):
        return None
    if first.page_size not in _PAGE_SIZES or len(file.data) < 2 * first.page_size:
        raise _damaged(file, "it is cut short, or its first page is damaged")
    second = _Meta(*_META.unpack_from(file.data.data, first.page_size))
    later, earlier = (second, first) if second.transaction > first.transaction else (first, second)
    # A database never shrinks, so this would be LMDB going back to an earlier state in silence.
    if second[:3] != first[:3] or later.last_page < earlier.last_page:
        raise _damaged(file, "its first two pages disagree")
    return later


def _check_some(file: MappedFile, pages: np.ndarray, numbers: np.ndarray, kind: int) -> np.ndarray:
    """For each node of these pages, the number that it starts with: in a branch, its child's."""

    def require(valid: np.ndarray, owners: np.ndarray) -> None:
        if not valid.all():
            raise _damaged(file, f"page {owners[valid.argmin()]} is damaged")

    def number_at(owners: np.ndarray, offsets: np.ndarray, size: int) -> np.ndarray:
        places = (owners * page_size + offsets)[:, None] + np.arange(size)
        return file.data[places].astype(np.int64) @ (1 << 8 * np.arange(size, dtype=np.int64))

    page_size = 2 * pages.shape[1]
    flags, lower, upper = pages[numbers, 5:8].astype(np.int64).T
    has_room = (lower >= _HEADER_BYTES + 2) & (lower <= upper) & (upper <= page_size)
    is_itself = number_at(numbers, np.zeros_like(numbers), 6) == numbers
    require(is_itself & (flags & _KIND_BITS == kind) & has_room, numbers)

    counts = (lower - _HEADER_BYTES) // 2
    rows, slots = np.nonzero(np.arange(counts.max()) < counts[:, None])
    owners = numbers[rows]
    nodes = pages[owners, _HEADER_BYTES // 2 + slots].astype(np.int64)
    require((nodes >= upper[rows]) & (nodes <= page_size - _NODE_BYTES) & (nodes % 2 == 0), owners)
    low, high, flags, key_sizes = (pages[owners, nodes // 2 + n].astype(np.int64) for n in range(4))
    values, sizes = nodes + _NODE_BYTES + key_sizes, low | high << 16
    if kind == _BRANCH:
        children = sizes | flags << 32
        require((values <= page_size) & (children >= 2) & (children < len(pages)), owners)
        return children
    large = flags & _LARGE_VALUE > 0
    require((key_sizes > 0) & (values + np.where(large, 8, sizes) <= page_size), owners)
    firsts = number_at(owners[large], values[large], 6)
    ends = firsts * page_size + _HEADER_BYTES + sizes[large]
    require((firsts >= 2) & (firsts < len(pages)) & (ends <= pages.nbytes), owners[large])
    return sizes


def _damaged(file: MappedFile, finding: str) -> DataError:
    return DataError(f"{file.path}: LMDB cannot read it, since {finding}; copy or write it again")
