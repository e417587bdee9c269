"""Masks and keypoints, from the files to a batch and a pack."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import gluon_reid as gr
from gluon_reid import batchify, transforms
from gluon_reid.cli.main import main
from gluon_reid.core.errors import Report
from gluon_reid.formats.detection.shapes import mirrored_pairs
from tests.formats.detection.sets import coco_document, save_text, write_coco, write_yolo

pytestmark = [
    pytest.mark.filterwarnings("error::gluon_reid.DataWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
]

NAMES = ["nose", "left_eye", "right_eye"]
PICTURES = {
    "a": ((48, 64), [(0, 4, 6, 20, 30), (2, 30, 0, 64, 48)]),
    "b": ((64, 32), []),
    "c": ((40, 40), [(1, 2, 2, 12, 14), (0, 20, 10, 30, 36)]),
}
BOTH = {"masks": True, "keypoints": True}


def ring(x1, y1, x2, y2):
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def filled(size, boxes):
    masks = np.zeros((len(boxes), *size), np.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, np.int64(boxes).tolist(), strict=True):
        mask[y1:y2, x1:x2] = 1
    return masks


def points_in(x1, y1, x2, y2):
    return [[0, 0, 0], [x1 + 1, y1 + 2, 2], [x2 - 1, y2 - 2, 1]]


def shaped_document():
    """Each mask fills its box: as one polygon, as two, and as both kinds of run lengths."""
    document = coco_document(PICTURES)
    for category in document["categories"]:
        category["keypoints"] = NAMES
    boxes = [box[1:] for _, own in PICTURES.values() for box in own]
    text = coco_mask.encode(np.asfortranarray(filled((40, 40), boxes[2:3])[0]))["counts"].decode()
    outlines = [
        [ring(*boxes[0])],
        [ring(30, 0, 50, 48), ring(45, 0, 64, 48)],
        {"size": [40, 40], "counts": text},
        {"size": [40, 40], "counts": [810, *[26, 14] * 9, 26, 404]},
    ]
    for annotation, box, outline in zip(document["annotations"], boxes, outlines, strict=True):
        annotation |= {"segmentation": outline, "keypoints": np.ravel(points_in(*box)).tolist()}
    document["annotations"].reverse()
    return document


def coco(root, transform=None, first=None, **options):
    """``first`` changes the annotation of the first image's first box."""
    document = shaped_document()
    document["annotations"][-1] |= first or {}
    document["annotations"][-2:] = document["annotations"][:-3:-1]
    return gr.CocoDetection(*write_coco(root, PICTURES, document), transform, **(options or BOTH))


def yolo(root, rows, settings="", **options):
    write_yolo(root, {"a": ((50, 100), [])})
    save_text(root / "data.yaml", f"train: train/images\nnames: [a, b]\n{settings}")
    save_text(root / "train/labels/a.txt", "\n".join(rows))
    return gr.YoloDetection(root, "train", **options)


def assert_in_step(sample, has_keypoints=True):
    assert np.array_equal(sample.masks, filled(sample.image.shape[:2], sample.boxes))
    if has_keypoints:
        assert sample.keypoints.tolist() == [points_in(*box) for box in sample.boxes.tolist()]


def test_every_kind_of_outline_is_read_beside_its_box(tmp_path):
    dataset = pickle.loads(pickle.dumps(coco(tmp_path)))
    for sample in *dataset, *dataset.sample([2, 0]):
        assert_in_step(sample)
        assert (sample.masks.dtype, sample.keypoints.dtype) == (np.uint8, np.float32)
        sample.masks[:] = sample.keypoints[:] = 7  # they are the caller's
    assert dataset[1].masks.shape == (0, 64, 32) and dataset[1].keypoints.shape == (0, 3, 3)
    assert (dataset.keypoint_names, dataset.keypoint_pairs) == (tuple(NAMES), ((1, 2),))


def test_each_option_adds_only_its_own_field(tmp_path):
    assert type(coco(tmp_path, masks=True)[0]) is gr.MaskSample
    assert type(coco(tmp_path, keypoints=True)[0]) is gr.KeypointSample
    broken = {"segmentation": "?", "keypoints": {}}
    assert type(coco(tmp_path, first=broken, masks=False)[0]) is gr.DetectionSample


@pytest.mark.parametrize(
    "first", [{"bbox": [4, 6, 0, 0], "segmentation": [], "keypoints": []}, {"category_id": 77}]
)
def test_a_box_that_is_left_out_takes_its_shapes_along(tmp_path, first):
    options = {"report": Report(collect=True), "classes": ["zébra", "bird", "Cat"]}
    dataset = coco(tmp_path, first=first, **BOTH, **options)
    assert dataset.boxes.lengths.tolist() == [1, 0, 2]
    for sample in dataset:
        assert_in_step(sample)


@pytest.mark.realdata
def test_real_masks_equal_pycocotools(samples):
    file = samples / "coco_tiny/annotations/instances_val2017.json"
    dataset, theirs = gr.CocoDetection(file, samples / "coco_tiny/val2017", masks=True), COCO(file)
    for sample, image_id in zip(dataset, dataset.image_ids.tolist(), strict=True):
        for mask, annotation in zip(sample.masks, theirs.imgToAnns[image_id], strict=True):
            assert np.array_equal(mask, theirs.annToMask(annotation))


PAIRS = np.reshape(ring(4, 6, 20, 30), (4, 2)).tolist()
RUNS = {"size": [48, 64], "counts": [198, *[24, 24] * 15, 24, 2130]}


@pytest.mark.parametrize(
    "first",
    [
        {"segmentation": ring(4, 6, 20, 30)},
        {"segmentation": PAIRS},
        {"segmentation": [PAIRS]},
        {"segmentation": [[], list(map(str, ring(4, 6, 20, 30)))]},
        {"segmentation": [RUNS]},
        {"segmentation": [[4, 6, 20, 30], ring(4, 6, 20, 30)]},
        {"segmentation": [ring(4 / 64, 6 / 48, 20 / 64, 30 / 48)]},
        {"segmentation": {"size": [48.0, 64.0], "counts": list(map(float, RUNS["counts"]))}},
        {"keypoints": points_in(4, 6, 20, 30)},
        {"keypoints": [None, float("nan"), 0, 5, 8, 2, 19, 28, 1]},
        {"keypoints": [9, 9, -1, 5, 8, 2.0, 19, 28, 1]},
    ],
)
def test_other_spellings_read_as_the_usual_one(tmp_path, first):
    assert_in_step(coco(tmp_path, first=first)[0])


@pytest.mark.parametrize(
    "bbox", [[4, 6, 0, 9], [0, 0, 0, 0], [], None, [0, 0, 64, 48], [5, 7, 3, 3]]
)
@pytest.mark.parametrize("outline", [[ring(4, 6, 20, 30)], RUNS])
def test_an_object_is_kept_and_boxed_by_its_mask(tmp_path, bbox, outline):
    with pytest.warns(gr.DataWarning, match=r"that of their mask: 1 .*annotations\[2\]"):
        assert_in_step(
            coco(tmp_path, first={"bbox": bbox, "segmentation": outline}, masks=True)[0], False
        )


def test_an_empty_box_is_mended_also_without_masks_and_by_keypoints(tmp_path):
    with pytest.warns(gr.DataWarning, match="that of their mask"):
        boxes = coco(tmp_path, first={"bbox": [0] * 4}, masks=False).boxes[0]
    assert boxes[0].tolist() == [4, 6, 20, 30]
    with pytest.warns(gr.DataWarning, match="that of their keypoints"):
        boxes = coco(
            tmp_path, first={"bbox": [0] * 4, "segmentation": []}, **BOTH, skip_unmatched=True
        ).boxes[0]
    assert boxes[0].tolist() == [4.5, 7.5, 19.5, 28.5]


@pytest.mark.parametrize("bbox", [{"bbox": [0] * 4}, {"bbox": []}, {}])
def test_one_empty_box_among_many_is_mended_with_no_option(tmp_path, bbox):
    ids = {"image_id": 10, "category_id": 0}
    sound = [ids | {"bbox": [n / 1000, 1, 5, 5]} for n in range(12_000)]
    shapes = {"segmentation": [ring(4, 6, 20, 30)]}, {"keypoints": [5, 8, 2, 9, 9, 2]}
    document = coco_document() | {"annotations": sound + [ids | bbox | each for each in shapes]}
    with pytest.warns(gr.DataWarning, match="their mask: 1 .* their keypoints: 1"):
        boxes = gr.CocoDetection(*write_coco(tmp_path, document=document)).boxes[0]
    assert boxes[-2:].tolist() == [[4, 6, 20, 30], [4.5, 7.5, 9.5, 9.5]]


def test_an_empty_yolo_box_is_mended_by_its_keypoints(tmp_path):
    with pytest.warns(gr.DataWarning, match="their keypoints"):
        dataset = yolo(tmp_path, ["0 0 0 0 0 .2 .2 2 .6 .6 2"], "kpt_shape: [2, 3]")
    assert dataset.boxes[0].tolist() == [[19.5, 9.5, 60.5, 30.5]]


@pytest.mark.parametrize("outline", [[], None, [[4, 6, 20, 30]], RUNS | {"counts": [48 * 64]}])
def test_a_box_without_an_outline_is_no_empty_target(tmp_path, outline):
    first = {"segmentation": outline}
    with pytest.raises(gr.DataError, match=r"annotations\[2\]: .*no outline.*skip_unmatched"):
        coco(tmp_path, first=first)
    for options in {"first": first, "skip_unmatched": True}, {"first": first | {"iscrowd": 1}}:
        assert coco(tmp_path, **options, **BOTH)[0].ignore.tolist() == [True, False]


def test_a_category_may_name_more_keypoints_than_any_record_has(tmp_path):
    document = shaped_document()
    for category in document["categories"]:
        category["keypoints"] = [*NAMES, "left_toe", "right_toe"]
    dataset = gr.CocoDetection(*write_coco(tmp_path, PICTURES, document), **BOTH)
    assert (dataset.keypoint_names, dataset.keypoint_pairs) == (tuple(NAMES), ((1, 2),))
    assert_in_step(dataset[0])


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "7 numbers"),
        ({"segmentation": [ring(4, 6, 20, 1e300)]}, "far outside"),
        ({"segmentation": [ring(40, 40, 44, 44)]}, "do not meet"),
        ({"segmentation": "[[1, 2]]"}, "write polygons as"),
        ({"segmentation": RUNS | {"size": [64, 48]}}, r"height and width are \[48, 64\]"),
        ({"segmentation": RUNS | {"counts": [5, 5]}}, "not run lengths"),
        ({"segmentation": RUNS | {"counts": [3080, -8]}}, "not run lengths"),
        ({"segmentation": RUNS | {"counts": [2**70, 1]}}, "not run lengths"),
        ({"segmentation": RUNS | {"counts": "b'PP3'"}}, "decoded as ASCII"),
        ({"keypoints": [5, 8, 19, 28, 7, 7]}, "each of the 3 keypoints"),
        ({"keypoints": [5, 8, 19] * 3}, "visibility is 19"),
        ({"keypoints": "nose"}, "list of numbers"),
    ],
)
def test_faults_name_their_annotation(tmp_path, first, message):
    with pytest.raises(gr.DataError, match=rf"instances_val.json, annotations\[2\]: .*{message}"):
        coco(tmp_path, first=first)
    report = Report(collect=True)
    assert len(coco(tmp_path, first=first, report=report, **BOTH)[0].masks) == 2
    assert [problem.severity for problem in report.problems] == ["error"]


def test_classes_with_fewer_keypoints_are_padded_and_fractions_are_scaled(tmp_path):
    document = coco_document(PICTURES)
    document["annotations"][0]["keypoints"] = [0.25, 0.5, 2]
    document["annotations"][2]["keypoints"] = [0.25, 0.25, 1] * 2
    with pytest.warns(gr.DataWarning, match="fractions"):
        dataset = gr.CocoDetection(*write_coco(tmp_path, PICTURES, document), keypoints=True)
    assert dataset[0].keypoints.tolist() == [[[16, 24, 2], [0, 0, 0]], [[0, 0, 0]] * 2]


@pytest.mark.parametrize("option", BOTH)
def test_a_set_of_boxes_says_that_it_has_neither(tmp_path, option):
    with pytest.raises(gr.DataError, match=f"none of its boxes has .* asking for {option}"):
        gr.CocoDetection(*write_coco(tmp_path / "coco"), **{option: True})
    with pytest.raises(gr.DataError, match="none of its boxes"):
        gr.YoloDetection(write_yolo(tmp_path / "yolo"), **{option: True})


def test_left_and_right_are_paired_however_they_are_spelled():
    names = ["RKnee", "Left Ear 1", "lip", "LKnee", "rip", "right ear 1", "paw_l", "paw_r", "left"]
    assert sorted(mirrored_pairs(names)) == [(0, 3), (1, 5), (6, 7)]
    assert mirrored_pairs(["rhip", "lhip", "lefteye", "righteye", "lsho", "rsho"]) == (
        (0, 1),
        (2, 3),
        (4, 5),
    )


def test_yolo_polygons_among_boxes_and_repeats(tmp_path):
    square = "1 0.1 0.2 0.5 0.2 0.5 0.8 0.1 0.8"
    rows = [square, "0 0.5 0.5 0.2 0.2", square, "0 0.6 0 1 0 1 1 0.6 1"]
    with pytest.warns(gr.DataWarning, match="rows that repeat another"):
        (sample,) = yolo(tmp_path, rows, masks=True, skip_unmatched=True)
    assert sample.ignore.tolist() == [False, True, False]
    expected = filled((50, 100), [(10, 10, 50, 40), (0, 0, 0, 0), (60, 0, 100, 50)])
    assert np.array_equal(sample.masks, expected)


@pytest.mark.parametrize(
    ("points", "settings"),
    [
        ("0 0 0 0.4 0.5 2 0.6 0.6 2", "kpt_shape: [3, 3]"),
        ("0.5 0.5 0.0 0.4 0.5 2.0 0.6 0.6 2.0", ""),
        ("0 0 0.4 0.5 0.6 0.6", "kpt_shape: [3, 2]"),
        ("-1 -1 0.4 0.5 0.6 0.6", ""),
    ],
)
def test_yolo_keypoints(tmp_path, points, settings):
    rows = ["1 0.2 0.2 0.1 0.1", f"0 0.5 0.5 0.4 0.4 {points}"]
    dataset = yolo(tmp_path, rows, f"{settings}\nflip_idx: [0, 2, 1]", keypoints=True)
    assert dataset[0].keypoints.tolist() == [[[0, 0, 0]] * 3, [[0, 0, 0], [40, 25, 2], [60, 30, 2]]]
    assert dataset.keypoint_pairs == ((1, 2),) and "skipped" not in str(dataset.report.counts)


def test_yolo_names_give_the_pairs(tmp_path):
    settings = f"kpt_shape: [3, 2]\nkpt_names: {{0: {json.dumps(NAMES)}}}"
    dataset = yolo(tmp_path, ["0" + " 0.5" * 10], settings, keypoints=True)
    assert (dataset.keypoint_names, dataset.keypoint_pairs) == (tuple(NAMES), ((1, 2),))


def test_a_flip_idx_that_swaps_nothing_lets_a_flip_go_on(tmp_path):
    rows, settings = ["0 .5 .5 .8 .8 .2 .5 2 .6 .5 2"], "kpt_shape: [2, 3]\nflip_idx: [0, 1]"
    flipped = yolo(tmp_path, rows, settings, keypoints=True, transform=transforms.RandomFlip(p=1))
    assert flipped[0].keypoints[0, :, 0].round().tolist() == [80, 40]


@pytest.mark.parametrize(
    ("points", "settings", "message"),
    [
        ("0.4 0.5 2", "kpt_shape: [2, 3]", "line 1: found 3 numbers after the box"),
        ("40 25 2", "kpt_shape: [1, 3]", "line 1: .* looks like pixels"),
        ("0.4 0.5 2", "kpt_shape: 3", "kpt_shape: found"),
        ("0.4 0.5 2", "flip_idx: [1]", "flip_idx: found"),
    ],
)
def test_yolo_keypoints_that_do_not_fit(tmp_path, points, settings, message):
    with pytest.raises(gr.DataError, match=message):
        yolo(tmp_path, [f"0 0.5 0.5 0.4 0.4 {points}"], settings, keypoints=True)


def test_a_flip_moves_them_and_swaps_left_and_right(tmp_path):
    sample = coco(tmp_path, transforms.RandomFlip(p=1, pairs=((1, 2),)))[0]
    assert np.array_equal(sample.masks, filled((48, 64), [(44, 6, 60, 30), (0, 0, 34, 48)]))
    assert sample.keypoints[0].tolist() == [[0, 0, 0], [45, 28, 1], [59, 8, 2]]


def test_masks_stay_in_their_boxes_through_the_strong_preset(tmp_path):
    dataset = coco(tmp_path, transforms.detection_train(height=64, width=96, strong=True))
    loader = gr.DataLoader(dataset.sample([0, 1, 2] * 6), 6, seed=0, arrays="numpy")
    seen = 0
    for batch in loader:
        assert batch.masks.shape == (*batch.labels.shape, 64, 96)
        for masks, boxes, points, count in zip(
            batch.masks, batch.boxes, batch.keypoints, batch.lengths, strict=True
        ):
            inner = filled((64, 96), (boxes[:count] + np.array([3, 3, -2, -2])).clip(0))
            outer = filled((64, 96), (boxes[:count] + np.array([-2, -2, 3, 3])).clip(0))
            assert (inner <= masks[:count]).all() and (masks[:count] <= outer).all()
            assert not masks[count:].any() and not points[count:].any()
            seen += count
    assert seen > 20


@pytest.mark.parametrize("transform", [None, transforms.Compose(transforms.Normalize())])
def test_batches_are_padded_as_their_images_and_boxes(tmp_path, transform):
    dataset = coco(tmp_path, transform)
    combine = dataset.batchify(round_to=24, max_boxes=3)
    (batch,) = gr.DataLoader(dataset, 3, batchify_fn=combine, arrays="numpy")
    assert type(batch) is batchify.MaskKeypointBatch and batch.lengths.tolist() == [2, 0, 2]
    assert batch.masks.dtype == np.uint8 and batch.keypoints.shape == (3, 3, 3, 3)
    for masks, boxes in zip(batch.masks, batch.boxes, strict=True):
        assert np.array_equal(masks, filled((72, 72), boxes.clip(0)))
    assert np.array_equal(batch.keypoints[2, :2], dataset[2].keypoints)
    empty = batchify.Auto()([dataset[1]])
    assert (empty.masks.shape, empty.keypoints.shape) == ((1, 1, 64, 32), (1, 1, 3, 3))


def test_a_batch_refuses_shapes_that_a_transform_left_behind(tmp_path):
    sample = coco(tmp_path)[0]
    with pytest.raises(gr.DataError, match="'keypoints': sample 0 has 1 for 2 boxes"):
        batchify.PadDetections()([sample._replace(keypoints=sample.keypoints[:1])])
    with pytest.raises(gr.DataError, match=r"'masks': sample 0 .* must resize its masks"):
        batchify.PadDetections()([sample._replace(image=sample.image[:20])])


@pytest.mark.parametrize("size", [{}, {"height": 25}])
def test_a_pack_gives_the_same_samples(tmp_path, size):
    source = coco(tmp_path).sample([2, 1, 0])
    packed = gr.PackedDataset(gr.pack(source, tmp_path / "a.arrow", **size))
    assert (packed.kind, packed.keypoint_pairs) == ("detection", ((1, 2),))
    for ours, theirs in zip(packed, source, strict=True):
        expected = transforms.Resize(**size)(theirs) if size else theirs
        assert type(ours) is type(expected) and all(map(np.array_equal, ours, expected))


def test_a_pack_of_finished_samples_keeps_them_too(tmp_path):
    source = coco(tmp_path, transforms.Letterbox(height=32, width=32))
    packed = gr.PackedDataset(gr.pack(source, tmp_path / "a.arrow"))
    assert all(map(np.array_equal, packed[2], source[2]))
    assert packed.batchify()(list(packed)).masks.shape == (3, 2, 32, 32)


def test_inspect_draws_them_from_files_and_from_their_pack(tmp_path):
    def sheet(source):
        assert main(["inspect", str(source), "--sheet", str(tmp_path / "sheet.png")]) == 0
        return np.asarray(Image.open(tmp_path / "sheet.png"))[:90]  # above the captions

    file, _ = write_coco(tmp_path / "set", PICTURES, shaped_document())
    sheets = []
    for flags in [], ["--masks"], ["--masks", "--keypoints"]:
        pack = tmp_path / f"{len(flags)}.arrow"
        assert main(["pack", str(file), str(pack), "--workers=0", *flags]) == 0
        sheets.append(sheet(pack))
    boxes, masks, both = sheets
    assert (boxes != masks).any(axis=2).sum() > 5000 and 0 < (masks != both).any(axis=2).sum() < 500
    assert np.array_equal(sheet(file), both)
