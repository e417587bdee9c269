import pickle

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.backend import to_numpy
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.seeding import seeded_keys
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.formats.reid.dataset import check_protocol, open_reid, open_reid_splits
from tests.formats.reid.sets import LAYOUTS, ROWS, write_image, write_people, write_set


def test_labels_are_class_indices_on_train_and_person_ids_elsewhere(tmp_path):
    write_set(tmp_path, "market")
    train, gallery = gr.Market1501(tmp_path), gr.Market1501(tmp_path, "test")
    assert [sample[1:] for sample in train] == [(0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (2, 2)]
    assert [sample[1:] for sample in gallery] == [(20, 12), (20, 2), (31, 1)]
    assert (train.num_classes, gallery.split) == (3, "gallery")
    assert train[3].image.tolist() == np.full((8, 4, 3), 3).tolist()


def test_columns_are_read_only_after_pickling_too(tmp_path):
    train = gr.Market1501(write_set(tmp_path, "market"))
    copy = pickle.loads(pickle.dumps(train))
    assert copy.paths == train.paths
    for column in (train.pids, train.cameras, copy.pids, copy.cameras):
        with pytest.raises(ValueError, match="read-only"):
            column[0] = 1


def test_skipped_images_are_counted(tmp_path):
    for name in ("notes.jpg", "more notes.png"):
        write_image(write_set(tmp_path, "market") / "query" / name)
    assert len(gr.Market1501(tmp_path, "train")) == 6
    query = gr.Market1501(tmp_path, "query", skip_unmatched=True)
    assert (len(query), query.report.counts.total()) == (2, 2)
    report = Report(collect=True)
    assert list(open_reid_splits(tmp_path, report=report)) == ["train", "query", "gallery"]
    assert len(report.problems) == 2


def test_a_wrong_split_or_layout_is_named(tmp_path):
    write_set(tmp_path / "market", "market", {"train": ROWS["train"]})
    with pytest.raises(TypeError, match="did you mean 'ignore_cameras'"):
        gr.Market1501(tmp_path / "market", ignore_camera=True)
    with pytest.raises(DataError, match="not 'val'"):
        gr.Market1501(tmp_path / "market", "val")
    with pytest.raises(DataError, match="no images for the split 'query'"):
        gr.Market1501(tmp_path / "market", "query")
    with pytest.raises(DataError, match=r"bounding_box_train.*open_reid"):
        gr.Market1501(write_set(tmp_path / "veri", "veri"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_camera_is_refused_unless_cameras_are_ignored(tmp_path, layout):
    write_set(tmp_path, layout, {split: [(pid, 1) for pid, _ in ROWS[split]] for split in ROWS})
    with pytest.raises(DataError, match=r"one camera only.*ignore_cameras"):
        check_protocol(open_reid(tmp_path, "query"), open_reid(tmp_path, "gallery"))
    query, gallery = (open_reid(tmp_path, s, ignore_cameras=True) for s in ("query", "gallery"))
    check_protocol(query, gallery)
    assert not query.has_cameras


def test_queries_without_any_match_are_refused(tmp_path):
    sets = open_reid_splits(write_set(tmp_path, "market"))
    check_protocol(sets["query"], sets["gallery"])
    with pytest.raises(DataError, match="is in the gallery"):
        check_protocol(sets["query"], sets["train"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_batches_hold_distinct_identities_however_many_images_each_has(tmp_path, layout):
    write_set(tmp_path, layout, {"train": [(1, 1)] + [(2, 1)] * 9 + [(3, 2)] * 4})
    train = open_reid(tmp_path)
    sampler = gr.IdentitySampler(train.pids, identities=2, instances=2)
    batches = [train.pids[keys] for keys in sampler]
    assert len(batches) == len(sampler) > 0
    assert all(np.unique(pids, return_counts=True)[1].tolist() == [2, 2] for pids in batches)


@pytest.mark.parametrize("packed", [False, True])
def test_joined_sets_share_no_identity_and_keep_the_fused_fetch(tmp_path, packed):
    size = {"train_identities": 2, "test_identities": 0, "images_per_identity": 2, "cameras": 2}
    parts = [
        open_reid(gr.make_synthetic_market(tmp_path / str(seed), **size, seed=seed))
        for seed in (0, 1)
    ]
    images = [sample.image for part in parts for sample in part]
    if packed:
        gr.pack(parts[1], tmp_path / "train.arrow")
        parts[1] = gr.PackedDataset(tmp_path / "train.arrow")
    plain = gr.join_reid([parts[0], parts[1].take(4)])
    assert [sample.label for sample in plain] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert plain.cameras.tolist() == [1, 2, 1, 2, 3, 4, 3, 4]
    np.testing.assert_array_equal([sample.image for sample in plain], images)

    joined = gr.join_reid(parts, transforms.reid_train(height=32, width=16, padding=2))
    joined, keys = pickle.loads(pickle.dumps(joined)), seeded_keys([7, 0, 4, 3], stream=1)
    fused = fused_fetch(joined, joined.batchify())(keys)
    for found, expected in zip(fused, joined.batchify()([joined[k] for k in keys]), strict=True):
        np.testing.assert_array_equal(to_numpy(found), to_numpy(expected))


def test_joining_drops_no_transform_in_silence_and_invents_no_cameras(tmp_path):
    market = write_set(tmp_path / "market", "market")
    people = write_people(tmp_path / "people", {"Ana": 2, "Bo": 2})
    assert not gr.join_reid([open_reid(market), open_reid(people)]).has_cameras
    with pytest.raises(DataError, match="dataset 0 has a transform"):
        gr.join_reid([open_reid(market, transform=transforms.reid_test())])
    with pytest.raises(DataError, match="item 0 is a str"):
        gr.join_reid([str(market)])


@pytest.mark.realdata
def test_the_real_market_1501(market_root):
    train, query, gallery = (gr.Market1501(market_root, split) for split in ROWS)
    assert (len(train), len(query), len(gallery)) == (12_936, 3_368, 15_913)
    assert (train.num_classes, query.num_classes) == (751, 750)
    assert gallery.report.counts == {"junk images left out": 3_819, "distractors": 2_798}
    assert sum(path.endswith(".jpg.jpg") for path in query.paths) == 6
    assert set(train.cameras) == {1, 2, 3, 4, 5, 6}
    assert len(pickle.dumps(train)) < 80 * len(train)
