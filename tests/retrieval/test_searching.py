import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

import gluon_reid as gr
from gluon_reid.retrieval import Match, draw_matches


@pytest.mark.parametrize(("flip", "metric"), [(False, "cosine"), (True, "euclidean")])
def test_matches_are_the_nearest_rows_to_the_querys_own_embedding(model, market, flip, metric):
    gallery = gr.embed(model, market / "bounding_box_test", flip=flip)
    queries = gr.embed(model, market / "query", flip=flip)
    distances = cdist(queries.features[:1], gallery.features, metric)[0]
    order = np.argsort(distances)[:4]
    for query in (queries.paths[0], gr.read_image(queries.paths[0])):
        rows, paths, found = zip(*gr.search(model, gallery, query, 4, metric), strict=True)
        assert (list(rows), list(paths)) == (order.tolist(), list(gallery.paths[order]))
        np.testing.assert_allclose(found, distances[order], rtol=1e-3)


def test_another_models_features_are_refused(other_checkpoint, gallery):
    with pytest.raises(gr.DataError, match=f"another model, {gallery.model}"):
        gr.search(gr.load_model(other_checkpoint), gallery, gallery.paths[0])


@pytest.mark.parametrize("query", [np.zeros((8, 4), np.uint8), np.zeros((8, 4, 3)), [None]])
def test_a_query_that_is_no_image_is_refused(model, gallery, query):
    with pytest.raises(gr.DataError, match="query: expected a path, or RGB uint8"):
        gr.search(model, gallery, query)


def test_the_picture_has_the_query_then_the_matches_and_survives_a_moved_file(tmp_path):
    red, green, blue = (200, 0, 1), (0, 200, 1), (1, 0, 200)
    for name, colour in (("green.png", green), ("blue.png", blue)):
        Image.new("RGB", (64, 128), colour).save(tmp_path / name)
    matches = [
        Match(0, str(tmp_path / name), 0.5) for name in ("green.png", "gone.png", "blue.png")
    ]
    with pytest.warns(gr.DataWarning, match=r"1 matches are not drawn.*gone\.png"):
        draw_matches([(np.full((128, 64, 3), red, np.uint8), matches)], tmp_path / "out.png")
    line = gr.read_image(tmp_path / "out.png")[64]
    centres = line[np.arange(4) * (len(line) // 4) + 32]  # long captions widen the cells
    assert list(map(tuple, centres)) == [red, green, (255, 255, 255), blue]
    with pytest.raises(gr.DataError, match="ask for fewer matches"):
        draw_matches([("query.jpg", matches * 1000)], tmp_path / "out.png")
