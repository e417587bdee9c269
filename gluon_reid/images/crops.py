"""Boxes in frames as a store of images, with no crop on disk.

A crop that is asked for alone is decoded from its frame's JPEG, and the rest of the frame is only
parsed. Crops that are asked for in order share one decoding of their frame. The pixels are the
same either way, so a frame is never decoded at a reduced scale.
"""

import os
import re
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.core.columns import Ragged, Strings, frozen
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.images import bulk, windows
from gluon_reid.images.stores import ImageStore, digest_of
from gluon_reid.images.video import frame_store

# Each worker thread shares a frame with the batch before its own, and one with the batch after.
_KEPT_FRAMES = 8
_CROP_NAME = re.compile(
    r"(.+)[#&]xywh=(\d{1,8}),(\d{1,8}),([1-9]\d{0,7}),([1-9]\d{0,7})", re.DOTALL
)


def pixel_windows(corners: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Corner boxes in whole pixels, of which each keeps one. They lie within `limits` already."""
    windows = np.rint(corners).astype(np.int32)
    windows[:, :2] = np.minimum(windows[:, :2], limits[..., :2] - 1)
    windows[:, 2:] = np.maximum(windows[:, 2:], windows[:, :2] + 1)
    return windows


def crop_name(frame: str, window: list[int]) -> str:
    """`000001.jpg#xywh=10,20,64,128`, as a media fragment names a part of a picture."""
    left, top, right, bottom = window
    mark = "&" if frame[-1].isdigit() else "#"  # a video's frame has a fragment already
    return f"{frame}{mark}xywh={left},{top},{right - left},{bottom - top}"


def frame_of(name: str) -> str:
    """The frame in a `crop_name`. Any other name stays as it is."""
    return match[1] if (match := _CROP_NAME.fullmatch(name)) else name


def named_images(names: Strings) -> ImageStore:
    """The images that a store's `paths` stand for: files, frames of videos, or else all crops."""
    if not len(names) or not _CROP_NAME.fullmatch(names[0]):
        return frame_store(names)
    frames: dict[str, int] = {}
    rows = np.empty((len(names), 5), np.int32)
    for row, name in enumerate(names):
        match = _CROP_NAME.fullmatch(name)
        assert match is not None, name
        rows[row] = frames.setdefault(match[1], len(frames)), *map(int, match.groups()[1:])
    rows[:, 3:] += rows[:, 1:3]
    store = frame_store(Strings((f.removeprefix(names.prefix) for f in frames), names.prefix))
    return ImageCrops(store, rows[:, 0], rows[:, 1:])


class ImageCrops(ImageStore):
    """Crop `i` is `windows[i]`, (x1, y1, x2, y2), of the image `owners[i]` in `frames`.

    `sizes` has the height and width that each frame must have, where those are known.
    """

    has_own_chunks = True

    def __init__(
        self,
        frames: ImageStore,
        owners: ArrayLike,
        windows: ArrayLike,
        sizes: np.ndarray | None = None,
    ) -> None:
        self.frames, self._sizes = frames, sizes
        self.owners, self.windows = frozen(owners, np.int32), frozen(windows, np.int32)
        self.paths = _CropNames(frames.paths, self.owners, self.windows)
        self._recent = _RecentFrames()
        self._frame_digests: dict[int, int] = {}

    def source_files(self) -> Iterable[PathLike]:
        return self.frames.source_files()

    def digests(self, indices: np.ndarray) -> np.ndarray:
        """A crop's is that of its frame and its window, so nothing is decoded."""
        owners, known = self.owners[indices].tolist(), self._frame_digests
        new = [owner for owner in dict.fromkeys(owners) if owner not in known]
        known.update(zip(new, self.frames.digests(np.array(new, np.int64)).tolist(), strict=True))
        rows = np.column_stack(
            [np.array([known[n] for n in owners], np.int64), self.windows[indices]]
        )
        return np.array([digest_of(row.tobytes()) for row in rows.astype("<i8")], np.int64)

    def take(self, indices: ArrayLike) -> "ImageCrops":
        rows = np.asarray(indices, np.int64)
        return ImageCrops(self.frames, self.owners[rows], self.windows[rows], self._sizes)

    def read(self, index: int) -> np.ndarray:
        (chunk,) = self.chunks(np.array([range(len(self))[index]]))
        # The generator is named, since its patch lasts only as long as it does.
        runs = chunk.patches()
        return next(runs).image(0).copy()

    def chunks(self, indices: np.ndarray) -> Iterator[bulk.Chunk]:
        yield _Crops(self, indices)

    def _is_shared(self, batch: np.ndarray, run: np.ndarray) -> bool:
        """Whether the next request, or the last, is likely to want the frame of `run` too."""
        owner, first, last = self.owners[run[0]], run[0], run[-1]
        has_before = first > 0 and self.owners[first - 1] == owner
        has_after = last + 1 < len(self) and self.owners[last + 1] == owner
        if len(batch) == 1:
            return self._recent.asked_again(owner) or (has_after and not has_before)
        is_at_edge = (has_before and first == batch[0]) or (has_after and last == batch[-1])
        return bool(is_at_edge and (batch[1:] > batch[:-1]).all())

    def _frame(self, batch: np.ndarray, run: np.ndarray) -> bulk.Chunk:
        """The frame of the crops at `run`, checked to be the one that they were drawn on."""
        owner = int(self.owners[run[0]])
        if self._is_shared(batch, run):
            chunk = bulk.chunk_of(self._recent.whole(self.frames, owner))
        else:
            (chunk,) = bulk.chunks(self.frames, np.array([owner]))
        height, width = chunk.sizes[0].tolist()
        if self._sizes is not None and self._sizes[owner].tolist() != [height, width]:
            raise DataError(
                f"{self.frames.name(owner)}: the boxes are for {self._sizes[owner, 1]} x "
                f"{self._sizes[owner, 0]} pixels, but the upright frame has {width} x {height}; "
                "restore the frame that was annotated, or correct the size and the boxes"
            )
        if (self.windows[run, 2:] > (width, height)).any():
            raise DataError(
                f"{self.frames.name(owner)}: a box lies outside the frame's {width} x {height} "
                "pixels; restore the frame that was annotated, or open the set again"
            )
        return chunk


class _Crops(bulk.Chunk):
    def __init__(self, store: ImageCrops, indices: np.ndarray) -> None:
        boxes = store.windows[indices].astype(np.int64)
        self._store, self._indices, self._origins = store, indices, boxes[:, 1::-1]
        super().__init__(slice(0, len(indices)), boxes[:, :1:-1] - self._origins)

    def _patches(self, needs: np.ndarray) -> Iterator[bulk.Patches]:
        near, far = windows.clipped(needs, self.sizes)
        spans = np.ones((len(needs), 7), np.int64)
        spans[:, bulk.TOP : bulk.LEFT + 1] = near
        spans[:, bulk.HEIGHT : bulk.WIDTH + 1] = far - near
        near, far = near + self._origins, far + self._origins
        changes = np.flatnonzero(np.diff(self._store.owners[self._indices])) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(needs)]):
            rows = slice(start, stop)
            corner = near[rows].min(axis=0)
            hull = np.array([[*corner, *far[rows].max(axis=0), 0, 0]])
            for run in self._store._frame(self._indices, self._indices[rows]).patches(hull):
                first, stride = run.spans[0, : bulk.STRIDE + 1].tolist()
                spans[rows, bulk.STRIDE] = stride
                spans[rows, bulk.START] = first + (near[rows] - corner) @ (stride, 3)
                yield bulk.Patches(rows, run.pixels, spans[rows])


class _RecentFrames:
    """The last few frames that were decoded whole. Two threads that want one decode it once."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._frames: OrderedDict[int, tuple[threading.Lock, list[np.ndarray]]] = OrderedDict()
        self._asked: deque[int] = deque(maxlen=_KEPT_FRAMES)

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecentFrames, ()

    def asked_again(self, owner: int) -> bool:
        is_known = owner in self._frames or owner in self._asked.copy()
        self._asked.append(owner)
        return is_known

    def whole(self, frames: ImageStore, owner: int) -> np.ndarray:
        if self._process != os.getpid():  # a thread may have held a lock at the fork
            self._reset()
        with self._lock:
            lock, held = self._frames.setdefault(owner, (threading.Lock(), []))
            self._frames.move_to_end(owner)
            if len(self._frames) > _KEPT_FRAMES:
                self._frames.popitem(last=False)
        with lock:
            if not held:
                held.append(frames.read(owner))
            return held[0]


class _CropNames(Strings):
    """The crops' names, made on demand: a million stored names would outweigh their boxes."""

    def __init__(self, frames: Strings, owners: np.ndarray, windows: np.ndarray) -> None:
        self.prefix = frames.prefix
        self._frames, self._owners, self._windows = frames, owners, windows

    @cached_property
    def encoded(self) -> Ragged:  # type: ignore[override]
        return Strings(name[len(self.prefix) :] for name in self).encoded

    def __len__(self) -> int:
        return len(self._owners)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray | list):
            return super().__getitem__(index)
        return crop_name(self._frames[self._owners[index]], self._windows[index].tolist())

    def __iter__(self) -> Iterator[str]:
        frames = list(self._frames)
        for owner, window in zip(self._owners, self._windows, strict=True):
            yield crop_name(frames[owner], window.tolist())

    def take(self, indices: ArrayLike) -> Strings:
        rows = np.asarray(indices, np.int64)
        return _CropNames(self._frames, self._owners[rows], self._windows[rows])
