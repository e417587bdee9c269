import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageFile
from pycocotools.coco import COCO

import gluon_reid as gr
from gluon_reid.backend import to_numpy
from tests.formats.detection.sets import (
    CLASSES,
    coco_document,
    save_text,
    write_coco,
    write_voc,
    write_yolo,
)
from tests.helpers import both_loaders


def three_sets(root):
    return [
        gr.CocoDetection(*write_coco(root / "coco")),
        gr.VocDetection(write_voc(root / "voc")),
        gr.YoloDetection(write_yolo(root / "yolo")),
    ]


def test_three_formats_give_the_same_samples_also_after_pickling(tmp_path):
    coco, *others = three_sets(tmp_path)
    assert coco[0].boxes.tolist() == [[4, 6, 20, 30], [30, 0, 64, 48]]
    assert coco[1].boxes.shape == (0, 4)
    for other in map(pickle.loads, map(pickle.dumps, [coco, *others])):
        assert (other.classes, len(other)) == (CLASSES, 3)
        for index in range(3):
            assert [part.dtype for part in other[index]] == ["uint8", "float32", "int64", "bool"]
            for ours, theirs in zip(coco[index], other[index], strict=True):
                np.testing.assert_array_equal(ours, theirs)


def test_opening_decodes_no_pixels(tmp_path, monkeypatch):
    three_sets(tmp_path)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: pytest.fail("decoded"))
    assert [len(dataset) for dataset in three_sets(tmp_path)] == [3, 3, 3]


def test_repairs_are_reported_in_one_warning(tmp_path):
    document = coco_document()
    for annotation in document["annotations"][:2]:
        annotation["bbox"][0] = -3
    with pytest.warns(gr.DataWarning, match=r"clipped to the image: 2 .*annotations\[0\]") as seen:
        gr.CocoDetection(*write_coco(tmp_path, document=document))
    assert len(seen) == 1


def test_views_keep_the_image_ids(tmp_path):
    assert gr.CocoDetection(*write_coco(tmp_path)).sample([2, 0]).image_ids.tolist() == [12, 10]


def test_boxes_belong_to_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", exif=exif)
    save_text(tmp_path / "a.txt", "0 0.5 0.5 1 1")
    image, boxes, _, _ = gr.YoloDetection(tmp_path)[0]
    assert (image.shape, boxes.tolist()) == ((64, 48, 3), [[0, 0, 48, 64]])

    document = coco_document()
    document["images"][0]["file_name"] = "../a.jpg"
    with pytest.raises(gr.DataError, match="EXIF orientation"):
        gr.CocoDetection(*write_coco(tmp_path, document=document))[0]


def assert_epoch_is_whole(dataset, loader_type, batch_size):
    loader = loader_type(
        dataset, batch_size, batchify_fn=dataset.batchify(), num_workers=2, thread_pool=False
    )
    sizes, boxes = [], []
    for batch in loader:
        sizes += to_numpy(batch.sizes).tolist()
        rows = zip(to_numpy(batch.boxes), to_numpy(batch.lengths), strict=True)
        boxes += [padded[:length].tolist() for padded, length in rows]
    assert sizes == dataset.sizes.tolist()
    assert boxes == [dataset.boxes[index].tolist() for index in range(len(dataset))]


@both_loaders
@pytest.mark.parametrize("batch_size", [1, 8])
def test_an_epoch_with_workers(tmp_path, loader_type, batch_size):
    assert_epoch_is_whole(gr.VocDetection(write_voc(tmp_path)), loader_type, batch_size)


@pytest.fixture(scope="module")
def real(samples):
    coco = samples / "coco_tiny"
    return {
        "coco": gr.CocoDetection(coco / "annotations/instances_val2017.json", coco / "val2017"),
        "voc": gr.VocDetection(samples / "voc_bccd"),
        "yolo": gr.YoloDetection(samples / "yolo_roboflow_cells"),
    }


@pytest.mark.realdata
@both_loaders
@pytest.mark.parametrize("name", ["coco", "voc", "yolo"])
def test_a_real_epoch_with_workers(real, name, loader_type):
    assert_epoch_is_whole(real[name], loader_type, 8)


@pytest.mark.realdata
def test_figures_of_the_real_sets(real, samples):
    voc, coco = real["voc"], real["coco"]
    per_class = Counter(voc.classes[label] for label in voc.labels.values)
    assert (len(voc), per_class) == (364, {"RBC": 4155, "WBC": 372, "Platelets": 361})
    assert (len(coco), (coco.boxes.lengths == 0).sum(), len(coco.classes)) == (50, 2, 80)
    assert (len(coco.boxes.values), coco.ignore.values.sum()) == (382, 5)
    cells = [gr.YoloDetection(samples / "yolo_roboflow_cells", s) for s in ("train", "val", "test")]
    assert ([len(split) for split in cells], len(cells[0].boxes.values)) == ([32, 3, 3], 3054)


@pytest.mark.realdata
def test_coco_agrees_with_pycocotools(real, samples):
    ours, theirs = real["coco"], COCO(samples / "coco_tiny/annotations/instances_val2017.json")
    assert sorted(ours.image_ids) == sorted(theirs.getImgIds())
    for index, image_id in enumerate(ours.image_ids.tolist()):
        _, boxes, labels, ignore = ours[index]
        expected = theirs.loadAnns(theirs.getAnnIds(image_id))
        boxes[:, 2:] -= boxes[:, :2]
        stated = np.reshape([each["bbox"] for each in expected], (-1, 4))
        np.testing.assert_allclose(boxes, stated, atol=1e-3)
        assert [ours.category_ids[label] for label in labels] == [
            a["category_id"] for a in expected
        ]
        assert ignore.tolist() == [each["iscrowd"] for each in expected]
