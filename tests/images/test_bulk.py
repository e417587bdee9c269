import os

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gluon_reid import DataError
from gluon_reid.core.columns import Strings
from gluon_reid.images import ImageFiles, ImageRefs, ImageStore, bulk, decode_image, libjpeg
from tests.images.helpers import (
    JPEG_OPTIONS,
    InMemory,
    encode,
    noise,
    odd_files,
    patches_of,
    picture,
    portable,
)

NEEDS = st.tuples(*[st.integers(-5, 70)] * 2, *[st.integers(-5, 160)] * 2, *[st.integers(0, 9)] * 2)


def store_of(folder, files):
    for number, data in enumerate(files):
        (folder / f"é{number}.jpg").write_bytes(data)
    return ImageFiles(Strings([f"é{number}.jpg" for number in range(len(files))], f"{folder}/"))


def same(patches, others):
    return all(
        np.array_equal(one[0], other[0]) and one[1:] == other[1:]
        for one, other in zip(patches, others, strict=True)
    )


def test_whole_patches_hold_what_reading_one_at_a_time_gives(tmp_path):
    large = [encode(picture(side, side), orientation=6) for side in (700, 700, 700, 1800)]
    large += [encode(picture(700, 700), "BMP")] * 3
    store = store_of(tmp_path, [*odd_files().values(), *large])
    indices = [0, 0, *range(len(store)), 1]
    expected = [(store.read(index), 0, 0, 1) for index in indices]
    assert same(patches_of(store, indices=indices), expected)
    with portable():
        assert same(patches_of(store, indices=indices), expected)
    sizes = np.concatenate([chunk.sizes for chunk in bulk.chunks(store, np.array(indices))])
    assert sizes.tolist() == [list(image.shape[:2]) for image, *_ in expected]


@settings(max_examples=300)
@given(
    st.tuples(st.integers(1, 130), st.integers(1, 130)),
    st.sampled_from(["RGB", "RGB", "L"]),
    st.integers(1, 8),
    JPEG_OPTIONS,
    NEEDS,
)
def test_a_window_is_the_same_on_every_path(size, mode, orientation, options, need):
    data = encode(Image.fromarray(noise(*size)).convert(mode), orientation=orientation, **options)
    whole, full_size = decode_image(data), (*need[:4], 0, 0)
    found = patches_of(InMemory([data] * 2), [need, full_size])
    with portable():
        assert same(patches_of(InMemory([data] * 2), [need, full_size]), found)
    assert same(patches_of(InMemory([data]), [need]), found[:1])

    top, left = np.clip(need[:2], 0, np.array(whole.shape[:2]) - 1)
    window = whole[top : max(need[2], top + 1), left : max(need[3], left + 1)]
    assert same(found[1:], [(window, top, left, 1)])
    (in_place,) = bulk.chunk_of(whole).patches(np.array([need]))
    assert same([(in_place.image(0), *in_place.spans[0, bulk.TOP :])], found[1:])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("wanted", "reduction"), [(0, 1), (26, 1), (25, 2), (12, 4), (1, 8)])
def test_a_reduced_patch_lies_where_it_says(orientation, wanted, reduction):
    y, x = np.mgrid[:125, :123]
    ramps = np.dstack([2 * y, 2 * x, y + x]).astype(np.uint8)
    data = encode(ramps, orientation=orientation, quality=100, subsampling=0)
    need = 9, 11, 109, 113, wanted, wanted
    ((pixels, top, left, found),) = patches_of(InMemory([data]), [need])
    height, width, _ = pixels.shape
    bottom, right = top + height * found, left + width * found
    assert found == reduction
    assert all(0 <= slack < found for slack in (9 - top, 11 - left, bottom - 109, right - 113))
    squares = decode_image(data)[top:bottom, left:right].reshape(height, found, width, found, 3)
    errors = pixels - squares.mean((1, 3))
    assert np.abs(errors.mean((0, 1))).max() < 0.7  # a shift by one pixel would give 2


def test_both_sides_stay_twice_as_large_as_wanted():
    needs = [(0, 0, 64, 64, *wanted) for wanted in [(4, 16), (17, 4), (4, 0), (4, 4)]]
    found = patches_of(InMemory([encode(picture(64, 64))] * 4), needs)
    assert [patch[3] for patch in found] == [2, 1, 1, 8]


def test_odd_files_give_the_same_windows_on_every_path():
    store = InMemory(odd_files().values())
    needs = [(3, 2, 15, 14, 2, 2)] * len(store)
    found = patches_of(store, needs)
    with portable():
        assert same(patches_of(store, needs), found)


@pytest.mark.posix
def test_large_and_turned_jpegs_are_decoded_together_and_leave_no_file_open(tmp_path):
    files = [encode(picture(), orientation=turn) for turn in range(1, 9)]
    store = store_of(tmp_path, [*files, encode(picture(1800, 1800))])
    patches_of(store, indices=[0])
    before = psutil.Process().num_fds()
    needs = np.array([(0, 0, 1800, 1800, 100, 100)] * 9)
    runs = [run.rows for chunk in bulk.chunks(store, np.arange(9)) for run in chunk.patches(needs)]
    assert runs == [slice(0, 9)]
    assert psutil.Process().num_fds() <= before


def test_chunks_are_bounded_and_a_file_may_be_larger_than_their_room(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "_GOAL", 2000)
    monkeypatch.setattr(bulk, "_FILE_ROOM", 4000)
    monkeypatch.setattr(bulk, "_spare_rooms", [])
    small, png, large = encode(picture()), encode(picture() * 0, "PNG"), encode(noise(99, 99))
    store = store_of(tmp_path, [*[small] * 7, large, *[png] * 7, large])
    rows = [chunk.rows for chunk in bulk.chunks(store, np.arange(16))]
    assert [row.start for row in rows] == [0, *(row.stop for row in rows[:-1])]
    assert max(row.stop - row.start for row in rows) <= 3
    assert same(patches_of(store), [(store.read(index), 0, 0, 1) for index in range(16)])


def test_another_batch_may_be_read_while_one_is_under_way(tmp_path):
    store = store_of(tmp_path, [encode(picture(seed=seed)) for seed in range(2)])
    for chunk in bulk.chunks(store, np.array([0])):
        patches_of(store, indices=[1])
        for run in chunk.patches():
            patches_of(store, indices=[1])
            assert np.array_equal(run.image(0), store.read(0))


def test_a_chunk_keeps_its_files_while_others_are_read(tmp_path):
    store = store_of(tmp_path, [encode(picture(seed=seed)) for seed in range(12)])
    for _ in range(2):  # the second time in rooms that have been used
        held = [chunk for index in range(12) for chunk in bulk.chunks(store, np.array([index]))]
        for index, chunk in enumerate(held):
            for run in chunk.patches():
                assert np.array_equal(run.image(0), store.read(index))


def test_decoded_pixels_are_read_in_place():
    image = picture()

    class Decoded(InMemory):
        def refs(self, indices):
            return ImageRefs(ImageRefs.PIXELS, image.ravel(), np.array([[0, image.size, 24, 16]]))

    (chunk,) = bulk.chunks(Decoded([]), np.array([0]))
    (run,) = chunk.patches(np.array([[4, 2, 20, 10, 1, 1]]))
    assert np.shares_memory(run.pixels, image) and np.array_equal(run.image(0), image[4:20, 2:10])
    with pytest.raises(ValueError, match=r"shape \(1, 6\)"):
        chunk.patches(np.zeros((2, 6), np.int64))


def test_a_library_that_fails_its_trial_is_not_used(monkeypatch):
    monkeypatch.setattr(libjpeg, "_INTERFACES", [(61, 632), (62, 8)])
    assert libjpeg._working_decoder.__wrapped__() is None


@pytest.mark.parametrize(
    "damage",
    [
        "truncated",
        "closed early",
        "empty",
        "missing",
        pytest.param("pipe", marks=pytest.mark.posix),
    ],
)
def test_a_bad_file_is_named_though_its_window_is_sound(tmp_path, damage):
    good = encode(picture(200, 200))
    bad = {"truncated": good[:-40], "closed early": good[:-400] + b"\xff\xd9"}.get(damage, b"")
    store = store_of(tmp_path, [good, bad, good])
    if damage in ("missing", "pipe"):
        os.remove(store.paths[1])
    if damage == "pipe":
        os.mkfifo(store.paths[1])
    with pytest.raises(DataError, match=r"é1\.jpg"):
        patches_of(store, [(0, 0, 16, 16, 0, 0)] * 3)
    with portable(), pytest.raises(DataError, match=r"é1\.jpg"):
        patches_of(store, [(0, 0, 16, 16, 0, 0)] * 3)


@pytest.mark.parametrize("kind", [ImageRefs.PIXELS, ImageRefs.ENCODED, ImageRefs.FILES])
@pytest.mark.parametrize("span", [(0, 3 << 30, 1 << 15, 1 << 15), (-12, 0, 2, 2), (0, 12, 9, 9)])
def test_spans_outside_the_data_never_reach_a_kernel(kind, span):
    class Damaged(ImageStore):
        paths = ("damaged",)

        def read(self, index):
            raise DataError("read one at a time")

        def refs(self, indices):
            return ImageRefs(kind, np.zeros(12, np.uint8), np.array([span]))

    with pytest.raises(DataError, match="one at a time"):
        patches_of(Damaged(), indices=[0])
