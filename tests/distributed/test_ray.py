"""Ray runs only in a network namespace that has nothing but loopback, and starts only once."""

import os
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.backend import to_numpy
from gluon_reid.distributed.ray_bridge import from_ray, to_ray
from gluon_reid.distributed.ray_embedding import _gather
from gluon_reid.distributed.ray_session import ray_session

ROOT = Path(__file__).parents[2]


def namespace():
    """The start of a command that runs with loopback only, as root or as an ordinary user."""
    for options in ("-n", "-rn"):
        prefix = ["unshare", options, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        try:
            subprocess.run([*prefix, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return prefix
    pytest.skip("no network namespace can be made here (needs unshare and ip), so Ray is not run")


@pytest.mark.distributed
@pytest.mark.slow
def test_the_trials_on_a_real_ray():
    if not find_spec("ray"):
        pytest.skip("the ray extra is not installed")
    command = [
        *namespace(),
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/distributed/ray_trials.py",
    ]
    # Not tmp_path: Ray's sockets need a short one. Ray keeps its own settings under HOME.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        environment = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": scratch, "HOME": scratch}
        environment["RAY_worker_niceness"] = "0"  # or any other work on the machine starves them
        environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, sys.path)])
        result = subprocess.run(
            [*command, f"--basetemp={scratch}/tests"],
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def starts(monkeypatch):
    """Stands in for `ray.init`, so that no Ray runs, and records what it would have seen."""
    ray, seen = pytest.importorskip("ray"), []

    def init(address, **options):
        seen.append(
            {**os.environ, **options, "open": ray._private.ray_constants.ENABLE_RAY_CLUSTER}
        )

    monkeypatch.setattr(ray, "init", init)
    return seen


@pytest.mark.slow
def test_a_local_ray_is_asked_to_keep_to_itself(starts, monkeypatch):
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED", raising=False)
    with ray_session():
        (seen,) = starts
    assert seen["RAY_USAGE_STATS_ENABLED"] == seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert seen["open"] is seen["include_dashboard"] is False
    assert seen["_node_ip_address"] == "127.0.0.1"
    assert "RAY_USAGE_STATS_ENABLED" not in os.environ


def test_a_wrong_address_or_no_connection_is_named_at_once(starts):
    with socket.socket() as ours:  # Bound but not listening, so it refuses connections.
        ours.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{ours.getsockname()[1]}"
        for address in (closed, f"ray://{closed}", "127.0.0.1", "127.0.0.1:port"):
            with pytest.raises(gr.DataError, match="give auto, or"), ray_session(address):
                pass
    with pytest.raises(gr.DataError, match="Ray is not connected"):
        to_ray([np.zeros(3)])
    assert not starts


def test_spans_are_placed_by_position_whatever_order_they_come_in():
    features = np.arange(10, dtype=np.float32).reshape(5, 2)
    rows = [
        {"start": start, "stop": start + 2, "features": features[start : start + 2], "error": ""}
        for start in (4, 0, 2, 0)
    ]
    np.testing.assert_array_equal(_gather(rows, 5, None), features)
    assert np.isnan(_gather(rows[:2], 5, None)[2:4]).all()


def test_stacked_and_ragged_columns_give_one_structure():
    ragged = np.empty(2, object)
    ragged[:] = [np.array([5, 6], np.int16), np.array([], np.int16)]
    names = np.array(["a", "007"], object)
    batch = from_ray({"labels": ragged, "name": names}, {"labels": -1})
    assert to_numpy(batch["labels"]).tolist() == [[5, 6], [-1, -1]]
    assert (to_numpy(batch["labels_shape"]).tolist(), batch["name"]) == ([[2], [0]], ["a", "007"])
    stacked = from_ray({"labels": np.ones((1, 2), np.int16), "name": names[:1]})
    assert (stacked.keys(), stacked["labels"].dtype) == (batch.keys(), batch["labels"].dtype)


@pytest.mark.parametrize(
    ("batch", "pad_val", "message"),
    [
        ({"image": np.ones((1, 2), np.uint8)}, -1, "'image'.*pad_val"),
        ({"image": np.ones((1, 2))}, {"boxes": -1}, "not among the columns"),
        ({"a": np.ones((1, 2)), "a_shape": np.ones(1)}, 0, "'a_shape': the name is taken"),
        ([1, 2], 0, "batch_format"),
    ],
)
def test_batches_that_cannot_be_padded_are_named(batch, pad_val, message):
    with pytest.raises(gr.DataError, match=message):
        from_ray(batch, pad_val)
