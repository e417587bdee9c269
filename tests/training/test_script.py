"""train_reid.py, as a user meets it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.cli.train import script
from gluon_reid.models.checkpoints import open_checkpoint, read_header
from tests.training.helpers import SCRIPT, TINY, command, finish, resume, saved_steps, start, train


def read(path):
    return json.loads(path.read_text())


@pytest.mark.slow
def test_the_demo_learns_unseen_identities_without_a_download(tmp_path):
    output = finish(start(SCRIPT, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"}))
    folder = tmp_path / "runs" / "demo"
    metrics, history = read(folder / "metrics.json"), read(folder / "history.json")
    assert history["scores"]["0"]["mAP"] < 0.2 and 0.8 < metrics["mAP"] < 1
    assert 0 < metrics["mINP"] < metrics["rank1"] <= metrics["rank5"] <= metrics["rank10"] <= 1
    assert metrics["synthetic"] is True
    assert history["epochs"][-1]["cross_entropy"] < history["epochs"][0]["cross_entropy"]
    assert re.search(r"Before training \(synthetic data\): rank-1", output)
    assert re.search(rf"After training \(synthetic data\): .*mAP {metrics['mAP']:.1%}", output)
    assert re.search(r"\d images/s, \d+% waiting for data", output)
    for picture in ("curves.png", "ranking.png"):
        with Image.open(folder / picture) as image:
            assert len(image.convert("L").getcolors()) > 100


def test_the_command_is_the_script():
    assert Path(script.__file__).read_bytes() == SCRIPT.read_bytes()


def test_no_run_is_overwritten_unasked(tmp_path, capsys):
    assert train(tmp_path, "train.steps=2") == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    assert train(tmp_path, "train.steps=3") == 1
    assert re.search("already holds a run.*--resume.*--overwrite", capsys.readouterr().err)
    # Nor is it lost to a replacement that cannot start.
    assert train(tmp_path, "--overwrite", "--data", tmp_path / "absent") == 1
    assert before == {path: path.read_bytes() for path in before}
    assert train(tmp_path, "--overwrite", "train.steps=3", "data.synthetic.test_identities=3") == 0
    assert saved_steps(tmp_path) == 3


def test_without_out_runs_get_new_folders_and_resume_takes_the_last(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for steps in (1, 2):
        assert command("train", *TINY, f"train.steps={steps}") == 0
    assert command("train", "--resume", "train.steps=4") == 0
    assert {path.name: saved_steps(path) for path in Path("runs").iterdir()} == {
        "demo": 1,
        "demo-2": 4,
    }


def test_data_without_a_config_means_the_cpu_recipe(tmp_path):
    root = gr.make_synthetic_market(tmp_path / "set", train_identities=3, test_identities=2)
    small = ["model.weights=null", "model.height=64", "model.width=32", "train.steps=1"]
    assert command("train", "--data", root, "--out", tmp_path, *small) == 0
    assert gr.load_model(tmp_path).config == gr.load_config("cpu", [*small, f"data.roots={root}"])


def test_one_camera_is_refused_before_training_with_a_remedy_that_works(tmp_path, capsys):
    root = gr.make_synthetic_market(
        tmp_path / "set", train_identities=4, test_identities=2, images_per_identity=4, cameras=1
    )
    arguments = ["--config", "demo", "--data", root]
    assert train(tmp_path / "out", *arguments) == 1
    assert not (tmp_path / "out").exists()
    remedy = re.search(r"set (data\.ignore_cameras=\w+)", capsys.readouterr().err)[1]
    assert train(tmp_path / "out", *arguments, remedy, "train.steps=1") == 0


def test_a_few_folders_of_photos_train_without_cameras(tmp_path, capsys):
    root = gr.make_synthetic_market(tmp_path / "set", train_identities=4, test_identities=0)
    for number, path in enumerate(sorted((root / "bounding_box_train").iterdir())):
        folder = tmp_path / "photos" / f"person {path.name[:4]}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"IMG_{number}.jpg")
    arguments = "--config", "demo", "--data", tmp_path / "photos", "train.steps=1"
    assert train(tmp_path / "out", *arguments, pictures=True) == 0
    assert re.search(r"train +\d+ +[23] +none", capsys.readouterr().out)
    assert read(tmp_path / "out" / "metrics.json")["synthetic"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["contexts=cpu(0),gpu(99)"], r"99\)? was asked for"),
        (["--config", "resnet50", "data.synthetic=null"], "needs real images; pass --data"),
    ],
)
def test_mistakes_are_reported_before_any_work(arguments, message, tmp_path, capsys):
    assert main(["train", "--out", str(tmp_path / "out"), *arguments]) == 1
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_a_run_keeps_its_best_model_a_log_and_scalars(tmp_path, monkeypatch, capsys):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    score, mean_aps = gr.Scorer.__call__, iter([0.1, 0.9, 0.5, 0.6, 0.7])
    monkeypatch.setattr(gr.Scorer, "__call__", lambda s: replace(score(s), mean_ap=next(mean_aps)))
    held_out = "data.validation_identities=4", "data.synthetic.train_identities=20"
    settings = "evaluate.every=1", "tensorboard=true", *held_out
    assert train(tmp_path, *settings) == 0
    assert resume(tmp_path, "train.epochs=3") == 0
    with open_checkpoint(tmp_path / "best.safetensors") as file:
        assert read_header(file)[0].steps_done == 12
    assert gr.load_model(tmp_path / "best.safetensors").identity != gr.load_model(tmp_path).identity
    log, said = (tmp_path / "log.txt").read_text(), capsys.readouterr().out
    assert [line[21:] for line in log.splitlines()] == said.splitlines()
    assert re.findall(r"Epoch (\d).*: loss \d", log) == ["1", "2", "3"]
    steps = set()
    for path in (tmp_path / "tensorboard").iterdir():
        data = path.read_bytes()
        while data:  # a length and its checksum, an event and its checksum
            end = 12 + int.from_bytes(data[:8], "little")
            event, data = events.Event.FromString(data[12:end]), data[end + 4 :]
            steps |= {event.step for v in event.summary.value if v.tag == "train/accuracy"}
    assert steps >= set(range(25, 37))


def test_a_small_set_is_repeated_within_an_epoch(tmp_path):
    assert train(tmp_path, "train.epochs=1", "train.min_epoch_steps=20") == 0
    assert saved_steps(tmp_path) == 24


def test_the_cpu_recipe_fetches_the_weights_of_the_chosen_backbone(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: {}[name])
    root = gr.make_synthetic_market(tmp_path / "set", train_identities=3, test_identities=2)
    assert main(["train", "--data", str(root), "--out", str(tmp_path), "model.backbone=resnet50"])
    assert "timm/resnet50.a1_in1k" in capsys.readouterr().err
