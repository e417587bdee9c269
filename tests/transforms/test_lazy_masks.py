"""A set's masks are drawn after the chain's moves, and equal masks that were moved as pixels."""

import json

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import transforms as T
from gluon_reid.core.seeding import SampleKey

SIZES = [(48, 64), (90, 37), (20, 20)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("masks"), np.random.default_rng(0)
    images, annotations = [], []
    for number, (height, width) in enumerate(SIZES):
        Image.new("RGB", (width, height)).save(root / f"{number}.png")
        images.append(
            {"id": number, "file_name": f"{number}.png", "height": height, "width": width}
        )
        for _ in range(3 - number):
            corners = np.array([(0, 0), (0.6, 0.1), (0.5, 0.6), (0.1, 0.5)]) + rng.random(2) * 0.4
            points = corners * (width, height)
            box = [*points.min(axis=0), *np.ptp(points, axis=0)]
            shape = {"bbox": box, "segmentation": [points.ravel().tolist()], "category_id": 1}
            annotations.append({"id": len(annotations), "image_id": number, **shape})
    document = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": "a"}],
    }
    (root / "set.json").write_text(json.dumps(document))
    return root / "set.json", root


class Drawn(gr.Dataset):
    def __init__(self, inner, transform):
        super().__init__(transform)
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def load(self, index):
        return self.inner[index]


def needs_arrays(sample):
    assert type(sample.masks) is np.ndarray
    return sample


class OwnCrop(T.RandomResizedCrop):
    def make_params(self, inputs):
        return super().make_params(inputs._replace(samples=[*map(needs_arrays, inputs.samples)]))


LETTERBOX = T.Letterbox(height=40, width=56)


@pytest.mark.parametrize(
    "steps",
    [
        [T.detection_train(height=32, width=32)],
        [T.detection_train(height=64, width=64, strong=True)],
        [T.Resize(height=200, width=131), T.RandomFlip(), LETTERBOX],
        [LETTERBOX, T.RandomFlip(), T.RandomCrop(height=25, width=30)],
        [LETTERBOX, T.RandomApply([T.RandomFlip(p=1)]), T.MixUp(p=0.5)],
        [LETTERBOX, OwnCrop(height=20, width=20)],
        [LETTERBOX, T.OnSample(needs_arrays), T.RandomFlip()],
    ],
)
def test_they_equal_masks_that_were_drawn_first(files, steps):
    chain = T.Compose(steps)
    lazy = gr.CocoDetection(*files, chain, masks=True)
    drawn = Drawn(gr.CocoDetection(*files, masks=True), chain)
    for seed in range(4):
        keys = [SampleKey(row, 3 * seed + row) for row in range(3)]
        for key, together in zip(keys, lazy.__getitems__(keys), strict=True):
            for sample in map(needs_arrays, (together, lazy[key])):
                np.testing.assert_array_equal(sample.masks, drawn[key].masks)
                np.testing.assert_array_equal(sample.boxes, drawn[key].boxes)
