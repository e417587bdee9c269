"""Any mask as one polygon, which is all that a YOLO row holds."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from gluon_reid.datasets.outlines import Outline, draw_masks, encode_outlines

_STORED = 0.11  # pixels: corners are kept to fifths, and boxes exactly
_MOST_COMPARED = 100  # parts, each of which is compared with all the others
_BAND = 32  # pixels


def snapped(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The polygon with just this box around it, if only its rounding kept it from that."""
    low, high = points.min(axis=0), points.max(axis=0)
    if np.abs(np.concatenate([low, high]) - box).max() > _STORED:
        return points
    return np.where(points == low, box[:2], np.where(points == high, box[2:], points))


def one_polygon(outline: Outline, size: tuple[int, int]) -> np.ndarray | None:
    """An outline as (N, 2) inside the image, or None if it covers nothing.

    Where one polygon overlaps itself it has a hole, and moving corners into the image changes its
    shape. So parts that overlap or overhang are drawn, and their mask is traced.
    """
    loops = [np.reshape(each, (-1, 2)) for each in outline.polygons]
    if outline.runs or (loops and not _are_apart_and_inside(loops, size)):
        loops = _traced(draw_masks(encode_outlines([outline]), *size)[0])
    if not loops:
        return None
    whole = _tied(loops).clip(0, size[::-1])
    return whole if np.ptp(whole, axis=0).all() else None


def _are_apart_and_inside(loops: list[np.ndarray], size: tuple[int, int]) -> bool:
    if len(loops) > _MOST_COMPARED:
        return False
    low, high = (np.array([pick(loop, axis=0) for loop in loops]) for pick in (np.min, np.max))
    overlap = (np.maximum(low[:, None], low) < np.minimum(high[:, None], high)).all(axis=2)
    is_inside = low.min() >= -_STORED and (high - size[::-1]).max() <= _STORED
    return is_inside and not np.triu(overlap, 1).any()


def _traced(mask: np.ndarray) -> list[np.ndarray]:
    """The edges between a mask's pixels and the others, less the points on straight stretches."""
    from contourpy import contour_generator

    loops = []
    for line in contour_generator(z=np.pad(mask, 1)).lines(0.5):
        loop = np.asarray(line)[:-1] - 0.5
        turns = np.roll(loop, 1, axis=0) + np.roll(loop, -1, axis=0) != 2 * loop
        loops.append(loop[turns.any(axis=1)])
    return loops


def _tied(loops: list[np.ndarray]) -> np.ndarray:
    """One path from loop to loop and back the same way, so that its ties have no width."""
    from scipy.spatial import KDTree

    def place(loop: np.ndarray) -> tuple[float, float]:
        """Back and forth across the image, so that the ties are short."""
        band = loop[0, 1] // _BAND
        return band, -loop[0, 0] if band % 2 else loop[0, 0]

    loops = sorted(loops, key=place)
    there, back, entry = [], [], 0
    for loop, following in pairwise(loops):
        loop = np.concatenate([loop[entry:], loop[: entry + 1]])
        distances, nearest = KDTree(loop).query(following)
        entry = distances.argmin()
        there.append(loop[: nearest[entry] + 1])
        back.append(loop[nearest[entry] :])
    last = loops[-1]
    return np.concatenate([*there, last[entry:], last[: entry + bool(there)], *back[::-1]])
