"""Users' own datasets, and the frameworks', on the batch path."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import batchify
from gluon_reid import transforms as T
from gluon_reid.core.seeding import seeded_keys
from gluon_reid.datasets.adapters import as_dataset, source_files
from gluon_reid.datasets.batches import fused_fetch
from tests.batchify.test_arrays import values
from tests.images.helpers import encode, picture

TRAIN = T.reid_train(height=32, width=16)
KEYS = seeded_keys([4, 0, 3, 1, 1, 5], 7)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for n in range(6):
        data = encode(picture(20 + 3 * n, 30 - n, n), "PNG" if n == 3 else "JPEG")
        (folder / f"{n}.jpg").write_bytes(data)
    return [str(folder / f"{n}.jpg") for n in range(6)]


class Own(gr.Dataset):
    columns = ("paths",)

    def __init__(self, paths, make, transform=TRAIN):
        super().__init__(transform)
        self.paths, self.make = paths, make

    def __len__(self):
        return len(self.paths)

    def load(self, index):
        return self.make(self.paths[index], index)


def fetched(dataset, keys=KEYS):
    """The fused batch, checked to hold each key's sample."""
    function = batchify.Auto()
    batch, plain = fused_fetch(dataset, function)(keys), function([dataset[k] for k in keys])
    assert (type(batch), values(batch)) == (type(plain), values(plain))
    assert values(function(dataset.__getitems__(keys))) == values(plain)
    if isinstance(batch, tuple):
        assert [getattr(f, "dtype", None) for f in batch] == [
            getattr(f, "dtype", None) for f in plain
        ]
    return batch


READERS = {
    "path": lambda path, _: gr.LazyImage(Path(path)),
    "bytes": lambda path, _: gr.LazyImage(Path(path).read_bytes()),
    "mixed": lambda path, n: gr.LazyImage(path) if n % 2 else gr.read_image(path),
    "pixels": lambda path, _: gr.read_image(path),
}
SAMPLES = {
    "bare": lambda image, n: image,
    "numbers": lambda image, n: (image, n, np.int32(n), n > 2, np.float64(n / 3)),
    "named": lambda image, n: gr.LabelledSample(image, n / 3),
    "others": lambda image, n: (image, f"name {n}", np.full(2, n), {"weight": n}),
    "dict": lambda image, n: {"label": n, "image": image},
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("around", SAMPLES.values(), ids=SAMPLES)
def test_load_may_give_lazy_images_or_pixels_beside_any_fields(paths, read, around):
    batch = fetched(Own(paths, lambda path, n: around(read(path, n), n)))
    expected = [TRAIN(around(gr.read_image(paths[key]), int(key)), key) for key in KEYS]
    assert values(batch) == values(batchify.Auto()(expected))


@pytest.mark.parametrize("transform", [None, TRAIN, np.flipud])
def test_every_lazy_image_of_a_sample_becomes_pixels(paths, transform):
    pairs = Own(paths, lambda path, _: (gr.LazyImage(path), [gr.LazyImage(paths[0])]), transform)
    image, (other,) = pairs[2]
    assert type(image) is np.ndarray and np.array_equal(other, gr.read_image(paths[0]))


def test_boxes_move_with_a_lazy_image(paths):
    def make(path, _):
        boxes = np.float32([[1, 2, 10, 12]])
        return gr.DetectionSample(gr.LazyImage(path), boxes, np.int64([0]), np.array([False]))

    batch = fetched(Own(paths, make, T.RandomFlip(p=1)))
    assert values(batch.boxes)[1] == [[20, 2, 29, 12]]


def test_a_load_that_reuses_its_buffer_gives_each_sample_its_own_pixels(paths):
    buffer = np.empty((8, 8, 3), np.uint8)

    def make(_, n):
        buffer[...] = n
        return buffer, n

    images, labels = fetched(Own(paths, make, T.RandomFlip()))
    assert np.array(values(images))[:, 0, 0, 0].tolist() == values(labels)


def test_a_missing_lazy_image_is_named(paths):
    dataset = Own(paths, lambda path, _: gr.LazyImage(path + "x"))
    for fetch in (lambda: dataset[1], lambda: dataset.__getitems__([1, 2])):
        with pytest.raises(gr.DataError, match=r"1\.jpgx: cannot read"):
            fetch()


@pytest.mark.parametrize(
    "form",
    [str, Path, lambda path: Path(path).read_bytes(), gr.read_image, Image.open],
)
def test_a_list_of_images_in_any_form(paths, form):
    columns = [3, 1, 4, 1, 5, 9], np.arange(6, dtype=np.uint8), list("abcdef")
    dataset = pickle.loads(pickle.dumps(gr.ImageList(map(form, paths), *columns, transform=TRAIN)))
    assert np.array_equal(dataset.load(3)[0], gr.read_image(paths[3]))
    assert dataset[2][1:] == (4, 2, "c")
    assert values(fetched(dataset.take(None))[1]) == [5, 3, 1, 1, 1, 9]


@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_one_array_of_images_is_never_changed(channels):
    images = np.random.default_rng(0).integers(0, 256, (6, 8, 10, *channels), np.uint8)
    dataset = gr.ImageList(images, np.arange(6, dtype=np.int32), transform=T.RandomFlip(p=1))
    fetched(dataset)
    dataset.load(2).image[...] = 0
    assert (dataset[2].image == np.atleast_3d(images[2])[:, ::-1]).all() and images[2].any()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["a.jpg"], "give a list"),
        ([np.zeros((8, 8, 3), np.uint8)], "give a list"),
        ([np.zeros((2, 3, 8, 8), np.uint8)], "channels last"),
        ([np.zeros((2, 8, 8, 3))], "as uint8"),
        ([["a.jpg"], [1, 2]], "give one each"),
        ([["a.jpg"], TRAIN], "transform="),
    ],
)
def test_a_wrong_list_is_refused(arguments, remedy):
    with pytest.raises(gr.DataError, match=remedy):
        gr.ImageList(*arguments)


def test_source_files_are_found_through_wrappers(paths):
    class Wrapper(gr.Dataset):
        def __init__(self, *parts):
            self.parts = parts

    wrapper = Wrapper(gr.ImageList(paths[:2]).take(1), Own(paths[2:], None))
    assert sorted(source_files(wrapper)) == paths


def test_an_oversized_batch_is_refused_before_its_samples_are_made(paths):
    loaded = []
    dataset = Own(
        paths, lambda _, n: loaded.append(n) or picture(), T.Resize(height=9000, width=9000)
    )
    for fetch in (fused_fetch(dataset, batchify.Auto()), dataset.__getitems__):
        with pytest.raises(gr.DataError, match=r"over the limit of 2\^31"):
            fetch([0] * 10)
    assert len(loaded) <= 20


@pytest.mark.torch
def test_pytorchs_wrappers_take_the_batch_path(paths):
    from torch.utils.data import ConcatDataset, Subset

    first = gr.ImageList(paths[:4], range(4), transform=TRAIN)
    second = Own(paths, lambda path, n: gr.LabelledSample(gr.LazyImage(path), 10 + n))
    joined = as_dataset(Subset(ConcatDataset([first, Subset(second, [5, 2])]), range(5, -1, -1)))
    assert values(fetched(joined).label) == [1, 12, 2, 15, 15, 0]
    assert joined.describe(0) == paths[2]


@pytest.mark.torch
def test_a_part_of_a_concatenation_keeps_its_own_ignore():
    from torch.utils.data import ConcatDataset

    class Masked(gr.Dataset):
        def __len__(self):
            return 1

        def load(self, index):
            return {"image": picture(4, 8, 0), "mask": np.ones((4, 8), np.uint8)}

    step = T.Letterbox(height=8, width=8)
    joined = ConcatDataset([Masked(step), Masked(T.Compose(step, ignore=9))])
    batch = next(iter(gr.DataLoader(joined, 2, num_workers=0, arrays="numpy")))
    assert batch["mask"][:, 0, 0].tolist() == [0, 9]


@pytest.mark.torch
def test_pytorchs_collation_takes_the_images_without_a_copy(paths):
    from torch.utils.data import default_collate

    dataset = gr.ImageList(paths, range(6), transform=TRAIN)
    samples = dataset.__getitems__(KEYS)
    for collate in (default_collate, dataset.batchify().to("torch")):
        assert np.shares_memory(collate(samples).image.numpy(), samples[0].image)
        for others in (samples[::-1], samples[:2], [s._replace(image=-s.image) for s in samples]):
            assert np.array_equal(collate(others).image, [sample.image for sample in others])


@pytest.mark.parametrize(
    "framework",
    [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("torch", "mxnet")],
)
def test_arrays_are_gathered(framework):
    table, ids = np.arange(12, dtype=np.float32).reshape(6, 2), np.arange(6) + 2**40
    module = pytest.importorskip(framework)
    if framework == "torch":
        sources = [module.utils.data.TensorDataset(*map(module.from_numpy, (table, ids)))]
    else:
        make = module.gluon.data.ArrayDataset
        sources = [make(module.nd.array(table), ids, list("abcdef")), make(table), make([0.5] * 6)]
    for source in sources:
        expected = batchify.Auto()([source[int(key)] for key in KEYS])
        assert values(fetched(as_dataset(source).take(6))) == values(expected)


def numbered_boxes():
    """Each row has one box, whose label is the row."""

    def make(_, n):
        boxes, labels = np.float32([[0, 0, 8, 8]]), np.int64([n])
        return gr.DetectionSample(picture(8, 8), boxes, labels, np.array([False]))

    return Own([""] * 8, make, T.Mosaic(height=16, width=16))


def mixed_rows(loader):
    rows = [set(labels) - {-1} for _ in range(4) for b in loader for labels in values(b.labels)]
    assert max(map(len, rows)) > 1
    return set().union(*rows)


@pytest.mark.torch
def test_mosaic_in_pytorchs_loader_stays_within_its_rows():
    from torch.utils.data import ConcatDataset, DataLoader, Subset

    dataset, collate = numbered_boxes(), batchify.PadDetections().to("torch")
    for rows in ([4, 5, 6, 7], [0, 1, 2, 3]):
        for loader in (
            DataLoader(dataset, 2, sampler=rows, collate_fn=collate),
            DataLoader(Subset(dataset.take(8), rows), 2, collate_fn=collate),
            DataLoader(ConcatDataset([Subset(dataset, rows)]), 2, collate_fn=collate),
        ):
            assert mixed_rows(loader) == set(rows)


def test_one_function_may_collect_training_and_held_out_batches_by_hand():
    dataset, combine = numbered_boxes(), batchify.PadDetections()
    for rows in ([4, 5, 6, 7], [0, 1, 2, 3]):
        batches = [combine([dataset[row] for row in rows]) for _ in range(3)]
        assert mixed_rows(batches) == set(rows)


@pytest.mark.mxnet
def test_mosaic_in_gluons_loader_stays_within_its_rows():
    from mxnet.gluon.data import DataLoader

    dataset = numbered_boxes()
    for rows in ([4, 5, 6, 7], [0, 1, 2, 3]):
        for view in (dataset, dataset.transform_first(T.RandomFlip())):
            loader = DataLoader(view, 2, sampler=rows, batchify_fn=batchify.PadDetections())
            assert mixed_rows(loader) == set(rows)


@pytest.mark.parametrize("make", [tuple, lambda values: dict(zip("xy", values, strict=True))])
def test_a_packs_plain_columns_are_gathered(tmp_path, make):
    samples = [make([np.float32([n, -n]), n]) for n in range(6)]
    batch = fetched(gr.PackedDataset(gr.pack(samples, tmp_path / "a.arrow")))
    assert values(batch) == values(batchify.Auto()([samples[key] for key in KEYS]))


def test_views_reindex_labels_that_are_not_declared_as_columns():
    class Own(gr.Dataset):
        labels, classes = (5, 6, 7), ("a", "b", "c")

        def __len__(self):
            return 3

    view = Own().sample([2, 1, 0]).transform_first(np.copy).take(2)
    assert (view.labels, view.classes) == ((7, 6), Own.classes)
