"""Kernels that clip boxes, and that draw, resize, flip and crop masks, which are mostly empty."""

import numpy as np

from gluon_reid.core.jit import bare_kernel, brief_kernel, kernel


@kernel
def gather_masks(
    masks: np.ndarray, rows: np.ndarray, columns: np.ndarray, canvas: np.ndarray
) -> None:
    """Copy each mask's pixels at `rows` and `columns`, which are -1 for none, onto zeros."""
    used = np.zeros(masks.shape[2], masks.dtype)
    is_row_used = np.zeros(len(rows), np.bool_)
    for number in range(len(masks)):
        used[:] = 0
        for y in range(len(rows)):
            line, found = masks[number, max(rows[y], 0)], masks.dtype.type(0)
            for x in range(len(line)):
                found = masks.dtype.type(found | line[x])
            is_row_used[y] = rows[y] >= 0 and found != 0
            if is_row_used[y]:
                for x in range(len(line)):
                    used[x] |= line[x]
        left, right = len(columns), 0
        for x in range(len(columns)):
            if columns[x] >= 0 and used[columns[x]]:
                left, right = min(left, x), x + 1
        sources = columns[left:]
        for y in range(len(rows)):
            if is_row_used[y]:
                line, there = masks[number, rows[y]], canvas[number, y, left:]
                for x in range(right - left):
                    there[x] = line[np.uint64(sources[x])]


@bare_kernel
def paint_runs(
    mask: np.ndarray,
    runs: np.ndarray,
    rows: np.ndarray,
    row_edges: np.ndarray,
    columns: np.ndarray,
    column_edges: np.ndarray,
) -> None:
    """Draw runs, which go down the source's columns and start with a gap.

    The source's row `y` goes to `rows[row_edges[y] : row_edges[y + 1]]`, and so for columns.
    """
    end, height = 0, len(row_edges) - 1
    for at in range(1, len(runs), 2):
        start = end + runs[at - 1]
        end = start + runs[at]
        for x in range(start // height, -(-end // height)):
            first = row_edges[max(start - x * height, 0)]
            last = row_edges[min(end - x * height, height)]
            for column in range(column_edges[x], column_edges[x + 1]):
                place = np.uint64(columns[column])
                for row in range(first, last):
                    mask[np.uint64(rows[np.uint64(row)]), place] = 1


@brief_kernel
def clip_boxes(boxes: np.ndarray, limits: np.ndarray, visible: float, marks: np.ndarray) -> bool:
    """Clip boxes in place, mark the kept and the cut ones in two rows, and say if any is cut."""
    any_cut = False
    for row in range(len(boxes)):
        box, is_cut = boxes[row], False
        whole = (box[2] - box[0]) * (box[3] - box[1])
        for at in range(4):
            if not 0 <= box[at] <= limits[at]:
                is_cut = any_cut = True
                box[at] = 0 if box[at] < 0 else limits[at] if box[at] > 0 else np.nan
        area = (box[2] - box[0]) * (box[3] - box[1])
        marks[0, row] = not is_cut or (area > 0 and area >= visible * whole)
        marks[1, row] = is_cut
    return any_cut
