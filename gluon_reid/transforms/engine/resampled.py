"""The resampling stage: collects placements, erased rectangles and colour maps for one pass."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.images import bulk
from gluon_reid.images.bulk import Patches
from gluon_reid.transforms.engine import pixels, tables
from gluon_reid.transforms.engine.pixels import Computed, Images, Render
from gluon_reid.transforms.engine.tables import Colour, Needs, PlacementTable, Sizes, Spans, Windows
from gluon_reid.transforms.kernels import colour_maps, folding, render
from gluon_reid.transforms.kernels.colour_maps import KIND, LUMA

_NO_FLOATS, _NO_BYTES = np.empty(0, np.float32), np.empty(0, np.uint8)
_WINDOW = np.array([bulk.TOP, bulk.LEFT, bulk.HEIGHT, bulk.WIDTH])
# Conversion to uint8 truncates, so adding a half makes it round.
ROUNDING = np.array([[1, 0.5]] * 3, np.float32)


class Form(NamedTuple):
    """How pixels are written. `levels` has each channel's gain and bias."""

    channels: int = 3
    channels_first: bool = False
    dtype: type = np.uint8
    levels: np.ndarray = ROUNDING

    def shape(self, height: int, width: int) -> tuple[int, int, int]:
        if self.channels_first:
            return self.channels, height, width
        return height, width, self.channels

    def colour(self, fill: Colour) -> Colour:
        """The colour to paint with: for an image of one channel, the grey of `fill`."""
        return (round(np.dot(fill, LUMA)),) * 3 if self.channels == 1 else fill

    def strides(self, height: Any, width: Any) -> tuple[Any, Any]:
        """Of rows and of planes, as `render.render` takes them."""
        is_planar = self.channels_first or self.channels == 1
        return (width, height * width) if is_planar else (3 * width, 0)

    def targets(self, starts: np.ndarray, rooms: Sizes) -> tables.Destinations:
        """For images at `starts`, in arrays whose heights and widths are `rooms`."""
        targets = np.empty((len(starts), 3), np.int64)
        targets[:, render.AT] = starts
        targets[:, render.ROW_STRIDE], targets[:, render.PLANE_STRIDE] = self.strides(*rooms.T)
        return targets


PLAIN, _GREY = Form(), Form(1)
# For each of some tables: a colour, and whether it covers the inside of the window, or the margins.
Paints = tuple[tuple[Colour, bool], ...]
_NO_PAINT: Paints = (((0, 0, 0), False),)


@lru_cache(256)
def _paint_table(added: tuple[tuple[Paints, int, int], ...]) -> np.ndarray:
    """For `_fold`, from paints that each come with their channels and the maps before."""
    rows = [
        (*Form(channels).colour(fill), inside, maps)
        for paints, channels, maps in added
        for fill, inside in paints
    ]
    return np.array(rows, np.float32)


class _Folded(NamedTuple):
    """All of a stage's geometry, for each image."""

    geometry: np.ndarray  # (images, 2, 8): one placement, and the range of it that shows
    rectangles: np.ndarray  # (images, paints, 4): top, left, bottom and right on the last canvas
    paints: np.ndarray  # float32 (paints, 5)
    needs: Needs

    def of(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.geometry[rows], self.rectangles[rows], self.paints


def _fold(stacks: list[PlacementTable], paints: np.ndarray) -> _Folded:
    """Combine stacks of tables into one placement. Each table has a row of `paints`.

    The first table is a placement. One that scales may follow only flips and windows.
    """
    stack = stacks[0] if len(stacks) == 1 else np.concatenate(stacks)
    count = stack.shape[1]
    geometry, needs = np.empty((count, 2, 8), np.int64), np.empty((count, 6), np.int64)
    rectangles = np.empty((count, len(stack), 4), np.int64)
    folding.fold(stack, geometry, rectangles, paints, needs)
    return _Folded(geometry, rectangles, paints, needs)


class Resampled(Computed):
    """`source` after the steps that have been added so far. A `grey` one is painted in grey."""

    def __init__(self, source: Images, *, grey: bool = False, reduces: bool = True) -> None:
        super().__init__(source, source.sizes)
        self.form = _GREY if grey else PLAIN
        self._reduces = reduces
        self._tables: list[np.ndarray] = []
        self._paints: tuple[tuple[Paints, int, int], ...] = ()
        self._maps: list[np.ndarray] = []
        self._measured: _Folded | None = None

    @classmethod
    def of(cls, images: Images) -> "Resampled":
        return images if isinstance(images, cls) else cls(images)

    def place(self, table: PlacementTable, fill: Colour = (0, 0, 0)) -> None:
        self.extend(table[None], ((tuple(fill), False),), table[..., folding.CANVAS].copy())

    def extend(self, stack: PlacementTable, paints: Paints, sizes: Sizes) -> None:
        """Add placements, and windows to paint, after which the images have these sizes."""
        if paints[0][1]:
            self._begin()
        self._tables.append(stack)
        self._paints += ((paints, self.form.channels, len(self._maps)),)
        self.sizes = sizes

    def recolour(
        self, kind: np.ndarray | int, values: np.ndarray, *, by_mean: bool = False
    ) -> None:
        """Add a colour map of a `kind` from `kernels.colour_maps`, for all images or for each.

        With `by_mean`, the offsets of a matrix are shares of the image's mean grey.
        """
        maps = np.zeros((len(self.sizes), KIND + 1))
        maps[:, : values.shape[-1]], maps[:, KIND] = values, kind
        self._maps.append(maps)
        if by_mean:
            self._begin()
            self._measured = _fold(self._tables, _paint_table(self._paints))

    def _begin(self) -> None:
        if not self._tables:
            self.place(tables.placement_table(self.sizes))

    def write(
        self,
        out: np.ndarray,
        targets: tables.Destinations,
        form: Form,
        *,
        windows: Windows | None = None,
        past_cache: bool = False,
    ) -> None:
        """Write the images, or `windows` of them (corner and size), to `targets` in flat `out`."""
        plan = self._plan(windows)
        for run, channels in self._runs(plan.needs):
            self._render(run, channels, plan, out, targets[run.rows], form, past_cache)

    def prepare(self, spans: Spans) -> tuple[Needs, Render]:
        plan = self._plan(windows_of(spans))

        def write(run: Patches, out: np.ndarray, own: Spans) -> None:
            self._render(run, 3, plan, out, targets_of(own), PLAIN, False)

        return plan.needs, write

    def _runs(self, needs: Needs) -> Iterator[tuple[Patches, int]]:
        if hasattr(self.source, "stored_patches") and not self._measured:
            return self.source.stored_patches(needs)
        return ((run, 3) for run in self.source.patches(needs))

    def _plan(self, windows: Windows | None) -> _Folded:
        self._begin()
        stacks, paints = self._tables, self._paints
        if windows is not None:
            crop = tables.placement_table(self.sizes, offset=-windows[:, :2], canvas=windows[:, 2:])
            stacks, paints = [*stacks, crop[None]], (*paints, (_NO_PAINT, 3, 0))
        plan = _fold(stacks, _paint_table(paints))
        if self._measured:  # what the mean is taken over includes all that is shown later
            plan = plan._replace(needs=self._measured.needs)
        if not self._reduces:
            plan.needs[:, 4:] = 0
        return plan

    def _render(
        self,
        run: Patches,
        channels: int,
        plan: _Folded,
        out: np.ndarray,
        targets: tables.Destinations,
        form: Form,
        past_cache: bool,
    ) -> None:
        rows, patches = run.rows, (run.pixels, run.spans)
        maps = np.empty((len(targets), len(self._maps), KIND + 1), np.float32)
        for number, values in enumerate(self._maps):
            maps[:, number] = values[rows]
        if self._measured:
            means = np.zeros(len(targets))
            folding.mean_greys(*patches, *self._measured.of(rows), means)
            maps[:, 0, 3:KIND:4] = self._maps[0][rows, 3:KIND:4] * means[:, None]
        mapper = colour_maps.compiled().address if self._maps else 0
        colouring = maps, mapper, form.levels[: form.channels]
        outputs = (out, _NO_BYTES) if form.dtype is np.float32 else (_NO_FLOATS, out)
        render.render(*patches, channels, *plan.of(rows), *colouring, *outputs, targets, past_cache)


class Tile(NamedTuple):
    """Images on whole canvases, which go to `rows` and show `areas` (two corners each), or all."""

    images: Images
    rows: np.ndarray
    areas: np.ndarray | None = None


class Tiled:
    """Images of these `sizes`, which are put together from tiles, the last on top."""

    def __init__(self, tiles: Sequence[Tile], sizes: Sizes) -> None:
        self._tiles, self.sizes = tiles, sizes

    def patches(self, needs: Needs) -> Iterator[Patches]:
        spans = pixels.spans_for(needs, self.sizes)
        yield pixels.as_patches(slice(0, len(spans)), self.drawn(spans), spans)

    def drawn(self, spans: Spans) -> np.ndarray:
        """Flat pixels that hold the windows of `spans`."""
        out = pixels.room_for(spans)
        for images, rows, areas in self._tiles:
            windows, targets = windows_of(spans[rows]), targets_of(spans[rows])
            if areas is not None:
                origins, corners = windows[:, :2], np.maximum(areas[:, :2], windows[:, :2])
                sizes = np.maximum(np.minimum(areas[:, 2:], origins + windows[:, 2:]) - corners, 0)
                down, across = (corners - origins).T
                targets[:, render.AT] += down * targets[:, render.ROW_STRIDE] + 3 * across
                windows = np.hstack([corners, sizes * sizes.all(axis=1, keepdims=True)])
            Resampled.of(images).write(out, targets, PLAIN, windows=windows)
        return out


def stored(images: Images) -> pixels.StoredImages:
    """Compute whole images now."""
    spans = pixels.spans_for(pixels.whole(images.sizes), images.sizes)
    drawn = Tiled([Tile(images, np.arange(len(spans)))], images.sizes).drawn(spans)
    return pixels.StoredImages(drawn, spans)


def windows_of(spans: Spans) -> Windows:
    """The top, left, height and width of each patch."""
    return spans.take(_WINDOW, axis=1)


def targets_of(spans: Spans) -> tables.Destinations:
    """Where to write RGB pixels so that they become these patches."""
    targets = np.zeros((len(spans), 3), np.int64)
    targets[:, :2] = spans[:, : bulk.STRIDE + 1]
    return targets
