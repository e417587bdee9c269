"""Tiny runs for tests."""

import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import gluon_reid as gr
from gluon_reid.backend import to_numpy
from gluon_reid.cli.main import main
from gluon_reid.images.drawing import save_picture
from gluon_reid.models.frameworks import choose_framework
from gluon_reid.training.checkpoints import save_checkpoint
from gluon_reid.training.history import History

SCRIPT = Path(__file__).parents[2] / "train_reid.py"
# With the demo's config: 12 batches of 4 x 2 images an epoch, of a few milliseconds each.
TINY = (
    "data.synthetic={train_identities: 16, test_identities: 6, images_per_identity: 6}",
    *("model.height=32", "model.width=16", "model.stages=3", "augment.padding=2"),
    *("train.identities=4", "train.instances=2", "train.epochs=2", "evaluate.every=0"),
)


def default_framework():
    if not (find_spec("mxnet") or find_spec("torch")):
        pytest.skip("needs MXNet or PyTorch")
    return choose_framework(None, "cpu")


def array(values, dtype=np.float32):
    """`values` in the default framework."""
    return gr.to_context(np.asarray(values, dtype), "cpu", arrays=default_framework().name)


def features_of(network, images):
    """What the network itself gives, and no quicker copy of it."""
    images = to_numpy(images).astype(np.float32)
    return gr.Model(network, height=16, width=16).runner.of_numpy(images)


def tiny_trainer(*overrides, contexts=None, classes=5):
    config = gr.load_config("demo", [*TINY, *overrides])
    model = gr.build_model(
        config.model, classes, contexts or ["cpu"], config.seed, framework=config.framework
    )
    return config, gr.Trainer(model, config, steps_per_epoch=10)


def write_checkpoint(folder, *overrides):
    """An untrained model for 64 x 32 images, as a run's folder holds it."""
    default_framework()
    size = ("model.height=64", "model.width=32", "model.stages=4")
    config, trainer = tiny_trainer(*size, *overrides)
    path = Path(folder) / "checkpoint.safetensors"
    save_checkpoint(path, config, trainer, {}, History())
    return path


def command(*arguments, pictures=False):
    """Run a command in this process, and return its exit status.

    A run's two pictures take half of a tiny run's time, so they are blank unless asked for.
    """

    def blank(*arguments):
        save_picture(Image.new("RGB", (1, 1)), arguments[-1])

    with pytest.MonkeyPatch.context() as patch:
        if not pictures:
            patch.setattr(History, "plot", blank)
            patch.setattr(gr.Scorer, "draw_ranking", blank)
        return main(list(map(str, arguments)))


def train(out, *arguments, pictures=False):
    return command("train", "--out", out, *TINY, *arguments, pictures=pictures)


def resume(out, *arguments, pictures=False):
    return command("train", "--out", out, "--resume", *arguments, pictures=pictures)


def start(*arguments, **options):
    """Run Python on `arguments` in another process, on one thread."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "OMP_NUM_THREADS": "1", **options.pop("env", {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_until(condition, process=None, pause=0.005):
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(pause)


def saved_arrays(folder):
    return safetensors.numpy.load((Path(folder) / "checkpoint.safetensors").read_bytes())


def saved_steps(folder):
    has_one = (Path(folder) / "checkpoint.safetensors").exists()
    return len(saved_arrays(folder)["steps"]) if has_one else 0


def assert_same_arrays(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
