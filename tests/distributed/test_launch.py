"""Real jobs on 127.0.0.1, on the default framework."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from gluon_reid.cli.main import main
from tests.distributed.test_ray import namespace
from tests.helpers import mx
from tests.training import helpers
from tests.training.helpers import SCRIPT, TINY, finish, saved_arrays, saved_steps, wait_until

pytestmark = [pytest.mark.distributed, pytest.mark.slow, pytest.mark.posix]

SETTINGS = *TINY, "train.epochs=10"
ROLES = {"worker": 2} | ({"scheduler": 1, "server": 1} if mx else {})
# The script, with each worker leaving its weights and its batches' labels behind.
WITNESS = f"""
import runpy, sys
import numpy as np
import gluon_reid as gr
from gluon_reid.backend import to_numpy
step, finish, labels = gr.Trainer.step, gr.Run.finish, []
def watched_step(trainer, images, label_shards):
    labels.append(np.concatenate([to_numpy(shard) for shard in label_shards]))
    return step(trainer, images, label_shards)
gr.Trainer.step = watched_step
def leave_evidence(run):
    weights = run._trainer.model.weights()
    np.savez(run.folder.parent / f"rank{{run.cluster.rank}}", labels=labels, **weights)
    finish(run)
gr.Run.finish = leave_evidence
runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
"""


@pytest.fixture
def launch():
    launchers = []

    def start(out, *arguments):
        launchers.append(helpers.start("-m", "gluon_reid", "launch", "--out", out, *arguments))
        return launchers[-1]

    yield start
    for launcher in launchers:
        launcher.kill()
        launcher.communicate()


def running_job(launcher, out, steps=1):
    """The job's processes by role, once it has saved `steps` steps."""
    wait_until(lambda: saved_steps(out) >= steps, launcher)
    roles = {}
    for process, variables in children_of(launcher, recursive=True):
        roles.setdefault(variables.get("DMLC_ROLE", "worker"), []).append(process)
    assert {role: len(group) for role, group in roles.items()} == ROLES
    return roles


def children_of(launcher, recursive=False):
    """Each process that has not ended, with its environment."""
    found = []
    for child in psutil.Process(launcher.pid).children(recursive):
        # Imports start programs that end at once, such as PyTorch's call of ldconfig.
        with suppress(psutil.NoSuchProcess):
            found.append((child, child.environ()))
    return found


def started(launcher):
    children = children_of(launcher)
    return [child for child, variables in children if {"DMLC_ROLE", "RANK"} & variables.keys()]


def alive(roles):
    found = []
    for process in (process for group in roles.values() for process in group):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The folder of a finished job, and what it printed."""
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "witness.py").write_text(WITNESS)
    arguments = "--out", folder / "out", "--script", folder / "witness.py", "evaluate.every=6"
    return folder, finish(helpers.start("-m", "gluon_reid", "launch", *SETTINGS, *arguments))


def test_two_workers_learn_and_end_with_identical_weights(unbroken):
    folder, output = unbroken
    assert output.count("After training") == output.count("gallery") == 1
    scores = json.loads((folder / "out" / "history.json").read_text())["scores"]
    assert scores["60"]["mAP"] > max(0.5, scores["0"]["mAP"] + 0.1), scores
    first, second = (dict(np.load(folder / f"rank{rank}.npz")) for rank in (0, 1))
    batches = first.pop("labels"), second.pop("labels")
    assert batches[0].shape == batches[1].shape and (batches[0] != batches[1]).any(axis=1).all()
    helpers.assert_same_arrays(first, second)


def test_a_job_survives_a_killed_worker_and_sigterm_by_resuming(launch, unbroken, tmp_path):
    out = tmp_path / "out"
    launcher = launch(out, *SETTINGS, "checkpoint_seconds=0")
    roles = running_job(launcher, out, steps=2)
    sockets = [each for process in alive(roles) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    roles["worker"][1].kill()
    assert "so the job was ended" in finish(launcher, 1)
    assert not alive(roles)

    launcher = launch(out, "--resume")
    roles = running_job(launcher, out, saved_steps(out) + 2)
    launcher.terminate()
    assert "Stopped" in finish(launcher, 128 + signal.SIGTERM)
    assert not alive(roles) and saved_steps(out) < 60

    finish(launch(out, "--resume", "checkpoint_seconds=300"))
    helpers.assert_same_arrays(saved_arrays(out), saved_arrays(unbroken[0] / "out"))


def test_a_worker_gives_up_on_a_peer_that_the_launcher_cannot_see_fail(launch, tmp_path):
    # Stands in for another machine that has vanished. Starting up needs a longer timeout.
    (tmp_path / "impatient.py").write_text(
        "import runpy, gluon_reid as gr\n"
        "record = gr.Run.record\n"
        "def shorten(run, step):\n"
        "    run.cluster._timeout = 3 if len(run.history.steps) > 1 else 100\n"
        "    record(run, step)\n"
        "gr.Run.record = shorten\n"
        f"runpy.run_path({str(SCRIPT)!r}, run_name='__main__')\n"
    )
    endless = ("train.epochs=100000", "checkpoint_seconds=0")
    launcher = launch(tmp_path, "--script", tmp_path / "impatient.py", *TINY, *endless)
    roles = running_job(launcher, tmp_path, steps=3)
    roles["worker"][0].suspend()
    assert "waited 3 s for the other workers" in finish(launcher, 1)
    assert not alive(roles)


def test_the_job_dies_with_its_launcher(launch, tmp_path):
    launcher = launch(tmp_path, *TINY)
    wait_until(lambda: len(started(launcher)) == sum(ROLES.values()), launcher)
    roles = {"any": psutil.Process(launcher.pid).children()}
    assert len(alive(roles)) == sum(ROLES.values())
    launcher.kill()
    wait_until(lambda: not alive(roles))
    assert not (tmp_path / "metrics.json").exists()


def test_one_workers_error_ends_the_job(launch, tmp_path):
    (tmp_path / "run.yaml").write_text("{}")
    assert "already holds a run" in finish(launch(tmp_path, *TINY), 1)


def test_a_port_in_use_is_reported(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert main(["launch", "--out", str(tmp_path), "--port", str(port)]) == 1
    assert f"cannot use port {port}" in capsys.readouterr().err


@pytest.mark.torch
def test_torchrun_keeps_its_ranks_in_step_whatever_weights_they_drew(tmp_path):
    other_seeds = """
import os, gluon_reid as gr
build = gr.build_model
gr.build_model = lambda *given, **more: build(*given[:3], int(os.environ["RANK"]), **more)
"""
    (tmp_path / "witness.py").write_text(other_seeds + WITNESS)
    # Its store listens on every interface, so it gets only loopback.
    torchrun = *namespace(), sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    place = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"
    arguments = tmp_path / "witness.py", "--out", tmp_path / "out", *TINY, "evaluate.before=false"
    done = subprocess.run([*torchrun, *place, *arguments], capture_output=True, timeout=240)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.count(b"on PyTorch") == 1 and saved_steps(tmp_path / "out") == 12
    first, second = (dict(np.load(tmp_path / f"rank{rank}.npz")) for rank in (0, 1))
    assert (first.pop("labels") != second.pop("labels")).any()
    helpers.assert_same_arrays(first, second)
