from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from gluon_reid.core.errors import DataError
from gluon_reid.datasets.outlines import (
    Outline,
    draw_masks,
    encode_masks,
    encode_outlines,
    runs_of_text,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

MASKS = arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=40)).map(np.uint8)
# Tenths are where pycocotools' rounding is closest to going either way.
COORDINATE = st.integers(-150, 450).map(lambda tenths: tenths / 10) | st.floats(-15, 45)
POLYGON = st.lists(st.tuples(COORDINATE, COORDINATE), min_size=3, max_size=7).map(
    lambda points: [number for point in points for number in point]
)


@given(st.lists(st.lists(POLYGON, min_size=1, max_size=3), min_size=1, max_size=3))
def test_polygons_are_drawn_as_by_pycocotools(objects):
    expected = [
        coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(o, 24, 31))) for o in objects
    ]
    row = encode_outlines([Outline(polygons) for polygons in objects])
    assert np.array_equal(draw_masks(row, 24, 31), expected)


@given(MASKS, st.integers(1, 4))
def test_masks_come_back_from_both_kinds_of_run_lengths(masks, step):
    texts = [rle["counts"] for rle in coco_mask.encode(np.asfortranarray(masks.transpose(1, 2, 0)))]
    row = encode_outlines([Outline(runs=[runs_of_text(text)]) for text in texts])
    assert np.array_equal(row, encode_masks(masks))
    assert np.array_equal(draw_masks(row, *masks.shape[1:], step), masks[:, ::step, ::step])


def test_the_stored_layout_stays():
    outlines = [Outline(runs=[np.array([1, 2, 3])]), Outline(), Outline([[0, 0, 3, 0, 3, 2.1]])]
    row = [3, 1, 1, 2, 0, 6, 3, 0, 0, 15, 0, 15, 11, 1, 2, 3]
    assert encode_outlines(outlines).tolist() == row
    assert draw_masks(np.array(row, np.int32), 2, 3)[0].tolist() == [[0, 1, 0], [1, 0, 0]]


@given(st.integers(1, 15), st.integers(-(2**31), 2**31 - 1) | st.integers(-2, 9))
def test_a_damaged_row_is_an_error_or_masks_of_the_right_shape(place, value):
    row = np.array([3, 1, 1, 2, 0, 6, 3, 0, 0, 15, 0, 15, 11, 1, 2, 3], np.int32)
    row[place] = value
    with suppress(DataError):
        assert draw_masks(row, 2, 3).shape == (3, 2, 3)


def test_limits_are_refused_before_memory_is_taken():
    with pytest.raises(DataError, match="over 2 GiB; cut the image into tiles"):
        draw_masks(encode_outlines([Outline()] * 200), 4000, 4000)
    with pytest.raises(DataError, match="simplify"):
        draw_masks(encode_outlines([Outline([[0, 0, 999, 999] * 6000])]), 1000, 1000)
