import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid.core.errors import DataError
from gluon_reid.metrics import evaluate, evaluate_distances, rerank, reranking
from tests.metrics import cases, plain


def clusters(seed, queries, images, identities):
    rng = np.random.default_rng(seed)
    pids = np.arange(queries + images) % identities
    features = rng.normal(size=(identities, 16))[pids] + rng.normal(0, 0.8, (len(pids), 16))
    labels = {"query_pids": pids[:queries], "gallery_pids": pids[queries:]}
    return features[:queries], features[queries:], labels


@given(
    st.integers(0, 2**32),
    st.tuples(st.integers(1, 10), st.integers(1, 50), st.integers(1, 8)),
    st.tuples(st.integers(1, 20), st.integers(1, 8), st.floats(0, 1), cases.metrics),
    st.integers(0, 30),
)
def test_rerank_equals_the_plain_version(seed, sizes, settings, twins):
    query, gallery, _ = clusters(seed, *sizes)
    gallery[:twins] = gallery[-1]
    found = rerank(
        query, gallery, **dict(zip(("k1", "k2", "weight", "metric"), settings, strict=True))
    )
    np.testing.assert_allclose(found, plain.rerank(query, gallery, *settings), atol=1e-6)


def test_the_default_settings_are_the_papers_and_raise_map(monkeypatch):
    monkeypatch.setattr(reranking, "QUERY_BLOCK", 37)
    monkeypatch.setattr(reranking, "_BLOCK_DISTANCES", 1000)
    query, gallery, labels = clusters(0, 24, 200, 12)
    distances = rerank(query, gallery)
    expected = plain.rerank(query, gallery, 20, 6, 0.3, "cosine")
    np.testing.assert_allclose(distances, expected, atol=1e-6)
    np.testing.assert_allclose(distances[-1], expected[-1], atol=1e-6)
    before, after = evaluate(query, gallery, **labels), evaluate_distances(distances, **labels)
    assert after.mean_ap > before.mean_ap + 0.03


def test_rerank_equals_torchreid_and_fast_reid():
    """The sums of six rows of their `re_ranking`, given the distances between unit features."""
    theirs = [161.0462, 162.8710, 163.1071, 166.4914, 167.1825, 156.8495]
    query, gallery, _ = clusters(0, 24, 200, 12)
    np.testing.assert_allclose(rerank(query, gallery)[:6].sum(axis=1), theirs, atol=2e-4)


@pytest.mark.parametrize(("metric", "distance"), [("cosine", 0.3), ("euclidean", 0)])
def test_features_that_are_all_zero_give_numbers(metric, distance):
    distances = rerank(np.zeros((2, 4)), np.zeros((3, 4)), metric=metric)
    np.testing.assert_allclose(distances, np.full((2, 3), distance), atol=1e-6)


@pytest.mark.parametrize("option", [{"k1": 0}, {"k2": 1.5}, {"weight": 1.1}, {"weight": np.nan}])
def test_bad_settings_are_named(option):
    with pytest.raises(DataError, match=f"{next(iter(option))} must be"):
        rerank([[1.0]], [[1.0]], **option)


@pytest.mark.filterwarnings("error")
def test_numpy_copies_the_result_without_a_warning():
    distances = rerank(*clusters(0, 3, 9, 3)[:2])
    np.testing.assert_array_equal(np.array(distances), distances[:])
