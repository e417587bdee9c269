"""Other libraries' chains as steps, and their conversion, held to those libraries' own results."""

import pickle

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import transforms as T
from tests.transforms.plain import texture

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from torchvision import transforms as v1  # noqa: E402
from torchvision import tv_tensors  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

IMAGE = texture(60, 80)
NORMAL = T.IMAGENET_MEAN, T.IMAGENET_STD
FLOATS = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)


@pytest.fixture
def albumentations(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    return pytest.importorskip("albumentations")


def objects():
    image, masks = np.zeros((60, 80, 3), np.uint8), np.zeros((2, 60, 80), np.uint8)
    image[20:40, 30:45] = 255
    masks[0, :5, :5] = masks[1, 20:40, 30:45] = 1
    boxes = np.float32([[0, 0, 5, 5], [30, 20, 45, 40]])
    return gr.MaskSample(image, boxes, np.array([3, 4]), np.zeros(2, bool), masks)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.Resize((16, 24)), v1.ToTensor(), v1.Normalize(*NORMAL)],
        [v1.Grayscale(), v1.ToTensor()],
        [v2.Resize(16), *FLOATS],
        [v2.CenterCrop(9)],
    ],
)
def test_a_chain_gives_what_it_does_for_torchvisions_datasets(steps):
    expected = np.asarray(v1.Compose(steps)(Image.fromarray(IMAGE)))
    for chain in (T.Compose(v1.Compose(steps)), T.Compose(steps), T.Compose(v2.Compose(steps))):
        image, label = pickle.loads(pickle.dumps(chain))((IMAGE, 3))
        assert type(image) is np.ndarray and np.array_equal(image, expected) and label == 3


def test_chains_for_arrays_and_tensors_get_those():
    expected = IMAGE.transpose(2, 0, 1) / 255
    for steps in ([v1.ToPILImage(), v1.ToTensor()], [v2.ToDtype(torch.float32, scale=True)]):
        assert np.allclose(T.Compose(v1.Compose(steps))(IMAGE), expected)
    assert T.Compose(T.Normalize(), v2.Resize((5, 6)))(IMAGE).shape == (3, 5, 6)


def test_wrappers_and_views_give_them_what_they_take_too():
    resize, fixed = v2.Resize((5, 6)), v1.Compose([v1.Lambda(lambda image: image), v1.ToTensor()])
    for wrapper in (T.OnImage, T.OnSample):
        assert T.Compose(wrapper(resize))(IMAGE).shape == (5, 6, 3)
    assert gr.ImageList([IMAGE], [0]).transform_first(resize)[0][0].shape == (5, 6, 3)
    assert T.Compose(T.OnImage(fixed))(objects()).image.shape == (3, 60, 80)


def test_timms_chains_run():
    data = pytest.importorskip("timm.data")
    chain = T.Compose(data.create_transform(32, is_training=True, auto_augment="rand-m9"))
    assert chain(IMAGE, 1).shape == (3, 32, 32) and np.array_equal(chain(IMAGE, 1), chain(IMAGE, 1))


def test_draws_follow_the_seed_and_leave_the_global_generator_alone(albumentations):
    crop = albumentations.Compose([albumentations.RandomCrop(8, 8)], seed=3)
    state = torch.get_rng_state()
    for step in (v1.RandomCrop(8), v2.RandomCrop(8), crop, lambda im: crop(image=im)["image"]):
        crops = [T.Compose(step)(IMAGE, seed).tobytes() for seed in (0, 1, 2, 0)]
        assert crops[0] == crops[3] and len(set(crops)) == 3
    assert torch.equal(state, torch.get_rng_state())


def test_boxes_and_masks_move_and_rows_are_dropped_together(albumentations):
    A = albumentations
    theirs = [A.CenterCrop(40, 40), A.HorizontalFlip(p=1)]
    steps = [v2.CenterCrop(40), v2.RandomHorizontalFlip(1)]
    expected = T.Compose(T.CenterCrop(height=40, width=40), T.RandomFlip(1))(objects())
    for chain in (
        v2.Compose(steps),
        v2.Compose([*steps, v2.SanitizeBoundingBoxes()]),
        A.Compose(theirs),
        A.Compose(theirs, A.BboxParams("yolo", label_fields=["classes"])),
        theirs,
    ):
        for found, wanted in zip(T.Compose(chain)(objects()), expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            assert np.allclose(found, wanted, atol=1e-3)
        empty = gr.MaskSample(IMAGE, *(field[:0] for field in objects()[1:]))
        assert T.Compose(chain)(empty).masks.shape == (0, 40, 40)
    for_boxes = A.Compose(theirs, A.BboxParams("yolo", label_fields=["classes"]))
    assert np.array_equal(T.Compose(for_boxes)(objects().image), expected.image)


def test_their_margins_are_ignored_in_a_semantic_mask(albumentations):
    for pad in (v2.Pad(2), albumentations.Pad(2)):
        moved = T.Compose(pad, ignore=255)({"image": IMAGE, "mask": np.zeros((60, 80), np.int32)})
        assert np.array_equal(moved["mask"], np.pad(np.zeros((60, 80)), 2, constant_values=255))


def test_what_they_would_leave_behind_is_refused():
    for step in (v1.RandomHorizontalFlip(), v2.Lambda(lambda image: image)):
        with pytest.raises(gr.DataError, match="boxes or masks"):
            T.Compose(step)(objects())
    with pytest.raises(gr.DataError, match="left and right"):
        T.Compose(v2.RandomHorizontalFlip(1))({"image": IMAGE, "keypoints": np.ones((2, 3))})
    assert T.Compose(v1.ColorJitter(0.5), v1.ToTensor())(objects()).image.shape == (3, 60, 80)


@pytest.mark.parametrize("form", ["XYXY", "XYWH", "CXCYWH"])
def test_our_steps_keep_the_format_of_bounding_boxes(form):
    boxes = tv_tensors.BoundingBoxes([[20.0, 20, 30, 36]], format=form, canvas_size=(60, 80))
    _, found = T.Compose(T.RandomFlip(1), T.Resize(height=30, width=20))((IMAGE, boxes))
    expected = v2.Resize((30, 20))(v2.RandomHorizontalFlip(1)(boxes))
    assert (found.format, found.canvas_size) == (expected.format, (30, 20))
    assert torch.allclose(found, expected)


@pytest.mark.parametrize("v", [v1, v2])
def test_converted_chains_match_within_rounding(v):
    end = [v1.ToTensor()] if v is v1 else FLOATS
    bilinear = {"interpolation": v1.InterpolationMode.BILINEAR}
    for steps in (
        [v.Resize(37, max_size=45), v.CenterCrop(30), *end, v.Normalize(*NORMAL)],
        [v.Pad((1, 2, 3, 4), fill=9), v.RandomHorizontalFlip(1), v.Grayscale(3), *end],
        [v.RandomCrop((66, 84), padding=(1, 2, 3, 4)), v.RandomVerticalFlip(1), v.PILToTensor()],
        [*end, v.Normalize([0.4], [0.5]), v.Pad((2, 1))],
        [v.RandomApply([v.RandomChoice([v.GaussianBlur(3, 1.0)])], p=1)],
        [v.RandomRotation((20, 20), **bilinear), v.CenterCrop(20)],
        [v.RandomAffine((20, 20), shear=(5, 5), **bilinear), v.CenterCrop(20)],
    ):
        expected = np.asarray(v.Compose(steps)(Image.fromarray(IMAGE)))
        found = T.from_torchvision(v.Compose(steps))(IMAGE)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert np.abs(found.astype(float) - expected).max() <= (1 if found.max() > 9 else 0.02)


@pytest.mark.parametrize("v", [v1, v2])
def test_random_steps_are_converted_with_their_ranges(v):
    theirs = [v.RandomResizedCrop(8, (0.5, 1)), v.ColorJitter(0.4, hue=0.1), v.TrivialAugmentWide()]
    theirs += [v.RandAugment(), v.AutoAugment(), v1.ToTensor(), v.Normalize(*NORMAL)]
    assert T.from_torchvision(v.Compose([*theirs, v.RandomErasing(0.1)])).steps == (
        T.RandomResizedCrop(height=8, width=8, area=(0.5, 1)),
        T.ColorJitter(0.4, hue=0.1),
        T.TrivialAugmentWide(),
        T.RandAugment(),
        T.AutoAugment(),
        T.RandomErasing(0.1, area=(0.02, 0.33), aspect=(0.3, 3.3)),
        T.Normalize(),
    )
    for step in (v.RandomPerspective(), v.Resize(8, v1.InterpolationMode.BICUBIC)):
        with pytest.raises(gr.DataError, match=f"no twin for {type(step).__name__}"):
            T.from_torchvision(step)


class Calls:
    def __init__(self, chain):
        self.chain = chain

    def __call__(self, image):
        return self.chain(image)


def test_a_v2_chain_inside_a_function_is_not_skipped():
    chain = v2.Compose([v2.Resize((5, 6)), *FLOATS])
    expected = chain(Image.fromarray(IMAGE))
    for function in (Calls(chain), lambda image: chain(image), lambda i: chain(Image.fromarray(i))):
        assert np.array_equal(T.Compose(function)(IMAGE), expected)
        assert np.array_equal(gr.ImageList([IMAGE], [0]).transform_first(function)[0][0], expected)
    assert np.shape(T.Compose(lambda image: v2.CenterCrop(4)(image))(IMAGE)) == (4, 4, 3)
    with pytest.raises(gr.DataError, match="would skip"):
        T.Compose(T.OnSample(lambda sample: chain(sample)))(objects())
    assert v2.CenterCrop(4)(IMAGE) is IMAGE  # outside a chain, torchvision is left alone


def test_keypoints_move_and_swap_as_under_our_steps(albumentations):
    points = np.float32([[[2, 2, 2], [0, 0, 0]], [[33, 25.5, 2], [41, 30, 1]]])
    sample = {**objects()._asdict(), "keypoints": points}
    A, pairs = albumentations, {"pairs": [(0, 1)]}
    for ours, *chains in (
        (T.RandomFlip(1), v2.RandomHorizontalFlip(1), A.HorizontalFlip(p=1)),
        (T.RandomVerticalFlip(1), v2.RandomVerticalFlip(1), A.VerticalFlip(p=1)),
        (T.CenterCrop(height=40, width=16), v2.CenterCrop((40, 16)), A.CenterCrop(40, 16)),
        (T.RandomAffine((-30, -30)), v2.RandomRotation((30, 30)), A.Rotate((30, 30), p=1)),
    ):
        expected = T.Compose(ours, **pairs)(sample)
        for chain in chains:
            found = T.Compose(chain, **pairs)(sample)
            for name in ("keypoints", "boxes", "labels"):
                assert found[name].shape == expected[name].shape
                assert np.allclose(found[name], expected[name], atol=1), (chain, name)


def test_plain_labels_beside_typed_boxes_are_dropped_with_them():
    image, boxes, labels, *_ = objects()
    sample = image, tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(60, 80)), labels
    for crop in (T.CenterCrop(height=30, width=30), T.Compose(v2.CenterCrop(30))):
        assert crop(sample)[2].tolist() == [4]


def test_a_typed_mask_of_classes_gets_ignore_in_its_margins():
    sample = IMAGE, tv_tensors.Mask(Image.new("P", (80, 60), 1))
    theirs = v2.Pad(2, fill={tv_tensors.Image: 0, tv_tensors.Mask: 255})
    stated = (T.Compose(pad, ignore=255) for pad in (T.Pad(2), v2.Pad(2)))
    for chain in (T.from_torchvision(theirs), *stated):
        assert chain(sample)[1].unique().tolist() == [1, 255]


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_albumentations_finds_the_objects_in_a_mask(albumentations, dtype):
    chain = T.Compose(albumentations.CropNonEmptyMaskIfExists(8, 8))
    sample = {"image": IMAGE, "mask": objects().masks[0].astype(dtype)}
    assert all(chain(sample, rng=seed)["mask"].any() for seed in range(5))


def test_albumentations_is_not_given_channels_first(albumentations):
    with pytest.raises(gr.DataError, match="before Normalize"):
        T.Compose(T.Normalize(), albumentations.Resize(8, 8))(IMAGE)
