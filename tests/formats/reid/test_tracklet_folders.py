import os

import numpy as np
import pytest

import gluon_reid as gr
from tests.formats.reid.sets import write_image
from tests.formats.reid.tracklet_sets import write_tracklets


@pytest.mark.parametrize(
    ("pattern", "has_cameras"),
    [
        ("{who}/track{track}/{frame}.jpg", False),
        ("unzipped/{who}/clip{track}/{frame}.jpg", False),
        ("unzipped/{who}/{track:04d}/{frame}.jpg", False),
        ("{who}/walk{track}/{frame}.jpg", False),
        ("{who}/2024-05-0{track}/{frame}.jpg", False),
        ("{who}/c{camera}_{track}/{frame}.jpg", True),
        ("{who}/c{camera}_t{track}/{frame}.jpg", True),
        ("{who}/cam{camera}/{track}/{frame}.jpg", True),
        ("cam{camera}/{who}/{track}/{frame}.jpg", True),
        ("{who}/{track:04d}/0001_C{camera}_F{frame:04d}_X30823.jpg", True),
        ("{who}/{track:04d}/0001C{camera}F{frame:04d}X30823.jpg", True),
    ],
)
def test_splits_divide_neither_an_identity_nor_a_tracklet(tmp_path, pattern, has_cameras):
    splits = gr.open_any(write_tracklets(tmp_path, pattern))
    train, query, gallery = splits.values()
    assert (len(train), len(query) + len(gallery), train.num_classes) == (72, 24, 6)
    assert set(train.pids).isdisjoint(gallery.pids)
    for split in splits.values():
        assert set(np.bincount(split.tracklets)) == {3}
        assert set(split.cameras) == ({1, 2} if has_cameras else {-1})


def test_stated_splits_are_kept_and_frames_are_in_order_of_time(tmp_path):
    for path in ("train/ana/t1", "train/bo/t1", "query/cy/t1", "gallery/cy/t2"):
        for frame in (10, 2, 1):
            write_image(tmp_path / path / f"f{frame}.jpg")
    train = gr.open_reid(tmp_path)
    assert train.tracklets.tolist() == [0, 0, 0, 1, 1, 1]
    assert [os.path.basename(path) for path in train.paths[:3]] == ["f1.jpg", "f2.jpg", "f10.jpg"]
    assert len(gr.open_reid(tmp_path, "query")) == 3


@pytest.mark.parametrize(
    "people",
    [("0001", "0002"), ("person1", "person2"), ("train/ana", "train/bo", "query/cy", "gallery/cy")],
)
def test_bare_numbers_are_tracklets_under_folders_that_can_only_be_people(tmp_path, people):
    write_tracklets(tmp_path, "{who}/{track:04d}/{frame}.jpg", people)
    train = gr.open_reid(tmp_path, test_fraction=0)
    assert (train.num_classes, np.bincount(train.tracklets).tolist()) == (2, [3] * 8)


def test_a_picture_outside_any_tracklet_is_refused_or_skipped(tmp_path):
    write_image(write_tracklets(tmp_path, people="ab") / "a/cover.jpg")
    with pytest.raises(gr.DataError, match=r"cover.jpg: expected a path like {identity}/{track"):
        gr.open_reid(tmp_path)
    assert len(gr.open_reid(tmp_path, skip_unmatched=True, test_fraction=0)) == 24


def test_other_bare_numbers_are_tracklets_only_by_a_pattern(tmp_path):
    write_tracklets(tmp_path, "{who}/{track:04d}/{frame}.jpg", people="abc")
    with pytest.raises(gr.DataError, match=r"or '{identity}/{tracklet}/\*'"):
        gr.open_reid(tmp_path)
    train = gr.open_reid(tmp_path, pattern="{identity}/{tracklet}/*", test_fraction=0)
    assert (train.num_classes, np.bincount(train.tracklets).tolist()) == (3, [3] * 12)
