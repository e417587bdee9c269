import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.metrics.scores import QueryScores, Scores


def scores_of(ap, identities):
    ranks = np.where(ap > 0.5, 1, 2)
    return Scores.of(QueryScores(np.arange(len(ap)), identities, ranks, ap, ap, ap), (len(ap), 2))


def test_each_querys_figures_leave_out_one_without_a_match():
    labels = {"query_pids": [9, 7, 8], "gallery_pids": [7, 8, 7]}
    own = gr.evaluate([[0]] * 3, [[1], [2], [3]], **labels, metric="euclidean").queries
    assert (own.rows.tolist(), own.first_ranks.tolist()) == ([1, 2], [1, 2])
    assert own.ap == pytest.approx([5 / 6, 1 / 2])


def test_the_interval_holds_the_truth_though_a_persons_queries_are_alike(monkeypatch):
    monkeypatch.setattr("gluon_reid.metrics.scores._RESAMPLES", 200)
    rng, identities = np.random.default_rng(0), np.arange(30).repeat(8)
    found = np.array(
        [scores_of(rng.random(30)[identities], identities).intervals["mAP"] for _ in range(150)]
    )
    assert np.mean((found[:, 0] < 0.5) & (found[:, 1] > 0.5)) > 0.9
    assert np.diff(found).mean() == pytest.approx(2 * 2.05 / np.sqrt(12 * 30), rel=0.15)


def test_eleven_right_queries_do_not_prove_a_perfect_model():
    low, high = scores_of(np.ones(11), np.arange(11)).intervals["rank1"]
    assert (low, high) == pytest.approx((0.715, 1), abs=1e-3)  # Clopper and Pearson's


def test_a_small_steady_gain_is_clear_on_the_same_queries():
    rng, identities = np.random.default_rng(0), np.arange(40)
    ap = 0.9 * rng.random(40)
    first, second = scores_of(ap + 0.04 * rng.random(40), identities), scores_of(ap, identities)
    value, low, high = first.compare(second)["mAP"]
    assert first.intervals["mAP"][0] < second.mean_ap
    assert 0 < low < value < high and value == pytest.approx(first.mean_ap - second.mean_ap)
    few = [scores_of(each[:3], identities[:3]) for each in (ap + 0.1, ap)]
    assert few[0].compare(few[1])["mAP"][1:] == (-1, 1)
    with pytest.raises(gr.DataError, match="different queries"):
        first.compare(few[0])
