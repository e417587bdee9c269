import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import gluon_reid as gr
from gluon_reid.metrics import calibration


def labelled(seed, cameras=True):
    rng = np.random.default_rng(seed)
    pids, seen_by = np.arange(100) % 10, rng.integers(3, size=100)
    features = rng.normal(size=(10, 6))[pids] + 0.7 * rng.normal(size=(100, 6))
    pids[0] = 99  # a query who is not in the gallery
    labels = {"query_pids": pids[:30], "gallery_pids": pids[30:]}
    if cameras:
        labels |= {"query_cameras": seen_by[:30], "gallery_cameras": seen_by[30:]}
    return features[:30], features[30:], labels


@settings(max_examples=12)
@given(
    st.integers(0, 99),
    st.booleans(),
    st.sampled_from(["cosine", "euclidean"]),
    st.sampled_from(["pair", "search"]),
    st.floats(0.04, 0.99),
)
def test_rates_are_those_of_all_the_distances(monkeypatch, seed, cameras, metric, per, rate):
    monkeypatch.setattr(calibration, "_QUERY_BLOCK", 16)
    monkeypatch.setattr(calibration, "GALLERY_BLOCK", 48)
    query, gallery, labels = labelled(seed, cameras)
    found = gr.calibrate(query, gallery, **labels, false_match_rate=rate, per=per, metric=metric)
    distances = cdist(query, gallery, metric)
    different = labels["query_pids"][:, None] != labels["gallery_pids"]
    same = ~different
    if cameras:
        same &= labels["query_cameras"][:, None] != labels["gallery_cameras"]
    strangers = np.where(different, distances, np.inf).min(axis=1)
    true, false = distances[same], distances[different]
    if per == "search":
        true, false = np.where(same, distances, np.inf).min(axis=1)[same.any(axis=1)], strangers
    assert (found.same, found.different) == (len(true), len(false))
    assert found.false_match_rate == np.mean(false <= found.threshold) <= rate + 1e-9
    assert np.mean(false <= found.threshold * 1.00013) > rate  # so no larger one would do
    assert found.true_match_rate == np.mean(true <= found.threshold)
    assert found.stranger_match_rate == np.mean(strangers <= found.threshold)
    for each, rates in zip((false, true), found.curve[1:], strict=True):
        np.testing.assert_array_equal(rates, (each <= found.curve.thresholds[:, None]).mean(axis=1))


def test_the_default_is_for_a_search_and_is_reported_on_other_people():
    query, gallery, labels = labelled(0, cameras=False)
    found = gr.calibrate(query, gallery, **labels)
    assert (found.per, found.stranger_match_rate) == ("search", 0)
    distances, pids = cdist(query, gallery, "cosine"), labels["query_pids"]
    different = pids[:, None] != labels["gallery_pids"]
    false, true = (
        np.where(each, distances, np.inf).min(axis=1) for each in (different, ~different)
    )
    folds = np.unique(pids, return_inverse=True)[1] % 5
    thresholds = np.array([false[folds != fold].min() for fold in folds])
    assert found.held_out == (np.mean(false < thresholds), np.sum(true < thresholds) / 29)
    assert found.held_out.false_match_rate > 0 and "not fitted" in str(found)


@pytest.mark.parametrize("rate", [0.001, 0.1])
def test_a_rate_alone_is_one_for_a_search(rate):
    query, gallery, labels = labelled(0)
    found = gr.calibrate(query, gallery, **labels, false_match_rate=rate)
    assert found.per == "search" and found.stranger_match_rate <= rate


def test_the_curve_is_drawn_and_listed(tmp_path):
    query, gallery, labels = labelled(0)
    found = gr.calibrate(query, gallery, **labels, false_match_rate=0.01, per="pair")
    assert np.ptp(gr.read_image(found.draw(tmp_path / "curve.jpg"))) > 0
    listed = json.loads(json.dumps(found.as_dict()))
    assert listed["threshold"] == found.threshold
    assert set(zip(*listed["curve"].values(), strict=True)) < set(zip(*found.curve, strict=True))
    assert listed["curve"]["false_match_rates"][-1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"false_match_rate": 1}, "such as 0.001"),
        ({"false_match_rate": float("nan")}, "such as 0.001"),
        (
            {"per": "pair", "false_match_rate": 1e-4},
            r"on 1,897 pairs of different people.*choose 0\.00053 or",
        ),
        ({"per": "search", "false_match_rate": 0.01}, r"on 30 queries.*choose 0\.034 or more"),
        ({"per": "image"}, "pair, search"),
    ],
)
def test_a_rate_that_the_data_cannot_show_is_refused(options, message):
    query, gallery, labels = labelled(0)
    with pytest.raises(gr.DataError, match=message):
        gr.calibrate(query, gallery, **labels, **options)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_equal_features_have_no_threshold(metric):
    query, gallery, labels = labelled(0)
    with pytest.raises(gr.DataError, match="filed under two identities"):
        gr.calibrate(query[[3] * 30], 0 * gallery + query[3], **labels, metric=metric)
