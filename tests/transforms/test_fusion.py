"""Holds the compiled kernel to the same steps run one by one, in Pillow and NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gluon_reid import DetectionSample
from gluon_reid import transforms as T
from gluon_reid.images import ImageRefs

# In grey levels. The plain steps round to uint8 after each of Pillow's two passes, and after
# jitter, which also magnifies the earlier rounding.
TOLERANCE, TOLERANCE_WITH_JITTER = 1.05, 4
SIDES = st.integers(1, 70)
SEEDS = st.integers(0, 2**63 - 1)
CHAINS = ["RN", "RFPEN", "FRJPN", "RJFPEN", "RFJEN", "LN", "LFEN"]


def chain_of(letters, height, width):
    steps = {
        "R": T.Resize(height=height, width=width),
        "L": T.Letterbox(height=height, width=width, fill=(1, 90, 200)),
        "J": T.ColorJitter(0.3, 0.3, 0.3, 0.05),
        "F": T.RandomFlip(),
        "P": T.PadCrop(6, fill=(250, 5, 70)),
        "E": T.RandomErasing(0.8),
        "N": T.Normalize(),
        "C": T.ChannelsFirst(),
    }
    return T.Compose([steps[letter] for letter in letters])


def step_by_step(chain, sample, source):
    for position, step in enumerate(chain.steps):
        sample = step(sample, source.child(position))
    return sample


def grey_levels(first, second):
    return (np.abs(first - second) * 255 * np.reshape(T.IMAGENET_STD, (3, 1, 1))).max()


@pytest.mark.parametrize("letters", CHAINS)
@given(SIDES, SIDES, SIDES, SIDES, SEEDS)
def test_the_kernel_matches_the_plain_steps(letters, rows, columns, height, width, seed):
    image = np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), np.uint8)
    boxes = np.float32([[0, 0, columns / 3, rows / 2], [0, 0, columns, rows]])
    sample = DetectionSample(image, boxes, np.arange(2), np.zeros(2, bool))
    chain, source = chain_of(letters, height, width), T.RandomSource(seed)
    assert chain.fused.first == 0
    fused, plain = chain(sample, source), step_by_step(chain, sample, source)
    assert (fused.image.dtype, fused.image.shape) == (np.float32, (3, height, width))
    if "J" not in letters:
        assert grey_levels(fused.image, plain.image) <= TOLERANCE
    elif min(rows, columns, height, width) >= 8:  # contrast takes its mean before the resize
        assert grey_levels(fused.image, plain.image) <= TOLERANCE_WITH_JITTER
    assert np.array_equal(fused.boxes, plain.boxes)
    assert np.array_equal(fused.labels, plain.labels)


@pytest.mark.parametrize("letters", ["RFPE", "RJFPE", "LFE"])
@given(SIDES, SIDES, SIDES, SIDES, SEEDS)
def test_bytes_are_the_floats_rounded(letters, rows, columns, height, width, seed):
    image = np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), np.uint8)
    image[: rows // 2] = 255  # which must not wrap around
    chain, source = chain_of(letters + "C", height, width), T.RandomSource(seed)
    fused = chain(image, source)
    assert (chain.fused.first, fused.dtype, fused.shape) == (0, np.uint8, (3, height, width))
    floats = chain_of(letters + "N", height, width)(image, source)
    assert grey_levels(T.Normalize()(fused.transpose(1, 2, 0)), floats) <= 0.501
    if "J" not in letters:
        assert np.abs(fused.astype(int) - step_by_step(chain, image, source)).max() <= 1


@pytest.mark.parametrize("letters", ["RFPEN", "RJFPEN", "LFEN", "RFPEC"])
@given(
    st.lists(
        st.sampled_from([(1, 1), (9, 2), (9, 40), (33, 40), (150, 7)]), min_size=1, max_size=5
    ),
    SIDES,
    st.sampled_from([1, 13, 16, 24, 48]),
    st.sampled_from([0, 0, 16]),
)
def test_a_streamed_run_equals_single_images_and_stays_in_bounds(
    letters, sizes, height, width, skew
):
    chain, rng = chain_of(letters, height, width), np.random.default_rng(0)
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    expected = np.stack([chain(image, T.RandomSource(seed)) for seed, image in enumerate(images)])
    ends = np.cumsum([image.size for image in images])
    spans = np.column_stack([[0, *ends[:-1]], ends, sizes])
    run = ImageRefs(ImageRefs.PIXELS, np.concatenate(images, axis=None), spans)

    memory = np.full(expected.nbytes + 256, 171, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + skew
    end = start + expected.nbytes
    out = memory[start:end].view(expected.dtype).reshape(expected.shape)
    chain.fused.render(run, np.arange(len(images)), out, past_cache=True)
    assert np.array_equal(out, expected)
    assert {*memory[:start], *memory[end:]} == {171}


@pytest.mark.parametrize("size", [(128, 64), (900, 333)])
def test_the_test_preset_matches_pillow_and_numpy_written_out(size):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    resized = np.array(Image.fromarray(image).resize((128, 256), Image.BILINEAR))
    expected = (resized / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert grey_levels(T.reid_test()(image), expected.transpose(2, 0, 1)) <= TOLERANCE


@pytest.mark.parametrize("letters", ["RPFN", "LJN", "LPN", "REPN", "RFFN", "RF"])
def test_orders_that_the_kernel_cannot_give_run_step_by_step(letters):
    assert chain_of(letters, 8, 8).fused is None


def test_only_the_standard_end_of_a_chain_is_fused():
    chain = T.Compose(lambda image: 255 - image[::-1], T.reid_train(height=32, width=16))
    image, source = (
        np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8),
        T.RandomSource(1),
    )
    assert chain.fused.first == 1
    assert grey_levels(chain(image, source), step_by_step(chain, image, source)) <= TOLERANCE


def test_a_subclass_of_a_standard_step_is_not_bypassed():
    class Black(T.RandomFlip):
        def apply_sample(self, sample, source):
            return sample * 0

    chain = T.Compose(T.Resize(height=4, width=4), Black(), T.Normalize(0, 1))
    assert not chain(np.full((4, 4, 3), 200, np.uint8)).any()
