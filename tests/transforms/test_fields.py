import pickle
from dataclasses import make_dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import DataError
from gluon_reid import transforms as T
from gluon_reid.core.seeding import SampleKey

IMAGE = np.zeros((10, 20, 3), np.uint8)
CHAINS = [T.RandomFlip(), T.detection_test(height=8, width=8)]


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(
    ("field", "kind"),
    [
        (np.float32([[0, 0, 20, 10]]), "boxes"),
        (np.zeros((0, 4)), "boxes"),
        ([[0, 0, 20, 10, 3]], "boxes"),
        ({"bbox": [[0, 0, 20, 10]]}, "boxes"),
        ((np.array([3]), np.float32([[0, 0, 20, 10]])), "boxes"),
        ({"mask": np.zeros((10, 20)), "rois": np.float32([[0, 0, 20, 10]])}, "boxes"),
        ({"boxes": [[0, 0, 20, 10]], "landmarks": np.full((1, 5, 2), 4)}, "keypoints"),
        ([IMAGE, IMAGE], "masks"),
        (np.zeros((10, 20), np.uint8), "masks"),
        (np.zeros((2, 10, 20), bool), "masks"),
        (np.full((1, 17, 3), 2.0), "keypoints"),
        (np.full((68, 2), 5), "keypoints"),
    ],
)
def test_what_would_be_left_behind_is_refused(chain, field, kind):
    with pytest.raises(DataError, match=f"looks like {kind}"):
        chain((IMAGE, 3, field))


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(
    "label",
    [3, "a.jpg", None, np.float32([3, 1, 4, 1]), np.eye(4), [[1], [2, 3]], np.full((3, 40), 0.5)],
    ids=repr,
)
def test_ordinary_labels_pass(chain, label):
    assert chain((IMAGE, label))[1] is label


class Pose(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    masks: np.ndarray
    keypoints: np.ndarray
    tracks: list
    image_size: np.ndarray


def pose():
    masks = np.zeros((2, 10, 20), np.uint8)
    masks[0, 2:6, 0:4], masks[1, 1:9, 8:13] = 3, 200
    keypoints = np.float32([[[1, 2, 2], [0, 0, 0]], [[9, 3, 2], [19, 4, 1]]])
    boxes = np.float32([[0, 2, 4, 6], [8, 1, 13, 9]])
    return Pose(IMAGE, boxes, masks, keypoints, ["a", "b"], np.array([10, 20]))


PoseClass = make_dataclass("PoseClass", Pose._fields, frozen=True)
TargetClass = make_dataclass("TargetClass", Pose._fields[1:])
RENAMED = ("img", "bboxes", *Pose._fields[2:])
CONTAINERS = {
    "named": (lambda s: s, lambda s: s, None),
    "dict": (Pose._asdict, lambda s: Pose(**s), None),
    "dataclass": (lambda s: PoseClass(*s), lambda s: Pose(**vars(s)), None),
    "target class": (
        lambda s: (s.image, TargetClass(*s[1:])),
        lambda s: Pose(s[0], **vars(s[1])),
        None,
    ),
    "told": (tuple, lambda s: Pose(*s), Pose._fields),
    "renamed": (
        lambda s: dict(zip(RENAMED, s, strict=True)),
        lambda s: Pose(*s.values()),
        {"img": "image", "bboxes": "boxes"},
    ),
    "target": (
        lambda s: (s.image, {k: v for k, v in s._asdict().items() if k != "image"}),
        lambda s: Pose(s[0], **s[1]),
        None,
    ),
}


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("first", [T.ColorJitter(), T.Normalize()], ids=["staged", "float"])
def test_fields_move_in_any_container(kind, first):
    pack, unpack, fields = CONTAINERS[kind]
    steps = (
        first,
        T.CenterCrop(height=10, width=10),
        T.RandomFlip(1, pairs=[(0, 1)]),
        T.OnImage(np.copy),
    )
    sample = pack(pose())
    result = pickle.loads(pickle.dumps(T.Compose(T.Compose(steps, fields=fields))))(sample)
    assert type(result) is type(sample)
    moved = unpack(result)
    assert moved.boxes.tolist() == [[2, 1, 7, 9]]
    assert np.array_equal(moved.masks, pose().masks[1:, :, 14:4:-1])
    assert moved.keypoints.tolist() == [[[0, 0, 0], [6, 3, 2]]]
    assert (moved.tracks, moved.image_size.tolist()) == (["b"], [10, 20])
    assert all(map(np.array_equal, unpack(sample), pose()))


def test_a_chain_can_be_told_what_is_per_box_and_what_stays():
    sample = {**pose()._asdict(), "weather": [0.5, 0.1], "depth": np.ones((10, 20))}
    crop = T.CenterCrop(height=10, width=10)
    with pytest.raises(DataError, match=r"fields=\{'depth': 'masks'\}"):
        crop(sample)
    moved = T.Compose(crop, per_box=["tracks"], fields={"depth": None})(sample)
    assert (moved["tracks"], moved["weather"]) == (["b"], [0.5, 0.1])
    assert moved["depth"] is sample["depth"]


def test_a_subclass_knows_the_told_fields():
    class Logged(T.RandomFlip):
        def apply_sample(self, sample, source):
            return super().apply_sample(sample, source)

    chain = T.Compose(Logged(1), fields=("image", "boxes"))
    assert chain((IMAGE, [[0, 0, 5, 5, 9]]))[1].tolist() == [[15, 0, 20, 5, 9]]


def test_fractions_of_the_size_survive_a_resize_but_not_a_flip():
    sample = IMAGE, np.float32([[3, 0.5, 0.5, 0.2, 0.1]])
    assert T.reid_test()(sample)[1] is sample[1]
    with pytest.raises(DataError, match="looks like boxes"):
        T.RandomFlip()(sample)


def test_a_function_that_comes_first_gets_a_dict_whole():
    chain = T.Compose(lambda sample: sample["pixels"], T.Resize(height=2, width=2))
    assert chain({"pixels": IMAGE}).shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("sample", "remedy"),
    [
        ({"picture": IMAGE}, "needs the key 'image'"),
        ([IMAGE, 3], "as a tuple"),
        ({"image": IMAGE, "boxes": [[9, 2, 4, 4]]}, r"\(x1, y1, x2, y2\) in pixels"),
        ({"image": np.zeros((20, 20)), "boxes": [[0.1, 0.2, 0.5, 0.6]]}, "fractions"),
        ({"image": IMAGE, "boxes": [1, 2, 3]}, r"shape \(N, 4\)"),
        ({"image": IMAGE, "masks": np.zeros((1, 5, 5))}, "must end in its height and width"),
        ({"image": IMAGE, "keypoints": np.ones((1, 51))}, r"\(N, K, 3\)"),
        ({"image": IMAGE, "keypoints": np.ones((1, 5, 3))}, "has only 5"),
    ],
)
def test_misshapen_fields_name_the_remedy(sample, remedy):
    with pytest.raises(DataError, match=remedy):
        T.Compose(T.RandomFlip(1, pairs=T.COCO_KEYPOINT_PAIRS))(sample)


def test_a_flip_takes_its_pairs_from_the_dataset_or_asks_for_them():
    with pytest.raises(DataError, match=r"pairs=\(\) if none"):
        T.detection_train(height=10, width=20)(pose())
    chain = T.Compose(T.RandomApply(T.RandomFlip(1), p=1))
    for stated, expected in (([(1, 0)], [1, 11]), ([(0, 0)], [11, 1])):
        flipped = chain.for_dataset(SimpleNamespace(keypoint_pairs=stated))(pose())
        assert flipped.keypoints[1, :, 0].tolist() == expected
    own = T.Compose(T.RandomFlip(1, pairs=())).for_dataset(SimpleNamespace(keypoint_pairs=[(0, 1)]))
    assert own(pose()).keypoints[1, :, 0].tolist() == [11, 1]
    assert T.RandomFlip(1)({"image": IMAGE, "keypoints": [[2, 3]]})["keypoints"][0, 0] == 18


def corner_object():
    """An L along the left and the bottom of an image of 40 x 40, and a square in the middle."""
    masks = np.zeros((2, 40, 40), np.uint8)
    masks[0, :, :4] = masks[0, 36:] = masks[1, 16:24, 16:24] = 1
    boxes = np.float32([[0, 0, 40, 40], [16, 16, 24, 24]])
    return {"image": np.zeros((40, 40, 3), np.uint8), "boxes": boxes, "masks": masks, "ids": [7, 8]}


def test_a_cut_object_is_kept_dropped_and_boxed_by_its_mask():
    assert T.CenterCrop(height=20, width=20)(corner_object())["ids"] == [8]
    strip = T.CenterCrop(height=20, width=40)(corner_object())
    assert strip["boxes"].tolist() == [[0, 0, 4, 20], [16, 6, 24, 14]]
    # Half of the box is left, but a quarter of the mask.
    assert T.CenterCrop(height=20, width=40, min_visible=0.4)(corner_object())["ids"] == [8]


def test_a_rotated_box_fits_its_mask():
    turned = T.Compose(T.RandomAffine((45, 45)), T.RandomAffine((-45, -45)))(corner_object())
    assert np.abs(turned["boxes"][-1] - [16, 16, 24, 24]).max() <= 1


def test_an_object_is_dropped_with_its_last_keypoint():
    keypoints = np.float32([[[1, 1, 2]], [[0, 0, 0]], [[10, 5, 1]]])
    sample = {"image": IMAGE, "boxes": [[0, 0, 20, 10]] * 3, "keypoints": keypoints, "n": [0, 1, 2]}
    assert T.CenterCrop(height=10, width=10)(sample)["n"] == [1, 2]


def test_an_object_without_a_mask_is_boxed_by_its_keypoints():
    def box_after(step, points):
        image, keypoints = np.zeros((60, 60, 3), np.uint8), np.float32([points])
        sample = {"image": image, "boxes": [[10, 12, 50, 50]], "keypoints": keypoints}
        return step(sample)["boxes"][0]

    diagonal = [[12, 14, 2], [28, 28, 2], [48, 48, 1], [0, 0, 0]]
    assert np.allclose(box_after(T.RandomAffine((90, 90)), diagonal), [10, 10, 48, 50])
    left, _, right, _ = box_after(T.RandomAffine((45, 45)), diagonal)
    assert 4 <= right - left < 6  # upright now, where its corners are 55 apart
    assert box_after(T.CenterCrop(height=60, width=16), diagonal).tolist() == [0, 26, 16, 30]


def test_masks_are_refused_before_they_exhaust_memory():
    with pytest.raises(DataError, match="GiB"):
        T.Compose(T.Resize(height=5000, width=5000))(
            {"image": IMAGE, "masks": np.ones((900, 10, 20), bool)}
        )


@pytest.mark.parametrize("step", [T.Letterbox(height=20, width=20), T.RandomAffine((30, 30))])
def test_a_semantic_masks_margins_are_ignored(step):
    sample = {"image": IMAGE, "mask": np.ones((10, 20), np.uint8)}
    assert set(T.Compose(step, ignore=255)(sample)["mask"].flat) == {1, 255}
    assert set(T.Compose(step).for_dataset(SimpleNamespace(ignore=9))(sample)["mask"].flat) == {
        1,
        9,
    }
    with pytest.raises(DataError, match="cannot hold ignore=-1"):
        T.Compose(step, ignore=-1)(sample)


@pytest.mark.parametrize(
    "target",
    [
        [{"bbox": [1, 1, 5, 5], "category_id": 1}],
        {"bbox": [1, 1, 5, 5]},
        {"box": np.float32([1, 1, 5, 5])},
        {"landmarks": np.full((1, 10), 4)},
        SimpleNamespace(boxes=[[1, 1, 5, 5]]),
        {"annotation": {"object": [{"name": "cat", "bndbox": {"xmin": "1"}}]}},
    ],
)
def test_records_of_coordinates_are_not_left_behind(target):
    with pytest.raises(DataError, match="coordinates in field"):
        T.RandomFlip()((IMAGE, target))
    assert T.ColorJitter(0.1)((IMAGE, target))[1] is target


def test_a_chain_keeps_track_of_where_the_channels_are():
    thin, wide = T.CenterCrop(height=3, width=3), T.Resize(height=8, width=10)
    assert T.Compose(thin, np.negative, wide)(IMAGE.astype(np.float32)).shape == (8, 10, 3)
    assert T.Compose(thin, np.float32, wide)(IMAGE).shape == (8, 10, 3)
    for last in (T.Normalize(), T.ChannelsFirst()):
        assert T.Compose(thin, last, wide)(IMAGE).shape == (3, 8, 10)
    with pytest.raises(DataError, match="channels_first=False"):
        wide(np.zeros((3, 20, 3)))
    assert T.Compose(wide, channels_first=True)(np.zeros((3, 20, 3))).shape == (3, 8, 10)


class Listed(gr.Dataset):
    def __init__(self, samples, transform=None):
        super().__init__(transform)
        self.samples = samples

    def __len__(self):
        return len(self.samples)

    def load(self, index):
        return self.samples[index]


def test_a_dataset_of_dataclasses_decodes_and_moves_them(tmp_path):
    Image.fromarray(IMAGE + 7).save(tmp_path / "a.png")
    samples = [PoseClass(gr.LazyImage(tmp_path / "a.png"), *pose()[1:])] * 2
    assert np.array_equal(Listed(samples)[0].image, IMAGE + 7)
    dataset = Listed(samples, T.CenterCrop(height=10, width=10))
    (batch,) = gr.DataLoader(dataset, 2, num_workers=0, arrays="numpy")
    for sample in (dataset[0], *dataset.__getitems__([0, 1]), *batch):
        assert np.array_equal(sample.image, IMAGE[:, :10] + 7) and sample.tracks == ["b"]


def test_a_label_that_may_be_one_for_each_box_is_asked_about():
    sample, crop = {**pose()._asdict(), "label": [5, 6]}, T.CenterCrop(height=10, width=10)
    with pytest.raises(DataError, match="'label': 'labels'"):
        crop(sample)
    for role, expected in (("labels", [6]), (None, [5, 6])):
        assert T.Compose(crop, fields={"label": role})(sample)["label"] == expected


def test_a_mosaic_joins_the_labels_of_masks_without_boxes():
    sample = {"image": IMAGE, "masks": pose().masks, "labels": np.array([1, 2])}
    mosaic = Listed([sample], T.Mosaic(height=10, width=20))[0]
    assert len(mosaic["masks"]) == 8 and mosaic["labels"].tolist() == [1, 2] * 4


def test_a_function_in_or_after_a_choice_gets_the_image_of_a_dict():
    chain = T.Compose(T.RandomApply(T.OnImage(np.invert), p=1), T.OnImage(np.sqrt))
    assert chain({"image": IMAGE + 251})["image"].max() == 2


@pytest.mark.mxnet
def test_a_gluon_block_in_a_choice_gets_an_ndarray():
    from mxnet.gluon.data.vision.transforms import ToTensor

    assert Listed([IMAGE + 255], T.RandomApply(ToTensor(), p=1))[0].max() == 1


@pytest.mark.parametrize("mode", ["P", "CMYK", "RGBA", "YCbCr"])
def test_a_pillow_image_of_any_colour_mode_becomes_rgb(mode):
    image = Image.new("RGB", (20, 10), (255, 0, 51)).convert(mode)
    for resize in (step := T.Resize(height=5), T.Compose(step)):
        assert np.abs(resize(image) - np.array([255, 0, 51])).max() <= 3


def test_grey_without_a_channel_axis_is_grey():
    plane, chain = np.arange(200, dtype=np.uint8).reshape(10, 20), T.reid_train(strong=True)
    assert np.array_equal(chain(plane, rng=1), chain(plane[..., None], rng=1))
    assert T.Compose(T.Resize(height=5))(plane).shape == (5, 10)


def test_a_level_is_no_fill_for_normalised_floats():
    with pytest.raises(DataError, match="fill=0"):
        T.Compose(T.Normalize(), T.Letterbox(height=20, width=20))(IMAGE)


@pytest.mark.parametrize("step", [T.MixUp, T.CutMix])
def test_labels_mix_alike_in_columns_and_in_dicts(step):
    images, labels = [IMAGE + level for level in range(6)], np.int32([0, 1, 2, 0, 1, 2])
    chain, keys = step(p=0.7, num_classes=3), [SampleKey(row, row) for row in range(6)]
    dicts = [{"image": image, "label": label} for image, label in zip(images, labels, strict=True)]
    in_columns = gr.ImageList(images, labels, transform=chain).__getitems__(keys)
    for one, other in zip(in_columns, Listed(dicts, chain).__getitems__(keys), strict=True):
        assert np.array_equal(one.image, other["image"]) and one.label.dtype == np.float32
        assert np.array_equal(one.label, other["label"])
