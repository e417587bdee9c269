import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.formats.reid.splits import choose_queries, in_second_half
from tests.conftest import real_folder
from tests.formats.mot.sets import walking, write_rows, write_sequence

SPLITS = ("train", "query", "gallery")
MIXED = [
    (1, 1, 11, 21, 20, 40, 1, 1, 1.0),
    (1, 2, -9, 61, 30, 60, 1, 1, 0.3),  # overhangs two edges
    (1, 3, 51, 1, 10, 10, 0, 1, 1.0),
    (1, 4, 71, 1, 10, 10, 1, 3, 1.0),  # a car
    (2, 1, 12.4, 21, 20, 40, 1, 1, 0.7),
]


def everything(root, **options):
    return gr.open_reid(root, test_fraction=0, **options)


def names(dataset):
    return set(dataset.identity_names.values())


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_sequence(tmp_path_factory.mktemp("mixed") / "walk", MIXED, frames=3)


def test_a_sample_for_each_box_that_counts(mixed):
    train = everything(mixed)
    assert train.images.windows.tolist() == [[10, 20, 30, 60], [0, 60, 20, 96], [11, 20, 31, 60]]
    assert train.identity_names == {1: "walk/1", 2: "walk/2"}
    assert (train.labels.tolist(), train.frame_numbers.tolist()) == ([0, 1, 0], [1, 1, 2])
    assert np.array_equal(train[1].image, gr.read_image(mixed / "img1/000001.jpg")[60:, :20])
    assert train.report.counts == {
        "boxes clipped to the frame": 1,
        "rows flagged 0 left out": 1,
        "rows of other classes left out": 1,
    }


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"frame_step": 2}, [10, 0]),
        ({"min_visibility": 0.7}, [10, 11]),
        ({"min_height": 37}, [10, 11]),
        ({"min_width": 20}, [10, 0, 11]),
        ({"track_classes": "Car"}, [70]),
    ],
)
def test_options(mixed, options, kept):
    assert everything(mixed, **options).images.windows[:, 0].tolist() == kept
    frames = gr.MotDetection(mixed, **options)
    assert frames.boxes.values[~frames.ignore.values, 0].round().tolist() == kept


def test_detection_has_each_frame_and_flags_the_other_boxes(mixed):
    frames = gr.MotDetection(mixed)
    assert frames.boxes.lengths.tolist() == [4, 1, 0]
    _, boxes, labels, ignore = frames[0]
    assert boxes[:2].tolist() == [[10, 20, 30, 60], [0, 60, 20, 96]]
    assert [frames.classes[label] for label in labels] == ["pedestrian"] * 3 + ["car"]
    assert (ignore.tolist(), frames.tracks[0].tolist()) == (
        [False, False, True, True],
        [1, 2, 3, 4],
    )


def test_mot17_copies_are_one_and_tracks_belong_to_their_sequence(tmp_path):
    for name in ("02-DPM", "02-FRCNN", "02-SDP", "04-DPM"):
        write_sequence(tmp_path / f"MOT17/train/MOT17-{name}", walking(2, tracks=2))
    write_sequence(tmp_path / "MOT17/test/MOT17-01-DPM", None, frames=3)
    shutil.rmtree(tmp_path / "MOT17/train/MOT17-02-DPM/img1")
    for root in (tmp_path, tmp_path / "MOT17", tmp_path / "MOT17/train"):
        assert names(everything(root)) == {f"MOT17-0{s}/{t}" for s in (2, 4) for t in (1, 2)}
        assert (len(everything(root)), len(gr.MotDetection(root))) == (8, 4)
    assert gr.MotDetection(tmp_path, "test").boxes.lengths.tolist() == [0, 0, 0]
    with pytest.raises(gr.DataError, match="come without identities"):
        gr.open_reid(tmp_path / "MOT17/test")


def test_mot15_has_a_place_in_the_world_where_others_have_a_class(tmp_path):
    rows = [(1, 1, 5, 5, 9, 9, 1, -1, -1, -1), (1, 2, 5, 5, 9, 9, 1, 4.5, -3.2, 0)]
    train = everything(write_sequence(tmp_path, rows, info=False), min_visibility=0.5)
    assert len(train) == 2


@pytest.mark.parametrize(
    ("name", "first"), [("frame_{:06}.PNG", 0), ("{:08}.png", 1), ("shot{}.png", 7)]
)
def test_cvat_names_its_classes_and_frames(tmp_path, name, first):
    rows = [(frame, kind, 1, 1, 9, 9, 1, kind, 1.0) for frame in (1, 2) for kind in (1, 2)]
    write_sequence(tmp_path, rows, name=name, first=first, info=False)
    (tmp_path / "gt/labels.txt").write_text("dog\nPerson\n")
    train = everything(tmp_path)
    assert names(train) == {f"{tmp_path.name}/2"}
    assert [sample.image[0, 0, 2] for sample in train] == [23, 46]
    frames = gr.MotDetection(tmp_path)
    assert (frames[0].boxes[0].tolist(), frames.ignore.values.any()) == ([1, 1, 10, 10], False)
    (tmp_path / "gt/labels.txt").write_text("dog\ncat\n")
    assert everything(tmp_path).num_classes == 2
    with pytest.raises(gr.DataError, match=r"found 'dog', 'cat'.*track_classes"):
        everything(tmp_path, track_classes=["cow"])
    (tmp_path / "gt/labels.txt").write_text("")
    with pytest.raises(gr.DataError, match=r"labels\.txt: is empty"):
        gr.MotDetection(tmp_path)


@pytest.mark.parametrize(
    ("name", "first", "numbers", "is_cvat", "lengths"),
    [
        ("frame_{:06}.PNG", 2, [2, 3], True, [0, 1, 1]),
        ("frame_{:06}.PNG", 0, [3], True, [0, 0, 1]),
        ("frame_{}.PNG", 9, [1], True, None),
        ("{:06}.jpg", 0, [1], True, [0, 1, 0]),
        ("{:06}.jpg", 0, [0], False, [1, 0, 0]),
        ("{:06}.jpg", 0, [3], False, [0, 0, 1]),
        ("frame_{:06}.jpg", 0, [1], False, [1, 0, 0]),
        ("img{}.jpg", 301, [302], False, [0, 1, 0]),
        ("{:06}.jpg", 0, [1], False, None),
        ("img{}.jpg", 2, [2], False, None),
    ],
)
def test_frames_are_numbered_as_the_files_tell(tmp_path, name, first, numbers, is_cvat, lengths):
    rows = [(number, 1, 1, 1, 9, 9, 1, 1, 1) for number in numbers]
    write_sequence(tmp_path, rows, frames=3, name=name, first=first, info=False)
    if is_cvat:
        (tmp_path / "gt/labels.txt").write_text("person")
    if lengths is None:
        with pytest.raises(gr.DataError, match=r"(as in|pass) first_frame="):
            gr.MotDetection(tmp_path)
        assert gr.MotDetection(tmp_path, first_frame=numbers[0]).boxes.lengths.tolist() == [1, 0, 0]
    else:
        assert gr.MotDetection(tmp_path).boxes.lengths.tolist() == lengths


def test_cvat_never_takes_the_number_in_a_longer_name(tmp_path):
    write_sequence(tmp_path, [(8, 1, 1, 1, 9, 9, 1, 1, 1)], 3, "frame_{:06}.PNG", 7, info=False)
    (tmp_path / "gt/labels.txt").write_text("person")
    with pytest.raises(gr.DataError, match="frame 8 is not there"):
        gr.MotDetection(tmp_path)
    (tmp_path / "img1/frame_000007.PNG").rename(tmp_path / "img1/8.PNG")
    frames = gr.MotDetection(tmp_path)
    assert (frames.frame_numbers.tolist(), frames.boxes.lengths.tolist()) == ([2, 3, 8], [0, 0, 1])


@pytest.mark.parametrize("name", ["{:06}.jpg", "frame_{:06}.jpg"])
def test_a_stray_picture_never_shifts_the_frames(tmp_path, name):
    write_sequence(tmp_path, walking(2, tracks=1), name=name)
    shutil.copy(tmp_path / "img1" / name.format(1), tmp_path / "img1/cover.jpg")
    with pytest.raises(gr.DataError, match=r"cover\.jpg: is not named like.*skip_unmatched"):
        gr.MotDetection(tmp_path)
    assert gr.MotDetection(tmp_path, skip_unmatched=True).boxes.lengths.tolist() == [1, 1]


def test_visdrone_is_known_by_its_folders(tmp_path):
    rows = [(1, kind, 0, 5, 9, 9, int(kind > 0), kind, 1, 2) for kind in (0, 1, 2, 4)]
    loose = write_sequence(tmp_path / "loose", rows, info=False)
    with pytest.raises(gr.DataError, match="may be VisDrone's"):
        everything(loose)
    root = tmp_path / "drones/VisDrone2019-MOT-val"
    shutil.copytree(loose / "img1", root / "sequences/uav1")
    write_rows(root / "annotations/uav1.txt", rows)
    frames = gr.open_any(root.parent, kind="mot")["val"]
    _, boxes, labels, ignore = frames[0]
    assert [frames.classes[n] for n in labels] == ["ignored region", "pedestrian", "people", "car"]
    assert ignore.tolist() == frames.distractors[0].tolist() == [True, False, False, False]
    assert boxes[0].tolist() == [0, 5, 9, 14]
    assert names(everything(root)) == {"uav1/1", "uav1/2"}


@pytest.mark.parametrize(
    ("name", "kinds"), [("MOT17-02", [2, 7, 8, 12]), ("MOT20-01", [2, 6, 7, 8, 12])]
)
def test_distractors_are_trackevals(tmp_path, name, kinds):
    rows = [(1, kind, 1, 1, 9, 9, int(kind == 1), kind, 1) for kind in range(1, 14)]
    frames = gr.MotDetection(write_sequence(tmp_path / name, rows))
    assert frames.tracks[0][frames.distractors[0]].tolist() == kinds


def test_rows_of_missing_frames_are_left_out_only_on_request(tmp_path):
    write_sequence(tmp_path, walking(3, tracks=2), frames=2)
    with pytest.raises(gr.DataError, match=r"line 3: frame 3 is not there.*skip_unmatched=True"):
        gr.MotDetection(tmp_path)
    assert len(everything(tmp_path, skip_unmatched=True)) == 4


def test_a_val_folder_is_the_test_set(tmp_path):
    for split in ("train1", "val"):
        write_sequence(tmp_path / split / f"dance-{split}", walking(4, tracks=2))
    assert names(gr.open_reid(tmp_path)) == {"dance-train1/1", "dance-train1/2"}
    assert names(gr.open_reid(tmp_path, "query")) == {"dance-val/1", "dance-val/2"}
    assert len(everything(tmp_path)) == 16


def test_halves_of_one_video_share_no_identity(tmp_path):
    write_sequence(tmp_path / "train/MOT17-02-DPM", walking(4, tracks=1))
    write_sequence(tmp_path / "val/MOT17-02-SDP", walking(4, tracks=2))
    with pytest.warns(gr.DataWarning, match="their track is trained on: 4"):
        assert names(gr.open_reid(tmp_path, "gallery")) == {"MOT17-02/2"}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return write_sequence(tmp_path_factory.mktemp("long"), walking(24, tracks=5))


def least_gap(query, gallery):
    counted = query.pids[:, None] == gallery.pids
    if query.has_cameras:
        counted &= query.cameras[:, None] != gallery.cameras
    assert counted.any(axis=1).all()
    return np.abs(query.frame_numbers[:, None] - gallery.frame_numbers)[counted].min()


@pytest.mark.parametrize("options", [{}, {"frame_step": 2}, {"ignore_cameras": True}])
def test_the_test_set_is_apart_in_identity_and_in_time(long, options):
    query, gallery = (gr.open_reid(long, split, query_gap=9, **options) for split in SPLITS[1:])
    assert names(gr.open_reid(long)).isdisjoint(names(gallery))
    assert least_gap(query, gallery) >= 9
    if not options:
        assert len(gr.open_reid(long)) + len(query) + len(gallery) == 120


@pytest.mark.mxnet
def test_validation_identities_are_apart_in_time_too(long):
    config = gr.load_config("demo", [f"data.roots={long}", "data.validation_identities=1"])
    splits = gr.open_splits(config.data, None, None)
    assert least_gap(splits.query, splits.gallery) >= 12


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sets(st.tuples(st.integers(0, 2), st.integers(1, 40))), st.integers(2, 12))
def test_every_query_has_a_match_and_none_is_near(boxes, asked):
    tracks, frames = np.array(sorted(boxes), int).reshape(-1, 2).T
    (is_query, gap), halves = choose_queries(tracks, frames, asked), in_second_half(tracks, frames)
    assert 2 <= gap <= asked
    for row in np.flatnonzero(is_query):
        matches = (tracks == tracks[row]) & (halves != halves[row]) & ~is_query
        assert np.abs(frames[matches] - frames[row]).min() >= gap


CLEAN = "1,1,11,21,20,40,1,1,1\n1,2,51.5,21,20,40,0,1,0.5\n2,1,12.75,21,20,40,1,1,1\n"
HEADER = "frame,id,bb_left,bb_top,bb_width,bb_height,conf,class,visibility\n"
SAVED = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "blanks": CLEAN.replace(",", "  ").encode(),
    "title and header": f"Walk, 2024\n\n{HEADER}{CLEAN},,,\n".encode(),
    "trailing commas": CLEAN.replace("\n", ",\n").encode(),
    "data frame": f"0,1,2,3,4,5,6,7,8\n{CLEAN}".encode(),
    "row numbers": (
        f",{HEADER}" + "".join(f"{n},{row}\n" for n, row in enumerate(CLEAN.split()))
    ).encode(),
}


@pytest.mark.parametrize("kind", SAVED)
def test_rows_as_people_save_them(tmp_path, kind):
    write_sequence(tmp_path, MIXED)
    (tmp_path / "gt/gt.txt").write_bytes(SAVED[kind])
    frames = gr.MotDetection(tmp_path)
    assert frames.boxes.values.tolist() == [
        [10, 20, 30, 60],
        [50.5, 20, 70.5, 60],
        [11.75, 20, 31.75, 60],
    ]
    assert frames.ignore.values.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,2,x,1,9,9,1,1,1", "as the left, found 'x'"),
        ("2,2,1,1,9", "expected 9 values"),
        ("2,2,1,1,-9,9,1,1,1", "as the width, found -9"),
        ("2,2,nan,1,9,9,1,1,1", "finite number"),
        ("0,2,1,1,9,9,1,1,1", "frame 0 is not there"),
        ("2,2.5,1,1,9,9,1,1,1", "as the track id"),
        ("2,2,1,1,9,9,1,14,1", "class from 1 to 13"),
        ("2,1,1,1,9,9,1,1,1", "line 3 gives track 1 another box"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    write_sequence(tmp_path, MIXED)
    (tmp_path / "gt/gt.txt").write_text(f"{CLEAN}{row}\n")
    with pytest.raises(gr.DataError, match=rf"gt\.txt, line 4: .*{message}"):
        gr.open_reid(tmp_path)
    found = gr.inspect_path(tmp_path, test_fraction=0)
    assert (found.count("error"), found.total["images"]) == (1, 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, 9, 500, 1, 9, 9, 1, 1, 1), "no area inside the frame"),
        (MIXED[0], "repeated rows"),
    ],
)
def test_what_is_left_out_is_counted(tmp_path, row, message):
    write_rows(write_sequence(tmp_path, MIXED) / "gt/gt.txt", [*MIXED, row])
    with pytest.warns(gr.DataWarning, match=rf"{message}.*: 1 \(first: .*line 6\)"):
        assert len(everything(tmp_path)) == 3


@pytest.mark.realdata
def test_the_real_sequence():
    root = real_folder("MOT17_MINI_ROOT") / "train/MOT17-02-FRCNN"
    train, frames = everything(root), gr.MotDetection(root)
    assert (len(train), train.num_classes) == (88, 22)
    assert (len(frames), len(frames.boxes.values), frames.ignore.values.sum()) == (4, 156, 68)
    assert np.array_equal(train[0].image, frames[0].image[417:796, 1337:1504])


@pytest.mark.parametrize("first", [0, 1])
def test_a_missing_frame_never_shifts_the_later_ones(tmp_path, first):
    write_sequence(tmp_path, walking(5, tracks=1), name="frame_{:04}.jpg", first=first)
    (tmp_path / f"img1/frame_{first + 1:04}.jpg").unlink()
    with pytest.raises(gr.DataError, match="frame 2 is not there"):
        gr.MotDetection(tmp_path)
    frames = gr.MotDetection(tmp_path, skip_unmatched=True)
    assert frames.frame_numbers.tolist() == [1, 3, 4, 5]


@pytest.mark.parametrize(
    "text",
    [
        "image_id,tracker_id,xmin,ymin,xmax,ymax\n1,7,11,21,31,61",
        "f,obj,x1,y1,x2,y2\n1,7,11,21,31,61",
        "tracker_id,frame,cx,cy,w,h\n7,1,21,41,20,40",
    ],
)
def test_the_headings_of_a_box_hold_whatever_the_others_are(tmp_path, text):
    (write_sequence(tmp_path, MIXED) / "gt/gt.txt").write_text(text)
    frames = gr.MotDetection(tmp_path)
    assert (frames[0].boxes.tolist(), frames.tracks[0].tolist()) == ([[10, 20, 30, 60]], [7])


def test_a_box_out_of_place_needs_headings_for_frame_and_track(tmp_path):
    (write_sequence(tmp_path, MIXED) / "gt/gt.txt").write_text("x,y,w,h,a,b\n1,2,9,9,1,7")
    with pytest.raises(gr.DataError, match="head them frame and id"):
        gr.MotDetection(tmp_path)


@pytest.mark.filterwarnings("ignore:.*no area inside the frame")
@pytest.mark.parametrize("box", [(0.3, 0.4, 0.1, 0.2), (900, 500, 80, 200)])
def test_boxes_in_other_units_do_not_leave_frames_as_background(tmp_path, box):
    write_sequence(tmp_path, [MIXED[0], *((1, track, *box, 1, 1, 1) for track in (2, 3))])
    with pytest.raises(gr.DataError, match=r"2 of its 3 boxes lie outside.*skip_unmatched"):
        gr.MotDetection(tmp_path)
    assert len(gr.MotDetection(tmp_path, skip_unmatched=True)[0].boxes) == 1
