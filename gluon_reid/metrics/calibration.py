"""The distance up to which two images count as the same person, for a chosen false-match rate.

Distances are counted into narrow bins, a tile at a time, so memory does not grow with the pairs.
A threshold is the upper edge of a bin, and the rates at it are therefore counts, not estimates.
"""

import math
import numbers
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.metrics.distances import GALLERY_BLOCK, Features, check_pair, distance_matrix, spans
from gluon_reid.metrics.protocol import Protocol

DEFAULT_RATES = {"pair": 0.001, "search": 0.01}
_FOLDS = 5

# A bin is a float64's exponent and first 13 bits, and so at most 0.013% wide.
_SHIFT = 52 - 13
_FIRST, _LAST = (np.array([2.0**-40, 2.0**40]).view(np.int64) >> _SHIFT).tolist()
_BINS = _LAST - _FIRST + 2  # the last one is for all that is farther
_QUERY_BLOCK = 512


class Curve(NamedTuple):
    """Rising thresholds, and at each the shares of false and of true matches that it accepts."""

    thresholds: np.ndarray
    false_match_rates: np.ndarray
    true_match_rates: np.ndarray


class Rates(NamedTuple):
    """The shares of false and of true matches that a threshold accepts."""

    false_match_rate: float
    true_match_rate: float


@public("gluon_reid.metrics")
@dataclass(frozen=True, eq=False)
class Calibration:
    """A threshold, and how well it does. Rates are from 0 to 1.

    `held_out` is what to expect of new people. The other rates are those of the fit.

    Attributes:
        threshold: Two images match if their distance is at most this.
        held_out: The two rates on people that the threshold was not fitted to, by five-fold
            cross-validation over the queries' identities. None if there is only one identity.
        false_match_rate: The share of pairs of different people, or of strangers' searches, that
            match. It is never above the rate that was asked for.
        true_match_rate: The share of pairs of one person that match, or of searches that find the
            person.
        stranger_match_rate: The share of queries that match somebody else in the gallery: how
            often a search for a person who is not there gets an answer.
        same, different: How many pairs, or searches, those rates are of.
        curve: The first two rates at every threshold.
    """

    threshold: float
    held_out: Rates | None
    false_match_rate: float
    true_match_rate: float
    stranger_match_rate: float
    metric: str
    per: str
    same: int
    different: int
    curve: Curve = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """The figures for JSON, with up to 200 points of the curve."""
        rates = self.curve.false_match_rates
        points = np.unique(
            rates.searchsorted(np.geomspace(1 / self.different, 1, 200), "right") - 1
        )
        curve = {
            name: each[points[points >= 0]].tolist() for name, each in self.curve._asdict().items()
        }
        return vars(self) | {"held_out": self.held_out and self.held_out._asdict(), "curve": curve}

    def draw(self, path: PathLike) -> Path:
        """Plot the curve, and mark the threshold on it."""
        return _draw_curve(self, path)

    def __str__(self) -> str:
        false, true = self.held_out or (self.false_match_rate, self.true_match_rate)
        return (
            f"threshold {self.threshold:.6g} ({self.metric}): {true:.1%} true matches at "
            f"{100 * false:.3g}% false matches per {self.per}, on people that it was "
            f"{'not ' if self.held_out else ''}fitted to"
        )


@public()
def calibrate(
    query: Any,
    gallery: Any,
    *,
    query_pids: Any,
    gallery_pids: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
    false_match_rate: float | None = None,
    per: str | None = None,
    metric: str = "cosine",
) -> Calibration:
    """Find the largest threshold that keeps to a rate of false matches on labelled features.

    Args:
        query: The queries' features, one row an image.
        gallery: The gallery's features.
        query_pids: Each query's identity, as a number or a name.
        gallery_pids: Each gallery image's identity.
        query_cameras: With these, a query ignores its identity's images from its own camera.
        gallery_cameras: Give both lists of cameras, or neither.
        false_match_rate: By default 0.01 per search or 0.001 per pair. If the images are too few
            to measure it, no false match is allowed; given together with `per`, it is refused.
        per: `"search"`, the default, bounds the share of queries that match anybody else in the
            gallery. `"pair"` bounds the share of pairs of different people that match.
        metric: `"cosine"` or `"euclidean"`.

    >>> found = calibrate([[0]], [[1], [2], [4], [8]], query_pids=[7], gallery_pids=[7, 8, 7, 9],
    ...                   false_match_rate=0.5, per="pair", metric="euclidean")
    >>> round(found.threshold, 2), found.true_match_rate
    (8.0, 1.0)
    """
    require_rate(false_match_rate)
    must_be_measured = per is not None and false_match_rate is not None
    per = per or "search"
    if per not in DEFAULT_RATES:
        raise DataError(f"per: expected one of {', '.join(DEFAULT_RATES)}, found {per!r}")
    rate = false_match_rate or DEFAULT_RATES[per]
    queries, items = check_pair(query, gallery, metric)
    shape = (len(queries), len(items))
    protocol = Protocol(shape, query_pids, gallery_pids, query_cameras, gallery_cameras)
    protocol.exclude_self(queries, items)
    fold_of = np.unique(protocol.query_pids, return_inverse=True)[1] % _FOLDS
    folds, strangers = [], np.zeros(_BINS, np.int64)
    for fold in np.unique(fold_of):
        counts = _count(queries, np.flatnonzero(fold_of == fold), items, protocol)
        folds.append(counts[per])
        strangers += counts["search"][1]
    same, different = sum(folds[1:], folds[0])
    total = int(different[-1])
    if not total or (must_be_measured and not _allowed(rate, total)):
        units = "pairs of different people" if per == "pair" else "queries"
        raise DataError(
            f"false_match_rate: {rate:g} cannot be measured on {total:,} {units}; label more images"
            + (f", or choose {_rounded_up(1 / total):g} or more" if total > 1 else "")
            + (', or compare pairs with per="pair" (--per pair)' if per == "search" else "")
        )
    chosen = _last_bin(different, rate)
    if chosen < 0:
        raise DataError(
            f"no threshold keeps to a false-match rate of {rate:g}: {different[0]:,} "
            f"of {total:,} distances between different people are zero; look for an image that is "
            "filed under two identities, or a model that gives all images the same features"
        )
    changes = np.flatnonzero(np.diff(same + different, prepend=0))
    points = np.union1d(changes, [chosen])
    return Calibration(
        threshold=float(_edges(np.array([chosen]))[0]),
        held_out=_cross_validated(folds, same, different, rate) if folds[1:] else None,
        false_match_rate=float(different[chosen] / total),
        true_match_rate=float(same[chosen] / same[-1]),
        stranger_match_rate=float(strangers[chosen] / strangers[-1]),
        metric=metric,
        per=per,
        same=int(same[-1]),
        different=total,
        curve=Curve(_edges(points), different[points] / total, same[points] / same[-1]),
    )


def _allowed(rate: float, total: int) -> int:
    return min(math.floor(rate * total + 1e-9), total - 1)


def _last_bin(different: np.ndarray, rate: float) -> int:
    """The farthest bin that keeps to `rate`, or -1."""
    return int(different.searchsorted(_allowed(rate, int(different[-1])), "right")) - 1


def _cross_validated(
    folds: list[np.ndarray], same: np.ndarray, different: np.ndarray, rate: float
) -> Rates:
    """Count each fold's matches at the threshold that the other folds give."""
    accepted = np.zeros(2, np.int64)
    for counts in folds:
        if (chosen := _last_bin(different - counts[1], rate)) >= 0:
            accepted += counts[:, chosen]
    return Rates(float(accepted[1] / different[-1]), float(accepted[0] / same[-1]))


def require_rate(rate: object) -> None:
    """Refuse a `false_match_rate` that is neither None nor a share."""
    if rate is not None and not (isinstance(rate, numbers.Real) and 0 < float(rate) < 1):
        raise DataError(
            f"false_match_rate must be above 0 and below 1, such as 0.001 for 0.1%, not {rate!r}"
        )


def _rounded_up(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit - 1e-9) * unit


def _count(
    queries: Features, chosen: np.ndarray, gallery: Features, protocol: Protocol
) -> dict[str, np.ndarray]:
    """For each unit, how many true and how many false matches lie in each bin or a nearer one."""
    pairs = np.zeros((2, _BINS + 1), np.int64)  # `_BINS` stands for what does not count
    nearest = np.full((2, len(chosen)), _BINS)
    for span in spans(len(chosen), _QUERY_BLOCK):
        rows = chosen[span]
        block, matches = queries.block(rows), protocol.matches(rows)
        for columns in spans(len(gallery), GALLERY_BLOCK):
            distances = distance_matrix(block, gallery.block(columns))
            bins = _bins(distances if gallery.cosine else np.sqrt(distances))
            inside = (columns.start <= matches.items) & (matches.items < columns.stop)
            owners = matches.queries[inside]
            true = bins[owners, matches.items[inside] - columns.start]
            np.minimum.at(nearest[0, span], owners, true)
            bins[protocol.query_pids[rows, None] == protocol.gallery_pids[columns]] = _BINS
            np.minimum(nearest[1, span], bins.min(axis=1), out=nearest[1, span])
            for side, found in enumerate((true, bins.ravel())):
                pairs[side] += np.bincount(found, minlength=_BINS + 1)
    searches = np.array([np.bincount(side, minlength=_BINS + 1) for side in nearest])
    return {"pair": pairs[:, :-1].cumsum(axis=1), "search": searches[:, :-1].cumsum(axis=1)}


def _bins(distances: np.ndarray) -> np.ndarray:
    """Of each, the first bin whose edge is not below it. This overwrites `distances`."""
    bins = distances.view(np.int64)
    bins += (1 << _SHIFT) - 1 - (_FIRST << _SHIFT)
    bins >>= _SHIFT
    return np.clip(bins, 0, _BINS - 1, out=bins)


def _edges(bins: np.ndarray) -> np.ndarray:
    edges = ((bins.astype(np.int64) + _FIRST) << _SHIFT).view(np.float64)
    return np.where(bins < _BINS - 1, edges, np.finfo(np.float64).max)


def _draw_curve(calibration: Calibration, path: PathLike) -> Path:
    """Plot true against false matches, and both against the threshold."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter

    from gluon_reid.images.drawing import save_figure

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
