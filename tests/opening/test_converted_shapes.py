import json
import warnings

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.formats.detection.sets import save_image, save_text

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")

TRIANGLE = {"bbox": [4.03, 6.57, 20.01, 13.4], "segmentation": [[4.03, 6.57, 24.04, 9, 11, 19.97]]}
TWO_PARTS = {
    "bbox": [1, 1, 29, 19],
    "segmentation": [[1, 1, 9, 1, 9, 9, 1, 9], [20, 10, 30, 10, 30, 20, 20, 20]],
}
POINTS = {"bbox": [2, 2, 30, 20], "keypoints": [5.25, 6, 2, 0, 0, 0, 20, 9.5, 1]}
NAMES = ["left_eye", "right_eye", "nose"]


def ring():
    mask = np.zeros((30, 40), np.uint8)
    mask[0:12, 5:20] = mask[20:25, 30:40] = 1
    mask[4:8, 9:14] = 0
    counts = coco_masks.encode(np.asfortranarray(mask))["counts"].decode()
    return {"bbox": [5, 0, 35, 25], "segmentation": {"size": [30, 40], "counts": counts}}


def coco_set(root, *objects, **category):
    save_image(root / "images/a.png", (30, 40))
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 30, "width": 40}],
        "categories": [{"id": 1, "name": "cat", **category}],
        "annotations": [{"image_id": 1, "category_id": 1} | each for each in objects],
    }
    return save_text(root / "instances_train.json", json.dumps(document))


def as_coco(root, **options):
    if root.is_file():
        return gr.CocoDetection(root, root.parent / "images", **options)
    (file,) = root.glob("annotations/*.json")
    return gr.CocoDetection(file, next(root.glob("images/*")), **options)


def annotations(root):
    return json.loads(next(root.glob("annotations/*.json")).read_text())["annotations"]


@pytest.mark.parametrize("through", ["files", "pack", "view", "join"])
def test_coco_keeps_masks_and_areas(tmp_path, through):
    source = coco_set(tmp_path / "set", ring() | {"iscrowd": 1}, TRIANGLE, TWO_PARTS)
    opened = as_coco(source, masks=True)
    if through == "pack":
        gr.pack(opened, source := tmp_path / "train.arrow")
    elif through != "files":
        source = opened.take(1) if through == "view" else gr.join_detection([opened])
    out = gr.convert(source, tmp_path / "out", "coco").path
    np.testing.assert_array_equal(as_coco(out, masks=True)[0].masks, opened[0].masks)
    areas = opened[0].masks.sum(axis=(1, 2)).tolist()
    assert [each["area"] for each in annotations(out)] == areas


def test_polygons_that_fit_their_boxes_go_to_yolo_and_back(tmp_path):
    source = coco_set(tmp_path / "set", TRIANGLE)
    gr.convert(source, tmp_path / "yolo", "yolo")
    gr.convert(tmp_path / "yolo", tmp_path / "coco", "coco")
    old = as_coco(source, masks=True)[0]
    for new in (
        gr.YoloDetection(tmp_path / "yolo", masks=True),
        as_coco(tmp_path / "coco", masks=True),
    ):
        np.testing.assert_allclose(new[0].boxes, old.boxes, rtol=0, atol=0.01)
        np.testing.assert_array_equal(new[0].masks, old.masks)


def test_masks_go_to_yolo_unless_they_are_declined(tmp_path):
    source = coco_set(tmp_path / "set", ring(), TWO_PARTS, TRIANGLE | {"bbox": [3, 5, 22, 16]})
    old = as_coco(source, masks=True)[0]
    boxes = gr.YoloDetection(gr.convert(source, tmp_path / "boxes", "yolo", masks=False).path)
    np.testing.assert_allclose(boxes[0].boxes, old.boxes, rtol=0, atol=0.01)
    with pytest.warns(gr.DataWarning, match="become the one around their polygon: 1 "):
        done = gr.convert(source, tmp_path / "masks", "yolo")
    np.testing.assert_array_equal(gr.YoloDetection(done.path, masks=True)[0].masks, old.masks)


CORNERS = st.tuples(st.integers(-20, 60), st.integers(-20, 50))


@settings(max_examples=25)
@given(st.lists(st.lists(CORNERS, min_size=3, max_size=5), max_size=3))
def test_overlapping_and_overhanging_polygons_keep_their_pixels(tmp_path_factory, polygons):
    parts = [[-5, 5, 15, 2, 15, 25], *(np.ravel(each).tolist() for each in polygons)]
    root = tmp_path_factory.mktemp("polygons")
    with pytest.warns(gr.DataWarning, match="replaced by that of their mask"):
        old = as_coco(coco_set(root / "set", {"bbox": [], "segmentation": parts}), masks=True)
        new = gr.YoloDetection(gr.convert(old, root / "out", "yolo").path, masks=True)
    np.testing.assert_array_equal(new[0].masks, old[0].masks)


def test_a_speckled_mask_keeps_its_pixels(tmp_path):
    mask = np.asfortranarray(np.random.default_rng(0).random((30, 40)) < 0.3, np.uint8)
    runs = {"size": [30, 40], "counts": coco_masks.encode(mask)["counts"].decode()}
    source = coco_set(tmp_path / "set", {"bbox": [0, 0, 40, 30], "segmentation": runs})
    new = gr.YoloDetection(gr.convert(source, tmp_path / "out", "yolo").path, masks=True)
    np.testing.assert_array_equal(new[0].masks[0], mask)


def test_a_box_without_a_mask_is_carried_but_given_none(tmp_path):
    source = coco_set(tmp_path / "set", TRIANGLE, {"bbox": [1, 1, 5, 5]})
    bare = annotations(gr.convert(source, tmp_path / "coco", "coco").path)[1]
    assert (bare["segmentation"], bare["iscrowd"]) == ([], 0)
    with pytest.raises(gr.DataError, match=r"a box with no mask.*--no-masks"):
        gr.convert(source, tmp_path / "yolo", "yolo")


def test_pairs_without_names_go_to_coco(tmp_path):
    save_text(save_image(tmp_path / "set/a.png").with_suffix(".txt"), "0 .5 .5 1 1 .2 .5 .6 .5")
    save_text(tmp_path / "set/data.yaml", "names: [a]\nkpt_shape: [2, 2]\nflip_idx: [1, 0]")
    out = gr.convert(tmp_path / "set", tmp_path / "out", "coco").path
    assert as_coco(out, keypoints=True).keypoint_pairs == ((0, 1),)


def test_keypoints_go_to_yolo_and_back(tmp_path):
    source = coco_set(tmp_path / "set", POINTS, {"bbox": [1, 1, 5, 5]}, keypoints=NAMES)
    assert main(["convert", str(source), str(tmp_path / "yolo"), "--to=yolo"]) == 0
    written = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    assert (written["kpt_shape"], written["flip_idx"]) == ([3, 3], [1, 0, 2])
    gr.convert(tmp_path / "yolo", tmp_path / "coco", "coco")
    back = as_coco(tmp_path / "coco", keypoints=True)
    expected = np.reshape([POINTS["keypoints"], [0] * 9], (2, 3, 3))
    np.testing.assert_allclose(back[0].keypoints, expected, rtol=0, atol=0.01)
    assert list(back.keypoint_names) == NAMES
    assert [each["num_keypoints"] for each in annotations(tmp_path / "coco")] == [2, 0]


def test_what_is_left_out_is_told(tmp_path):
    source = coco_set(tmp_path / "set", POINTS | TRIANGLE | {"bbox": [4, 6, 20, 14]})
    with pytest.warns(gr.DataWarning, match="masks are left out, as VOC.*keypoints are left out"):
        gr.convert(source, tmp_path / "voc", "voc")
    with pytest.raises(gr.DataError, match=r"holds only one of them.*--no-masks.*--no-keypoints"):
        gr.convert(source, tmp_path / "yolo", "yolo")
    poses = gr.convert(source, tmp_path / "yolo", "yolo", keypoints=True).path
    assert gr.YoloDetection(poses, keypoints=True)[0].keypoints.shape == (1, 3, 3)
    out = gr.convert(source, tmp_path / "boxes", "coco", masks=False).path
    assert annotations(out)[0]["segmentation"] == []


def test_a_damaged_outline_stops_only_those_who_want_masks(tmp_path):
    source = coco_set(tmp_path / "set", TRIANGLE, TWO_PARTS | {"segmentation": "none"})
    with pytest.raises(gr.DataError, match=r"annotations\[1\].*--no-masks"):
        gr.convert(source, tmp_path / "out", "coco")
    assert len(annotations(gr.convert(source, tmp_path / "out", "coco", masks=False).path)) == 2


def test_joining_keeps_what_every_set_has(tmp_path):
    first = coco_set(tmp_path / "one", POINTS | TRIANGLE, keypoints=NAMES)
    second = coco_set(tmp_path / "two", POINTS | ring(), keypoints=NAMES)
    parts = [as_coco(file, masks=True, keypoints=True) for file in (first, second)]
    joined = gr.join_detection(parts)
    for part, sample in zip(parts, joined, strict=True):
        np.testing.assert_array_equal(sample.masks, part[0].masks)
        np.testing.assert_array_equal(sample.keypoints, part[0].keypoints)
    assert joined.keypoint_pairs == ((0, 1),)
    with pytest.raises(gr.DataError, match="item 1 has no masks, but another has"):
        gr.join_detection([parts[0], as_coco(second, keypoints=True)])
    third = coco_set(tmp_path / "three", POINTS, keypoints=NAMES[::-1])
    with pytest.raises(gr.DataError, match=r"same keypoints .* the names"):
        gr.join_detection([as_coco(file, keypoints=True) for file in (first, third)])


@pytest.mark.realdata
def test_real_masks(samples, tmp_path):
    (file,) = (samples / "coco_tiny").rglob("instances_*.json")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gr.DataWarning)
        gr.convert(file, tmp_path / "coco", "coco")
    old, new = COCO(file), COCO(tmp_path / "coco/annotations" / file.name)
    for image in old.imgs:
        for a, b in zip(old.imgToAnns[image], new.imgToAnns[image], strict=True):
            assert np.array_equal(old.annToMask(a), new.annToMask(b))
