"""However a run is ended, --resume reaches the weights of an unbroken one."""

import os
import signal

import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.training.scoring import Scorer
from gluon_reid.training.trainer import Trainer
from tests.training import helpers
from tests.training.helpers import (
    SCRIPT,
    TINY,
    finish,
    resume,
    saved_arrays,
    saved_steps,
    start,
    train,
)

# Erasing and scoring on the way must not disturb the result; 12 steps make an epoch.
SETTINGS = ("augment.erasing=0.5", "augment.strong=true", "evaluate.every=1", "train.epochs=3")
TRAIN = """
import sys
from tests.training.helpers import command
sys.exit(command("train", *sys.argv[1:]))
"""
# Ahead of that: a real SIGKILL halfway through the bytes of its 15th save.
DIES_IN_A_SAVE = """
import os, signal
fsync, saves = os.fsync, []
def fsync_or_die(descriptor):
    if (size := os.fstat(descriptor).st_size) > 500_000:
        saves.append(size)
        if len(saves) == 15:
            os.ftruncate(descriptor, size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
    fsync(descriptor)
os.fsync = fsync_or_die
"""


@pytest.mark.slow
def test_sigkill_during_a_save_and_at_any_other_moment(tmp_path):
    def run(name, *arguments, before=""):
        return start("-c", before + TRAIN, "--out", tmp_path / name, *arguments, cwd=SCRIPT.parent)

    unbroken, out = run("unbroken", *TINY, *SETTINGS), tmp_path / "killed"
    saving_always = *TINY, *SETTINGS, "checkpoint_seconds=0"
    finish(run("killed", *saving_always, before=DIES_IN_A_SAVE), -signal.SIGKILL)
    assert saved_steps(out) == 14 and list(out.glob(".checkpoint*.partial"))

    process = run("killed", *saving_always, "--resume")
    helpers.wait_until(lambda: saved_steps(out) > 16, process)
    process.send_signal(signal.SIGSTOP)
    assert train(out, "--overwrite") == 1  # the folder is in use
    process.kill()
    finish(process, -signal.SIGKILL)

    finish(run("killed", "--resume", "workers=0", "checkpoint_seconds=300"))
    finish(unbroken)
    helpers.assert_same_arrays(saved_arrays(out), saved_arrays(tmp_path / "unbroken"))
    assert (out / "metrics.json").read_text() == (tmp_path / "unbroken/metrics.json").read_text()
    assert not list(out.glob(".*.partial"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert train(out) == 0
    return saved_arrays(out)


def signal_at(monkeypatch, owner, method, call, *numbers):
    """Send this process real signals from within the given call of a method."""
    original, calls = getattr(owner, method), []

    def signalling(*arguments):
        calls.append(arguments)
        for number in numbers if len(calls) == call else ():
            os.kill(os.getpid(), number)
        return original(*arguments)

    monkeypatch.setattr(owner, method, signalling)


@pytest.mark.parametrize(
    ("owner", "method", "call", "numbers", "saved"),
    [
        (Trainer, "_update", 5, [signal.SIGINT], 5),
        (Trainer, "_update", 12, [signal.SIGTERM] * 2, 12),  # the last batch of an epoch
        (Trainer, "_update", 5, [signal.SIGINT] * 2, 0),  # a second Ctrl-C does not wait
        (Scorer, "__call__", 2, [signal.SIGTERM], 24),  # the final scoring
    ],
)
@pytest.mark.slow
def test_signals_save_and_exit(owner, method, call, numbers, saved, unbroken, tmp_path, capsys):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        signal_at(patch, owner, method, call, *numbers)
        train(tmp_path)
    assert stop.value.code == 128 + numbers[0] and signal.getsignal(signal.SIGTERM) == handler
    assert saved_steps(tmp_path) == saved and not (tmp_path / "metrics.json").exists()
    assert f"--resume --out {tmp_path}" in capsys.readouterr().out
    assert resume(tmp_path) == 0
    helpers.assert_same_arrays(saved_arrays(tmp_path), unbroken)


def test_resume_refuses_other_settings_and_other_images(tmp_path, capsys):
    root = gr.make_synthetic_market(tmp_path / "set", train_identities=4, test_identities=2)
    out = tmp_path / "out"
    assert train(out, "--config", "demo", "--data", root, "train.steps=2") == 0
    assert resume(out, "train.learning_rate=0.5") == 1
    assert "train.learning_rate was 0.005 and is now 0.5" in capsys.readouterr().err
    assert resume(out, "train.steps=1") == 1
    assert "has made 2 steps" in capsys.readouterr().err

    moved = root.rename(tmp_path / "moved")
    assert resume(out, "--data", moved, "train.steps=3") == 0
    next((moved / "bounding_box_train").iterdir()).unlink()
    assert resume(out) == 1
    assert "the dataset has changed" in capsys.readouterr().err
    assert saved_steps(out) == 3 and (out / "metrics.json").exists()


def test_a_resume_that_fails_leaves_the_finished_run_as_it_was(tmp_path, capsys):
    root = gr.make_synthetic_market(tmp_path / "set", train_identities=4, test_identities=2)
    out = tmp_path / "out"
    assert train(out, "--config", "demo", "--data", root, "train.steps=2") == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    for folder, steps in ("bounding_box_train", 4), ("query", 2):
        for image in (root / folder).iterdir():
            image.write_bytes(b"damaged")
        assert resume(out, f"train.steps={steps}") == 1
        assert folder in capsys.readouterr().err
        assert before == {path: path.read_bytes() for path in out.iterdir()}


def test_a_finished_run_with_unmarked_pictures_resumes(tmp_path):
    assert train(tmp_path, "train.steps=1", "evaluate.before=false") == 0
    for name in "curves.png", "ranking.png":
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    assert resume(tmp_path, pictures=True) == 0
    assert gr.read_image(tmp_path / "curves.png").shape != (4, 4, 3)


def test_files_of_another_kind_survive_overwrite(tmp_path, capsys):
    (tmp_path / "log.txt").write_text("my diary")
    assert train(tmp_path, "--overwrite") == 1
    assert "but no run" in capsys.readouterr().err
    assert (tmp_path / "log.txt").read_text() == "my diary"


def test_results_go_once_the_checkpoint_is_newer(tmp_path, monkeypatch):
    assert train(tmp_path, "train.steps=2") == 0
    signal_at(monkeypatch, Trainer, "_update", 1, signal.SIGINT)
    with pytest.raises(SystemExit):
        resume(tmp_path, "train.steps=9")
    assert saved_steps(tmp_path) == 3 and not (tmp_path / "metrics.json").exists()
    assert gr.load_config(tmp_path / "run.yaml").train.steps == 9


@pytest.mark.parametrize("arguments", [["train"], ["train", "--out=typo"], ["launch", "--out=."]])
def test_resuming_nothing_does_not_train_the_demo(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    assert main([*arguments, "--resume"]) == 1
    assert "holds no run to resume" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.posix
@pytest.mark.slow
def test_folders_whose_names_are_not_utf8(tmp_path):
    root = gr.make_synthetic_market(tmp_path / "caf\udce9", train_identities=4, test_identities=2)
    out = tmp_path / "r\udce9sultat"
    assert train(out, "--config", "demo", "--data", root, "train.steps=1", pictures=True) == 0
    assert gr.load_model(out).config.data.roots == (str(root),)
    for arguments in [
        ("train", "--out", out, "--resume", "train.steps=2"),
        ("evaluate", out),
        ("embed", out, root / "query", out / "query"),
        ("search", out, out / "query", min((root / "query").iterdir())),
        (
            "export",
            out,
            out / ("model" if helpers.default_framework().name == "mxnet" else "m.onnx"),
        ),
        ("pack", root, out / "packs", "--workers=0"),
        ("evaluate", out, "--data", out / "packs"),
    ]:
        assert helpers.command(*arguments) == 0
