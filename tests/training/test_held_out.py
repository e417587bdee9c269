"""No score comes from an image that the model was trained on, or from a copy of the query."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid.models.config import DataConfig
from tests.training.helpers import command, train

NAMES = ["ana", "bo", "cy", "di", "ed", "flo", "gus", "hal"]
QUICK = ("--config", "demo", "train.steps=1")


def photos(root, names=NAMES, seed=0):
    for name in names:
        (root / name).mkdir(parents=True)
        for shot in range(4):
            pixels = np.random.default_rng([seed, shot, *name.encode()]).bytes(16 * 8 * 3)
            Image.frombytes("RGB", (8, 16), pixels).save(root / name / f"{shot}.png")
    return root


def people_in(paths):
    return {Path(path).parent.name for path in paths}


def open_splits(*roots, **options):
    return gr.open_splits(DataConfig(tuple(map(str, roots)), **options), None, None)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run's folder, whose set is in a folder with a private name."""
    folder = tmp_path_factory.mktemp("held-out")
    assert train(folder / "run", *QUICK, "--data", photos(folder / "client-acme/photos")) == 0
    return folder / "run"


@pytest.fixture
def root(run):
    return run.parent / "client-acme/photos"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        found, printed = command(*arguments), capsys.readouterr()
        assert found == status, printed.err
        return printed[status]

    return run


def test_a_run_names_no_private_folder_and_still_finds_its_set(run, cli):
    for file in run.glob("*.safetensors"):
        assert b"client-acme" not in file.read_bytes()
    scores = json.loads(cli("evaluate", run, "--json"))
    assert scores["mAP"] == json.loads((run / "metrics.json").read_text())["mAP"]


def test_the_test_set_does_not_choose_the_best_model(run):
    assert gr.load_model(run / "best.safetensors").identity == gr.load_model(run).identity


@pytest.mark.parametrize("form", ["checkpoint", "onnx"])
def test_renamed_people_stay_out_of_the_test_set(run, root, cli, tmp_path, form):
    if form == "onnx":
        pytest.importorskip("onnx")
        cli("export", run, run := "model.onnx")
    for name in NAMES:
        shutil.copytree(root / name, tmp_path / "renamed" / f"{name} silva")
    unseen = {f"{name} silva" for name in people_in(gr.open_reid(root, "query").paths)}
    for options in [], ["--test-fraction", 1]:
        cli("embed", run, "renamed", "out", "--split", "gallery", *options)
        assert people_in(gr.Embeddings.load("out").paths) == unseen
    assert "left out 6 identities" in cli("calibrate", run, "--data=renamed", "--test-fraction=1")


def test_packs_of_another_split_leave_out_the_trained_people(run, root, cli):
    cli("pack", root, "packs", "--kind=reid", "--workers=0", "--test-fraction=0.75")
    printed = cli("evaluate", run, "--data", "packs")
    assert "2 queries" in printed and "left out 4 identities" in printed


def test_saved_features_of_training_images_are_refused(run, root, cli):
    for split in "train", "query":
        cli("embed", run, root, split, "--split", split)
    assert "trained on 24" in cli("evaluate", "--query=query", "--gallery=train", status=1)


def test_a_fine_tuned_model_remembers_its_parents_images(run, root, cli, tmp_path):
    other = photos(tmp_path / "other", seed=1)
    assert train("tuned", *QUICK, "--data", other, f"model.weights={run}") == 0
    assert str(run.parent).encode() not in Path("tuned/checkpoint.safetensors").read_bytes()
    assert "left out 6" in cli("evaluate", "tuned", "--data", root, "--test-fraction", 1)
    cli("train", "--resume", "--out", "tuned", "train.steps=2")
    assert len(gr.load_model("tuned").trained_on) == 2 * 24


def test_fine_tuning_on_a_renamed_set_holds_out_the_same_people(run, root, tmp_path):
    for number, name in enumerate(NAMES):
        shutil.copytree(root / name, tmp_path / f"{name} {number}")
    config, known = DataConfig((str(tmp_path),)), gr.load_model(run).trained_on
    splits = gr.open_splits(config, None, None, trained_on=known)
    tested = {name.split()[0] for name in people_in(splits.query.paths)}
    assert tested == people_in(gr.open_reid(root, "query").paths) and len(splits.train) == 24


def test_the_same_people_in_other_photos_are_a_closed_set(cli, tmp_path):
    for seed, split in enumerate(("train", "test")):
        photos(tmp_path / "set" / split, NAMES[:4], seed)
    assert train("run", *QUICK, "--data", "set") == 0
    assert json.loads(Path("run/metrics.json").read_text())["closed_set"] is True
    assert "closed-set" in cli("evaluate", "run")
    shutil.copy("set/train/ana/0.png", "set/test/ana/again.png")
    assert "again.png: is in the test set" in cli("evaluate", "run", status=1)
    assert "again.png" in cli("train", *QUICK, "--data", "set", "--out", "more", status=1)


def test_a_second_set_is_not_dropped(run, root, cli):
    assert "once for each" in cli("calibrate", run, "--data", root, "--data", root, status=1)


@pytest.mark.parametrize("options", [{}, {"validation_identities": 2}])
def test_a_joined_set_does_not_bring_in_the_test_people(root, tmp_path, options):
    first, second = sorted(people_in(open_splits(root, **options).query.paths))
    shutil.copytree(root / first, photos(tmp_path / "more", ["x", "y"]) / "copy")
    (tmp_path / "stated").mkdir()
    (tmp_path / "more").rename(tmp_path / "stated/train")
    splits = open_splits(root, tmp_path / "stated", **options)
    assert "copy" in people_in(splits.train.paths) and first not in people_in(splits.query.paths)
    assert second in people_in(splits.query.paths)


def test_a_query_never_meets_its_own_copy(tmp_path):
    for seed, split in enumerate(("train", "query", "gallery")):
        photos(tmp_path / split, NAMES[:2] if seed else NAMES[2:4], seed)
    shutil.copy(tmp_path / "query/ana/0.png", tmp_path / "gallery/ana/copy.png")
    splits = open_splits(tmp_path)
    assert len(splits.gallery) == 8 and "left out 1 copies" in str(splits)


def test_a_pattern_is_a_flag_and_a_setting(cli, root):
    Path("flat").mkdir()
    for path in root.glob("*/*"):
        shutil.copy(path, f"flat/shot{path.stem}-{path.parent.name}.png")
    assert train("run", *QUICK, "--data", "flat", "--pattern", "*-{identity}") == 0
    assert gr.load_config("run/run.yaml").data.pattern == "*-{identity}"
    assert gr.load_config("demo", ["data.pattern={identity}/*"]).data.pattern == "{identity}/*"
    assert "2 queries" in cli("evaluate", "run")


def test_fine_tuning_from_a_downloaded_folder_remembers_the_training_images(run, root, tmp_path):
    (tmp_path / "download").mkdir()
    shutil.copy(run / "best.safetensors", tmp_path / "download/model.safetensors")
    others, weights = photos(tmp_path / "others", seed=1), f"model.weights={tmp_path / 'download'}"
    assert train(tmp_path / "tuned", *QUICK, "--data", others, weights) == 0
    first, tuned = (gr.load_model(each).trained_on for each in (run, tmp_path / "tuned"))
    assert len(first) and np.isin(first, tuned).all()


def test_one_identity_that_is_left_does_not_score_full_marks(run, root, cli):
    shutil.copytree(root, "copy")
    shutil.rmtree(Path("copy", min(people_in(gr.open_reid(root, "query").paths))))
    assert "too few others" in cli("evaluate", run, "--data=copy", "--leave-one-out", status=1)


def test_training_images_are_known_in_a_dataset_of_ones_own(run, root):
    trained = gr.open_reid(root)

    class Own(list):
        paths, pids = list(trained.paths), trained.pids

    own = Own(sample.image for sample in trained)
    assert gr.embed(gr.load_model(run), own).trained_images == len(trained)


def test_the_json_of_a_runs_own_set_names_no_private_folder(run, root, cli, monkeypatch):
    monkeypatch.chdir(root.parent)
    printed = cli("evaluate", "../run", "--json")
    assert "client-acme" not in printed and Path(json.loads(printed)["queries"][0]["path"]).exists()
