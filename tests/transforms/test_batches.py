"""Chains in datasets: the batch path, reduced decoding, and the steps that need a dataset."""

import random

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import transforms as T
from gluon_reid.backend import map_arrays, to_numpy
from gluon_reid.core.columns import Ragged, Strings
from gluon_reid.core.seeding import seeded_keys, tied
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.datasets.steps import is_random
from gluon_reid.images import ImageFiles
from tests.transforms.plain import texture

SIZES = [(40, 30), (333, 250), (41, 57), (250, 401), (64, 64), (30, 90)]
KEYS = seeded_keys([5, 1, 0, 3, 3, 2, 4, 1, 0, 2, 5], 7)
SIZE = {"height": 24, "width": 32}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """JPEGs small and large, one of them turned by its EXIF tag, and a PNG."""
    folder = tmp_path_factory.mktemp("images")
    paths = [str(folder / f"{n}.{'png' if n == 4 else 'jpg'}") for n in range(len(SIZES))]
    for number, (path, (height, width)) in enumerate(zip(paths, SIZES, strict=True)):
        image, exif = Image.fromarray(texture(20, 20, number)).resize((width, height)), Image.Exif()
        if number == 3:
            image, exif[0x0112] = image.transpose(Image.ROTATE_270), 8
        image.save(path, exif=exif, quality=95)
    return ImageFiles(Strings(paths))


def detection(images, transform=None):
    boxes = [np.float32([[w / 4, h / 4, w / 2, h / 2], [0, 0, w, h]]) for h, w in SIZES]
    columns = boxes, [np.full(2, n) for n in range(6)], [np.zeros(2, bool)] * 6
    ragged = [Ragged(np.concatenate(column), range(0, 14, 2)) for column in columns]
    return DetectionDataset(images, *ragged, SIZES, "abcdef", transform)


def reid(images, transform=None):
    return ReidDataset(images, range(6), None, transform=transform)


def same(first, second):
    first, second = (map_arrays(to_numpy, batch) for batch in (first, second))
    pairs = list(zip(first, second, strict=True))
    return all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)


@T.OnImage
def dimmed(image):
    return image / 2 if image.dtype == np.float32 else image // 2


CHAINS = {
    "strong re-ID": T.reid_train(**SIZE, padding=2, strong=True, auto_augment=1, blur=0.5),
    "classification": T.classification_train(**SIZE),
    "centre": T.classification_test(**SIZE, normalize=False),
    "ragged": T.Compose(T.ResizeShort(short=20), T.RandomFlip(), T.Normalize()),
    "ragged bytes": T.Compose(T.ResizeShort(short=20), T.ColorJitter(0.2, 0.2)),
    "grey": T.Compose(T.Resize(height=16), T.Grayscale(), T.PadCrop(2), T.Normalize()),
    "user first": T.Compose(dimmed, T.detection_train(**SIZE)),
    "user between": T.Compose(T.Resize(height=20), T.Grayscale(), dimmed, T.RandomFlip()),
    "user last": T.Compose(T.detection_train(**SIZE), dimmed),
    "float moves": T.Compose(T.detection_test(**SIZE), T.RandomAffine(10), T.RandomFlip()),
    "overlap": T.Compose(T.RandomFlip(), T.RandomIoUCrop(), T.reid_test(**SIZE)),
    "strong detection": T.detection_train(**SIZE, strong=True),
    "mixed": T.Compose(dimmed, T.Mosaic(**SIZE, p=0.5), T.MixUp(p=0.5), T.PadCrop(9)),
    "choices": T.Compose(
        T.Letterbox(**SIZE),
        T.RandomApply([T.ColorJitter(0.4), dimmed]),
        T.RandomChoice([T.MixUp(), T.RandomFlip(), T.TrivialAugmentWide()]),
    ),
    "sizes": T.Compose(T.RandomSize(T.Letterbox(**SIZE), [16, (8, 24)]), T.Normalize()),
}


@pytest.mark.parametrize("name", CHAINS)
def test_the_batch_holds_each_keys_sample(images, name):
    chain = CHAINS[name]
    views = [
        detection(images, chain),
        detection(images).transform_first(chain),
        detection(images, T.RandomFlip()).sample(range(5, -1, -1)).transform_first(chain),
    ]
    for dataset in views:
        for function, keys in ((dataset.batchify(), KEYS), (dataset.batchify(16), tied(KEYS))):
            assert same(fused_fetch(dataset, function)(keys), function([dataset[k] for k in keys]))


def test_a_function_from_transform_first_takes_the_batch_path(images):
    dataset = reid(images, T.reid_train(**SIZE)).transform_first(lambda image: image * 2)
    function = dataset.batchify()
    assert same(fused_fetch(dataset, function)(KEYS), function([dataset[key] for key in KEYS]))


def test_a_subclass_that_applies_the_transform_its_own_way_is_not_bypassed(images):
    class Relabelled(ReidDataset):
        def apply_transform(self, sample, key):
            return super().apply_transform(sample, key)._replace(label=9)

    dataset = Relabelled(images, range(6), None, transform=T.reid_test(**SIZE))
    (batch,) = gr.DataLoader(dataset, 6, arrays="numpy")
    assert dataset[0].label == 9 and batch.label.tolist() == [9] * 6


def test_steps_that_draw_globally_keep_their_turns(images):
    def shift(image):
        return image // 2 + np.uint8(np.random.randint(100))

    dataset = reid(images, T.Compose(shift, T.Resize(**SIZE), shift))
    np.random.seed(0)
    fused = fused_fetch(dataset, dataset.batchify())(KEYS)
    np.random.seed(0)
    assert same(fused, dataset.batchify()([dataset[key] for key in KEYS]))


@pytest.mark.parametrize(
    "step",
    [T.Resize(height=15, width=11), T.RandomResizedCrop(height=12, width=12), T.Letterbox(**SIZE)],
    ids=repr,
)
def test_reduced_decoding_is_close_and_can_be_turned_off(images, step):
    chain = T.Compose(T.RandomFlip(), step, T.PadCrop(5), T.ColorJitter(0, 0.3))
    quick, full = reid(images, chain), reid(images, T.Compose(chain, reduced_decoding=False))
    for key in seeded_keys([1, 3] * 5, 0):
        expected = chain(images.read(key), key)
        assert np.array_equal(full[key].image, expected)
        assert 0 < np.abs(quick[key].image.astype(int) - expected).mean() < 2.5


class Squares(gr.Dataset):
    """Each image is one grey level, which tells its label, with a box and masks around it all."""

    def __len__(self):
        return 8

    def load(self, index):
        height, width = 10 + index, 20 - index
        return {
            "image": np.full((height, width, 3), 10 * index + 10, np.uint8),
            "boxes": np.float32([[0, 0, width, height]]),
            "labels": np.array([index]),
            "masks": np.ones((1, height, width), np.uint8),
            "mask": np.full((height, width), index + 1),
            "name": str(index),
        }


def test_a_mosaics_boxes_and_masks_lie_on_their_tiles():
    dataset = Squares(T.Mosaic(height=16, width=20, fill=0))
    for key in seeded_keys(range(8), 1):
        sample = dataset[key]
        assert (sample["labels"][0], sample["name"], len(sample["boxes"])) == (
            key,
            str(int(key)),
            4,
        )
        painted = np.zeros((32, 40), int)
        for box, label, mask in zip(
            sample["boxes"], sample["labels"], sample["masks"], strict=True
        ):
            left, top, right, bottom = box.round().astype(int)
            painted[top:bottom, left:right] += 10 * label + 10
            assert mask.sum() == mask[top:bottom, left:right].size > 0
        assert np.array_equal(sample["image"][..., 1], painted)
        assert np.array_equal(sample["mask"] * 10, painted)


def test_a_warp_takes_from_a_mosaic_what_it_would_from_the_whole(images):
    mosaic, warp = T.Mosaic(height=200, width=200), T.RandomAffine(9, 0.4, height=50, width=60)
    parts, whole = detection(images, T.Compose(mosaic, warp)), detection(images, mosaic)
    for key in KEYS:
        expected = warp(whole[key], T.RandomSource(key.seed).child(1))
        assert np.abs(parts[key].image.astype(int) - expected.image).max() <= 1
        assert np.array_equal(parts[key].boxes, expected.boxes)


@pytest.mark.parametrize(
    "view",
    [
        lambda step: Squares(step).sample([6, 1, 3]),
        lambda step: Squares(step).sample([6, 0, 1, 3]).sample([0, 2, 3]),
        lambda step: Squares().transform_first(step).sample([6, 1, 3]),
        lambda step: Squares(step).transform_first(T.RandomFlip()).sample([6, 1, 3]),
    ],
)
def test_a_view_mixes_in_only_its_own_samples(view):
    dataset = view(T.Mosaic(height=16, width=16))
    found = [dataset[key]["labels"] for key in seeded_keys([0] * 10, 1)]
    assert set(np.concatenate(found)) == {1, 3, 6}


def test_mixup_blends_labels_as_it_blends_pixels():
    dataset = Levels(T.MixUp(num_classes=3, p=0.7))
    samples = [dataset[key] for key in seeded_keys([0, 1, 2] * 40, 0)]
    for image, shares in samples:
        assert shares.dtype == np.float32 and shares.sum() == pytest.approx(1)
        assert np.abs(image - shares @ [0, 100, 200]).max() <= 0.501
    assert 0.35 < np.mean([shares.max() < 0.999 for _, shares in samples]) < 0.6


@pytest.mark.parametrize(
    ("chain", "remedy"),
    [
        (T.Mosaic(**SIZE), "use MixUp"),
        (T.Compose(T.Resize(**SIZE), T.MixUp()), "pass num_classes="),
        (T.MixUp(num_classes=6), "put it after a step such as Resize"),
        (T.Compose(T.reid_test(), T.MixUp(num_classes=6)), "before Normalize"),
        (T.RandomIoUCrop(), "field named boxes"),
    ],
)
def test_mistakes_name_the_file_and_the_remedy(images, chain, remedy):
    with pytest.raises(gr.DataError, match=rf"\d\.jpg: .*{remedy}"):
        [reid(images, chain)[key] for key in KEYS]


def test_mixing_needs_a_dataset():
    with pytest.raises(gr.DataError, match="dataset's transform="):
        T.detection_train(strong=True)(texture(9, 9))


def test_each_batch_has_one_size_in_any_loader(images):
    dataset = reid(images, T.Compose(T.RandomSize(T.Resize(**SIZE), [8, 12, 16]), T.Normalize()))
    ours = list(gr.DataLoader(dataset, batch_sampler=gr.IdentitySampler(range(6), 2, 1)))
    keys = T.TiedBatches(gr.IdentitySampler(range(6), 2, 1))
    for batch, own in zip(ours, keys, strict=True):
        assert same(batch, dataset.batchify()([dataset[key] for key in own]))
    loader = gr.DataLoader(dataset, 3, shuffle=True, seed=0)
    assert {batch.image.shape[2] for _ in range(10) for batch in loader} == {8, 12, 16}


def test_boxes_map_back_from_the_drawn_size(images):
    dataset = detection(images, CHAINS["sizes"])
    for key in KEYS:
        restored = dataset.restore_boxes(key, dataset[key].boxes)
        assert np.allclose(restored, dataset.boxes[key], atol=1e-3)


def test_a_step_may_reuse_its_memory_and_keep_what_it_is_given(images):
    kept, memory = [], np.empty((96, 128, 3), np.uint8)

    def inverted(image):
        kept.append((image, image.copy()))
        return np.invert(image, out=memory)

    dataset = reid(images, T.Compose(T.Resize(height=96, width=128), inverted, T.Normalize()))
    for keys in (KEYS, KEYS[::-1]):
        fused = fused_fetch(dataset, dataset.batchify())(keys)
        assert same(fused, dataset.batchify()([dataset[key] for key in keys]))
    assert all(np.array_equal(*pair) for pair in kept)


class Levels(gr.Dataset):
    def __len__(self):
        return 3

    def load(self, index):
        return np.full((12, 16, 3), 100 * index, np.uint8), index


def test_cutmix_mixes_labels_by_the_areas_shown():
    dataset = Levels(T.CutMix(num_classes=3))
    samples = [dataset[key] for key in seeded_keys([0, 1, 2] * 20, 0)]
    for image, shares in samples:
        assert np.allclose([(image == level).mean() for level in (0, 100, 200)], shares, atol=1e-6)
    assert sum(shares.max() < 1 for _, shares in samples) > 20
    assert fetches_alike(dataset, seeded_keys([0, 1, 2] * 3, 0))


def fetches_alike(dataset, keys):
    (batch,) = gr.DataLoader(dataset, batch_sampler=[keys], arrays="numpy")
    return same(batch, dataset.batchify()([dataset[key] for key in keys]))


class Noise:
    def __init__(self, generator):
        self.kept = {"generator": generator}

    def __call__(self, image):
        return image // 2 + np.uint8(100 * self.kept["generator"].random())


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng, random.Random])
def test_a_kept_generator_follows_the_samples_seed(make):
    keys = seeded_keys([0] * 8, 0)
    forwards, backwards = (
        [dataset[key][0].max() for key in order]
        for dataset, order in ((Levels(Noise(make(0))), keys), (Levels(Noise(make(1))), keys[::-1]))
    )
    assert forwards == backwards[::-1] and len(set(forwards)) > 4


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (None, False),
        (T.reid_test(**SIZE), False),
        (np.fliplr, False),
        (T.RandomFlip(0.001), True),
        (Noise(random.Random(0)), True),
        (lambda image: image[::-1] if random.random() < 0.001 else image, True),
        (lambda image: image + np.random.default_rng().integers(99), True),
    ],
)
def test_random_datasets_are_told_from_fixed_ones(transform, expected):
    assert is_random(Levels(transform)) is expected
