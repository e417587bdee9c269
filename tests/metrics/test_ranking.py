import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid.core.errors import DataError
from gluon_reid.metrics import rank
from tests.metrics import cases, plain


@given(cases.features(), cases.metrics, cases.tilings, st.integers(1, 70))
def test_rank_is_the_start_of_a_stable_sort(features, metric, tiling, top):
    expected = plain.distance_matrix(*features, metric)
    order = np.argsort(expected, kind="stable")[:, :top]
    with cases.tiled(*tiling):
        indices, distances = rank(*features, top, metric)
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, order, 1), atol=1e-14)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_identical_rows_tie_exactly_wherever_they_fall_in_a_tile(metric):
    rng = np.random.default_rng(0)
    gallery = np.repeat(rng.normal(size=(1, 509)).astype(np.float32), 2101, axis=0)
    indices, distances = rank(rng.normal(size=(7, 509)), gallery, len(gallery), metric)
    assert (indices == np.arange(len(gallery))).all()
    assert (distances == distances[:, :1]).all()


@pytest.mark.parametrize("top", [0, -1, 2.5, None])
def test_top_must_be_a_positive_integer(top):
    with pytest.raises(DataError, match="top must be a whole number"):
        rank([[1.0]], [[1.0]], top)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(("spread", "scale"), [(1, 1), (1e-6, 1), (1, 1e-25), (1, 1e25)])
def test_a_large_float32_gallery_ranks_as_its_float64_copy(metric, spread, scale):
    rng = np.random.default_rng(0)
    gallery = (scale * (1 + spread * rng.normal(size=(3000, 64)))).astype(np.float32)
    gallery[::7] = gallery[3]
    query = np.r_[gallery[2:5], np.zeros((1, 64))]
    for some in query[:3], query[3:]:
        np.testing.assert_array_equal(
            *(rank(some, g, 9, metric) for g in (gallery, gallery.astype(float)))
        )
    gallery[2999, 0] = np.nan
    with pytest.raises(DataError, match="first in row 2999"):
        rank(query, gallery, 9, metric)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("width", [1, 37, 509])
def test_one_query_in_a_large_gallery_of_any_width_and_layout(width, order):
    rng = np.random.default_rng(0)
    gallery = np.asarray(rng.normal(size=(70_000 // width, width)), np.float32, order)
    query = rng.normal(size=(1, width))
    expected = np.argsort(((gallery - query) ** 2).sum(axis=1), kind="stable")[:5]
    np.testing.assert_array_equal(rank(query, gallery, 5, "euclidean")[0], [expected])


@pytest.mark.torch
def test_features_from_mixed_precision_are_read():
    torch = pytest.importorskip("torch")
    gallery = torch.tensor([[3.0], [1.0]], dtype=torch.bfloat16, requires_grad=True)
    assert rank([[0]], gallery, metric="euclidean")[1].tolist() == [[1, 3]]
