"""Holds random chains to the same steps run one by one."""

import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gluon_reid import DetectionSample
from gluon_reid import transforms as T
from gluon_reid.core.declarations import suits_threads
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.pixels import ArrayImages
from gluon_reid.transforms.engine.placement import Placements
from gluon_reid.transforms.engine.resampled import Resampled
from gluon_reid.transforms.engine.step import Effect, Step
from gluon_reid.transforms.engine.tables import placement_table
from gluon_reid.transforms.kernels.colour_maps import MATRIX
from tests.transforms.plain import grey_levels, step_by_step, texture

SIDES = st.integers(1, 70)
SEEDS = st.integers(0, 2**63 - 1)


def moves(sides):
    size = {"height": sides, "width": sides}
    return st.one_of(
        st.builds(T.Resize, **size),
        st.builds(T.ResizeShort, short=sides, max_size=st.just(90)),
        st.builds(T.Letterbox, **size, fill=st.just((1, 90, 200))),
        st.builds(T.RandomResizedCrop, **size),
        st.builds(T.RandomCrop, **size, fill=st.just(7)),
        st.builds(T.CenterCrop, **size),
        st.just(T.Pad((1, 2, 3, 4), fill=(3, 80, 9))),
        st.sampled_from([T.RandomFlip(), T.RandomVerticalFlip(), T.PadCrop(6, fill=(250, 5, 70))]),
        st.just(T.RandomAffine(0, 0.3, (0.6, 1.4), fill=(9, 99, 199))),
        st.just(T.RandomAffine(20, 0.1, (0.8, 1.2), 5, fill=(9, 99, 199))),
    )


def unchanged(image):
    return image


KEEP_RANGE = [T.RandomErasing(0.8), T.RandomGrayscale(0.5), T.RandomBlur(), T.OnImage(unchanged)]
RECOLOURS = [T.ColorJitter(0.3, 0.3, 0.3, 0.05), T.ColorJitter(0.3), T.RandomHSV(0.1, 0.3, 0.3)]
STEPS = moves(SIDES) | st.sampled_from(KEEP_RANGE + RECOLOURS)
ROUNDING = (T.Resize, T.ResizeShort, T.Letterbox, T.RandomResizedCrop, T.RandomAffine)
ROUNDING += (T.RandomBlur, T.RandomGrayscale)
ENDS = st.sampled_from([[], [T.Normalize()], [T.ChannelsFirst()]])


def tolerance(chain):
    """In grey levels: one for each step that rounds, which a later colour step may double."""
    levels = 0.05
    for step in chain.steps:
        if step in RECOLOURS:
            levels = 2 * levels + 1.5
        elif isinstance(step, ROUNDING):
            levels += 1
    return levels


def difference(chain, image, seed):
    staged, plain = (
        chain(image, T.RandomSource(seed)),
        step_by_step(chain, image, T.RandomSource(seed)),
    )
    assert staged.shape == plain.shape
    if T.Normalize() in chain.steps:
        assert staged.dtype == np.float32
        return grey_levels(staged, plain)
    assert staged.dtype == np.uint8
    return np.abs(staged.astype(int) - plain).max()


@settings(max_examples=300)
@given(st.lists(moves(SIDES) | st.sampled_from(KEEP_RANGE), max_size=5), ENDS, SIDES, SIDES, SEEDS)
def test_any_chain_of_moves_matches_the_plain_steps(steps, end, rows, columns, seed):
    noise = np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), np.uint8)
    chain = T.Compose(steps, end)
    assert difference(chain, noise, seed) <= tolerance(chain)


@settings(max_examples=200)
@given(
    st.lists(moves(st.integers(24, 60)) | st.sampled_from(KEEP_RANGE), max_size=4),
    st.lists(st.sampled_from(RECOLOURS), min_size=1, max_size=2),
    ENDS,
    st.randoms(),
    SEEDS,
)
def test_colour_anywhere_in_a_chain_matches_the_plain_steps(steps, colours, end, order, seed):
    chain = T.Compose(order.sample(steps + colours, len(steps + colours)), end)
    assert difference(chain, texture(64, 48, seed), seed) <= tolerance(chain)


@pytest.mark.parametrize(
    "step", [*RECOLOURS, T.RandomHSV(1, 1, 1), T.RandomBlur(9, 3, 1)], ids=repr
)
@given(SIDES, SEEDS)
def test_a_step_alone_only_rounds_otherwise(step, columns, seed):
    noise = np.random.default_rng(seed).integers(0, 6, (5, columns, 3), np.uint8) * 51
    assert difference(T.Compose(step), noise, seed) <= 1
    assert np.array_equal(
        step(noise, T.RandomSource(seed).child(0)), T.Compose(step)(noise, T.RandomSource(seed))
    )


@settings(max_examples=150)
@given(st.lists(moves(st.integers(40, 70)), max_size=3), SEEDS)
def test_boxes_masks_and_keypoints_stay_on_their_pixels(steps, seed):
    image = np.zeros((60, 80, 3), np.uint8)
    image[20:44, 26:50] = 255
    sample = {
        "image": image,
        "boxes": np.float32([[26, 20, 50, 44]]),
        "masks": image[None, ..., 0] // 255 * 7,
        "keypoints": np.float32([[[38, 32, 2], [5, 5, 1]]]),
    }
    moved = T.Compose(steps).for_dataset(SimpleNamespace(keypoint_pairs=[(0, 0)]))(sample, seed)
    white, size = moved["image"].min(axis=2), moved["image"].shape[:2]
    assert moved["masks"].shape == (len(moved["boxes"]), *size)
    assert set(np.unique(moved["masks"])) <= {0, 7}
    rows, columns = np.nonzero(white > 240)
    if not len(moved["boxes"]):
        assert not len(rows)
        return
    left, top, right, bottom = moved["boxes"][0]
    assert ((left <= columns + 1) & (columns <= right) & (top <= rows + 1) & (rows <= bottom)).all()
    assert moved["masks"][0][rows, columns].sum() >= 0.97 * 7 * len(rows)
    assert (white[moved["masks"][0] > 0] > 20).sum() >= 0.9 * np.count_nonzero(moved["masks"])
    for (x, y, seen), is_white in zip(moved["keypoints"][0], (True, False), strict=True):
        if seen and 2 < x < size[1] - 2 and 2 < y < size[0] - 2:
            assert (white[int(y), int(x)] > 100) == is_white


@settings(max_examples=100)
@given(
    st.lists(STEPS | st.just(T.RandAugment()), max_size=3),
    st.lists(
        st.sampled_from([(1, 1), (9, 2), (9, 40), (33, 40), (150, 7)]), min_size=1, max_size=5
    ),
    st.sampled_from([1, 13, 16, 24, 48]),
    ENDS,
    st.sampled_from([0, 0, 16]),
)
def test_a_streamed_group_equals_single_images_and_stays_in_bounds(steps, sizes, width, end, skew):
    chain, rng = (
        T.Compose(steps, T.RandomCrop(height=11, width=width), end),
        np.random.default_rng(0),
    )
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    expected = np.stack([chain(image, T.RandomSource(seed)) for seed, image in enumerate(images)])
    group = chain.run(Group(images, ArrayImages(images)), np.arange(len(images)))

    memory = np.full(expected.nbytes + 256, 171, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + skew
    out = memory[start : start + expected.nbytes].view(expected.dtype)
    targets = group.form.targets(np.arange(len(images)) * expected[0].size, group.images.sizes)
    Resampled.of(group.images).write(out, targets, group.form, past_cache=True)
    assert np.array_equal(out, expected.ravel())
    assert {*memory[:start], *memory[start + expected.nbytes :]} == {171}


@pytest.mark.parametrize("size", [(128, 64), (900, 333)])
def test_the_test_preset_matches_pillow_and_numpy_written_out(size):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    resized = np.array(Image.fromarray(image).resize((128, 256), Image.BILINEAR))
    expected = (resized / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert grey_levels(T.reid_test()(image), expected.transpose(2, 0, 1)) <= 1.05


@settings(max_examples=100)
@given(st.lists(STEPS, min_size=1, max_size=3), ENDS, SIDES, SIDES, SEEDS)
def test_a_grey_source_gives_what_three_equal_channels_do(steps, end, rows, columns, seed):
    grey = np.random.default_rng(seed).integers(0, 256, (rows, columns, 1), np.uint8)
    chain, seeds = T.Compose(steps, end), np.array([seed])
    narrow, wide = (
        chain.run(Group([None], ArrayImages([image])), seeds).finished()[0]
        for image in (grey, grey.repeat(3, axis=2))
    )
    assert np.array_equal(narrow, wide)


def test_the_classification_test_preset_cuts_where_torchvision_does():
    image = texture(150, 201)
    expected = np.array(Image.fromarray(image).resize((97, 73), Image.BILINEAR))[4:68, 16:80]
    found = T.classification_test(height=64, width=64, normalize=False)(image)
    assert np.abs(found.transpose(1, 2, 0).astype(int) - expected).max() <= 1


def checksum(chain):
    image = (np.arange(40 * 30 * 3) ** 2 % 251).astype(np.uint8).reshape(40, 30, 3)
    boxes = np.float32([[1, 2, 9, 8], [3.5, 4, 29, 33]])
    sample = DetectionSample(image, boxes, np.arange(2), np.zeros(2, bool))
    fields = (field for seed in range(12) for field in chain(sample, seed))
    return zlib.crc32(b"".join(field.tobytes() for field in fields))


RELEASED = [
    (T.reid_train(height=64, width=32), 3855819542),
    (T.reid_train(height=20, width=13, padding=3, jitter=0.3, normalize=False), 1683629823),
    (T.detection_train(height=50, width=50), 110844035),
    (T.Compose(T.RandomCrop(height=20, width=44), T.RandomErasing(), T.RandomFlip()), 3812014542),
]


@pytest.mark.parametrize(("chain", "expected"), RELEASED)
def test_released_chains_give_what_release_0_1_gave(chain, expected):
    assert checksum(chain) == expected


def test_explain_shows_the_stages():
    chain = T.Compose(T.reid_train(jitter=0.1, rotation=5).steps[:-1], unchanged, T.Normalize())
    assert chain.explain().splitlines()[1:6] == [
        "stage 1 (one pass): Resize, ColorJitter",
        "stage 2 (one warp): RandomAffine",
        "stage 3 (one pass): RandomFlip, PadCrop, RandomErasing",
        "stage 4 (Python, sample by sample): unchanged",
        "stage 5 (one pass): Normalize",
    ]
    assert "reduced" in chain.explain()
    assert "reduced" not in T.Compose(chain, reduced_decoding=False).explain()


def test_subclasses_of_our_steps_are_not_bypassed():
    class Black(T.RandomFlip):
        def apply_sample(self, sample, source):
            return sample * 0

    class Inverted(T.ColorJitter):
        def apply(self, image, source):
            return 255 - super().apply(image, source)

    class Down(T.PadCrop):
        def make_params(self, inputs):
            return Placements(placement_table(inputs.sizes, offset=(2, 0)))

    image, resize = np.full((4, 4, 3), 200, np.uint8), T.Resize(height=4, width=4)
    assert not T.Compose(resize, Black(), T.Normalize(0, 1))(image).any()
    assert (T.Compose(resize, Inverted())(image) == 55).all()
    assert T.Compose(resize, Down())(image)[:, 0, 0].tolist() == [0, 0, 200, 200]


def test_our_steps_suit_threads():
    steps = T.reid_train(strong=True), T.detection_train(strong=True), T.classification_test()
    assert suits_threads(T.Compose(steps, T.RandomApply(T.CutMix()), T.Pad(1), T.RandomIoUCrop()))


def test_a_step_of_ones_own_joins_the_pass():
    class SwapRedAndBlue(Step):
        effect = Effect.COLOUR

        def make_params(self, inputs):
            return np.full(len(inputs.seeds), MATRIX)

        def transform(self, group, params):
            group.resampled.recolour(params, np.eye(3, 4)[::-1].ravel())

    chain, image = T.Compose(T.RandomFlip(1), SwapRedAndBlue()), texture(9, 9)
    assert np.array_equal(chain(image), image[:, ::-1, ::-1]) and len(chain.stages) == 1
