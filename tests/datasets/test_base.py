import pickle

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import batchify
from gluon_reid import transforms as T
from gluon_reid.backend import to_batch_array
from gluon_reid.core.columns import Ragged, Strings
from gluon_reid.core.declarations import suits_threads
from gluon_reid.core.seeding import SampleKey, seeded_keys
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.images import ImageFiles
from tests.batchify.test_arrays import values
from tests.helpers import mx, ragged
from tests.images.helpers import encode, picture

SIZES = [(20 + 3 * n, 30 - n) for n in range(6)]
TRAIN = T.reid_train(height=32, width=16)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for n, size in enumerate(SIZES):
        (folder / f"{n}.jpg").write_bytes(encode(picture(*size, n), "PNG" if n == 3 else "JPEG"))
    return ImageFiles(Strings([f"{n}.jpg" for n in range(6)], f"{folder}/"))


def reid(images, transform=None, kind=ReidDataset):
    return kind(images, [9, 9, 2**40, 4, 4, 9], [1, 2, 1, 2, 1, 2], transform=transform)


def detection(images, transform=None, sizes=SIZES):
    boxes = ragged([[[1, 2, 10, 12]] * (n % 3) for n in range(6)], "float32", (4,))
    labels = Ragged(np.zeros(6, "int32"), boxes.offsets)
    ignore = Ragged(np.zeros(6, bool), boxes.offsets)
    return DetectionDataset(images, boxes, labels, ignore, sizes, ["cell"], transform)


def test_the_shadowed_transform_is_named_on_the_spot():
    class Assigns(gr.Dataset):
        def __init__(self, transform):
            self.transform = transform

    class Calls(gr.Dataset):
        def __getitem__(self, index):
            image = to_batch_array(np.ones((2, 2, 3)))
            return self.transform(image) if self.transform is not None else image

    for mistake in (
        lambda: Assigns(None),
        lambda: Calls()[0],
        lambda: Calls().transform(image=picture()),
        lambda: type("Defines", (gr.Dataset,), {"transform": None}),
        lambda: type("Defines", (gr.Dataset,), {"transform": lambda self, image: image}),
    ):
        with pytest.raises(gr.DataError, match=r"Gluon's method.*transform=fn") as caught:
            mistake()
        assert type(pickle.loads(pickle.dumps(caught.value))) is caught.type


def test_a_users_subclass_gets_seeded_transforms():
    class Own(gr.Dataset):
        def __len__(self):
            return 2

        def load(self, index):
            return picture(), index

    dataset = Own(transform=TRAIN)
    assert np.array_equal(dataset[SampleKey(1, 5)][0], TRAIN(picture(), SampleKey(1, 5)))
    assert [label for _, label in dataset] == [0, 1]
    assert not suits_threads(dataset, dataset.batchify())


def test_columns_are_read_only_also_after_pickling(images):
    dataset = pickle.loads(pickle.dumps(reid(images).take(5)))
    assert (dataset.labels.tolist(), dataset.num_classes) == ([1, 1, 2, 0, 0], 3)
    assert not any(column.flags.writeable for column in (dataset.pids, dataset._inner.cameras))


def test_changing_a_sample_leaves_the_dataset_as_it_was(images):
    dataset = detection(images)
    for array in dataset[1]:
        array[...] = 1
    assert all(map(np.array_equal, dataset[1], detection(images)[1]))


@pytest.mark.parametrize(
    ("view", "chosen"),
    [
        (lambda dataset: dataset.take(2), [0, 1]),
        (lambda dataset: dataset.take(None).shard(4, 1), [2, 3]),
        (lambda dataset: dataset.filter(lambda sample: sample.camera == 2), [1, 3, 5]),
        (lambda dataset: dataset.sample(range(4, 6)), [4, 5]),
        (lambda dataset: dataset.transform_first(lambda image: image + 0).sample([5, 0]), [5, 0]),
    ],
)
def test_views_keep_columns_and_pass_seeds_on(images, view, chosen):
    dataset = reid(images, TRAIN)
    part = view(dataset)
    assert part.pids.tolist() == dataset.pids[chosen].tolist()
    assert list(part.paths) == [dataset.paths[i] for i in chosen]
    assert (len(part), part.describe(1)) == (len(chosen), dataset.paths[chosen[1]])
    expected = dataset.batchify()([dataset[key] for key in seeded_keys(chosen, 3)])
    found = part.batchify()([part[key] for key in seeded_keys(range(len(part)), 3)])
    assert values(found) == values(expected)


@pytest.mark.mxnet
def test_gluons_methods_hand_over_ndarrays_and_transform_hands_over_numpy(images):
    assert reid(images, type)[0].image is np.ndarray
    assert reid(images).transform_first(type)[0] == (mx.nd.NDArray, 1, 1)
    assert reid(images).transform(lambda image, *_: type(image), lazy=False)[0] is mx.nd.NDArray
    chain = T.Compose(T.Resize(height=8, width=4), mx.gluon.data.vision.transforms.ToTensor())
    image = reid(images, chain)[0].image
    assert (type(image), image.shape, image.dtype) == (np.ndarray, (3, 8, 4), np.float32)


def test_our_transforms_are_seeded_through_transform_first_too(images):
    key = SampleKey(0, 7)
    assert np.array_equal(reid(images).transform_first(TRAIN)[key][0], reid(images, TRAIN)[key][0])
    twice = reid(images, T.RandomFlip()).transform_first(T.RandomFlip())
    assert len({twice[SampleKey(0, seed)].image.tobytes() for seed in range(20)}) == 2


def test_each_layer_of_views_draws_for_itself(images):
    flip = T.RandomFlip()
    layers = reid(images, T.Resize(height=8, width=8)).transform_first(flip).transform_first(flip)
    assert len({layers[SampleKey(0, seed)].image.tobytes() for seed in range(20)}) == 2


def test_an_eager_view_does_not_hand_out_its_own_arrays(images):
    eager = reid(images).transform_first(T.Resize(height=4, width=4), lazy=False).take(2)
    eager[0].image[...] = 0
    assert eager[0].image.any()


def test_a_step_that_changes_the_fields_still_batches(images):
    dataset = reid(images, T.Compose(TRAIN, T.OnSample(lambda sample: sample[:2])))
    assert values(dataset.batchify()([dataset[0], dataset[2]])[1]) == [1, 2]


def test_boxes_inside_a_label_are_never_left_behind(images, tmp_path):
    view = gr.GluonCVView(detection(images))
    for attempt in (
        lambda: view.transform(T.RandomFlip()),
        lambda: view.take(3).transform_first(T.Resize(height=8, width=8)),
        lambda: gr.pack(view, tmp_path / "a.arrow", height=8, width=8),
    ):
        with pytest.raises(gr.DataError, match="leave the boxes in its label behind"):
            attempt()


def test_a_part_of_a_mapped_view_describes_only_that_part(images):
    part = gr.GluonCVView(detection(images)).transform(lambda *sample: sample).take(2)
    assert len(part.coco.imgs) == len(part.paths) == len(part) == 2
    assert detection(images).take(2).batchify(32) == batchify.PadDetections(32)


@pytest.mark.mxnet
def test_a_transforms_complaint_names_the_file(images):
    with pytest.raises(gr.DataError, match=r"2\.jpg: .*OnSample"):
        detection(images).transform_first(mx.gluon.data.vision.transforms.Resize(8))[2]


@pytest.mark.parametrize(
    "make",
    [
        lambda images: reid(images, TRAIN),
        lambda images: reid(images, TRAIN).sample([5, 4, 3, 2, 1, 0]),
        lambda images: detection(images, TRAIN),
        lambda images: detection(images, T.detection_train(height=24, width=40)),
        lambda images: detection(images, T.detection_train(height=24, width=40, normalize=False)),
        lambda images: ImageDataset(images, TRAIN),
    ],
)
@pytest.mark.parametrize("indices", [[0, 1, 3, 2, 2, 5], [3], [-1, 0]])
def test_the_fused_fetch_gives_the_same_batch(images, make, indices):
    dataset, keys = make(images), seeded_keys(indices, 11)
    functions = [dataset.batchify(), batchify.Auto()]
    if isinstance(dataset, DetectionDataset):
        functions += [dataset.batchify(round_to=32), batchify.Tuple([batchify.Pad()] * 4)]
    for function in functions:
        fused, plain = fused_fetch(dataset, function)(keys), function([dataset[k] for k in keys])
        assert type(fused) is type(plain)
        assert values(fused) == values(plain)


def test_users_code_is_never_bypassed_by_fusing(images):
    class Inverted(ReidDataset):
        def load(self, index):
            sample = super().load(index)
            return sample._replace(image=255 - sample.image)

    function = reid(images).batchify()
    inverted, keys = reid(images, TRAIN, Inverted).take(2), seeded_keys([1, 0], 0)
    expected = [TRAIN(inverted.load(key), key) for key in keys]
    assert values(fused_fetch(inverted, function)(keys)) == values(function(expected))
    assert fused_fetch(reid(images, TRAIN), batchify.Tuple(list, list, list)) is None


def test_boxes_and_pixels_that_disagree_are_an_error(images):
    dataset = detection(images, TRAIN, [size[::-1] for size in SIZES])
    for fetch in (lambda keys: dataset[keys[0]], fused_fetch(dataset, dataset.batchify())):
        with pytest.raises(gr.DataError, match=r"1\.jpg: .*EXIF"):
            fetch([1])


def test_predictions_map_back_through_a_view(images):
    dataset = detection(images, T.detection_train(height=64, width=64), np.zeros((6, 2), int))
    part = dataset.shard(2, 1)
    for key in seeded_keys([1] * 4, 0):
        assert np.allclose(part.restore_boxes(key, part[key].boxes), [[1, 2, 10, 12]], atol=1e-4)
