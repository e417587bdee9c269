import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

import gluon_reid as gr
from gluon_reid.metrics import labelling


def people(sizes, noise=0.6, width=128):
    rng = np.random.default_rng(0)
    pids = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    centres = rng.normal(size=(len(sizes), width)) + 1
    return centres[pids] + noise * rng.normal(size=(len(pids), width)), pids


def is_same_partition(first, second):
    return np.array_equal(first[:, None] == first, second[:, None] == second)


@pytest.mark.parametrize("noise", [0, 0.3, 0.9])
@pytest.mark.parametrize(
    "sizes",
    [[2] * 30, [4] * 40, [15] * 12, [60] * 5, [150] * 3, [3, 3]],
    ids=lambda sizes: f"{len(sizes)} of up to {max(sizes)}",
)
def test_people_are_found_however_many_images_they_have(sizes, noise):
    features, pids = people(sizes, noise)
    groups = gr.cluster(features)
    assert is_same_partition(groups, pids)
    assert groups.dtype == np.int64 and list(dict.fromkeys(groups)) == list(range(len(sizes)))


def test_people_with_few_images_survive_beside_those_with_many():
    features, pids = people([3, 5, 9, 20, 40, 70] * 3)
    groups = gr.cluster(features)
    assert is_same_partition(groups[pids % 6 > 1], pids[pids % 6 > 1])
    assert groups.max() + 1 >= 17


def test_strangers_stand_alone():
    features, pids = people([10] * 12 + [1] * 15)
    groups = gr.cluster(features)
    np.testing.assert_array_equal(groups < 0, pids >= 12)
    assert gr.cluster(features[:1]).tolist() == [-1]
    assert gr.cluster(np.eye(5)).tolist() == [-1] * 5


def test_what_a_camera_adds_does_not_count():
    features, pids = people([18] * 20)
    cameras = np.arange(len(pids)) % 3
    features += 2 * np.random.default_rng(1).normal(size=(3, 128))[cameras]
    assert not is_same_partition(gr.cluster(features), pids)
    assert is_same_partition(gr.cluster(features, cameras=np.array(list("abc"))[cameras]), pids)


def test_a_track_stays_whole_and_two_of_one_frame_stay_apart():
    features, pids = people([12] * 10)
    features, pids = features[np.argsort(pids)], np.sort(pids)
    tracks, frames = np.arange(120) // 4, np.arange(120)
    features[1] = features[-1]  # somebody walks past
    assert is_same_partition(gr.cluster(features, tracks=tracks), pids)
    frames[4] = 0
    groups = gr.cluster(features, tracks=tracks, frames=frames)
    assert groups[0] != groups[4] and is_same_partition(groups[12:], pids[12:])


@pytest.mark.parametrize("seed", range(3))
def test_the_linkage_is_scipys(seed):
    overlaps = squareform(np.random.default_rng(seed).random(60 * 59 // 2) ** 3)
    overlaps[overlaps < 0.1] = 0
    tree = linkage(1 - squareform(overlaps), "average")
    found = labelling._average_linkage(
        sparse.csr_matrix(overlaps), sparse.csr_matrix((60, 60)), 0.3
    )
    assert is_same_partition(found, fcluster(tree, 0.7, "distance"))


def test_suspects_are_the_misfiled_images_and_the_person_with_two_names():
    features, pids = people([12] * 15 + [1])
    names = np.array([f"p{pid}" for pid in pids], "U8")
    assert gr.suspect_labels(features, names) == []
    wrong = [int(np.argmax(pids == pid)) for pid in (1, 2)]
    names[wrong], names[np.flatnonzero(pids == 5)[:5]] = ["p3", "p4"], "other"
    found = gr.suspect_labels(features, names)
    assert sorted(each[1:4] for each in found) == [
        ("other", "p5", "identity"),
        ("p3", "p1", "image"),
        ("p4", "p2", "image"),
    ]
    assert {each.row for each in found if each.kind == "image"} == set(wrong)
    assert gr.suspect_labels(features, names, top=2) == found[:2]
    assert found[0].score >= found[1].score >= found[2].score


def test_there_is_nothing_to_suspect_without_two_labels_and_two_images_of_one():
    assert gr.suspect_labels(np.eye(3), [1, 1, 1]) == gr.suspect_labels(np.eye(3), [1, 2, 3]) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gr.cluster([[np.nan]]), "finite"),
        (lambda: gr.cluster(np.eye(3), cameras=[1]), "cameras: expected 3"),
        (lambda: gr.suspect_labels(np.eye(3), [1, 2]), "labels: expected 3"),
        (lambda: gr.suspect_labels(np.eye(2), [1, 2], top=0), "top"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gr.DataError, match=message):
        call()
