import json
import pickle

import numpy as np
import pytest
import scipy.io
from hypothesis import assume, given
from hypothesis import strategies as st

from gluon_reid.backend import to_batch_array
from gluon_reid.core.errors import DataError
from gluon_reid.metrics import evaluate, evaluate_distances, rerank
from gluon_reid.metrics.protocol import Protocol
from tests.metrics import cases, plain


def score_line(gallery_pids, query_pids=(1,), **cameras):
    """Score queries at 0 against a gallery at 1, 2, 3 and so on."""
    gallery = np.arange(1, len(gallery_pids) + 1)[:, None]
    labels = {"query_pids": query_pids, "gallery_pids": gallery_pids, **cameras}
    return evaluate(np.zeros((len(query_pids), 1)), gallery, metric="euclidean", **labels)


@pytest.mark.parametrize(
    ("pids", "cmc", "ap", "trapezoid", "inp"),
    [([1, 2, 1], [1, 1, 1], 5 / 6, 19 / 24, 2 / 3), ([2, 1, 3], [0, 1, 1], 0.5, 0.25, 0.5)],
)
def test_worked_examples(pids, cmc, ap, trapezoid, inp):
    scores = score_line(pids)
    assert scores.cmc.tolist() == cmc
    found = scores.mean_ap, scores.mean_ap_trapezoid, scores.minp
    assert found == pytest.approx((ap, trapezoid, inp))


@given(cases.features(), cases.metrics, cases.tilings, st.booleans(), st.integers(0, 2**32))
def test_scores_equal_a_full_sort(features, metric, tiling, with_cameras, seed):
    rng = np.random.default_rng(seed)
    labels = {}
    for side, rows in zip(("query", "gallery"), features, strict=True):
        labels[f"{side}_pids"] = rng.integers(1 + seed % 9, size=len(rows))
        labels[f"{side}_cameras"] = rng.integers(3, size=len(rows)) if with_cameras else None
    distances = plain.distance_matrix(*features, metric)
    expected = plain.scores(distances, **labels)
    assume(expected)
    with cases.tiled(*tiling):
        plain.assert_same_scores(evaluate(*features, metric=metric, **labels), expected)
        plain.assert_same_scores(evaluate_distances(distances, **labels), expected)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("position", [0, 13, 2047, 2048, 2100])
def test_among_identical_rows_a_match_has_the_rank_of_its_position(metric, position):
    rng = np.random.default_rng(0)
    gallery = np.repeat(rng.normal(size=(1, 509)).astype(np.float32), 2101, axis=0)
    labels = {"query_pids": [1] * 5, "gallery_pids": 1 * (np.arange(2101) == position)}
    scores = evaluate(rng.normal(size=(5, 509)), gallery, metric=metric, **labels)
    assert scores.mean_ap == pytest.approx(1 / (position + 1), rel=1e-12)


def test_no_row_is_its_own_match():
    noise, pids = np.random.default_rng(0).normal(size=(120, 8)), np.arange(120) % 30
    distances, rows = plain.distance_matrix(noise, noise, "cosine"), np.arange(120)
    labels = {"query_pids": pids, "gallery_pids": pids}
    expected = plain.scores(distances, pids, pids, rows, rows)
    plain.assert_same_scores(evaluate(noise, noise.copy(), **labels), expected)
    plain.assert_same_scores(evaluate_distances(distances, **labels), expected)
    assert evaluate_distances(rerank(noise, noise), **labels).rank(1) < 0.2
    some = rows[::-7]
    found = evaluate(noise[some], noise, query_pids=pids[some], gallery_pids=pids)
    plain.assert_same_scores(found, plain.scores(distances[some], pids[some], pids, some, rows))
    with pytest.raises(DataError, match="could match only itself"):
        evaluate(noise, noise, query_pids=rows, gallery_pids=rows)


def test_features_that_coincide_are_not_taken_for_the_same_image():
    pids = np.arange(40) % 10
    ideal = np.eye(10)[pids]
    assert evaluate(ideal, ideal, query_pids=pids, gallery_pids=pids).mean_ap == 1
    assert (
        evaluate(ideal[:10], ideal[10:], query_pids=pids[:10], gallery_pids=pids[10:]).mean_ap == 1
    )


def test_queries_without_a_match_are_counted_and_shown():
    scores = score_line([2, 1, 1], [1, 2, 9], query_cameras=[1] * 3, gallery_cameras=[1, 1, 2])
    assert (scores.scored_queries, scores.skipped_queries, scores.mean_ap) == (1, 2, 0.5)
    assert "skipped 2 of 3 queries" in str(scores)
    saved = json.loads(json.dumps(pickle.loads(pickle.dumps(scores)).as_dict()))
    assert (saved["rank1"], saved["rank10"], saved["mAP"], saved["mINP"]) == (0, 1, 0.5, 0.5)


@pytest.mark.parametrize(
    ("gallery_pids", "query_pids"),
    [
        (["007", "7"], ["7"]),
        (np.array(["Bo", "Ana"], object), ["Ana"]),
        (np.array([2**60, 2**60 + 1], np.uint64), np.array([2**60 + 1])),
        (np.array([1, 2], np.float32), [2]),
    ],
)
def test_identities_may_be_names_or_any_numbers(gallery_pids, query_pids):
    assert score_line(gallery_pids, query_pids).mean_ap == 0.5


def test_any_layout_of_features_is_read_and_left_unchanged():
    values = np.random.default_rng(0).integers(0, 200, (30, 6)).astype(np.float64)
    labels = {"query_pids": np.arange(8) % 4, "gallery_pids": np.arange(22) % 4}
    expected = plain.scores(plain.distance_matrix(values[:8], values[8:], "cosine"), **labels)
    frozen = values.copy()
    frozen.flags.writeable = False
    forms = [values.astype(dtype) for dtype in (np.float16, np.uint8, ">f4")]
    for form in (
        *forms,
        frozen,
        np.asfortranarray(values),
        values.tolist(),
        to_batch_array(values),
    ):
        plain.assert_same_scores(evaluate(form[:8], form[8:], **labels), expected)
    np.testing.assert_array_equal(values, frozen)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": [[np.nan, 0]]}, "query: .*NaN.* row 0"),
        ({"gallery": [[1, 0], [np.inf, 0]]}, "gallery: .*1 of 2 rows, first in row 1"),
        ({"gallery": [[1, 0], [1e200, 0]]}, "gallery: .*huge"),
        ({"gallery": [[1, 0], [1]]}, "gallery: the rows differ in length"),
        ({"gallery": np.zeros((0, 2))}, r"gallery: .*shape \(0, 2\)"),
        ({"query": [1, 0]}, r"query: .*shape \(2,\)"),
        ({"query": [[None, 0]]}, "query: expected numbers"),
        ({"query": [[1, 0, 0]]}, "3 values each but gallery features have 2"),
        ({"metric": "l2"}, "cosine, euclidean, found 'l2'"),
        ({"gallery_pids": [1]}, "gallery_pids: expected 2 values"),
        ({"gallery_pids": [1, None]}, "gallery_pids: expected numbers or names"),
        ({"gallery_pids": [1, np.nan]}, "gallery_pids: expected numbers or names"),
        ({"gallery_pids": ["1", "2"]}, "numbers for both or names for both"),
        ({"gallery_pids": [3, 4]}, "no query's identity is in the gallery"),
        ({"query_cameras": [1]}, "give both, or neither"),
        ({"query_cameras": [1], "gallery_cameras": [1, 1]}, "leave out query_cameras"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"query": [[1, 0]], "gallery": np.eye(2), "query_pids": [1], "gallery_pids": [1, 2]}
    with pytest.raises(DataError, match=message):
        evaluate(**{**good, **change})


@pytest.mark.parametrize(
    ("distances", "message"), [([[0, np.nan]], "NaN in row 0"), ([0, 1], "expected shape")]
)
def test_bad_distances_are_named(distances, message):
    with pytest.raises(DataError, match=message):
        evaluate_distances(distances, query_pids=[1], gallery_pids=[1, 2])


@pytest.mark.realdata
def test_matches_and_scores_agree_with_the_lists_of_market1501s_authors(market_root):
    from gluon_reid import Market1501

    query, gallery = Market1501(market_root, "query"), Market1501(market_root, "gallery")
    folder = next(market_root.glob("**/gt_query"))
    files = sorted(path.name for path in (folder.parent / "bounding_box_test").glob("*.jpg"))
    position = {path.rsplit("/")[-1]: index for index, path in enumerate(gallery.paths)}

    def listed(path, kind):
        name = path.rsplit("/")[-1].partition(".")[0]
        numbers = scipy.io.loadmat(folder / f"{name}_{kind}.mat")[f"{kind}_index"].ravel()
        return sorted(position[files[int(number) - 1]] for number in numbers if number)

    labels = {"gallery_pids": gallery.pids, "gallery_cameras": gallery.cameras}
    labels |= {"query_pids": query.pids, "query_cameras": query.cameras}
    matches = Protocol((len(query), len(gallery)), **labels).matches(slice(None))
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(1502, 8))
    q, g = (centres[s.pids] + rng.normal(0, 0.3, (len(s), 8)) for s in (query, gallery))
    precisions = []
    for row, path in enumerate(query.paths):
        good, junk = listed(path, "good"), listed(path, "junk")
        assert matches.items[matches.offsets[row] : matches.offsets[row + 1]].tolist() == good
        distances = ((g - q[row]) ** 2).sum(axis=1)
        distances[junk] = np.inf
        ranks = np.sort((distances <= distances[good, None]).sum(axis=1))
        precisions.append(np.mean(np.arange(1, len(good) + 1) / ranks))
    scores = evaluate(q, g, metric="euclidean", **labels)
    assert (scores.scored_queries, scores.skipped_queries) == (3368, 0)
    assert scores.mean_ap == pytest.approx(np.mean(precisions), rel=1e-12)
