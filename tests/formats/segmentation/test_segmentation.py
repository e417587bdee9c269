import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import transforms
from tests.images.helpers import picture

MASK = np.zeros((24, 32), np.uint8)
MASK[8:16, 8:16], MASK[16:, 24:] = 1, 2
COLOURS = np.uint8([[0, 0, 0], [200, 0, 0], [0, 0, 90]])


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(COLOURS.tobytes())
    return image


def write(root, mask=MASK, images=("1.jpg", "2.jpg"), masks=("1.png", "2.png")):
    for folder, names, pixels in ("images", images, picture(24, 32)), ("masks", masks, mask):
        for name in names:
            (path := root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path)
    return root / "images", root / "masks"


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (MASK, MASK),
        (with_palette(MASK), MASK),
        (np.dstack([MASK] * 3), MASK),
        (MASK * np.uint16(300), MASK * np.uint16(300)),
        (MASK == 1, MASK == 1),
        ((MASK == 1) * np.uint8(255), MASK == 1),
        (np.where(MASK == 2, np.uint8(255), MASK),) * 2,
    ],
)
def test_a_mask_holds_its_classes_however_it_is_stored(tmp_path, stored, expected):
    image, mask = gr.SegmentationFolders(*write(tmp_path, stored))[1]
    assert image.shape == (24, 32, 3) and mask.dtype == np.int64
    assert np.array_equal(mask, expected)


def test_jpeg_masks_serve_only_in_black_and_white(tmp_path):
    names = {"masks": ["1.jpg", "2.jpg"]}
    folders = write(tmp_path, (MASK == 1) * np.uint8(255), **names)
    assert np.array_equal(gr.SegmentationFolders(*folders)[0].mask, MASK == 1)
    with pytest.raises(gr.DataError, match="as PNG"):
        gr.SegmentationFolders(*write(tmp_path, **names))[0]


def test_white_is_an_object_also_where_few_masks_have_any(tmp_path):
    names = [f"{number:03}.png" for number in range(102)]
    folders = write(tmp_path, MASK * 0, names, names)
    write(tmp_path, (MASK == 1) * np.uint8(255), [], [names[51]])
    assert np.array_equal(gr.SegmentationFolders(*folders)[51].mask, MASK == 1)


def test_a_mask_of_floats_is_not_scaled_as_a_photo_is(tmp_path):
    names = {"masks": ["1.tif", "2.tif"]}
    folders = write(tmp_path, np.float32(MASK), **names)
    assert np.array_equal(gr.SegmentationFolders(*folders)[0].mask, MASK)
    with pytest.raises(gr.DataError, match="holds fractions"):
        gr.SegmentationFolders(*write(tmp_path, np.float32(MASK / 2), **names))[0]


def test_colours_need_their_classes(tmp_path):
    folders = write(tmp_path, COLOURS[MASK])
    label_map = {tuple(colour): label for label, colour in enumerate(COLOURS.tolist())}
    assert np.array_equal(gr.SegmentationFolders(*folders, label_map=label_map)[0].mask, MASK)
    for partial in (None, {(0, 0, 0): 0}):
        with pytest.raises(gr.DataError, match=r"1\.png.*label_map=.*\(200, 0, 0\)"):
            gr.SegmentationFolders(*folders, label_map=partial)[0]


@pytest.mark.parametrize(
    ("image", "masks", "suffix"),
    [
        ("{}.jpg", ["{}_mask.png"], ""),
        ("img_{}.jpg", ["mask_{}.png"], ""),
        (
            "a/a_{}_leftImg8bit.png",
            ["a/a_{}_gtFine_labelIds.png", "a/a_{}_gtFine_color.png"],
            "Ids",
        ),
    ],
)
def test_masks_are_paired_by_name(tmp_path, image, masks, suffix):
    numbers = 1, 10, 2
    all_masks = [mask.format(n) for mask in masks for n in numbers]
    images, folder = write(tmp_path, MASK, map(image.format, numbers), all_masks)
    dataset = gr.SegmentationFolders(images, folder, mask_suffix=suffix)
    assert set(zip(dataset.paths, dataset.mask_paths, strict=True)) == {
        (str(images / image.format(n)), str(folder / masks[0].format(n))) for n in numbers
    }


def test_files_without_a_partner_or_of_another_size_are_refused(tmp_path):
    folders = write(tmp_path, MASK[:20], masks=["2.png"])
    with pytest.raises(gr.DataError, match=r"1\.jpg: has no mask.*skip_unmatched"):
        gr.SegmentationFolders(*folders)
    with pytest.raises(gr.DataError, match=r"2\.jpg: .*32 x 24.*32 x 20"):
        gr.SegmentationFolders(*folders, skip_unmatched=True)[0]


@pytest.mark.parametrize("ignore", [255, -1])
def test_margins_and_padding_are_ignored(tmp_path, ignore):
    chain = transforms.Letterbox(height=40, width=32)
    dataset = gr.SegmentationFolders(*write(tmp_path), chain, ignore).take(2)
    loader = gr.DataLoader(dataset, 2, batchify_fn=dataset.batchify(64), arrays="numpy")
    images, masks = next(iter(loader))
    assert (images.shape, masks.shape) == ((2, 64, 64, 3), (2, 64, 64))
    assert np.array_equal(masks[0][masks[0] != ignore], MASK.ravel())


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_open_any_finds_the_splits(tmp_path, layout):
    for split in ("train", "val"):
        for folder in write(tmp_path / "new"):
            target = tmp_path / "set" / layout.format(split=split, kind=folder.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(target)
    assert np.array_equal(gr.open_any(tmp_path / "set")["val"][0].mask, MASK)


def test_only_a_test_split_is_left_out_for_having_no_masks(tmp_path):
    images = [f"{split}/1.jpg" for split in ("train", "validation", "test")]
    write(tmp_path, MASK, images, ["train/1.png"])
    with pytest.raises(gr.DataError, match=r"validation: .*no folder of masks.*skip_unmatched"):
        gr.open_any(tmp_path)
    assert list(gr.open_any(tmp_path, skip_unmatched=True)) == ["train"]
    write(tmp_path, MASK, [], ["val/1.png"])
    assert list(gr.open_any(tmp_path)) == ["train", "val"]


def first_batch(root, arrays):
    chain = transforms.Compose(transforms.Letterbox(height=32, width=32), transforms.Normalize())
    return next(iter(gr.DataLoader(gr.SegmentationFolders(*write(root), chain), 2, arrays=arrays)))


@pytest.mark.torch
@pytest.mark.slow
def test_it_trains_torchvisions_model(tmp_path):
    models = pytest.importorskip("torchvision.models.segmentation")
    from torch.nn.functional import cross_entropy

    images, masks = first_batch(tmp_path, "torch")
    model = models.lraspp_mobilenet_v3_large(num_classes=3, weights_backbone=None)
    assert 0 < cross_entropy(model(images)["out"], masks, ignore_index=255) < 10


@pytest.mark.mxnet
@pytest.mark.slow
def test_it_trains_gluoncvs_model(tmp_path):
    import mxnet as mx

    try:
        gluoncv = gr.import_gluoncv()
    except ImportError:
        pytest.skip("needs GluonCV")
    images, masks = first_batch(tmp_path, "mxnet")
    model = gluoncv.model_zoo.FCN(3, "resnet50", aux=False, pretrained_base=False, crop_size=32)
    model.initialize(force_reinit=True)
    criterion = gluoncv.loss.MixSoftmaxCrossEntropyLoss(aux=False, ignore_label=255)
    with mx.autograd.record():
        loss = criterion(*model(images), masks.astype("float32"))
    assert 0 < loss.mean().asscalar() < np.inf
