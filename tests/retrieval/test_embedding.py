import shutil

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import transforms
from tests.helpers import mx
from tests.training.helpers import features_of


def assert_close(found, expected, share=1e-4):
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("flip", [False, True])
def test_each_row_is_the_networks_output_for_its_path(model, market, flip):
    embeddings = gr.embed(model, market / "query", flip=flip, batch_size=5)
    assert list(embeddings.paths) == sorted(map(str, (market / "query").glob("*.jpg")))
    assert (embeddings.model, embeddings.flip, embeddings.pids) == (model.identity, flip, None)
    images = np.stack([model.transform()(gr.read_image(path)) for path in embeddings.paths])
    views = [images, images[..., ::-1]] if flip else [images]
    expected = np.mean([features_of(model.network, view) for view in views], axis=0)
    assert_close(embeddings.features, expected)


def test_a_datasets_labels_are_kept_and_its_transform_is_not_used(model, market, gallery):
    dataset = gr.Market1501(market, "gallery", transform=transforms.reid_train()).sample([9, 2])
    embeddings = gr.embed(model, dataset)
    assert_close(embeddings.features, gallery.features[[9, 2]])
    np.testing.assert_array_equal(embeddings.pids, dataset.pids)
    np.testing.assert_array_equal(embeddings.cameras, dataset.cameras)


def test_a_pack_gives_what_its_folder_gives(model, market, gallery, tmp_path):
    dataset = gr.Market1501(market, "gallery")
    gr.pack(dataset, tmp_path / "gallery.arrow")
    gr.embed(model, tmp_path / "gallery.arrow").save(tmp_path / "features")
    embeddings = gr.Embeddings.load(tmp_path / "features")
    assert_close(embeddings.features, gallery.features)
    assert embeddings.paths == gallery.paths
    np.testing.assert_array_equal(embeddings.pids, dataset.pids)


@pytest.mark.mxnet
def test_a_model_computes_where_it_was_loaded(checkpoint, market, gallery):
    model = gr.load_model(checkpoint, [mx.cpu(1), mx.cpu(2)])
    assert_close(gr.embed(model, market / "bounding_box_test").features, gallery.features)
    assert gr.search(model, gallery, gallery.paths[3])[0].row == 3


def test_bad_images_are_named(model, market, tmp_path):
    with pytest.raises(gr.DataError, match="found none"):
        gr.embed(model, tmp_path)
    with pytest.raises(gr.DataError, match=r"expected a folder.* found list"):
        gr.embed(model, [1, 2])
    shutil.copytree(market / "query", tmp_path / "photos")
    (tmp_path / "photos" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(gr.DataError, match=r"cut\.jpg"):
        gr.embed(model, tmp_path / "photos")
