"""Names for the arrays that steps, stages and kernels exchange, with a row for each image."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Size: TypeAlias = tuple[int, int]
"""A height and a width."""

Colour: TypeAlias = tuple[int, ...]
"""Red, green and blue, from 0 to 255."""

Pairs: TypeAlias = tuple[tuple[int, int], ...]
"""The numbers of keypoints that change places in a mirror."""

Seeds: TypeAlias = NDArray[np.int64]
"""(n,): each sample's seed."""

Sizes: TypeAlias = NDArray[np.int64]
"""(n, 2): heights and widths."""

Windows: TypeAlias = NDArray[np.int64]
"""(n, 4): top, left, height and width."""

Needs: TypeAlias = NDArray[np.int64]
"""(n, 6): the top, left, bottom and right of what a stage reads, and the size it scales that to."""

Spans: TypeAlias = NDArray[np.int64]
"""(n, 7): where patches lie in memory and in their images, as `images.bulk.Patches` describes."""

Destinations: TypeAlias = NDArray[np.int64]
"""(n, 3): where an image starts in a flat output, and the strides of its rows and its planes."""

PlacementTable: TypeAlias = NDArray[np.int64]
"""(n, 2, 6): for rows and then columns, the six numbers that `placement_table` takes."""


def placement_table(
    sizes: Sizes,
    *,
    start: ArrayLike | None = None,
    length: ArrayLike | None = None,
    scaled: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    mirrored: ArrayLike | None = None,
    canvas: ArrayLike | None = None,
) -> PlacementTable:
    """Describes any resize, flip, pad or crop. What is not given leaves the images as they are.

    Args:
        sizes: Those of the images. Like them, the rest are for rows and then columns.
        start: The corner of the window that is taken.
        length: The size of that window.
        scaled: The size that it is scaled to.
        offset: Where it is put on the canvas. It is negative where the image is cut.
        mirrored: Whether it is flipped.
        canvas: The size of the result.
    """
    table = np.zeros((len(sizes), 2, 6), np.int64)
    length = sizes if length is None else length
    scaled = length if scaled is None else scaled
    columns = start, length, scaled, offset, mirrored, scaled if canvas is None else canvas
    for column, values in enumerate(columns):
        if values is not None:
            table[..., column] = values
    return table
