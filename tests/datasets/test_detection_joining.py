import pickle

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.datasets.batches import fused_fetch
from tests.formats.detection.sets import CLASSES, expected_rows, rows_of, write_voc, write_yolo

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


@pytest.fixture
def parts(tmp_path):
    """In the first, the zebra is label 0."""
    first = gr.VocDetection(write_voc(tmp_path / "voc", {"z": ((30, 20), [(2, 1, 1, 9, 9)])}))
    return first, gr.YoloDetection(write_yolo(tmp_path / "yolo"))


def named(dataset):
    return [[(dataset.classes[int(n)], *box) for n, *box in rows] for rows in rows_of(dataset)]


def test_classes_are_matched_by_name(parts):
    joined = gr.join_detection(parts)
    assert joined.classes == ("zébra", "Cat", "bird")
    assert named(joined) == named(parts[0]) + named(parts[1])
    assert rows_of(gr.join_detection(parts, classes=CLASSES))[1:] == expected_rows()
    merged = gr.join_detection(parts, rename={"Cat": "ze\u0301bra"})
    assert (merged.classes, merged.labels[1].tolist()) == (("zébra", "bird"), [0, 0])


@pytest.mark.parametrize("packed", [False, True])
def test_the_fast_path_and_packs(parts, tmp_path, packed):
    first, second = parts
    if packed:
        gr.pack(second, tmp_path / "second.arrow")
        second = gr.PackedDataset(tmp_path / "second.arrow")
    views = [first, second.sample([2, 1])]
    chain = gr.transforms.Compose(gr.transforms.Letterbox(height=32, width=32))
    joined = pickle.loads(pickle.dumps(gr.join_detection(views, chain)))
    batchify = joined.batchify().to("numpy")
    batch = fused_fetch(joined, batchify)([0, 1, 2])
    expected = batchify([chain(sample) for view in views for sample in view])
    np.testing.assert_array_equal(batch.images, expected.images)
    np.testing.assert_array_equal(batch.boxes, expected.boxes)

    gr.pack(gr.join_detection(views), tmp_path / "joined.arrow")
    again = gr.PackedDataset(tmp_path / "joined.arrow")
    assert (again.kind, named(again)) == ("detection", named(joined))


def test_likely_slips_are_told(parts):
    with pytest.raises(gr.DataError, match="'Cat' and 'cat' are spelled almost alike"):
        gr.join_detection(parts, rename={"bird": "cat"})
    assert len(gr.join_detection(parts, rename={"bird": "cat"}, exact_names=True).classes) == 3
    with pytest.warns(gr.DataWarning, match="in several of the sets, kept: 1"):
        assert len(gr.join_detection([parts[0]] * 2)) == 2


def test_refusals(parts, tmp_path):
    class Own(gr.VocDetection):
        def load(self, index):
            return super().load(0)

    for datasets, options, message in [
        ([], {}, "found none"),
        ([gr.ImageFolder(tmp_path)], {}, "item 0: expected a detection set"),
        ([Own(tmp_path / "voc")], {}, "in its own way"),
        ([parts[0].transform(gr.transforms.RandomFlip())], {}, "joining would drop"),
        (parts, {"classes": ["zébra", "Cat"]}, r"c\.png: 'bird' is not one of"),
        (parts, {"rename": {"cat": "dog"}}, "no class is called 'cat'"),
    ]:
        with pytest.raises(gr.DataError, match=message):
            gr.join_detection(datasets, **options)
