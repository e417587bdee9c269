"""Collects the placements, rectangles and colour maps of one stage, and runs its kernel."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.images import bulk
from gluon_reid.images.bulk import Patches
from gluon_reid.transforms.engine import folding
from gluon_reid.transforms.engine.pixels import Computed, Draw, Images
from gluon_reid.transforms.engine.random_params import LUMA
from gluon_reid.transforms.kernels import colour_maps, render
from gluon_reid.transforms.kernels.colour_maps import KIND

_NO_FLOATS, _NO_BYTES = np.empty(0, np.float32), np.empty(0, np.uint8)
# Conversion to uint8 truncates, so adding a half makes it round.
ROUNDING = np.array([[1, 0.5]] * 3, np.float32)


class Form(NamedTuple):
    """How pixels are written. `levels` has each channel's gain and bias."""

    channels: int = 3
    channels_first: bool = False
    dtype: type = np.uint8
    levels: np.ndarray = ROUNDING

    def shape(self, height: int, width: int) -> tuple[int, int, int]:
        return (
            (self.channels, height, width)
            if self.channels_first
            else (height, width, self.channels)
        )

    def colour(self, fill: tuple[int, ...]) -> tuple[int, ...]:
        """The colour to paint with: for an image of one channel, the grey of `fill`."""
        return (round(np.dot(fill, LUMA)),) * 3 if self.channels == 1 else fill

    def strides(self, height: Any, width: Any) -> tuple[Any, Any]:
        """Of rows and of planes, as `render.render` takes them."""
        return (
            (width, height * width) if self.channels_first or self.channels == 1 else (3 * width, 0)
        )

    def targets(self, starts: np.ndarray, rooms: np.ndarray) -> np.ndarray:
        """For images at `starts`, in arrays whose heights and widths are `rooms`."""
        targets = np.empty((len(starts), 3), np.int64)
        targets[:, render.AT] = starts
        targets[:, render.ROW_STRIDE], targets[:, render.PLANE_STRIDE] = self.strides(*rooms.T)
        return targets


PLAIN, _GREY = Form(), Form(1)
# For each of some tables: a colour, and whether it covers the inside of the window, or the margins.
Paints = tuple[tuple[tuple[int, ...], bool], ...]
_NO_PAINT: Paints = (((0, 0, 0), False),)


@lru_cache(256)
def _paint_table(added: tuple[tuple[Paints, int, int], ...]) -> np.ndarray:
    """For `folding.fold`, from paints that each come with their channels and the maps before."""
    rows = [
        (*Form(channels).colour(fill), inside, maps)
        for paints, channels, maps in added
        for fill, inside in paints
    ]
    return np.array(rows, np.float32)


class Resampled(Computed):
    """`source` after the steps that have been added so far. A `grey` one is painted in grey."""

    def __init__(self, source: Images, *, grey: bool = False, reduces: bool = True) -> None:
        super().__init__(source, source.sizes)
        self.form = _GREY if grey else PLAIN
        self._reduces = reduces
        self._tables: list[np.ndarray] = []
        self._paints: tuple[tuple[Paints, int, int], ...] = ()
        self._maps: list[np.ndarray] = []
        self._measured: folding.Layout | None = None

    @classmethod
    def of(cls, images: Images) -> "Resampled":
        return images if isinstance(images, cls) else cls(images)

    def place(self, table: np.ndarray, fill: tuple[int, ...] = (0, 0, 0)) -> None:
        self.extend(table[None], ((tuple(fill), False),), table[..., folding.CANVAS].copy())

    def extend(self, tables: np.ndarray, paints: Paints, sizes: np.ndarray) -> None:
        """Add placements, and windows to paint, after which the images have these sizes."""
        if paints[0][1]:
            self._begin()
        self._tables.append(tables)
        self._paints += ((paints, self.form.channels, len(self._maps)),)
        self.sizes = sizes

    def recolour(
        self, kind: np.ndarray | int, values: np.ndarray, *, by_mean: bool = False
    ) -> None:
        """Add a map of `recolouring`. The first may be a matrix with offsets `by_mean` grey."""
        maps = np.zeros((len(self.sizes), KIND + 1))
        maps[:, : values.shape[-1]], maps[:, KIND] = values, kind
        self._maps.append(maps)
        if by_mean:
            self._begin()
            self._measured = folding.fold(self._tables, _paint_table(self._paints))

    def _begin(self) -> None:
        if not self._tables:
            self.place(folding.placements(self.sizes))

    def write(
        self,
        out: np.ndarray,
        targets: np.ndarray,
        form: Form,
        *,
        windows: np.ndarray | None = None,
        past_cache: bool = False,
    ) -> None:
        """Write the images, or `windows` of them (corner and size), to `targets` in flat `out`."""
        plan = self._plan(windows)
        for run in self.source.patches(plan.needs):
            self._render(run, plan, out, targets[run.rows], form, past_cache)

    def prepare(self, spans: np.ndarray) -> tuple[np.ndarray, Draw]:
        plan = self._plan(windows_of(spans))

        def draw(run: Patches, pixels: np.ndarray, own: np.ndarray) -> None:
            self._render(run, plan, pixels, targets_of(own), PLAIN, False)

        return plan.needs, draw

    def _plan(self, windows: np.ndarray | None) -> folding.Layout:
        self._begin()
        tables, paints = self._tables, self._paints
        if windows is not None:
            crop = folding.placements(self.sizes, offset=-windows[:, :2], canvas=windows[:, 2:])
            tables, paints = [*tables, crop[None]], (*paints, (_NO_PAINT, 3, 0))
        plan = folding.fold(tables, _paint_table(paints))
        if self._measured:  # what the mean is taken over includes all that is shown later
            plan = plan._replace(needs=self._measured.needs)
        if not self._reduces:
            plan.needs[:, 4:] = 0
        return plan

    def _render(
        self,
        run: Patches,
        plan: folding.Layout,
        out: np.ndarray,
        targets: np.ndarray,
        form: Form,
        past_cache: bool,
    ) -> None:
        rows = run.rows
        maps = np.empty((len(targets), len(self._maps), KIND + 1), np.float32)
        for number, values in enumerate(self._maps):
            maps[:, number] = values[rows]
        if self._measured:
            geometry, rectangles, paints, _ = self._measured
            means = np.zeros(len(targets))
            folding.mean_greys(
                run.pixels, run.spans, geometry[rows], rectangles[rows], paints, means
            )
            maps[:, 0, 3:KIND:4] = self._maps[0][rows, 3:KIND:4] * means[:, None]
        outputs = (out, _NO_BYTES) if form.dtype is np.float32 else (_NO_FLOATS, out)
        render.render(
            run.pixels,
            run.spans,
            plan.geometry[rows],
            plan.rectangles[rows],
            plan.paints,
            maps,
            colour_maps.compiled().address if self._maps else 0,
            form.levels[: form.channels],
            *outputs,
            targets,
            past_cache,
        )


def windows_of(spans: np.ndarray) -> np.ndarray:
    """The top, left, height and width of each patch."""
    return spans[:, [bulk.TOP, bulk.LEFT, bulk.HEIGHT, bulk.WIDTH]]


def targets_of(spans: np.ndarray) -> np.ndarray:
    targets = np.zeros((len(spans), 3), np.int64)
    targets[:, :2] = spans[:, : bulk.STRIDE + 1]
    return targets
