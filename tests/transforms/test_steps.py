import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid import DataError, DetectionSample
from gluon_reid import transforms as T
from gluon_reid.backend import to_batch_array
from tests.images.helpers import picture

GEOMETRIC = [
    T.Resize(height=90, width=50),
    T.Resize(width=120),
    T.ResizeShort(short=80, max_size=100),
    T.Letterbox(height=100, width=75, fill=0),
    T.RandomFlip(),
    T.PadCrop(9),
    T.RandomCrop(height=50, width=70),
    T.CenterCrop(height=71, width=51),
    T.RandomVerticalFlip(),
    T.RandomResizedCrop(height=50, width=70, area=(0.8, 1)),
    T.RandomAffine(0, 0.1, (0.8, 1.2)),
]


def white_box():
    image = np.zeros((60, 80, 3), np.uint8)
    image[20:45, 25:45] = 255
    return DetectionSample(image, np.float32([[25, 20, 45, 45]]), np.array([7]), np.array([True]))


@pytest.mark.parametrize("step", GEOMETRIC, ids=repr)
@given(st.integers(0, 1000))
def test_boxes_follow_their_pixels_and_map_back(step, seed):
    sample, chain = white_box(), T.Compose(T.RandomFlip(), step)
    moved = chain(sample, seed)
    rows, columns = np.nonzero(moved.image[..., 0] > 127)
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert moved.boxes.dtype == np.float32
    assert np.abs(moved.boxes - seen).max() <= 0.75
    restored = chain.restore_boxes(moved.boxes, height=60, width=80, rng=seed)
    assert np.allclose(restored, sample.boxes, atol=1e-3)
    assert all(map(np.array_equal, sample, white_box()))


def test_a_crop_drops_labels_and_flags_with_their_boxes():
    boxes = np.float32([[x, 0, x + 10, 10] for x in range(0, 80, 10)])
    sample = DetectionSample(picture(10, 80), boxes, np.arange(8), np.arange(8) % 2 == 1)
    chain = T.Compose(T.RandomCrop(height=10, width=25, min_visible=0.5))
    for seed in range(20):
        cropped = chain(sample, seed)
        restored = chain.restore_boxes(cropped.boxes, height=10, width=80, rng=seed)
        assert 2 <= len(cropped.boxes) <= 3
        assert (cropped.boxes[:, 2] - cropped.boxes[:, 0] >= 5).all()
        assert np.array_equal(restored[:, 0] // 10, cropped.labels)
        assert np.array_equal(cropped.ignore, cropped.labels % 2 == 1)


@pytest.mark.parametrize("step", [*GEOMETRIC, T.detection_train(height=32, width=32)], ids=repr)
def test_an_image_without_boxes_goes_through(step):
    sample = DetectionSample(picture(), np.zeros((0, 4), "f4"), np.zeros(0, int), np.zeros(0, bool))
    assert step(sample).boxes.shape == (0, 4)


@pytest.mark.parametrize("step", [*GEOMETRIC, T.RandomAffine(30, shear=9, fill=50)], ids=repr)
def test_geometry_moves_floats_and_single_planes_as_it_moves_bytes(step):
    image, chain = picture(60, 80), T.Compose(step)
    expected, floats = chain(image, 3), image.astype(np.float32)
    for found, wanted in (
        (chain(floats, 3), expected),
        (chain(floats.transpose(2, 0, 1), 3), expected.transpose(2, 0, 1)),
        (chain(floats[..., 0], 3), expected[..., 0]),
    ):
        assert found.dtype == np.float32 and np.abs(found - wanted).max() <= 0.51
    assert np.array_equal(chain(image[..., :1], 3), expected[..., :1])


def test_a_quarter_turn_is_clockwise_and_exact():
    sample = {"image": picture(8, 6), "boxes": [[0, 0, 2, 1]]}
    turned = T.RandomAffine((90, 90), height=6, width=8)(sample)
    assert np.array_equal(turned["image"], np.rot90(sample["image"], -1))
    assert np.allclose(turned["boxes"], [[7, 0, 8, 2]], atol=1e-5)


def test_a_resized_crop_keeps_to_its_bounds_or_takes_the_middle():
    step = T.RandomResizedCrop(height=8, width=8, area=(0.2, 0.5))
    windows = [step.move_for((300, 400), T.RandomSource(seed)).window for seed in range(200)]
    corners, sizes = np.swapaxes(windows, 0, 1)
    shares, aspects = sizes.prod(axis=1) / 120_000, sizes[:, 1] / sizes[:, 0]
    assert 0.195 < shares.min() < 0.22 and 0.48 < shares.max() < 0.505
    assert 0.74 < aspects.min() < 0.78 and 1.29 < aspects.max() < 1.35
    assert (corners >= 0).all() and (corners + sizes <= (300, 400)).all()
    assert step.move_for((30, 1000), T.RandomSource(0)).window == ((0, 480), (30, 40))


def test_an_iou_crop_overlaps_a_box_as_much_as_asked():
    step, sizes = T.RandomIoUCrop(sampler_options=[0.5]), set()
    for seed in range(20):
        cropped = step(white_box(), seed)
        seen, whole = (cropped.image[..., 0] > 0).sum(), cropped.image[..., 0].size
        assert seen / (whole + 500 - seen) >= 0.5
        assert np.prod(cropped.boxes[0, 2:] - cropped.boxes[0, :2]) == seen
        sizes.add(cropped.image.shape)
    assert len(sizes) > 10


def test_one_channel_for_text():
    image = picture()
    grey = T.Compose(T.Grayscale(), T.Normalize(0.5, 0.5))(image)
    assert (grey.shape, T.Grayscale()(image).shape) == (
        (1, *image.shape[:2]),
        (*image.shape[:2], 1),
    )
    assert np.allclose(grey[0], image @ [0.299, 0.587, 0.114] / 127.5 - 1, atol=1e-5)


def test_shrinking_is_antialiased():
    stripes = np.zeros((90, 90, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(T.Resize(height=10, width=10)(stripes)[:, 1:-1] - 127.5).max() < 3


def test_the_draws_have_the_stated_ranges():
    white = np.full((40, 20, 3), 255, np.uint8)
    erased = np.array([(T.RandomErasing()(white, seed) != 255).mean() for seed in range(400)])
    assert 0.42 < (erased > 0).mean() < 0.58
    assert 0.01 < erased[erased > 0].min() < 0.04 and 0.33 < erased.max() < 0.43
    corners = {T.PadCrop(2).move_for((9, 9), T.RandomSource(seed)).corner for seed in range(400)}
    assert corners == {(y, x) for y in range(-2, 3) for x in range(-2, 3)}
    flips = [T.RandomFlip(0.25).move_for((9, 9), T.RandomSource(s)).mirrored for s in range(400)]
    assert 0.18 < np.mean(flips) < 0.32


def test_each_kind_of_jitter_changes_only_its_own_property():
    image = picture() // 4 + 96
    luma = image @ [0.299, 0.587, 0.114]
    assert np.array_equal(T.ColorJitter()(image), image)
    for step in (T.ColorJitter(saturation=0.9), T.ColorJitter(hue=0.3)):
        assert not np.array_equal(step(image, 3), image)
        assert np.abs(step(image, 3) @ [0.299, 0.587, 0.114] - luma).max() < 0.6
    contrasted = T.ColorJitter(contrast=0.9)(image, 3) @ [0.299, 0.587, 0.114]
    assert abs(contrasted.mean() - luma.mean()) < 0.5 < abs(contrasted.std() - luma.std())
    factors = [T.ColorJitter(0.2)(image, seed).mean() / image.mean() for seed in range(100)]
    assert 0.79 < min(factors) < 0.83 and 1.17 < max(factors) < 1.21


def test_a_seed_repeats_and_no_seed_does_not():
    chain, image = T.reid_train(height=32, width=16, jitter=0.2), picture()
    states = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    assert np.array_equal(
        chain(image, 1), pickle.loads(pickle.dumps(chain))(to_batch_array(image), 1)
    )
    assert not np.array_equal(chain(image, 1), chain(image, 2))
    assert not np.array_equal(chain(image), chain(image))
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )


def test_users_functions_get_a_repeatable_generator_each():
    draw = T.OnImage(lambda drawn, rng: [*drawn, rng.random()], random=True)
    first, second = T.Compose(draw, draw)([], 5)
    assert first != second
    assert T.Compose(draw, draw)([], 5) == [first, second]


@pytest.mark.parametrize(
    ("steps", "remedy"),
    [
        ([T.OnImage(lambda image: image[:30])], "left its boxes behind"),
        ([np.fliplr], r"write transforms.OnImage\(fliplr\) if it moves no"),
        ([T.OnImage(lambda sample: sample.boxes)], "wrap it in transforms.OnSample"),
        ([T.OnImage(lambda image: None)], "must return the new image"),
        ([T.Normalize(), T.RandomErasing()], "put Normalize last"),
    ],
)
def test_mistakes_in_a_chain_name_the_remedy(steps, remedy):
    with pytest.raises(DataError, match=remedy):
        T.Compose(steps)(white_box())


def test_boxes_are_not_mapped_back_through_unknown_moves():
    for chain in (T.detection_train(), T.Compose(T.OnSample(lambda sample: sample))):
        with pytest.raises(DataError, match=r"random|cannot be undone"):
            chain.restore_boxes([[0, 0, 1, 1]], height=9, width=9)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.Resize(),
        lambda: T.Resize(height=0),
        lambda: T.Letterbox(height=8, width=8.5),
        lambda: T.RandomFlip(50),
        lambda: T.PadCrop(fill=-1),
        lambda: T.PadCrop(10**19),
        lambda: T.Resize(height=1 << 32, width=1 << 32),
        lambda: T.Mosaic(height=1 << 32, width=1),
        lambda: T.RandomErasing(area=(0.5, 0.1)),
        lambda: T.Normalize(mean=(123, 116, 103)),
        lambda: T.Compose(T.RandomFlip),
        lambda: T.Compose("flip"),
        lambda: T.Compose(fields="boxes"),
        lambda: T.Compose(fields=("boxes", "labels")),
        lambda: T.RandomFlip(pairs=(1, 2)),
        lambda: T.RandomFlip(pairs=((1, 2), (2, 3))),
        lambda: T.RandomAffine(scale=0.5),
        lambda: T.RandomAffine(translate=20),
        lambda: T.RandomAffine(height=8),
        lambda: T.RandomResizedCrop(height=8, width=8, area=(1, 0.1)),
        lambda: T.RandomBlur(4),
        lambda: T.Pad((1, 2)),
        lambda: T.RandomChoice([]),
        lambda: T.RandomChoice([T.RandomFlip()], p=[1, 2]),
        lambda: T.RandomApply(T.MixUp(num_classes=3)),
        lambda: T.RandAugment(magnitude=31),
        lambda: T.AutoAugment("coco"),
        lambda: T.RandomSize(T.RandomFlip(), [8]),
        lambda: T.RandomSize(T.Resize(height=8), []),
    ],
)
def test_bad_arguments_are_refused_at_once(make):
    with pytest.raises(DataError):
        make()


def test_choices_come_as_often_as_stated():
    marks = [T.OnImage(lambda _, mark=mark: mark) for mark in range(3)]
    chosen = [T.Compose(T.RandomChoice(marks, [1, 0, 3]))(9, seed) for seed in range(400)]
    assert np.abs(np.bincount(chosen) - [100, 0, 300]).max() < 30 and 1 not in chosen
    assert 50 < sum(T.RandomApply(marks[1], 0.2)(0, seed) for seed in range(400)) < 110
    size = T.Resize(height=4, width=6)
    assert T.Compose(size, T.RandomApply(T.RandomFlip())).output_size == (4, 6)
    assert T.Compose(size, T.RandomApply(T.Pad(1))).output_size is None


def test_a_wrong_call_shows_the_right_one():
    for name in T.__all__:
        if callable(made := getattr(T, name)) and made is not T.Transform:
            with pytest.raises(TypeError, match=rf"no argument 'heigth'(.|\n)*{name}\("):
                made(heigth=8)
    with pytest.raises(TypeError, match=r"Resize\(.*height.*width"):
        T.Resize((256, 128))
