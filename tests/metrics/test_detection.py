import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import gluon_reid as gr
from tests.formats.detection.sets import (
    CLASSES,
    PICTURES,
    coco_document,
    save_image,
    save_text,
    write_coco,
    write_voc,
    write_yolo,
)

COCO_STATS = {"mean_ap": 0, "ap50": 1, "ap75": 2, "ap_small": 3, "ap_medium": 4, "ap_large": 5}
COCO_STATS["mean_recall"] = 8


def generated(root, seed, text_ids=False):
    """Whole pixels make equal overlaps likely, and the stated areas are not the boxes'."""
    rng = np.random.default_rng(seed)
    ids = [str(each) if text_ids else each for each in rng.permutation(200)[:12].tolist()]
    annotations = []
    for number in range(1, 70):
        box = [*rng.integers(0, 150, 2).tolist(), *(rng.integers(1, 35, 2) * 4).tolist()]
        annotations.append(
            {
                "id": number,
                "image_id": ids[rng.integers(10)],
                "category_id": int(rng.choice([2, 5, 9])),
                "bbox": box,
                "area": rng.choice([box[2] * box[3] * rng.random(), 32**2, 96**2]),
                "iscrowd": int(rng.random() < 0.15),
            }
        )
    document = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.png", "height": 300, "width": 300} for i in ids],
        "categories": [{"id": i, "name": f"class {i}"} for i in (9, 2, 5, 11)],
        "annotations": annotations,
    }
    return save_text(root / "set.json", json.dumps(document))


def guesses(dataset, seed, decimals=1):
    """Each box a few times over, shifted or mislabelled, with scores that are often equal."""
    rng, predictions = np.random.default_rng(seed), []
    for index in range(len(dataset)):
        copies = rng.integers(0, 4, len(dataset.boxes[index]))
        boxes = np.vstack([dataset.boxes[index].repeat(copies, axis=0), [(3, 3, 50, 60)]])
        sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        boxes += (rng.uniform(-0.15, 0.15, boxes.shape) * sides).round()
        labels = np.append(dataset.labels[index].repeat(copies), 0)
        wrong = rng.random(len(labels)) < 0.15
        labels[wrong] = rng.integers(len(dataset.classes), size=wrong.sum())
        predictions.append((boxes, labels, rng.random(len(labels)).round(decimals)))
    return predictions


def by_pycocotools(file, dataset, predictions):
    truth, ids = COCO(str(file)), np.array(list(dataset.image_ids)).tolist()
    results = [
        {
            "image_id": image_id,
            "category_id": dataset.category_ids[label],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": score,
        }
        for image_id, prediction in zip(ids, predictions, strict=True)
        for (x1, y1, x2, y2), label, score in zip(*(p.tolist() for p in prediction), strict=True)
    ]
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.imgIds = ids
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def assert_equals_pycocotools(file, dataset, predictions):
    scores = gr.evaluate_detections(dataset, predictions)
    theirs = by_pycocotools(file, dataset, predictions)
    ours = np.nan_to_num([getattr(scores, name) for name in COCO_STATS], nan=-1)
    assert ours == pytest.approx(theirs.stats[list(COCO_STATS.values())], abs=1e-6)
    per_class = theirs.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    expected = {name: ap for name, ap in zip(dataset.classes, per_class, strict=True) if ap >= 0}
    found = {name: own.mean_ap for name, own in scores.by_class.items()}
    assert found == pytest.approx(expected, abs=1e-6) and 0.02 < scores.mean_ap < 0.9


@pytest.mark.parametrize("seed", range(4))
def test_generated_sets_and_their_views_score_as_in_pycocotools(tmp_path, seed):
    dataset = gr.CocoDetection(file := generated(tmp_path, seed, text_ids=seed == 3), tmp_path)
    for chosen in dataset, dataset.sample([7, 2, 11, 3, 0]):
        assert_equals_pycocotools(file, chosen, guesses(chosen, seed))


@pytest.mark.realdata
def test_real_annotations_score_as_in_pycocotools(samples):
    (dataset,) = gr.open_any(samples / "coco_tiny").values()
    file = samples / "coco_tiny/annotations/instances_val2017.json"
    assert_equals_pycocotools(file, dataset, guesses(dataset, 0))


def test_a_pack_keeps_the_stated_areas_unless_it_is_resized(tmp_path):
    dataset = gr.CocoDetection(file := generated(tmp_path, 0), tmp_path)
    for path in dataset.paths:
        save_image(tmp_path / path, (300, 300))
    packed = gr.PackedDataset(gr.pack(dataset, tmp_path / "a.arrow")).sample([5, 1, 2, 8])
    assert_equals_pycocotools(file, packed, guesses(packed, 0))
    assert not hasattr(gr.PackedDataset(gr.pack(packed, tmp_path / "b.arrow", height=30)), "areas")


def test_scores_do_not_need_the_file_again(tmp_path):
    dataset = gr.CocoDetection(file := generated(tmp_path, 0), tmp_path)
    expected = by_pycocotools(file, dataset, guesses(dataset, 0)).stats[3]
    file.unlink()
    assert gr.evaluate_detections(dataset, guesses(dataset, 0)).ap_small == pytest.approx(expected)


def test_only_an_image_s_best_boxes_count_as_in_pycocotools(tmp_path):
    dataset = gr.CocoDetection(file := generated(tmp_path, 5), tmp_path)
    rounds = zip(*(guesses(dataset, seed) for seed in range(60)), strict=True)
    predictions = [tuple(map(np.concatenate, zip(*own, strict=True))) for own in rounds]
    assert max(np.bincount(labels).max() for _, labels, _ in predictions) > 100
    assert_equals_pycocotools(file, dataset, predictions)


@pytest.mark.mxnet
@pytest.mark.parametrize("seed", range(2))
def test_voc_scores_equal_gluoncvs(tmp_path, seed):
    metrics = gr.import_gluoncv().utils.metrics.voc_detection
    dataset = gr.CocoDetection(generated(tmp_path, seed), tmp_path)
    predictions = guesses(dataset, seed, decimals=9)
    scores, inclusive = gr.evaluate_detections(dataset, predictions), np.array([0, 0, 1, 1])
    for name, metric in ("voc_ap", metrics.VOCMApMetric()), ("voc07_ap", metrics.VOC07MApMetric()):
        for index, (boxes, labels, confidences) in enumerate(predictions):
            truth = dataset.boxes[index] - inclusive, dataset.labels[index], dataset.ignore[index]
            metric.update(*(a[None] for a in (boxes - inclusive, labels, confidences, *truth)))
        assert getattr(scores, name) == pytest.approx(metric.get()[1], abs=1e-9)


@pytest.fixture
def pets(tmp_path):
    return gr.VocDetection(write_voc(tmp_path / "voc"), classes=CLASSES)


def perfect(samples):
    return [(sample.boxes, sample.labels, np.ones(len(sample.labels))) for sample in samples]


def test_voc_by_hand(pets):
    # Of the two birds, one is found first, then again, and the other third.
    birds = [(0, 0, 40, 40), (0, 0, 40, 39), (1, 2, 3, 4)]
    scores = gr.evaluate_detections(pets, [([], [], [])] * 2 + [(birds, [1] * 3, [9, 8, 7])])
    assert scores.by_class["bird"].voc_ap == pytest.approx((1 + 2 / 3) / 2)
    assert scores.by_class["bird"].voc07_ap == pytest.approx((6 + 5 * 2 / 3) / 11)
    assert scores.voc_ap == pytest.approx(5 / 6 / 3) and scores.as_dict()["ap_large"] is None
    assert scores.table().splitlines()[0] == "Cat    AP 0.000  AP50 0.000  AP75 0.000  VOC AP 0.000"


def test_every_format_gives_one_score(tmp_path, pets):
    others = (
        gr.CocoDetection(*write_coco(tmp_path / "c")),
        gr.YoloDetection(write_yolo(tmp_path / "y")),
    )
    expected = gr.evaluate_detections(pets, guesses(pets, 0)).as_dict()
    for dataset in others:
        assert gr.evaluate_detections(dataset, guesses(pets, 0)).as_dict() == expected


def test_padded_predictions_are_mapped_back_through_the_transform(tmp_path):
    chain = gr.transforms.detection_test(height=200, width=300)
    view = gr.VocDetection(write_voc(tmp_path), None, chain).sample([2, 1, 0])
    (batch,) = gr.DataLoader(view, 3)
    predictions = [
        {"boxes": batch.boxes[i], "labels": batch.labels[i].reshape(-1, 1), "scores": [1] * 3}
        for i in range(3)
    ]
    assert gr.evaluate_detections(view, predictions, restore=True).mean_ap == pytest.approx(1)
    assert gr.evaluate_detections(view, predictions).mean_ap == 0


def test_classes_of_one_name_are_scored_apart(tmp_path):
    document = coco_document()
    document["categories"][0]["name"] = "bird"
    with pytest.warns(gr.DataWarning):
        dataset = gr.CocoDetection(*write_coco(tmp_path, PICTURES, document))
    scores = gr.evaluate_detections(dataset, perfect(dataset))
    assert list(scores.by_class) == ["Cat", "bird", "bird (2)"]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (([(0, 0, 5, 5)], [0.9], [1]), r"predictions\[2\]: .* found 0.9; .* labels before"),
        (([(0, 0, 5, 5)], [3], [1]), "from 0 to 2, found 3"),
        (([(0, 0, 5, 5)], [0, 1], [1]), r"shape \(N, 4\), N labels"),
        (([(0, 0, 5, np.nan)], [0], [1]), "NaN"),
        (None, r"expected \(boxes, labels, scores\)"),
    ],
)
def test_bad_predictions_are_named(pets, last, message):
    with pytest.raises(gr.DataError, match=message):
        gr.evaluate_detections(pets, [*perfect(pets)[:2], last])


def test_what_cannot_be_scored_is_refused(pets):
    with pytest.raises(gr.DataError, match="each of 3 images, found 2"):
        gr.evaluate_detections(pets, perfect(pets)[:2])
    with pytest.raises(gr.DataError, match="expected a detection set, found list"):
        gr.evaluate_detections(perfect(pets), pets)
    with pytest.raises(gr.DataError, match="no boxes that count"):
        gr.evaluate_detections(pets.sample([1]), [([], [], [])])


@pytest.mark.filterwarnings("ignore:.*end before they start")
@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
@pytest.mark.parametrize("corners", [[40, 30, 50, 40], [12, 12, 28, 28], [14, 14, 34, 34]])
def test_boxes_that_are_not_corners_need_their_format(tmp_path, box_format, corners):
    dataset = gr.VocDetection(write_voc(tmp_path, {"a": ((48, 64), [(0, *corners)])}))
    low, high = np.reshape(corners, (2, 2))
    first = low if box_format == "xywh" else (low + high) / 2
    predictions = [([[*first, *(high - low)]], [0], [1])]
    with pytest.raises(gr.DataError, match=f"give box_format='{box_format}'"):
        gr.evaluate_detections(dataset, predictions)
    assert gr.evaluate_detections(dataset, predictions, box_format=box_format).voc_ap == 1
    assert gr.evaluate_detections(dataset, predictions, box_format="xyxy").voc_ap == 0


def test_an_inverted_box_is_scored_only_among_boxes_that_are_surely_corners(pets):
    inverted = ([(30, 30, 9, 9)], [0], [0.1])
    first, _, last = perfect(pets)
    with pytest.warns(gr.DataWarning, match=r"end before they start.*predictions\[1\]"):
        assert gr.evaluate_detections(pets, [first, inverted, last]).voc_ap == 1
    with pytest.raises(gr.DataError, match="give box_format="):
        gr.evaluate_detections(pets, [([(2, 2, 3, 3)] * 20, [0] * 20, [1] * 20)] * 2 + [inverted])


def test_a_detection_on_one_of_mot_s_distractors_does_not_count(tmp_path):
    save_image(tmp_path / "img1/000001.jpg", (60, 200))
    rows = [
        f"1,{n},{x + 1},1,20,50,{int(kind == 1)},{kind},1"
        for n, (x, kind) in enumerate([(0, 1), (50, 7), (100, 3)], 1)
    ]
    save_text(tmp_path / "gt/gt.txt", "\n".join(rows))
    frames = gr.MotDetection(tmp_path)

    def score(dataset, *lefts):
        boxes = [(x, 0, x + 20, 50) for x in (*lefts, 0)]
        found = boxes, [0] * len(boxes), -np.arange(len(boxes))
        return gr.evaluate_detections(dataset, [found]).voc_ap

    assert (
        score(frames, 50)
        == score(frames.take(1), 50)
        == score(gr.join_detection([frames]), 50)
        == 1
    )
    assert score(frames, 100) == 0.5  # a car is no distractor
    assert score(frames, 50, 51) == 0.5  # one distractor excuses one detection


def test_mot_s_boxes_past_the_frame_are_found_as_they_are_written(tmp_path):
    save_image(tmp_path / "img1/000001.jpg", (60, 200))
    save_text(tmp_path / "gt/gt.txt", "1,1,-29,1,40,50,1,1,1\n1,2,191,1,40,50,0,7,1")
    found = [(190, 0, 230, 50), (-30, 0, 10, 50)], [0, 0], [2, 1]
    assert gr.evaluate_detections(gr.MotDetection(tmp_path), [found]).mean_ap == 1


def test_what_would_quietly_lower_a_score_is_refused_or_reported(pets):
    with pytest.raises(gr.DataError, match="fractions"):
        gr.evaluate_detections(pets, [([(0, 0, 0.5, 0.5)], [0], [1])] * 3)
    with pytest.warns(gr.DataWarning, match="raise max_detections"):
        scores = gr.evaluate_detections(pets, perfect(pets), max_detections=1)
    assert scores.by_class["bird"].mean_recall == 0.5 and scores.voc_ap == 1
