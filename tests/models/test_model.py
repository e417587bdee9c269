import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gluon_reid as gr
from tests.helpers import mx

FRAME = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)
MEAN, STD = (0.2, 0.4, 0.6), (0.5, 0.25, 0.125)
# Its features are the very batch that it is given.
PIXELS = gr.Model(lambda batch: batch, height=16, width=8, mean=MEAN, std=STD)


def by_pillow(image):
    resized = np.asarray(Image.fromarray(image).resize((8, 16), Image.Resampling.BILINEAR))
    return ((resized / 255 - MEAN) / STD).transpose(2, 0, 1).ravel()


def assert_within_a_grey_level(found, images):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, list(map(by_pillow, images)), atol=1.01 / 255 / min(STD))


@st.composite
def boxes(draw):
    x, y = draw(st.integers(-20, 89)), draw(st.integers(-20, 59))
    return x, y, draw(st.integers(max(x, 0) + 1, 120)), draw(st.integers(max(y, 0) + 1, 90))


@given(st.lists(boxes(), min_size=1, max_size=5), st.sampled_from([FRAME, FRAME[..., ::-1]]))
def test_boxes_give_what_their_clipped_crops_give(corners, frame):
    crops = [frame[max(y1, 0) : y2, max(x1, 0) : x2] for x1, y1, x2, y2 in corners]
    features = PIXELS.encode(frame, boxes=corners, batch_size=3)
    assert_within_a_grey_level(features, crops)
    np.testing.assert_array_equal(features, PIXELS.encode(crops))
    np.testing.assert_array_equal(features[0], PIXELS.transform()(crops[0]).ravel())


def test_boxes_are_rounded_and_keep_a_pixel():
    found = PIXELS.encode(FRAME, boxes=np.float32([[9.6, 4.4, 30.2, 40.7], [89.7, 5.1, 95, 5.3]]))
    assert_within_a_grey_level(found, [FRAME[4:41, 10:30], FRAME[5:6, 89:]])


def test_paths_arrays_and_pillow_images_mix(tmp_path):
    crops = [FRAME[at : at + 30, :20] for at in range(5)]
    for name, crop in zip("abc", crops[:3], strict=True):
        Image.fromarray(crop).save(tmp_path / f"{name}.png")
    given = [tmp_path / "a.png", str(tmp_path / "b.png"), crops[3], tmp_path / "c.png"]
    expected = PIXELS.encode(np.stack(crops)[[0, 1, 3, 2, 4]])
    np.testing.assert_array_equal(PIXELS.encode([*given, Image.fromarray(crops[4])]), expected)
    np.testing.assert_array_equal(PIXELS.encode(given[0], boxes=[[0, 0, 20, 30]]), expected[:1])


def test_no_images_give_no_rows():
    empty = [], np.empty((0, 4))
    for found in PIXELS.encode([]), *(PIXELS.encode(FRAME, boxes=each) for each in empty):
        assert (found.shape, found.dtype) == ((0, 3 * 16 * 8), np.float32)


def test_flip_averages_with_the_mirror_image():
    both = PIXELS.encode([FRAME, FRAME[:, ::-1]]).mean(axis=0)
    np.testing.assert_allclose(PIXELS.encode([FRAME], flip=True)[0], both, atol=1e-4)


@pytest.mark.parametrize(
    "box", [(5, 5, 5, 9), (9, 5, 5, 9), (90, 0, 99, 9), (-9, -9, 9, 0), (0, 0, np.nan, 9)]
)
def test_a_box_with_no_area_is_refused_by_its_index(box):
    with pytest.raises(gr.DataError, match=r"box 2: .* no area in a frame 90 wide"):
        PIXELS.encode(FRAME, boxes=[(0, 0, 9, 9), (1, 1, 9, 9), box], batch_size=2)


@pytest.mark.parametrize(
    ("images", "corners", "message"),
    [
        (FRAME, None, r"write \[image\]"),
        ("a.jpg", None, r"write \[image\]"),
        ([FRAME, FRAME, FRAME / 255], None, "image 2: .* found float64"),
        ([FRAME[:0]], None, "image 0: "),
        ([None], None, "image 0: .* found NoneType"),
        (["absent.jpg"], None, r"absent\.jpg"),
        ([FRAME], [[0, 0, 5, 5]], "frame: .* found list"),
        (FRAME, [0, 0, 5, 5], r"write \[box\]"),
        (FRAME, [[0, 0, 5, 5], [1]], "rows of four numbers"),
        (FRAME, [[0.1, 0.2, 0.6, 0.9]], "expected pixels"),
    ],
)
def test_other_slips_are_named(images, corners, message):
    with pytest.raises(gr.DataError, match=message):
        PIXELS.encode(images, corners, batch_size=2)


@pytest.mark.parametrize(
    "network", [lambda x: x[:1], lambda x: x.mean((1, 2, 3)), lambda x: (x, x), lambda x: None]
)
def test_an_output_that_is_no_row_for_each_image_is_refused(network):
    with pytest.raises(gr.DataError, match="a row of features for each of 2 images"):
        gr.Model(network, height=4, width=4).encode([FRAME, FRAME])


def test_a_functions_identity_follows_its_features_but_not_their_rounding():
    def identity(network, **options):
        return gr.Model(network, **{"height": 16, "width": 8} | options).identity

    def rows(batch):
        return batch.mean(axis=3)

    assert identity(rows) == identity(lambda batch: batch.astype(float).mean(axis=3))
    others = identity(rows, width=9), identity(rows, mean=0.5), identity(lambda x: x.max(axis=3))
    assert len({identity(rows), *others}) == 4 and identity(rows, identity="mine") == "mine"


def test_only_a_block_is_saved(tmp_path):
    with pytest.raises(gr.DataError, match="only a Gluon block can be saved"):
        PIXELS.save(tmp_path / "model.safetensors")
    with pytest.raises(gr.DataError, match="load_model"):
        gr.Model("model.onnx", height=4, width=4)


@pytest.mark.mxnet
def test_a_block_runs_for_inference_where_its_weights_are():
    block = mx.gluon.nn.Sequential()
    block.add(mx.gluon.nn.Dense(4), mx.gluon.nn.Dropout(0.5))
    model = gr.Model(block, height=16, width=8, mean=MEAN, std=STD)
    with pytest.raises(gr.DataError, match="initialize"):
        model.encode([FRAME])
    block.initialize(ctx=[mx.cpu(1), mx.cpu(2)])
    with mx.autograd.record():
        features, before = model.encode([FRAME] * 3), model.identity
    weight = block[0].weight.data(mx.cpu(1))
    expected = PIXELS.encode([FRAME] * 3) @ weight.asnumpy().T
    np.testing.assert_allclose(features, expected, atol=1e-4)
    block[0].weight.set_data(weight * 1.001)
    assert model.identity != before


@pytest.mark.torch
def test_a_module_runs_for_inference_and_keeps_its_mode():
    from torch import nn

    module = nn.Sequential(nn.Dropout(0.5), nn.Flatten(), nn.Dropout(0.5).eval())
    model = gr.Model(module, height=16, width=8, mean=MEAN, std=STD)
    np.testing.assert_array_equal(model.encode([FRAME]), PIXELS.encode([FRAME]))
    assert [layer.training for layer in module] == [True, True, False]
