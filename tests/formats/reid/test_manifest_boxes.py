import numpy as np
import pytest

import gluon_reid as gr
from tests.formats.mot.sets import walking, write_rows, write_sequence

FRAME = "img1/000001.jpg"


@pytest.fixture
def folder(tmp_path):
    return write_sequence(tmp_path, None, frames=1, info=False)


def opened(folder, text, **options):
    (folder / "manifest.csv").write_text(text)
    return gr.open_reid(folder, test_fraction=0, **options)


@pytest.mark.parametrize(
    ("headings", "values"),
    [
        ("x1,y1,x2,y2", "10,20,40,80"),
        ("x0,y0,x1,y1", "10,20,40,80"),
        ("width,height,xmin,ymin,xmax,ymax", "160,96,10,20,40,80"),
        ("X Max,Y Max,X Min,Y Min", "40,80,10,20"),
        ("left,top,right,bottom", "10.2,20,40,79.9"),
        ("x,y,w,h", "10,20,30,60"),
        ("width,height,bbox_x,bbox_y,bbox_width,bbox_height", "160,96,10,20,30,60"),
        ("bb_left,bb_top,bb_width,bb_height", '"10,2",20,30,60'),
        ("bbox", '"[10.0, 20.0, 30.0, 60.0]"'),
        ("bbox_xyxy", "[10 20 40 80]"),
        ("cx,cy,w,h", "25,50,30,60"),
    ],
)
def test_the_usual_spellings(folder, headings, values):
    train = opened(folder, f"path,identity,{headings}\n{FRAME},Ana,{values}\n")
    assert np.array_equal(train[0].image, gr.read_image(folder / FRAME)[20:80, 10:40])
    assert train.identity_names == {1: "Ana"}


def test_repairs_are_counted(folder):
    rows = f"{FRAME},1,-5,0,20,200\n{FRAME},2,50,0,10,10\n{FRAME},2,50,0,10,10\n"
    with pytest.warns(gr.DataWarning, match=r"clipped to the frame: 1.*repeated rows skipped: 1"):
        train = opened(folder, f"path,pid,x,y,w,h\n{rows}")
    assert train.images.windows.tolist() == [[0, 0, 15, 96], [50, 0, 60, 10]]
    train = opened(folder, f"path,pid,cx,cy,w,h\n{FRAME},1,0.5,0.5,0.5,0.25\n")
    assert train.images.windows.tolist() == [[40, 36, 120, 60]]


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ("1,1,,9", "under 'x2', found ''"),
        ("1,1,nan,9", "under 'x2'"),
        ('1,1,"1,234",9', "found '1,234'"),
        ('1,"1,5",1.234,9', "found '1.234'"),
        ("9,1,1,9", "an area inside the 160 x 96 frame"),
        ("200,1,220,9", "an area inside"),
    ],
)
def test_a_bad_row_is_named(folder, box, message):
    with pytest.raises(gr.DataError, match=rf"manifest\.csv, line 3: .*{message}"):
        opened(folder, f"path,pid,x1,y1,x2,y2\n{FRAME},1,1,1,9,9\n{FRAME},2,{box}\n")


def test_columns_name_the_box(folder):
    columns = dict(zip(["identity", "x1", "y1", "x2", "y2"], range(1, 6), strict=True))
    assert opened(folder, f"{FRAME},Ana,10,20,40,80\n", columns=columns)[0].image.shape == (
        60,
        30,
        3,
    )


def test_a_bbox_that_fits_only_as_corners_is_asked_about(folder):
    text = f"path,identity,bbox\n{FRAME},Ana,100 50 150 90\n{FRAME},Bo,\n"
    with pytest.raises(gr.DataError, match="--columns bbox_xyxy=2"):
        opened(folder, text)
    shapes = [sample.image.shape for sample in opened(folder, text, columns={"bbox_xyxy": 2})]
    assert shapes == [(40, 50, 3), (96, 160, 3)]


def test_two_tracks_may_share_a_box(folder):
    rows = "".join(f"{FRAME},{track},1,1,9,9\n" for track in (1, 2))
    assert opened(folder, f"path,track,x,y,w,h\n{rows}").pids.tolist() == [1, 2]


def test_half_a_box_is_refused(folder):
    with pytest.raises(gr.DataError, match="four columns, found only x1, x2, y1"):
        opened(folder, f"path,pid,x1,y1,x2\n{FRAME},1,1,1,9\n")
    with pytest.raises(gr.DataError, match="four columns, found only x, y, w"):
        opened(folder, f"path,pid,x,y,w\n{FRAME},1,1,1,9\n")


def test_tracks_in_numbered_frames_are_divided_in_time(tmp_path):
    rows = [("image", "frame", "track_id", *"xywh")]
    for name in "ab":
        write_sequence(tmp_path / name, None, frames=8, info=False)
        rows += [(f"{name}/img1/{row[0]:06}.jpg", *row[:6]) for row in walking(8, tracks=2)]
    path = write_rows(tmp_path / "boxes.csv", rows)
    train, query, gallery = gr.open_any(path).values()
    assert (train.num_classes, len(train), len(query), len(gallery)) == (2, 16, 4, 12)
    assert {name.split("#")[0][-5] for name in query.paths} == {"1", "8"}
    assert len(gr.open_reid(path, test_fraction=0, frame_step=4)) == 8


@pytest.mark.parametrize("ignore_cameras", [False, True])
@pytest.mark.parametrize("stated", ["nothing", "split", "folders"])
def test_a_query_never_matches_the_frames_around_it(tmp_path, stated, ignore_cameras):
    rows = [("image", "frame", "track_id", *"xywh", "split" if stated == "split" else "remark")]
    for name, split in zip(
        ("train", "test") if stated == "folders" else "ab", ("train", "test"), strict=True
    ):
        write_sequence(tmp_path / name, None, frames=8, info=False)
        own = split if stated == "split" else ""
        rows += [(f"{name}/img1/{row[0]:06}.jpg", *row[:6], own) for row in walking(8, tracks=2)]
    path = write_rows(tmp_path / "boxes.csv", rows)
    train, query, gallery = gr.open_any(path, ignore_cameras=ignore_cameras, query_gap=4).values()
    assert (len(train), query.is_drawn) == (16, stated == "nothing")
    asked, found = ([int(p.split("#")[0][-5]) for p in each.paths] for each in (query, gallery))
    counts = query.pids[:, None] == gallery.pids
    if not ignore_cameras:
        counts &= query.cameras[:, None] != gallery.cameras
    assert counts.any(axis=1).all()
    assert abs(np.subtract.outer(asked, found))[counts].min() == 4


def test_fractions_are_never_read_as_pixels(folder):
    text = f"path,pid,bbox\n{FRAME},1,0.25 0.5 0.5 0.25\n{FRAME},2,"
    assert opened(folder, text).images.windows.tolist() == [[40, 48, 120, 72], [0, 0, 160, 96]]
    with pytest.raises(gr.DataError, match=r"line 2: expected pixels.*fractions.*skip_unmatched"):
        opened(folder, text + "1 1 9 9")
    assert opened(folder, text + "1 1 9 9", skip_unmatched=True).pids.tolist() == [2]
