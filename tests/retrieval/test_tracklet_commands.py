"""MARS and VehicleID through `train`, `embed`, `evaluate`, `inspect` and `pack`."""

import json

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.models.config import DataConfig
from tests.formats.reid.tracklet_sets import write_mars, write_tracklets, write_vehicle_id


def made_distinct(root):
    """Copies would count as leaks between the splits."""
    for seed, path in enumerate(sorted(root.rglob("*.jpg"))):
        Image.frombytes("RGB", (8, 16), np.random.default_rng(seed).bytes(384)).save(path)
    return root


def command(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


@pytest.mark.mxnet
@pytest.mark.parametrize(
    ("write", "told", "options"),
    [
        (write_mars, "3 queries, 6 gallery tracklets", []),
        (write_vehicle_id, "the mean of 10 drawn galleries", ["--trials", 10]),
    ],
)
def test_every_command_gives_the_scores_of_the_run(tmp_path, capsys, write, told, options):
    (root := tmp_path / "set").mkdir()
    run, packs = tmp_path / "run", tmp_path / "packs"
    command(capsys, "pack", made_distinct(write(root)), packs, "--workers", 0)
    settings = "model.backbone=small model.weights=null model.height=64 model.width=32 "
    settings += "train.steps=1 train.identities=2 train.instances=2 evaluate.before=false"
    command(capsys, "train", "--data", packs, "--out", run, *settings.split())
    expected = json.loads((run / "metrics.json").read_text())
    del expected["synthetic"]

    assert (
        json.loads(command(capsys, "evaluate", run, "--data", root, "--json")).items()
        >= expected.items()
    )
    assert told in command(capsys, "evaluate", run, "--picture", tmp_path / "ranking.png")
    for split in ("query", "gallery"):
        command(capsys, "embed", run, root, tmp_path / split, "--split", split)
        options = [*options, f"--{split}", tmp_path / split]
    assert json.loads(command(capsys, "evaluate", "--json", *options)).items() >= expected.items()


def test_saved_features_keep_their_tracklets_and_pool_as_asked(tmp_path, capsys):
    # By their means, the wrong tracklet is the nearer. By their maxima, the right one is.
    sides = {"query": ([4], [1], [0]), "gallery": ([-4, 4, 2, 2], [1, 1, 2, 2], [5, 5, 3, 3])}
    options = ["evaluate", "--json", "--metric", "euclidean"]
    for name, (values, pids, tracklets) in sides.items():
        paths = [f"{name}{row}" for row in range(len(values))]
        labels = {"pids": np.array(pids), "tracklets": np.array(tracklets)}
        gr.Embeddings(np.float32(values)[:, None], paths, "m", **labels).save(tmp_path / name)
        options += [f"--{name}", tmp_path / name]
    assert gr.Embeddings.load(tmp_path / "gallery").pooled().paths == ["gallery2", "gallery0"]
    assert json.loads(command(capsys, *options))["mAP"] == 0.5
    assert json.loads(command(capsys, *options, "--pooling", "max"))["mAP"] == 1


def test_inspect_counts_tracklets(tmp_path):
    found = gr.inspect_path(write_mars(tmp_path))
    assert [split["tracklets"] for split in found.splits.values()] == [4, 3, 6]
    assert found.count("error") == 0


@pytest.mark.mxnet
def test_validation_holds_out_whole_tracklets(tmp_path):
    root = made_distinct(write_tracklets(tmp_path, "{who}/c{camera}_t{track}/{frame}.jpg"))
    steps = gr.transforms.reid_test(height=32, width=16)
    splits = gr.open_splits(DataConfig((str(root),), validation_identities=2), steps, steps)
    for side in (splits.query, splits.gallery):
        assert np.unique(side.tracklets, return_counts=True)[1].tolist() == [3] * 4
