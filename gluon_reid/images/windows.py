"""Finds what to decode for an upright window: its place in the stored image, and the scale."""

from typing import Any

import numpy as np

from gluon_reid.core.jit import brief_kernel, inner_kernel
from gluon_reid.images.native import pointer_to

# The columns of a plan: the window in the stored and reduced image, then the upright corner of its
# patch in full-size pixels, and the reduction.
Y0, X0, Y1, X1, TOP, LEFT, REDUCTION = range(7)

# Below this, simplejpeg cannot be told a scale: it is given a size, which several scales round to.
_MIN_REDUCED_SIDE = 16
# The EXIF orientations, as bits, whose rows and whose columns run backwards once they are upright.
ROWS_REVERSED = sum(1 << orientation for orientation in (3, 4, 7, 8))
COLUMNS_REVERSED = sum(1 << orientation for orientation in (2, 3, 6, 7))


def clipped(needs: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The near and far corners of each window within its image, at least a pixel apart."""
    near = np.minimum(np.maximum(needs[:, :2], 0), sizes - 1)
    return near, np.maximum(np.minimum(needs[:, 2:4], sizes), near + 1)


def plan(sizes: np.ndarray, orientations: np.ndarray, needs: np.ndarray) -> np.ndarray:
    """A plan for each image of these upright sizes. One of orientation 0 is not reduced."""
    plans = np.empty((len(needs), 7), np.int64)
    _fill_plans(sizes.copy(), orientations.copy(), needs.copy(), plans)  # to have one layout
    return plans


@brief_kernel
def _fill_plans(
    sizes: np.ndarray, orientations: np.ndarray, needs: np.ndarray, plans: np.ndarray
) -> None:
    for row in range(len(plans)):
        size, need, plan = pointer_to(sizes, row), pointer_to(needs, row), pointer_to(plans, row)
        orientation = orientations[row]
        reduction = 8 if orientation and max(size[0], size[1]) >= _MIN_REDUCED_SIDE else 1
        for axis in range(2):
            near, far = _clipped(need, size, axis)
            while reduction > 1 and not 0 < 2 * reduction * need[axis + 4] <= far - near:
                reduction //= 2
        for axis in range(2):
            near, far = _clipped(need, size, axis)
            backwards = (COLUMNS_REVERSED if axis else ROWS_REVERSED) >> orientation & 1
            first = (size[axis] - far if backwards else near) // reduction
            last = ((size[axis] - near if backwards else far) + reduction - 1) // reduction
            stored = 1 - axis if orientation >= 5 else axis
            plan[Y0 + stored], plan[Y1 + stored] = first, last
            plan[TOP + axis] = size[axis] - last * reduction if backwards else first * reduction
        plan[REDUCTION] = reduction


@inner_kernel
def _clipped(need: Any, size: Any, axis: int) -> tuple[int, int]:
    near = min(max(need[axis], 0), size[axis] - 1)
    return near, max(min(need[axis + 2], size[axis]), near + 1)
