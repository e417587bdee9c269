import numpy as np
import pytest

import gluon_reid as gr
from tests.training.helpers import default_framework, features_of, write_checkpoint


@pytest.mark.parametrize("flip", [False, True])
def test_features_equal_those_of_one_image_at_a_time(flip, tmp_path):
    root = gr.make_synthetic_market(
        tmp_path / "set", train_identities=1, test_identities=0, images_per_identity=7
    )
    contexts = gr.parse_contexts(["cpu(0)", "cpu(1)"], default_framework().name)
    model = gr.load_model(write_checkpoint(tmp_path), contexts)
    labelled = gr.Market1501(root, "train", model.transform())
    expected = []
    for image, _, _ in labelled:
        views = np.stack([image, image[:, :, ::-1]] if flip else [image])
        expected.append(features_of(model.network, views).mean(axis=0))
    for dataset in (labelled, gr.ImageFolder(root, model.transform())):
        # The last batch has one image for two contexts.
        found = gr.extract_features(model.network, dataset, contexts, batch_size=3, flip=flip)
        np.testing.assert_allclose(found, expected, atol=1e-5)
