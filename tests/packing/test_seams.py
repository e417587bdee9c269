"""Packs together with views, re-ID options and `inspect`."""

import pickle

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.backend import to_numpy
from gluon_reid.cli.main import main
from gluon_reid.images.sources import LazyImage
from tests.images.helpers import encode, picture
from tests.packing.sets import assert_same, batches


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number in range(3):
        (folder / f"{number}.jpg").write_bytes(encode(picture(20 + number, 30)))
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.2 0.2")
    return folder


def test_a_packed_image_folder_batches_as_the_folder_does(photos, tmp_path):
    packed = gr.PackedDataset(gr.pack(gr.ImageFolder(photos), tmp_path / "all.arrow"))
    (batch,) = gr.DataLoader(packed, 3, batchify_fn=packed.batchify(8))
    assert batch.images.shape == (3, 24, 32, 3)
    assert to_numpy(batch.sizes).tolist() == [[20, 30], [21, 30], [22, 30]]


def test_inspect_draws_a_pack_whose_boxes_are_plain_fields(photos, tmp_path):
    path = gr.pack(gr.GluonCVView(gr.YoloDetection(photos)), tmp_path / "all.arrow")
    assert main(["inspect", str(path), "--sheet", str(tmp_path / "sheet.png")]) == 0
    assert (tmp_path / "sheet.png").is_file()


def test_a_users_ragged_column_is_kept(tmp_path):
    class Own(gr.Dataset):
        columns = ("boxes",)
        boxes = tuple(np.full((count, 4), count, "float32") for count in (2, 0, 1))

        def __len__(self):
            return 3

        def load(self, index):
            return index

    packed = gr.PackedDataset(gr.pack(Own(), tmp_path / "own.arrow"))
    assert [packed.boxes[i].tolist() for i in range(3)] == [rows.tolist() for rows in Own.boxes]


def test_a_lazy_image_keeps_its_file_s_bytes(photos, tmp_path):
    class Own(gr.Dataset):
        def __len__(self):
            return 3

        def load(self, index):
            return LazyImage(photos / f"{index}.jpg"), index

    packed = gr.PackedDataset(gr.pack(Own(), tmp_path / "own.arrow", images="encoded"))
    assert packed.images.encoded(1) == (photos / "1.jpg").read_bytes()


@pytest.mark.usefixtures("small_chunks")
def test_a_batch_of_plain_arrays_equals_its_samples(tmp_path):
    rows = [(np.full((2, 3), n, "float16"), n, n % 2 == 0, np.zeros((0, 2))) for n in range(7)]
    packed = gr.PackedDataset(gr.pack(rows, tmp_path / "rows.arrow"))
    options = {"batch_sampler": [[6, 0, 3], [1]], "arrays": "numpy"}
    assert_same(
        batches(gr.DataLoader(packed, **options)), batches(gr.DataLoader([*packed], **options))
    )


def test_packs_honour_or_refuse_each_reid_option(tmp_path):
    root = gr.make_synthetic_market(tmp_path / "set", train_identities=2, test_identities=2)
    packs = gr.pack(gr.Market1501(root), tmp_path / "packs/train.arrow").parent
    blind = pickle.loads(pickle.dumps(gr.open_reid(packs, ignore_cameras=True)))
    assert (blind.has_cameras, set(blind.cameras), blind[0].camera) == (False, {-1}, -1)
    assert gr.open_reid(packs).has_cameras
    with pytest.raises(gr.DataError, match="packs keep the test_fraction"):
        gr.open_reid(packs, test_fraction=0.5)
