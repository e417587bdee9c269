import pickle

import numpy as np
import pytest

import gluon_reid as gr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gr.transforms.Resize((256, 128)), r"(?s)Resize\(\*, height=None, width=None"),
        (lambda: gr.transforms.reid_train(hieght=8), "did you mean 'height'"),
        (lambda: gr.DataLoader([1], 1, num_worker=2), "did you mean 'num_workers'"),
        (lambda: gr.batchify.Pad(pad_value=1), "did you mean 'pad_val'"),
        (lambda: gr.CocoDetection("a.json"), r"(?s)'images'.*The call is: CocoDetection\("),
    ],
)
def test_a_wrong_call_shows_the_right_one(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.mxnet
@pytest.mark.parametrize("module", [gr, gr.transforms, gr.batchify], ids=lambda m: m.__name__)
def test_public_classes_and_functions_name_their_public_module(module):
    things = [getattr(module, name) for name in module.__all__]
    assert [t for t in things if callable(t) and t.__module__ != module.__name__] == []


def test_a_pickle_names_no_private_module():
    sample = gr.ReidSample(np.zeros(1), 1, 2)
    assert b"gluon_reid.core" not in pickle.dumps(sample)
    assert pickle.loads(pickle.dumps(sample)) == sample
