"""Images whose sizes are known, and whose pixels are made only when, and where, they are wanted.

A decoder's chunk is such a thing, and so is each stage's result. So what the last stage needs
travels back through the others, and no stage computes pixels that a later crop would drop.
"""

import weakref
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from gluon_reid.core.columns import frozen
from gluon_reid.images import bulk
from gluon_reid.images.bulk import Patches
from gluon_reid.transforms.engine.tables import Needs, Sizes, Spans
from gluon_reid.transforms.kernels.folding import fill_spans

# Pixels are handed to the next stage in runs of this many bytes. Smaller ones would stay in a
# faster cache, but each run waits for the GIL anew.
_GOAL = 8 << 20
# The allocator itself reuses what is smaller, and what is larger is not worth holding on to.
_LEAST, _MOST = 256 << 10, 32 << 20
# Lets a kernel read a whole word where the last pixel starts.
_SLACK = 8

_spare: deque[np.ndarray] = deque(maxlen=8)


def borrow(length: int) -> np.ndarray:
    """At least `length` uninitialised bytes, which are reused once no array views them.

    Fresh pages cost more to touch than a stage does to run.
    """
    length += _SLACK
    if not _LEAST <= length <= _MOST:
        return np.empty(length, np.uint8)
    memory = _take(length)
    # Views of an array keep only the first owner of its data alive, unless that is no array.
    lent = np.frombuffer(memory.data, np.uint8, length)
    weakref.finalize(lent, _spare.append, memory).atexit = False
    return lent


def _take(length: int) -> np.ndarray:
    # Without a lock, which a fork could inherit: each operation of a deque is atomic.
    for _ in range(len(_spare)):
        try:
            memory = _spare.pop()
        except IndexError:
            break
        if length <= len(memory) <= 3 * length:
            return memory
        _spare.appendleft(memory)
    return np.empty(length + length // 4, np.uint8)


class Images(Protocol):
    """RGB uint8 images. A patch may hold more than was needed.

    A source with grey images may also offer `stored_patches(needs)`, which gives each run with its
    channels, 1 or 3. A resampling stage prefers that.
    """

    sizes: Sizes

    def patches(self, needs: Needs) -> Iterator[Patches]: ...


def whole(sizes: Sizes) -> Needs:
    """The needs for every pixel."""
    needs = np.zeros((len(sizes), 6), np.int64)
    needs[:, 2:4] = sizes
    return needs


def spans_for(needs: Needs, sizes: Sizes, channels: int = 3) -> Spans:
    """Spans that lie end to end from 0, for windows cut to their images but never empty."""
    spans = np.empty((len(sizes), 7), np.int64)
    fill_spans(needs.copy(), sizes.copy(), channels, spans)  # copies all have one layout
    return spans


def room_for(spans: Spans) -> np.ndarray:
    start, stride, height = spans[-1, :3].tolist()
    return borrow(start + stride * height)


def as_patches(rows: slice, pixels: np.ndarray, spans: Spans) -> Patches:
    return Patches(rows, frozen(pixels), spans)


class StoredImages:
    """Whole images that lie at `spans` in flat `pixels`."""

    def __init__(self, pixels: np.ndarray, spans: Spans) -> None:
        self.pixels, self.spans = pixels, spans
        self.sizes = spans[:, bulk.HEIGHT : bulk.WIDTH + 1].copy()

    def patches(self, needs: Needs) -> Iterator[Patches]:
        yield as_patches(slice(0, len(self.sizes)), self.pixels, self.spans)


class ArrayImages(StoredImages):
    """Arrays of height x width x channels, which are all RGB or all grey."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays, self._channels = arrays, arrays[0].shape[2]
        sizes = np.array([array.shape[:2] for array in arrays], np.int64)
        spans = spans_for(whole(sizes), sizes, self._channels)
        pixels = arrays[0].ravel() if len(arrays) == 1 else room_for(spans)
        if len(arrays) > 1:
            np.concatenate(arrays, axis=None, out=pixels[:-_SLACK])
        super().__init__(pixels, spans)

    def stored_patches(self, needs: Needs) -> Iterator[tuple[Patches, int]]:
        return ((run, self._channels) for run in super().patches(needs))

    def patches(self, needs: Needs) -> Iterator[Patches]:
        if self._channels == 3:
            return super().patches(needs)
        return ArrayImages([array.repeat(3, axis=2) for array in self._arrays]).patches(needs)


class Chained:
    """Several sets of images as one."""

    def __init__(self, parts: Sequence[Images]) -> None:
        self._parts = parts
        self.sizes = np.concatenate([part.sizes for part in parts])

    def patches(self, needs: Needs) -> Iterator[Patches]:
        done = 0
        for part in self._parts:
            for run in part.patches(needs[done : done + len(part.sizes)]):
                yield run._replace(rows=slice(done + run.rows.start, done + run.rows.stop))
            done += len(part.sizes)


# Writes the results for some of the source's patches into flat pixels, at the given spans.
Render = Callable[[Patches, np.ndarray, Spans], None]


class Computed(ABC):
    """Images that are each computed from one image of `source`."""

    def __init__(self, source: Images, sizes: Sizes) -> None:
        self.source = source
        self.sizes = sizes

    @abstractmethod
    def prepare(self, spans: Spans) -> tuple[Needs, Render]:
        """What the windows of `spans` need of the source, and the function that renders them."""

    def patches(self, needs: Needs) -> Iterator[Patches]:
        spans = spans_for(needs, self.sizes)
        wanted, render = self.prepare(spans)
        starts = spans[:, bulk.START].tolist()
        for run in self.source.patches(wanted):
            first = run.rows.start
            while first < run.rows.stop:
                end = bisect_left(starts, starts[first] + _GOAL, first, run.rows.stop)
                rows, own = slice(first, end), spans[first:end].copy()
                own[:, bulk.START] -= starts[first]
                pixels = room_for(own)
                theirs = run.spans[first - run.rows.start : end - run.rows.start]
                render(Patches(rows, run.pixels, theirs), pixels, own)
                yield as_patches(rows, pixels, own)
                first = end


class Filtered(Computed):
    """Whole images through `kernel(pixels, spans, settings, out, out_spans)`, a row for each."""

    def __init__(self, source: Images, kernel: Callable[..., None], settings: np.ndarray) -> None:
        super().__init__(source, source.sizes)
        self._kernel, self._settings = kernel, settings

    def patches(self, needs: Needs) -> Iterator[Patches]:
        return super().patches(whole(self.sizes))

    def prepare(self, spans: Spans) -> tuple[Needs, Render]:
        def render(run: Patches, pixels: np.ndarray, own: Spans) -> None:
            self._kernel(run.pixels, run.spans, self._settings[run.rows], pixels, own)

        return whole(self.sizes), render
