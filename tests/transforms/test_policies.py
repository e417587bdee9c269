import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from gluon_reid import transforms as T
from gluon_reid.transforms.steps.policies import OPERATIONS
from tests.transforms.plain import texture

IMAGE = texture(60, 44) // 2 + 40


def affine(*matrix):
    return lambda image: image.transform(image.size, Image.AFFINE, matrix, Image.BILINEAR)


# At magnitude 20 of 30.
PILLOW = {
    "identity": lambda image: image,
    "shearx": affine(1, 0.2, 0, 0, 1, 0),
    "sheary": affine(1, 0, 0, 0.2, 1, 0),
    "translatex": affine(1, 0, -13, 0, 1, 0),
    "translatey": affine(1, 0, 0, 0, 1, -18),
    "rotate": lambda image: image.rotate(20, Image.BILINEAR),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.6),
    "color": lambda image: ImageEnhance.Color(image).enhance(1.6),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.6),
    "sharpness": lambda image: ImageEnhance.Sharpness(image).enhance(1.6),
    "posterize": lambda image: ImageOps.posterize(image, 5),
    "solarize": lambda image: ImageOps.solarize(image, 85),
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "invert": ImageOps.invert,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_pillows(name):
    class Only(T.RandAugment):
        def choose(self, seeds, turn):
            return np.full(len(seeds), OPERATIONS.index(name)), np.full(len(seeds), 2 / 3)

    found, expected = T.Compose(Only(1))(IMAGE), np.array(PILLOW[name](Image.fromarray(IMAGE)))
    # Pillow does not blend the edge of a warped image into the fill.
    inside = T.Compose(Only(1))(np.full_like(IMAGE, 255)) == 255 if name in OPERATIONS[:6] else ...
    assert np.abs(found.astype(int) - expected)[inside].max() <= 1
    assert np.abs(found.astype(int) - expected).mean() < 2


def test_the_operations_come_as_often_as_stated():
    seeds = np.arange(7000)
    operations, strengths = T.RandAugment().choose(seeds, 0)
    assert np.abs(np.bincount(operations) - [500] * 14).max() < 80
    assert set(strengths) == {-0.3, 0.3}
    assert (operations != T.RandAugment().choose(seeds, 1)[0]).mean() > 0.9
    # The first operations of ImageNet's 25 pairs have probabilities that sum to 13.6.
    for p in (1, 0.25):
        assert abs((T.AutoAugment(p=p).choose(seeds, 0)[0] > 0).mean() - p * 13.6 / 25) < 0.02


@pytest.mark.parametrize(
    "step",
    [T.RandAugment(3), T.AutoAugment("svhn"), T.AutoAugment("cifar10"), T.TrivialAugmentWide()],
)
def test_alone_and_in_a_chain_it_moves_boxes_alike(step):
    sample, places = {"image": IMAGE, "boxes": np.float32([[15, 20, 30, 40]])}, set()
    for source in map(T.RandomSource, range(12)):
        alone, chained = step(sample, source.child(0)), T.Compose(step)(sample, source)
        assert all(np.array_equal(alone[name], chained[name]) for name in sample)
        places.add(alone["boxes"].tobytes())
    assert len(places) > 1
