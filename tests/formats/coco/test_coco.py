import json
import os

import pytest

from gluon_reid import CocoDetection, DataError
from gluon_reid.core.errors import Report
from tests.formats.detection.sets import (
    CLASSES,
    coco_document,
    expected_rows,
    rows_of,
    save_image,
    write_coco,
)

pytestmark = pytest.mark.filterwarnings("ignore::gluon_reid.DataWarning")


def read(tmp_path, document, report=None, classes=None, **options):
    paths = write_coco(tmp_path, document=document)
    return CocoDetection(*paths, classes=classes, report=report, **options)


def with_boxes(*boxes, **fields):
    annotations = [{"image_id": 10, "category_id": 0, "bbox": box} | fields for box in boxes]
    return coco_document() | {"annotations": annotations}


def test_ids_from_zero_with_gaps_and_an_image_without_annotations(tmp_path):
    columns = read(tmp_path, coco_document())
    assert rows_of(columns) == expected_rows()
    assert (columns.classes, columns.category_ids) == (CLASSES, (0, 3, 6))
    assert columns.image_ids.tolist() == [10, 11, 12]
    assert columns.sizes.tolist() == [[48, 64], [64, 32], [40, 40]]


@pytest.mark.parametrize(
    ("in_images", "in_annotations"),
    [("img-{}".format, "img-{}".format), (str, int), (int, str), (float, int)],
)
def test_image_ids_of_any_type(tmp_path, in_images, in_annotations):
    document = coco_document()
    for image in document["images"]:
        image["id"] = in_images(image["id"])
    for annotation in document["annotations"]:
        annotation["image_id"] = in_annotations(annotation["image_id"])
    columns = read(tmp_path, document)
    assert rows_of(columns) == expected_rows()
    assert list(columns.image_ids) == [image["id"] for image in document["images"]]


def test_annotations_in_any_order_with_numbers_as_text_and_nan_beside_them(tmp_path):
    document = coco_document()
    first, second, *rest = document["annotations"]
    first.update(bbox=[str(value) for value in first["bbox"]], area=float("nan"), iscrowd=None)
    second.update(iscrowd=1, segmentation={"counts": "x\\y", "size": [1, 2]})
    document["annotations"] = [rest[0], first, rest[1], second, rest[2]]
    columns = read(tmp_path, document)
    assert rows_of(columns) == expected_rows()
    assert columns.ignore.values.tolist() == [False, True, False, False, False]


def test_a_missing_size_comes_from_the_header(tmp_path):
    document = coco_document()
    del document["images"][0]["height"]
    document["images"][1].update(height=0, width=None)
    assert read(tmp_path, document).sizes.tolist() == [[48, 64], [64, 32], [40, 40]]


@pytest.mark.parametrize("written", ["C:\\data\\val\\a.png", "/home/ana/a.png", "./a.png"])
def test_file_names_from_another_machine(tmp_path, written):
    document = coco_document()
    document["images"][0]["file_name"] = written
    assert (tmp_path / "val/a.png").samefile(read(tmp_path, document).paths[0])


def test_boxes_are_repaired_and_counted(tmp_path):
    document, report = coco_document(), Report()
    boxes = [[60, -2, 10, 10], [20, 20, -10, 5], [5, 5, 0, 5], [0, 0, 64.004, 48]]
    document["annotations"] = [{"image_id": 10, "category_id": 0, "bbox": box} for box in boxes]
    columns = read(tmp_path, document, report)
    assert columns.boxes[0].tolist() == [[60, 0, 64, 8], [10, 20, 20, 25], [0, 0, 64, 48]]
    assert report.counts == {
        "boxes clipped to the image": 1,
        "boxes with swapped corners, put in order": 1,
        "boxes with no area, left out": 1,
    }


FAULTS = [
    ("annotations", 0, {"category_id": 5}, r"annotations\[0\]: category_id 5 .*valid ids: 0, 3, 6"),
    ("annotations", 1, {"image_id": 99}, r"annotations\[1\]: image_id 99 is not among"),
    ("annotations", 2, {"bbox": [1, 2, 3]}, r"annotations\[2\]: a coordinate is missing"),
    ("annotations", 3, {"bbox": [1, 2, 3, 4, 5]}, r"annotations\[3\]: .*length 4"),
    ("annotations", 4, {"bbox": [1, 2, 3, "inf"]}, r"annotations\[4\]: .*not a finite number"),
    ("images", 1, {"id": 10}, r"images\[1\]: the id 10 is used twice"),
]


@pytest.mark.parametrize(("section", "position", "change", "message"), FAULTS)
def test_a_fault_names_its_record(tmp_path, section, position, change, message):
    document = coco_document()
    document[section][position].update(change)
    with pytest.raises(DataError, match=r"instances_val\.json, " + message):
        read(tmp_path, document)


def test_collecting_lists_every_fault(tmp_path):
    document, report = coco_document(), Report(collect=True)
    for section, position, change, _ in FAULTS:
        document[section][position].update(change)
    assert rows_of(read(tmp_path, document, report)) == [[], []]
    assert sorted(problem.where.rpartition(", ")[2] for problem in report.problems) == [
        f"{section}[{position}]" for section, position, _, _ in FAULTS
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"image_id": 1, "score": 0.5}]', "not a file of results"),
        ('{"images": {}}', "images: .*list of records"),
        ('{\n"images": [\n{"id"', "line 3.*cut short"),
        ('{"images": [], "info": ' + "[" * 200_000, "nests too deeply"),
        (
            json.dumps({"images": [], "categories": [{"id": 1, "name": n} for n in "ab"]}),
            "means both 'a' and 'b'",
        ),
    ],
    ids=["results", "no list", "cut", "deep", "two names"],
)
def test_files_that_are_not_coco(tmp_path, text, message):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(DataError, match=message):
        CocoDetection(tmp_path / "x.json", tmp_path)


def test_a_wrong_image_folder(tmp_path):
    with pytest.raises(DataError, match="nowhere: no such folder"):
        CocoDetection(write_coco(tmp_path)[0], tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("fields", "ignored"),
    [
        ({"iscrowd": 0.0, "ignore": "0"}, False),
        ({"iscrowd": float("nan"), "ignore": False}, False),
        ({"attributes": [{"rotation": 3}]}, False),
        ({"attributes": {"rotation": "left", "ignore": "maybe"}}, False),
        ({"iscrowd": 1.0}, True),
        ({"iscrowd": "1.0"}, True),
        ({"iscrowd": 0, "ignore": 1}, True),
        ({"attributes": {"difficult": True, "rotation": 0.0}}, True),
    ],
)
def test_flags(tmp_path, fields, ignored):
    document, report = coco_document(), Report()
    document["annotations"][1].update(fields)
    columns = read(tmp_path, document, report)
    assert columns.ignore.values.tolist() == [False, ignored, False, False, False]
    assert (rows_of(columns), report.counts) == (expected_rows(), {})


def test_a_flag_that_is_neither(tmp_path):
    document = coco_document()
    document["annotations"][3]["ignore"] = -1
    with pytest.raises(DataError, match=r"annotations\[3\]: ignore is -1; write 0 or 1"):
        read(tmp_path, document)


def test_cvat_s_rotation_stays_with_its_box_when_another_is_refused(tmp_path):
    document, report = coco_document(), Report(collect=True)
    document["annotations"][0]["category_id"] = 99
    document["annotations"][1].update(bbox=[10, 20, 40, 10], attributes={"rotation": 270.0})
    assert read(tmp_path, document, report).boxes[0].tolist() == [[25, 5, 35, 45]]
    assert list(report.counts) == ["rotated boxes, read as the upright box around each"]


def test_fractions_need_a_format_and_may_not_be_among_pixels(tmp_path):
    document = with_boxes([0.25, 0.5, 0.5, 0.25], [0, 0, 1, 1])
    with pytest.raises(DataError, match=r"in fractions.*box_format='cxcywh'"):
        read(tmp_path, document)
    scaled = read(tmp_path, document, box_format="xywh")
    assert scaled.boxes.values.tolist() == [[16, 24, 48, 36], [0, 0, 64, 48]]
    with pytest.raises(DataError, match=r"annotations\[0\]: .*others are in pixels"):
        read(tmp_path, with_boxes([0.25, 0.5, 0.5, 0.25], [5, 5, 9, 9]))


@pytest.mark.parametrize(
    ("box_format", "written"),
    [("xyxy", lambda n: [40 + n, 20, 60 + n, 40]), ("cxcywh", lambda n: [50 + n, 30, 20, 20])],
)
def test_boxes_that_overhang_only_as_corner_and_size_need_a_format(tmp_path, box_format, written):
    document = with_boxes(*map(written, range(5)))
    with pytest.raises(DataError, match=f"overhang.*box_format='{box_format}'"):
        read(tmp_path, document)
    assert read(tmp_path, document, box_format=box_format).boxes[0][0].tolist() == [40, 20, 60, 40]
    assert read(tmp_path, document, box_format="xywh").boxes[0][0, 2] == 64
    with pytest.raises(DataError, match="box_format: found 'corners'; choose from"):
        read(tmp_path, document, box_format="corners")


@pytest.mark.parametrize(
    ("boxes", "message"),
    [([[70, 5, 5, 5]], "lies outside its image"), ([[0, 0, 0, 0]] * 3, "no width or height")],
)
def test_objects_are_left_out_only_on_request(tmp_path, boxes, message):
    document = with_boxes([1, 1, 5, 5], *boxes)
    with pytest.raises(DataError, match=rf"annotations\[1\]: .*{message}.*skip_unmatched=True"):
        read(tmp_path, document)
    assert read(tmp_path, document, skip_unmatched=True).boxes[0].tolist() == [[1, 1, 6, 6]]


def test_painted_masks_are_not_taken_for_crowds(tmp_path):
    from_cvat = with_boxes([1, 1, 5, 5], iscrowd=1, attributes={"occluded": False})
    for document in from_cvat, with_boxes(*([n, 1, 5, 5] for n in range(3)), iscrowd=1):
        with pytest.raises(DataError, match="crowds='objects'"):
            read(tmp_path, document)
        assert not read(tmp_path, document, crowds="objects").ignore.values.any()
        assert read(tmp_path, document, crowds="ignore").ignore.values.all()


def test_a_file_may_lack_annotations_but_not_misname_them(tmp_path):
    document = coco_document()
    annotations = document.pop("annotations")
    assert rows_of(read(tmp_path, document)) == [[], [], []]
    with pytest.raises(DataError, match="has 'Annotation', but no 'annotations'"):
        read(tmp_path, document | {"Annotation": annotations})


def test_given_classes(tmp_path):
    document = coco_document()
    document["categories"].append({"id": 1, "name": "unused"})
    classes = ("ze\u0301bra", "dog", "Cat", "bird")
    columns = read(tmp_path, document, classes=classes)
    assert (columns.classes, columns.category_ids) == (classes, (6, None, 0, 3))
    assert columns.labels.values.tolist() == [2, 0, 3, 2, 3]
    with pytest.raises(DataError, match=r"annotations\[1\]: 'zébra' is not one of 'Cat', 'bird'"):
        read(tmp_path, document, classes=CLASSES[:2])


def test_categories_that_share_a_name(tmp_path):
    document, report = coco_document(), Report()
    document["categories"].append({"id": -1, "name": "Cat"})  # Roboflow's, which has no boxes
    own = read(tmp_path, document, report)
    again = read(tmp_path, document, report, own.classes)
    assert (rows_of(again), report.counts) == (rows_of(own), {})
    assert read(tmp_path, document, report, CLASSES).category_ids == (0, 3, 6)
    document["annotations"][0]["category_id"] = -1
    assert rows_of(read(tmp_path, document, report, CLASSES)) == expected_rows()
    read(tmp_path, document, report)
    assert report.counts == {"classes that share a name, kept apart": 1}


def test_images_that_are_repeated_unlisted_or_in_another_case(tmp_path):
    document, report = coco_document(), Report()
    first, second, _ = document["images"]
    second["file_name"] = "B.PNG"
    document["images"] += [first, second | {"id": 99}]
    save_image(tmp_path / "val/spare.jpg")
    paths = read(tmp_path, document, report).paths
    assert [os.path.normcase(path)[-5:] for path in paths] == ["a.png", "b.png", "c.png", "b.png"]
    assert report.counts == {
        "image records that repeat another, read once": 1,
        "images that are listed more than once, kept": 1,
        "images beside the listed ones that no row names": 1,
    }
    document["images"].append(first | {"id": 100})
    with pytest.raises(DataError, match=r"a\.png: is annotated twice, with different boxes"):
        read(tmp_path, document)


@pytest.mark.parametrize("spelling", ["isCrowd", "is_crowd", "difficult"])
def test_other_flags_mean_ignore(tmp_path, spelling):
    document = coco_document()
    document["annotations"][1][spelling] = True
    assert read(tmp_path, document).ignore[0].tolist() == [False, True]


@pytest.mark.parametrize(("corners", "sizes"), [(0, 1), ("BoxMode.XYXY_ABS", "XYWH_ABS")])
def test_each_box_is_read_by_its_mode(tmp_path, corners, sizes):
    document = coco_document()
    first, second, *_ = document["annotations"]
    x, y, width, height = first["bbox"]
    first.update(bbox=[x, y, x + width, y + height], bbox_mode=corners)
    second.update(bbox_mode=sizes)
    assert rows_of(read(tmp_path, document)) == expected_rows()
    second.update(bbox_mode=2)
    with pytest.raises(DataError, match=r"annotations\[1\]: bbox_mode is 2"):
        read(tmp_path, document)


@pytest.mark.parametrize(("angle", "unit"), [(90, "degrees"), ("1.5707963", "radians")])
def test_a_bare_angle_needs_its_unit(tmp_path, angle, unit):
    document = with_boxes([10, 20, 40, 10], angle=angle, rotation="left")
    with pytest.raises(DataError, match=rf"annotations\[0\]: .*angle_unit='{unit}'"):
        read(tmp_path, document)
    assert rows_of(read(tmp_path, document, angle_unit=unit))[0] == [[0, 25, 5, 35, 45]]
    assert rows_of(read(tmp_path, document, angle_unit="ignore"))[0] == [[0, 10, 20, 50, 30]]
