import json

import numpy as np
import pytest

from gluon_reid import DataError, open_any
from gluon_reid.formats.reid.records import SPLITS
from gluon_reid.formats.reid.synthetic import make_synthetic_market
from gluon_reid.images import read_image
from gluon_reid.metrics import evaluate

SMALL = {"train_identities": 3, "test_identities": 2, "images_per_identity": 4, "cameras": 2}


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*.jpg")}


def test_the_set_has_markets_layout_and_unseen_test_identities(tmp_path):
    root = make_synthetic_market(tmp_path, **SMALL)
    found = open_any(root)
    assert [len(found[split].paths) for split in SPLITS] == [12, 4, 4]
    assert [set(found[split].pids) for split in SPLITS] == [{1, 2, 3}, {4, 5}, {4, 5}]
    assert found["query"].cameras.tolist() == found["gallery"].cameras.tolist() == [1, 2, 1, 2]
    assert read_image(found["train"].paths[0]).shape == (128, 64, 3)
    assert json.loads((root / "synthetic.json").read_text())["synthetic"] is True


def test_the_seed_decides_every_byte(tmp_path):
    first, again, other = (
        contents(make_synthetic_market(tmp_path / name, **SMALL, seed=seed))
        for name, seed in [("first", 0), ("again", 0), ("other", 1)]
    )
    assert first == again
    assert len({*first.values(), *other.values()}) == 40


def test_a_second_call_completes_the_set_and_never_mixes_data(tmp_path):
    whole = contents(make_synthetic_market(tmp_path, **SMALL))
    (tmp_path / next(iter(whole))).unlink()
    assert contents(make_synthetic_market(tmp_path, **SMALL)) == whole
    for folder, seed in [(tmp_path, 1), (tmp_path / "query", 0)]:
        with pytest.raises(DataError, match="choose a new folder"):
            make_synthetic_market(folder, **SMALL, seed=seed)
    assert contents(tmp_path) == whole


def test_mean_colour_does_not_solve_the_task(tmp_path):
    make_synthetic_market(tmp_path, train_identities=0, test_identities=16, images_per_identity=6)
    *_, query, gallery = open_any(tmp_path).values()
    colours = (
        np.array([read_image(path).mean((0, 1)) - 128 for path in split.paths])
        for split in (query, gallery)
    )
    scores = evaluate(
        *colours,
        query_pids=query.pids,
        gallery_pids=gallery.pids,
        query_cameras=query.cameras,
        gallery_cameras=gallery.cameras,
    )
    assert scores.skipped_queries == 0
    assert scores.mean_ap < 0.25


def test_an_impossible_size_is_refused(tmp_path):
    with pytest.raises(DataError, match="images_per_identity"):
        make_synthetic_market(tmp_path, images_per_identity=1)
