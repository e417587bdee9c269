import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.core.columns import Strings
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.images import ImageFiles, bulk
from gluon_reid.images.crops import ImageCrops, named_images
from tests.formats.mot.sets import walking, write_sequence

SIDE = 200


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8))
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = {"a.jpg": {}, "b.jpg": {"progressive": True}, "c.jpg": {"exif": turned}, "d.png": {}}
    for name, options in kinds.items():
        noise.save(folder / name, **options)
    return ImageFiles(Strings(kinds, f"{folder}/"))


spans = st.lists(st.integers(0, SIDE), min_size=2, max_size=2, unique=True).map(sorted)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), spans, spans), min_size=1, max_size=8), st.data())
def test_a_crop_is_that_part_of_its_frame_however_it_is_asked_for(frames, boxes, data):
    windows = [(x1, y1, x2, y2) for _, (x1, x2), (y1, y2) in boxes]
    store = ImageCrops(frames, [box[0] for box in boxes], windows)
    expected = [frames.read(owner)[slice(*y), slice(*x)] for owner, x, y in boxes]
    order = data.draw(st.lists(st.integers(0, len(boxes) - 1), min_size=1, max_size=8))
    chain = transforms.Compose(
        [transforms.CenterCrop(height=90, width=70), transforms.Resize(height=16, width=8)]
    )
    with gr.DataLoader(ImageDataset(store, chain), batch_sampler=[order], arrays="numpy") as loader:
        (batch,) = loader
    copies = pickle.loads(pickle.dumps(store)), named_images(store.paths)
    for image, index in zip(batch, order, strict=True):
        assert np.array_equal(image, chain(expected[index]))
        for each in (store, *copies):
            assert np.array_equal(each.read(index), expected[index])


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 0), (3, 0), (7, 2), (64, 0)])
def test_in_order_each_frame_is_decoded_once(tmp_path, monkeypatch, batch_size, workers):
    test = transforms.reid_test(height=32, width=16)
    train = gr.open_reid(write_sequence(tmp_path, walking(6)), transform=test, test_fraction=0)
    opened = []
    for name in ("read", "refs"):
        original = getattr(ImageFiles, name)

        def counting(self, which, original=original):
            opened.extend(np.ravel(which).tolist())
            return original(self, which)

        monkeypatch.setattr(ImageFiles, name, counting)
    options = {"num_workers": workers, "thread_pool": True, "arrays": "numpy"}
    with gr.DataLoader(train, batch_size, **options) as loader:
        assert sum(len(batch[0]) for batch in loader) == 24
    assert sorted(opened) == list(range(6))


def test_crops_join_with_files_and_keep_the_batch_path(tmp_path):
    boxes = gr.open_reid(write_sequence(tmp_path / "a", walking(3)), test_fraction=0)
    files = gr.open_reid(
        gr.make_synthetic_market(tmp_path / "b", train_identities=2, test_identities=1)
    )
    joined = gr.join_reid([files, boxes.take(9)])
    expected = [*(sample.image for sample in files), *(boxes[index].image for index in range(9))]
    order = np.random.default_rng(0).permutation(len(joined))
    assert joined.num_classes == 6
    seen = 0
    for chunk in bulk.chunks(joined.images, order):
        for run in chunk.patches():
            for place, index in enumerate(order[chunk.rows][run.rows]):
                assert np.array_equal(run.image(place), expected[index])
                seen += 1
    assert seen == len(expected)


def test_a_frame_of_another_size_is_refused(tmp_path):
    train = gr.open_reid(write_sequence(tmp_path, walking(2)), test_fraction=0)
    Image.new("RGB", (320, 192)).save(tmp_path / "img1/000002.jpg")
    with pytest.raises(gr.DataError, match=r"000002\.jpg: the boxes are for 160 x 96 pixels"):
        train[5]
