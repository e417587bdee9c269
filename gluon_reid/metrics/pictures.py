"""Pictures of results: queries beside their ranked matches, and a threshold's curve."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, DataWarning
from gluon_reid.core.files import PathLike, expand
from gluon_reid.images import ImageStore
from gluon_reid.images.drawing import Tile, contact_sheet, save_figure
from gluon_reid.metrics.ranking import rank

if TYPE_CHECKING:
    from gluon_reid.metrics.calibration import Calibration

_QUERIES, _MATCHES = 8, 10


class Side(NamedTuple):
    """The queries, or the gallery. `names` gives a pid's identity as the set spells it."""

    features: np.ndarray
    images: ImageStore
    pids: np.ndarray
    cameras: np.ndarray | None
    names: Mapping[int, str]

    @classmethod
    def of(cls, dataset: Any, features: np.ndarray) -> "Side":
        """A re-ID dataset, with the features of its images."""
        cameras = dataset.cameras if dataset.has_cameras else None
        names = getattr(dataset, "identity_names", {})
        return cls(features, dataset.images, dataset.pids, cameras, names)

    def caption(self, row: int) -> str:
        pid = int(self.pids[row])
        name = " ".join(str(self.names.get(pid, pid)).splitlines())
        lines = [f"id {name}" if name.isdecimal() else name]
        return "\n".join(lines if self.cameras is None else [*lines, f"camera {self.cameras[row]}"])


def draw_ranking(query: Side, gallery: Side, path: PathLike, metric: str = "cosine") -> Path:
    """Draw evenly spaced queries, each with its best matches framed as right or wrong."""
    failures: list[DataError] = []

    def tile(side: Side, row: int, title: str, frame: str) -> Tile:
        try:
            image = side.images.read(row)
        except DataError as error:
            image = None
            failures.append(error)
        return Tile(image, f"{title}\n{side.caption(row)}", frame=frame)

    chosen = np.unique(np.linspace(0, len(query.pids) - 1, _QUERIES).astype(int))
    ignorable = max(int((gallery.pids == pid).sum()) for pid in query.pids[chosen])
    orders, distances = rank(query.features[chosen], gallery.features, _MATCHES + ignorable, metric)
    width, tiles = min(_MATCHES, len(gallery.pids)), []
    for index, order, distance in zip(chosen.tolist(), orders, distances, strict=True):
        right = gallery.pids[order] == query.pids[index]
        counted = np.ones(len(order), bool)
        if query.cameras is not None and gallery.cameras is not None:
            counted = ~(right & (gallery.cameras[order] == query.cameras[index]))
        row = [tile(query, index, "query", "blue")]
        for place, at in enumerate(np.flatnonzero(counted)[:width], 1):
            verdict, frame = ("right", "green") if right[at] else ("wrong", "red")
            row.append(
                tile(gallery, int(order[at]), f"{place}. {verdict}\n{distance[at]:.3f}", frame)
            )
        tiles += row + [Tile(None)] * (1 + width - len(row))
    if failures:
        message = f"{path}: {len(failures)} images are not drawn (first: {failures[0]})"
        warnings.warn(message, DataWarning, stacklevel=2)
    return contact_sheet(tiles, path, 1 + width)


def draw_curve(calibration: "Calibration", path: PathLike) -> Path:
    """Plot true against false matches, and both against the threshold."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter

    target, (thresholds, false, true) = expand(path), calibration.curve
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(str(calibration))
    trade, spread = figure.subplots(1, 2)
    percent = FuncFormatter(lambda value, _: f"{100 * value:g}%")
    trade.step(false, true, where="post")
    trade.plot(calibration.false_match_rate, calibration.true_match_rate, "ko", clip_on=False)
    trade.set(xscale="log", xlim=(0.8 / calibration.different, 1), ylabel="true matches")
    trade.set_xlabel(f"false matches per {calibration.per}")
    trade.xaxis.set_major_formatter(percent)
    trade.tick_params(axis="x", labelrotation=45)  # a large set has eight decades
    trade.xaxis.set_minor_formatter(FuncFormatter(lambda *_: ""))
    spread.step(thresholds, true, where="post", label="true matches")
    spread.step(thresholds, false, where="post", label="false matches")
    spread.axvline(calibration.threshold, color="black", linestyle="--", label="threshold")
    spread.set_xlabel(f"{calibration.metric} distance")
    spread.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    for axes in (trade, spread):
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(percent)
        axes.grid(alpha=0.3)
    save_figure(figure, target)
    return target
