"""Packs of the package's own datasets stand in for their sources."""

import os
import pickle
import shutil

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import DataError, PackedDataset, pack, transforms
from gluon_reid.core.columns import Ragged
from gluon_reid.core.seeding import seeded_keys
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.datasets.reid import ReidDataset
from tests.helpers import both_loaders
from tests.packing.sets import (
    TYPED_SETS,
    assert_same,
    batches,
    detection_set,
    encode,
    every,
    image_files,
    pixels,
    reid_set,
)

pytestmark = pytest.mark.usefixtures("small_chunks")

AUGMENT = transforms.reid_train(height=16, width=8, padding=2)


def as_list(column):
    return [row.tolist() for row in column] if isinstance(column, Ragged | np.ndarray) else column


@pytest.mark.parametrize("images", ["encoded", "decoded"])
@pytest.mark.parametrize("kind", TYPED_SETS)
def test_samples_columns_and_classes_come_back(tmp_path, target, kind, images):
    source = TYPED_SETS[kind](tmp_path / "images")
    expected = every(source)
    pack(source, target, images=images, num_workers=2)
    shutil.rmtree(tmp_path / "images")
    packed = PackedDataset(target)
    assert (packed.kind, packed.columns) == (kind, source.columns)
    assert_same(every(packed), expected)
    for name in set(source.columns) - {"images"}:
        assert as_list(getattr(packed, name)) == as_list(getattr(source, name))
    for name in ("classes", "alphabet", "num_classes", "split", "has_cameras"):
        assert getattr(packed, name, None) == getattr(source, name, None)
    assert repr(packed.batchify()) == repr(source.batchify())


def test_original_bytes_are_kept_by_default(tmp_path, target):
    source = reid_set(tmp_path / "images")
    packed = PackedDataset(pack(source, target))
    assert packed.images.encoded(5) == (tmp_path / "images" / "5é.jpeg").read_bytes()


@pytest.mark.parametrize("images", ["encoded", "decoded"])
@pytest.mark.parametrize(
    ("make", "transform"),
    [(reid_set, AUGMENT), (detection_set, transforms.detection_train(height=16, width=16))],
)
def test_the_fast_path_gives_the_source_s_batches(tmp_path, target, make, transform, images):
    source = make(tmp_path / "images", transform)
    packed = PackedDataset(pack(make(tmp_path / "images"), target, images=images), transform)
    keys = seeded_keys([2, 0, 1, 2], stream=3)
    assert np.shares_memory(packed.images.refs(np.arange(3)).data, packed._pack.file.data)
    found, expected = ([fused_fetch(each, each.batchify())(keys)] for each in (packed, source))
    assert_same(batches(found), batches(expected))


@pytest.mark.parametrize("options", [{"thread_pool": True}, {"thread_pool": False}])
@both_loaders
def test_samplers_and_loaders_take_it_as_the_folder(tmp_path, target, loader_type, options):
    def epoch(dataset, **more):
        sampler = gr.IdentitySampler(dataset.pids, identities=2, instances=2, seed=1)
        batchify_fn = dataset.batchify()
        return batches(loader_type(dataset, batch_sampler=sampler, batchify_fn=batchify_fn, **more))

    packed = PackedDataset(pack(reid_set(tmp_path / "images"), target), AUGMENT)
    expected = epoch(reid_set(tmp_path / "images", AUGMENT))
    assert_same(epoch(packed, num_workers=2, **options), expected)


def test_resizing_moves_the_boxes(tmp_path, target):
    packed = PackedDataset(pack(detection_set(tmp_path / "images"), target, height=20, width=10))
    assert packed.sizes.tolist() == [[20, 10]] * 3
    assert packed[0].image.shape == (20, 10, 3)
    assert packed[0].boxes.tolist() == [[0.5, 4, 5.25, 16], [0, 0, 10, 20]]
    assert packed[1].boxes.shape == (0, 4)


def test_resizing_moves_the_boxes_of_a_dict(target):
    sample = {"image": pixels(0, 8, 6), "boxes": np.float32([[1, 2, 3, 4]]), "name": "a"}
    found = PackedDataset(pack([sample], target, height=16))[0]
    assert (found["boxes"].tolist(), found["name"]) == ([[2, 4, 6, 8]], "a")


@pytest.mark.parametrize("ignore", [255, -1])
def test_a_segmentation_set_comes_back(tmp_path, target, ignore):
    image_files(tmp_path / "images", [(8, 6), (4, 4)])
    (tmp_path / "masks").mkdir()
    for index, size in enumerate([(8, 6), (4, 4)]):
        mask = np.uint8([0, 3, 255])[pixels(index, *size)[..., 0] % 3]
        (tmp_path / f"masks/{index}é.png").write_bytes(encode(mask))
    folders = tmp_path / "images", tmp_path / "masks"
    source = gr.SegmentationFolders(*folders, ignore=ignore)
    packed = PackedDataset(pack(source, target))
    assert_same(every(packed), every(source))
    assert repr(packed.batchify()) == repr(source.batchify())
    assert os.fsencode(tmp_path.name) not in target.read_bytes()
    larger = gr.SegmentationFolders(*folders, transforms.Resize(height=16), ignore)
    found = PackedDataset(pack(source, target.with_stem("large"), height=16))[0].mask
    assert found.shape == (16, 12) and np.array_equal(found, larger[0].mask)


def test_a_view_keeps_the_labels_of_the_whole(tmp_path, target):
    packed = PackedDataset(pack(reid_set(tmp_path / "images").sample([4, 0]), target))
    assert (packed.kind, packed.num_classes) == ("reid", 4)
    assert (packed.pids.tolist(), packed.labels.tolist()) == ([16777217, 70], [3, 2])
    assert packed.take(1).paths == [str(tmp_path / "images" / "4é.jpeg")]


def test_an_empty_typed_set_and_one_without_cameras(tmp_path, target):
    source = ReidDataset(image_files(tmp_path / "images", [(4, 4)]), [3], None, split="query")
    packed = PackedDataset(pack(source, target))
    assert (packed.has_cameras, packed[0][1:]) == (False, (3, -1))
    packed = PackedDataset(pack(source.take(0), target.with_stem("empty")))
    assert (packed.kind, len(packed), packed.pids.tolist()) == ("reid", 0, [])


def test_a_transformed_set_stores_its_finished_samples_and_its_columns(tmp_path, target):
    source = reid_set(tmp_path / "images", transforms.reid_test(height=8, width=4))
    packed = PackedDataset(pack(source, target))
    assert_same(every(packed), every(source))
    assert (packed.kind, packed.paths) == ("plain", source.paths)
    assert packed.sample([2]).pids.tolist() == [5]


def test_a_pack_of_a_pack_is_the_same_file(tmp_path, target):
    pack(detection_set(tmp_path / "images"), target)
    again = pack(PackedDataset(target), target.with_stem("again"), num_workers=2)
    assert again.read_bytes() == target.read_bytes()


def test_an_image_folder_stays_bare_images(tmp_path, target):
    image_files(tmp_path / "images", [(4, 9), (7, 3)])
    source = gr.ImageFolder(tmp_path / "images")
    packed = PackedDataset(pack(source, target))
    assert_same(every(packed), every(source))
    assert (packed.paths, packed.fields) == (source.paths, {"value": gr.Field(bytes)})


@pytest.mark.posix
def test_names_that_are_not_utf_8_are_kept(tmp_path, target):
    source = reid_set(tmp_path / os.fsdecode(b"caf\xe9"))
    source.identity_names = {70: os.fsdecode(b"Jos\xe9")}
    packed = PackedDataset(pack(source, target))
    assert (packed.paths, packed.identity_names) == (source.paths, source.identity_names)


def test_a_corrupt_image_is_found_while_packing(tmp_path, target):
    source = reid_set(tmp_path / "images")
    broken = tmp_path / "images" / "6é.jpeg"
    broken.write_bytes(broken.read_bytes()[:-40])
    with pytest.raises(DataError, match=r"6é\.jpeg"):
        pack(source, target, num_workers=2)
    assert list(target.parent.iterdir()) == []


@pytest.mark.posix
def test_it_pickles_as_a_path_and_notices_another_file_there(tmp_path, target):
    source = reid_set(tmp_path / "images")
    packed = PackedDataset(pack(source.sample([0, 4] * 300), target), AUGMENT)
    assert len(packed.paths) == 600
    pickled, key = pickle.dumps(packed), seeded_keys([1], stream=0)[0]
    assert len(pickled) < 2500
    assert_same(pickle.loads(pickled)[key], packed[key])
    pack(source.sample([4, 0] * 300), target)
    assert packed[0].label == 2  # the open map still shows the earlier file
    with pytest.raises(DataError, match="changed after it was opened"):
        pickle.loads(pickled)


def test_open_reid_finds_each_split_and_refuses_the_wrong_pack(tmp_path, target):
    folder = target.parent
    pack(reid_set(tmp_path / "images", split="gallery"), folder / "gallery.arrow")
    assert gr.open_reid(folder, "test")[0].label == 70
    with pytest.raises(DataError, match=r"expected train\.arrow"):
        gr.open_reid(folder)
    shutil.copy(folder / "gallery.arrow", folder / "train.arrow")
    with pytest.raises(DataError, match="packed from 'gallery'"):
        gr.open_reid(folder)
    pack([1], folder / "train.arrow")
    with pytest.raises(DataError, match="expected a re-ID pack"):
        gr.open_reid(folder)


@pytest.mark.realdata
@pytest.mark.parametrize("images", ["encoded", "decoded"])
def test_packed_market_gives_the_batches_of_its_folder(market_root, target, monkeypatch, images):
    monkeypatch.undo()  # chunks of their real size
    count = 3000  # enough to fill more than one chunk with pixels
    pack(gr.Market1501(market_root).take(count), target, images=images, num_workers=2)
    transform = transforms.reid_train(height=128, width=64)
    loaders = [
        gr.DataLoader(each, batch_sampler=gr.IdentitySampler(each.pids, 16, 4), num_workers=1)
        for each in (
            PackedDataset(target, transform),
            gr.Market1501(market_root, "train", transform).take(count),
        )
    ]
    assert len(loaders[0]) > 30
    for found, expected in zip(*loaders, strict=True):
        assert all(map(np.array_equal, *batches([found, expected])))
    target.unlink()
