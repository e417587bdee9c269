"""Decodes a batch's images, and of each only what the caller needs.

    for chunk in chunks(store, indices):
        needs = ...  # from chunk.sizes and the seeds at chunk.rows
        for run in chunk.patches(needs):
            ...  # run.pixels and run.spans are those of the chunk's images at run.rows

Compiled code reads the files and decodes JPEGs and PNGs, without the GIL. What it cannot serve
takes a few Python calls for each image, and gives the same pixels and errors.
"""

import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import frozen
from gluon_reid.core.errors import DataError
from gluon_reid.images import libdeflate, libjpeg, scanning, windows
from gluon_reid.images.decoding import decode_image, decode_reduced, upright
from gluon_reid.images.stores import ImageRefs, ImageStore

# The columns of `Patches.spans`.
START, STRIDE, HEIGHT, WIDTH, TOP, LEFT, REDUCTION = range(7)

# Files and pixels are handed on once there are this many bytes, while they are in the CPU's cache.
_GOAL = 2 << 20
# A larger file is read by Python, and a larger PNG decoded by Pillow.
# Only the pages that are used take memory.
_FILE_ROOM = 32 << 20
_KEPT_FILE_ROOMS = 16
_KEPT_PIXEL_ROOM = 128 << 20

# The loader's hook for slow storage: a `loader.read_ahead.BatchFiles`.
batch_files: ContextVar[Any] = ContextVar("batch_files", default=None)


class Patches(NamedTuple):
    """The windows of consecutive images, as upright RGB uint8. They last until the next run.

    A patch is `HEIGHT` rows of `WIDTH` pixels, which lie `STRIDE` bytes apart from `START` on. Its
    pixel (y, x) stands for the square of `REDUCTION` full-size pixels whose corner is at
    (`TOP` + y * `REDUCTION`, `LEFT` + x * `REDUCTION`). A patch is the fewest such squares that
    cover its window, so it may reach past any edge of the image by less than one square.
    """

    rows: slice  # of the chunk
    pixels: np.ndarray  # flat and read-only
    spans: np.ndarray  # int64 (n, 7)

    def image(self, number: int) -> np.ndarray:
        """A view of one patch, height x width x 3."""
        start, stride, height, width = self.spans[number, :4].tolist()
        return np.ndarray((height, width, 3), np.uint8, self.pixels, start, (stride, 3, 1))


class Chunk:
    """Consecutive images of a batch.

    `rows` is its slice of the batch, and `sizes` has each upright height and width, int64 (n, 2).
    """

    def __init__(self, rows: slice, sizes: np.ndarray) -> None:
        self.rows = rows
        self.sizes = np.ascontiguousarray(sizes, np.int64)

    def patches(self, needs: np.ndarray | None = None) -> Iterator[Patches]:
        """The pixels of the images, in order and in runs. Without `needs`, all of them.

        Each row of `needs` is a window (top, left, bottom, right), and the height and width to
        which it will be scaled. A window is clipped to its image, but keeps at least one pixel. A
        JPEG is reduced by 2, 4 or 8 where it stays twice that size, and never for a size of 0.
        """
        if needs is None:
            needs = np.zeros((len(self.sizes), 6), np.int64)
            needs[:, 2:4] = self.sizes
        elif needs.shape != (len(self.sizes), 6):
            raise ValueError(f"expected needs of shape ({len(self.sizes)}, 6), not {needs.shape}")
        return self._patches(np.asarray(needs, np.int64))

    def stored_patches(self, needs: np.ndarray) -> Iterator[tuple[Patches, int]]:
        """The runs of `patches`, each with its channels: grey files may keep their single one."""
        return ((run, 3) for run in self.patches(needs))

    def _patches(self, needs: np.ndarray) -> Iterator[Patches]:
        raise NotImplementedError


def chunks(store: ImageStore, indices: np.ndarray) -> Iterator[Chunk]:
    """The images at `indices`, in order, a few megabytes at a time."""
    if store.has_own_chunks:
        yield from store.chunks(indices)
        return
    refs = store.refs(indices)
    if refs is not None and refs.kind == ImageRefs.PIXELS and _holds_its_pixels(refs):
        yield _Decoded(refs.data, refs.spans[:, 0], refs.spans[:, 2:])
        return
    done, ahead = 0, batch_files.get() if refs and refs.kind == ImageRefs.FILES else None
    while done < len(indices):
        if ahead and (files := ahead.take(store.paths, indices[done:])):
            data, headers = _next_files(store, indices, ImageRefs.of_bytes(files), 0)
        else:
            started = time.perf_counter()
            data, headers = _next_files(store, indices, refs, done)
            if ahead:
                ahead.record(len(headers), time.perf_counter() - started)
        while len(headers):
            chunk = _Encoded(store, indices, done, data, headers)
            yield chunk
            done, headers = chunk.rows.stop, headers[len(chunk.sizes) :]


def chunk_of(image: np.ndarray) -> Chunk:
    """One RGB uint8 image as a chunk."""
    pixels = np.ascontiguousarray(image).reshape(-1)
    return _Decoded(pixels, np.zeros(1, np.int64), np.array([image.shape[:2]]))


class _Scratch:
    def __init__(self) -> None:
        self.decoder = libjpeg.new_decoder()
        self.pixels = np.empty(0, np.uint8)


_spare_scratch: list[_Scratch] = []
_spare_rooms: deque[np.ndarray] = deque(maxlen=_KEPT_FILE_ROOMS)


def _take_scratch() -> _Scratch:
    # Not one for each thread: a step may fetch other samples while a batch is under way.
    try:
        return _spare_scratch.pop()
    except IndexError:
        return _Scratch()


def _take_room() -> np.ndarray:
    try:
        return _spare_rooms.pop()
    except IndexError:
        return np.empty(_FILE_ROOM, np.uint8)


def _holds_its_pixels(refs: ImageRefs) -> bool:
    # Kernels do not check bounds, and a pack's numbers come from a file.
    starts, ends, heights, widths = refs.spans.T.astype(np.float64)
    inside = (starts >= 0) & (ends <= len(refs.data)) & (heights > 0) & (widths > 0)
    return bool((inside & (ends - starts == heights * widths * 3)).all())


def _next_files(
    store: ImageStore, indices: np.ndarray, refs: ImageRefs | None, first: int
) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and the headers of at least one image, from `first` on."""
    if refs is not None and refs.kind == ImageRefs.ENCODED:
        return frozen(refs.data), scanning.headers(refs.data, refs.spans[first:])
    if refs is not None and refs.kind == ImageRefs.FILES and libjpeg.is_usable():
        data, headers = scanning.read_files(refs, first, room := _take_room(), _GOAL)
        weakref.finalize(data, _spare_rooms.append, room)  # when the last of its chunks has gone
        if len(headers):
            return data, headers
    files, total = [], 0
    for index in indices[first:].tolist():
        files.append(store.encoded(index) or b"")
        total += len(files[-1])
        if total >= _GOAL:
            break
    joined = ImageRefs.of_bytes(files)
    return joined.data, scanning.headers(joined.data, joined.spans)


def _spans_in_place(
    plans: np.ndarray, starts: np.ndarray | int, widths: np.ndarray, channels: np.ndarray | int
) -> np.ndarray:
    """The spans of planned windows within whole decoded images."""
    spans, tops, lefts = plans.copy(), plans[:, windows.Y0], plans[:, windows.X0]
    spans[:, HEIGHT : WIDTH + 1] -= plans[:, : windows.X0 + 1]
    spans[:, STRIDE] = channels * widths
    spans[:, START] = starts + channels * (tops * widths + lefts)
    return spans


class _Decoded(Chunk):
    """Pixels that are read in place."""

    def __init__(self, pixels: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> None:
        super().__init__(slice(0, len(sizes)), sizes)
        self._pixels, self._starts = frozen(pixels), starts

    def _patches(self, needs: np.ndarray) -> Iterator[Patches]:
        plans = windows.plan(self.sizes, np.zeros(len(needs), np.int64), needs)
        spans = _spans_in_place(plans, self._starts, self.sizes[:, 1], 3)
        yield Patches(slice(0, len(spans)), self._pixels, spans)


class _Encoded(Chunk):
    """JPEGs that wait for their windows, among other images, which are decoded at once."""

    def __init__(
        self,
        store: ImageStore,
        indices: np.ndarray,
        first: int,
        data: np.ndarray,
        headers: np.ndarray,
    ) -> None:
        self._store, self._indices = store, indices[first:]
        self._data, self._headers = data, headers
        self._others: dict[int, np.ndarray] = {}  # by row: what neither kernel decodes
        if 0 in headers[:, scanning.ORIENTATION].tolist():
            self._decode_pngs()
            self._decode_others()
        sizes = self._headers[:, scanning.HEIGHT : scanning.WIDTH + 1]
        super().__init__(slice(first, first + len(sizes)), sizes)

    def _decode_pngs(self) -> None:
        starts, count = np.zeros(len(self._headers), np.int64), len(self._headers)
        room, work = _take_room(), _take_room()
        if libdeflate.is_usable():
            count = libdeflate.decode_all(self._data, self._headers, starts, room, work, _GOAL)
        _spare_rooms.append(work)
        weakref.finalize(self, _spare_rooms.append, room)
        self._headers, self._starts, self._pngs = self._headers[:count], starts, frozen(room)

    def _decode_others(self) -> None:
        headers, held = self._headers, 0
        for row in (headers[:, scanning.HEIGHT] == 0).nonzero()[0].tolist():
            if held >= _GOAL:
                self._headers = headers[:row]
                break
            image = self._others[row] = self._read(row)
            headers[row, scanning.HEIGHT : scanning.WIDTH + 1] = image.shape[:2]
            headers[row, scanning.CHANNELS] = 3
            held += image.nbytes

    def _read(self, row: int) -> np.ndarray:
        index, (start, end) = self._indices.item(row), self._headers[row, :2].tolist()
        if 0 <= start < end <= len(self._data):
            with suppress(DataError):  # The store knows best what is wrong.
                return decode_image(self._data[start:end].tobytes(), self._store.name(index))
        return self._store.read(index)

    def stored_patches(self, needs: np.ndarray) -> Iterator[tuple[Patches, int]]:
        is_grey = 3 not in self._headers[:, scanning.CHANNELS].tolist()
        return self._runs(needs, 1 if is_grey else 3)

    def _patches(self, needs: np.ndarray) -> Iterator[Patches]:
        return (run for run, _ in self._runs(needs, 3))

    def _runs(self, needs: np.ndarray, channels: int) -> Iterator[tuple[Patches, int]]:
        """The patches, with that many channels. Only Python's decoding always gives three."""
        headers = self._headers
        plans = windows.plan(self.sizes, headers[:, scanning.ORIENTATION], needs)
        spans, done, scratch = plans.copy(), 0, _take_scratch()
        try:
            while done < len(plans):
                if not headers.item(done, scanning.ORIENTATION):
                    run, found = self._decoded_run(plans, done, channels), channels
                elif count := self._decode_run(plans, spans, done, scratch, channels):
                    rows, found = slice(done, done + count), channels
                    run = Patches(rows, frozen(scratch.pixels), spans[rows])
                else:
                    run, found = self._decode_one(plans, spans, done), 3
                yield run, found
                done = run.rows.stop
        finally:
            if len(scratch.pixels) <= _KEPT_PIXEL_ROOM:
                _spare_scratch.append(scratch)

    def _decoded_run(self, plans: np.ndarray, first: int, channels: int) -> Patches:
        """One of the other images, or the PNGs from `first` on that are alike in channels."""
        if (image := self._others.get(first)) is not None:
            rows = slice(first, first + 1)
            spans = _spans_in_place(plans[rows], 0, self.sizes[rows, 1], 3)
            return Patches(rows, frozen(image.reshape(-1)), spans)
        kinds = self._headers[first:, scanning.ORIENTATION :]
        unlike = (kinds != kinds[0]).any(axis=1).nonzero()[0] + first
        rows = slice(first, min([len(plans), *unlike[:1], *(r for r in self._others if r > first)]))
        pixels, starts, sizes = self._pngs, self._starts[rows], self.sizes[rows]
        if self._headers.item(first, scanning.CHANNELS) < channels:
            grey = pixels[starts[0] : starts[-1] + sizes[-1].prod()]
            pixels, starts = frozen(np.stack([grey] * 3, 1).reshape(-1)), 3 * (starts - starts[0])
        return Patches(rows, pixels, _spans_in_place(plans[rows], starts, sizes[:, 1], channels))

    def _decode_run(
        self, plans: np.ndarray, spans: np.ndarray, first: int, scratch: _Scratch, channels: int
    ) -> int:
        """Decode flawless JPEGs from `first` on into the scratch, and count them."""
        if scratch.decoder is None:
            return 0
        headers = self._headers[first:]
        headers[0, scanning.CHANNELS] = channels
        arguments = scratch.decoder, self._data, headers, plans[first:], spans[first:]
        libjpeg.speed_up(scratch.decoder)
        count = libjpeg.decode_run(*arguments, scratch.pixels, _GOAL)
        if count < 0:
            scratch.pixels = np.empty(-count + 2 * _GOAL, np.uint8)
            count = libjpeg.decode_run(*arguments, scratch.pixels, _GOAL)
        return count

    def _decode_one(self, plans: np.ndarray, spans: np.ndarray, row: int) -> Patches:
        """The portable way for a JPEG, which also judges one of which libjpeg has complained."""
        y0, x0, y1, x1, _, _, reduction = plans[row].tolist()
        start, end, _, _, orientation, *_ = self._headers[row].tolist()
        name = self._store.name(self._indices.item(row))
        stored = decode_reduced(self._data[start:end].tobytes(), name, reduction)
        image = upright(stored[y0:y1, x0:x1], orientation)
        spans[row, :TOP] = 0, 3 * image.shape[1], *image.shape[:2]
        return Patches(slice(row, row + 1), frozen(image.reshape(-1)), spans[row : row + 1])
