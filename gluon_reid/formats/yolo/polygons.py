"""A YOLO row holds one polygon, and its box is whatever encloses that."""

from __future__ import annotations

import numpy as np

from gluon_reid.datasets.outlines import Outline, draw_masks, encode_outlines

_STORED = 0.11  # pixels: corners are kept to fifths, and boxes exactly


def snapped(points: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """The polygon with just this box around it, if only its rounding kept it from that."""
    low, high = points.min(axis=0), points.max(axis=0)
    if np.abs(np.concatenate([low, high]) - box).max() > _STORED:
        return None
    return np.where(points == low, box[:2], np.where(points == high, box[2:], points))


def one_polygon(outline: Outline, size: tuple[int, int]) -> np.ndarray | None:
    """Any outline as (N, 2), with its parts and holes tied together by lines of no width."""
    from scipy.spatial import KDTree

    loops = [np.reshape(each, (-1, 2)) for each in outline.polygons]
    if outline.runs:
        loops = _traced(draw_masks(encode_outlines([outline]), *size)[0])
    if not loops:
        return None
    whole, *others = loops
    for loop in others:
        distances, nearest = KDTree(whole).query(loop)
        here, there = nearest[distances.argmin()], distances.argmin()
        whole = np.concatenate([whole[: here + 1], loop[there:], loop[: there + 1], whole[here:]])
    whole = whole.clip(0, size[::-1])
    return whole if np.ptp(whole, axis=0).all() else None


def _traced(mask: np.ndarray) -> list[np.ndarray]:
    """The edges between a mask's pixels and the others, less the points on straight stretches."""
    from contourpy import contour_generator

    loops = []
    for line in contour_generator(z=np.pad(mask, 1)).lines(0.5):
        loop = np.asarray(line)[:-1] - 0.5
        turns = np.roll(loop, 1, axis=0) + np.roll(loop, -1, axis=0) != 2 * loop
        loops.append(loop[turns.any(axis=1)])
    return loops
