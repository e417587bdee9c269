import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from gluon_reid.training import losses
from gluon_reid.training.losses import batch_hard_triplet, smoothed_cross_entropy
from tests.helpers import mx
from tests.training.helpers import array, default_framework, to_numpy

FRAMEWORK = default_framework()
F = FRAMEWORK.ops


def labels_of(values):
    return FRAMEWORK.as_labels(array(values))


@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 0.7, 1]))
def test_cross_entropy_against_explicit_targets(seed, smoothing):
    rng = np.random.default_rng(seed)
    logits, labels = 5 * rng.normal(size=(6, 9)), rng.integers(9, size=6)
    targets = (1 - smoothing) * np.eye(9)[labels] + smoothing / 9
    found = smoothed_cross_entropy(F, array(logits), labels_of(labels), smoothing)
    expected = -(targets * log_softmax(logits, axis=1)).sum(axis=1).mean()
    assert to_numpy(found).item() == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(2, 4))
def test_triplet_against_a_loop(seed, identities, instances):
    labels = np.repeat(np.arange(identities), instances)
    features = np.random.default_rng(seed).normal(size=(len(labels), 8)) + labels[:, None]
    hinges = [
        max(0, row[labels == label].max() - row[labels != label].min() + 0.3)
        for row, label in zip(cdist(features, features), labels, strict=True)
    ]
    found = batch_hard_triplet(F, array(features), labels_of(labels), 0.3)
    assert to_numpy(found).item() == pytest.approx(np.mean(hinges), abs=1e-4)


def test_copies_of_an_image_give_a_finite_gradient_that_counts_ties_once():
    features = array([[1], [1], [2], [2]])
    features.attach_grad() if mx else features.requires_grad_()
    with FRAMEWORK.record():
        loss = batch_hard_triplet(F, features, labels_of([0, 0, 1, 1]), margin=5)
    loss.backward()
    assert to_numpy(loss).item() == pytest.approx(4)
    # Moving one identity a unit nearer adds a unit to every hinge.
    assert to_numpy(features.grad).reshape(2, 2).sum(axis=1) == pytest.approx([1, -1])


@given(st.integers(0, 1000))
def test_arcface_widens_only_the_true_angle(seed):
    rng = np.random.default_rng(seed)
    cosines, labels = rng.uniform(-1, 1, (4, 6)), rng.integers(6, size=4)
    angles = np.minimum(np.arccos(cosines) + 0.3 * np.eye(6)[labels], np.pi)
    found = losses.arcface_logits(F, array(cosines), labels_of(labels), 0.3, 30)
    np.testing.assert_allclose(to_numpy(found), 30 * np.cos(angles), atol=1e-3)


@given(st.integers(0, 1000))
def test_circle_against_a_loop(seed):
    labels, features = np.repeat(np.arange(3), 3), np.random.default_rng(seed).normal(size=(9, 5))
    terms = []
    for index, row in enumerate(1 - cdist(features, features, "cosine")):
        near = row[(labels == labels[index]) & (np.arange(9) != index)]
        far = row[labels != labels[index]]
        pulled = np.exp(-64 * np.maximum(1.25 - near, 0) * (near - 0.75)).sum()
        pushed = np.exp(64 * np.maximum(far + 0.25, 0) * (far - 0.25)).sum()
        terms.append(np.log1p(pulled * pushed))
    found = losses.circle(F, array(features), labels_of(labels), 0.25, 64)
    assert to_numpy(found).item() == pytest.approx(np.mean(terms), rel=1e-4)


def test_centres_pull_the_features_and_then_follow_them():
    features, centres = array([[2, 0], [4, 0]]), array([[1, 1], [0, 0]])
    features.attach_grad() if mx else features.requires_grad_()
    with FRAMEWORK.record():
        loss = losses.centre(FRAMEWORK, features, labels_of([1, 1]), centres)
    loss.backward()
    assert to_numpy(loss).item() == 10 and to_numpy(features.grad).tolist() == [[2, 0], [4, 0]]
    assert to_numpy(centres).tolist() == [[1, 1], [1, 0]]
