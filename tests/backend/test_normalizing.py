import mxnet as mx
import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import transforms as T
from gluon_reid.batchify import Stack

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 6, 5, 3), np.uint8)


@pytest.mark.parametrize("context", [mx.cpu(1), pytest.param(mx.gpu(0), marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", ["classic", "numpy_mode"])
@pytest.mark.parametrize("levels", [{}, {"mean": 0.5, "std": (0.1, 0.2, 0.3)}])
def test_it_gives_what_the_transform_gives_on_the_images_context(request, context, mode, levels):
    if mode == "numpy_mode":
        request.getfixturevalue(mode)
    batch = gr.to_context(Stack()(list(map(T.ChannelsFirst(), IMAGES))), context)
    result = gr.normalize(batch, **levels)
    assert (type(result), result.ctx, result.dtype) == (type(batch), context, np.float32)
    assert np.allclose(result.asnumpy(), list(map(T.Normalize(**levels), IMAGES)), atol=1e-6)


@pytest.mark.parametrize(
    ("batch", "remedy"),
    [
        (Stack()(list(map(T.Normalize(), IMAGES))), "float32 .*normalize=False"),
        (Stack()(IMAGES), r"\(2, 6, 5, 3\).*ChannelsFirst"),
        (IMAGES, "ndarray.*transforms.Normalize"),
    ],
)
def test_other_input_is_refused_with_a_remedy(batch, remedy):
    with pytest.raises(gr.DataError, match=remedy):
        gr.normalize(batch)
