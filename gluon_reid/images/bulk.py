"""Decodes a batch's images, and of each only what the caller needs.

    for chunk in chunks(store, indices):
        needs = ...  # from chunk.sizes and the seeds at chunk.rows
        for run in chunk.patches(needs):
            ...  # run.pixels and run.spans are those of the chunk's images at run.rows

Compiled code reads the files and decodes the JPEGs, without the GIL. What it cannot serve takes a
few Python calls for each image, and gives the same pixels and errors.
"""

import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import frozen
from gluon_reid.images import libjpeg, scanning, windows
from gluon_reid.images.decoding import decode_reduced, upright
from gluon_reid.images.stores import ImageRefs, ImageStore

# The columns of `Patches.spans`.
START, STRIDE, HEIGHT, WIDTH, TOP, LEFT, REDUCTION = range(7)

# Files and pixels are handed on once there are this many bytes, while they are in the CPU's cache.
_GOAL = 2 << 20
# A larger file is read by Python. Only the pages that are used take memory.
_FILE_ROOM = 32 << 20
_KEPT_FILE_ROOMS = 8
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

    def _patches(self, needs: np.ndarray) -> Iterator[Patches]:
        raise NotImplementedError


def chunks(store: ImageStore, indices: np.ndarray) -> Iterator[Chunk]:
    """The images at `indices`, in order, a few megabytes at a time."""
    if store.has_own_chunks:
        yield from store.chunks(indices)
        return
    refs = store.refs(indices)
    if refs is not None and refs.kind == ImageRefs.PIXELS and _holds_its_pixels(refs):
        yield _Decoded(0, refs.data, refs.spans[:, 0], refs.spans[:, 2:])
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
    return _Decoded(0, pixels, np.zeros(1, np.int64), np.array([image.shape[:2]]))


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
        try:
            room = _spare_rooms.pop()
        except IndexError:
            room = np.empty(_FILE_ROOM, np.uint8)
        data, headers = scanning.read_files(refs, first, room, _GOAL)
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


class _Decoded(Chunk):
    """Pixels that are read in place."""

    def __init__(self, first: int, pixels: np.ndarray, starts: np.ndarray, sizes: np.ndarray):
        super().__init__(slice(first, first + len(sizes)), sizes)
        self._pixels, self._starts = frozen(pixels), starts

    def _patches(self, needs: np.ndarray) -> Iterator[Patches]:
        spans = np.ones((len(needs), 7), np.int64)
        corners, far = windows.clipped(needs, self.sizes)
        spans[:, TOP : LEFT + 1], spans[:, HEIGHT : WIDTH + 1] = corners, far - corners
        spans[:, STRIDE] = 3 * self.sizes[:, 1]
        spans[:, START] = self._starts + spans[:, STRIDE] * corners[:, 0] + 3 * corners[:, 1]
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
        self._data = data
        self._others: dict[int, np.ndarray] = {}
        held = 0
        for row in (headers[:, scanning.HEIGHT] == 0).nonzero()[0].tolist():
            if held >= _GOAL:
                headers = headers[:row]
                break
            image = self._others[row] = store.read(int(self._indices[row]))
            headers[row, scanning.HEIGHT : scanning.WIDTH + 1] = image.shape[:2]
            held += image.nbytes
        self._headers = headers
        sizes = headers[:, scanning.HEIGHT : scanning.WIDTH + 1]
        super().__init__(slice(first, first + len(headers)), sizes)

    def _patches(self, needs: np.ndarray) -> Iterator[Patches]:
        plans = windows.plan(self.sizes, self._headers[:, scanning.ORIENTATION], needs)
        spans = np.empty((len(plans), 7), np.int64)
        spans[:, TOP:] = plans[:, windows.TOP :]
        done, scratch = 0, _take_scratch()
        try:
            while done < len(plans):
                count = 0 if done in self._others else self._decode_run(plans, spans, done, scratch)
                pixels = scratch.pixels if count else self._decode_one(plans, spans, done)
                rows = slice(done, done + max(count, 1))
                yield Patches(rows, frozen(pixels), spans[rows])
                done = rows.stop
        finally:
            if len(scratch.pixels) <= _KEPT_PIXEL_ROOM:
                _spare_scratch.append(scratch)

    def _decode_run(
        self, plans: np.ndarray, spans: np.ndarray, first: int, scratch: _Scratch
    ) -> int:
        """Decode flawless JPEGs from `first` on into the scratch, and count them."""
        if scratch.decoder is None:
            return 0
        arguments = scratch.decoder, self._data, self._headers[first:], plans[first:], spans[first:]
        libjpeg.speed_up(scratch.decoder)
        count = libjpeg.decode_run(*arguments, scratch.pixels, _GOAL)
        if count < 0:
            scratch.pixels = np.empty(-count + 2 * _GOAL, np.uint8)
            count = libjpeg.decode_run(*arguments, scratch.pixels, _GOAL)
        return count

    def _decode_one(self, plans: np.ndarray, spans: np.ndarray, row: int) -> np.ndarray:
        """The portable way, which also judges a file of which libjpeg has complained."""
        y0, x0, y1, x1, _, _, reduction = plans[row].tolist()
        image = self._others.get(row)
        if image is None:
            start, end, _, _, orientation, _ = self._headers[row].tolist()
            name = self._store.name(int(self._indices[row]))
            stored = decode_reduced(self._data[start:end].tobytes(), name, reduction)
            image = upright(stored[y0:y1, x0:x1], orientation)
        else:
            image = np.ascontiguousarray(image[y0:y1, x0:x1])
        spans[row, :TOP] = 0, 3 * image.shape[1], *image.shape[:2]
        return image.reshape(-1)
