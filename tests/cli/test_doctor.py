import json
import os
import re
import subprocess
import sys

import pytest

from gluon_reid.cli import doctor
from gluon_reid.cli.main import main
from tests.helpers import mx


def fake_program(folder, name, output):
    program = folder / name
    program.write_text(f"#!/bin/sh\ncat <<'END'\n{output}\nEND\n")
    program.chmod(0o755)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


@pytest.mark.slow
def test_a_sound_installation_passes(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    topics = (
        ["numpy 1.", "1.9.1", "system libraries", "H100", "cuDNN 8"] if mx else ["run on PyTorch"]
    )
    assert [topic for topic in [*topics, "threads"] if topic not in report] == []


@pytest.mark.posix
@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("raise OSError('libgomp.so.1: cannot open')", "OSError: libgomp.so.1: cannot open"),
        ("import os; os.kill(os.getpid(), 9)", "crashed with status -9"),
    ],
)
@pytest.mark.slow
def test_it_reports_when_mxnet_cannot_be_imported(tmp_path, source, shown):
    (tmp_path / "mxnet.py").write_text(source)
    done = subprocess.run(
        [sys.executable, "-m", "gluon_reid", "doctor", "--json"],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
    )
    findings = {finding["topic"]: finding for finding in json.loads(done.stdout)}
    assert done.returncode == 1
    assert findings["import mxnet"]["detail"] == shown
    assert {"Python", "GPUs", "threads", "shared memory", "open files"} <= set(findings)


def test_clashing_builds_are_named(tmp_path, monkeypatch):
    for name in "mxnet", "mxnet-cu117", "mxnet-model-server":
        folder = tmp_path / f"{name.replace('-', '_')}-1.9.1.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.9.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    finding = doctor.check_builds()
    assert finding.status == "error"
    assert "pip uninstall -y mxnet mxnet-cu117," in finding.remedy


@pytest.mark.mxnet
def test_missing_libraries_come_with_their_packages(programs):
    listing = "libgomp.so.1 => not found\nlibm.so.6 => /lib/libm.so.6\nlibcudnn.so.8 => not found"
    fake_program(programs, "ldd", listing)
    finding = doctor.check_libraries()
    assert finding.detail == "missing libcudnn.so.8, libgomp.so.1"
    assert "libgomp1" in finding.remedy
    assert "cuDNN" in finding.remedy


@pytest.mark.posix
@pytest.mark.parametrize(
    ("card", "seen", "remedy"),
    [
        ("Tesla T4, 7.5", {"mxnet": 0}, r"install a CUDA build of PyTorch.*mxnet-cu117"),
        ("Tesla T4, 7.5", {"mxnet": 1}, ""),
        ("NVIDIA H100, 9.0", {"mxnet": 1, "torch": 0}, r"install a CUDA build of PyTorch[^;]*"),
        ("NVIDIA H100, 9.0", {"mxnet": 0, "torch": 1}, ""),
    ],
)
def test_a_gpu_that_no_framework_can_use_is_pointed_out(card, seen, remedy, programs, monkeypatch):
    fake_program(programs, "nvidia-smi", card)
    monkeypatch.setattr(doctor, "_probe", lambda name: ("1", bool(seen[name]), seen[name]))
    (gpus,) = (each for each in doctor.check_frameworks([*seen]) if each.topic == "GPUs")
    assert card.partition(",")[0] in gpus.detail and re.fullmatch(remedy, gpus.remedy)


@pytest.mark.posix
def test_tight_limits_come_with_remedies(monkeypatch):
    monkeypatch.setattr(doctor.shutil, "disk_usage", lambda path: (64 << 20, 0, 64 << 20))
    monkeypatch.setattr("resource.getrlimit", lambda kind: (256, 256))
    monkeypatch.setenv("OMP_NUM_THREADS", "9999")
    assert "--shm-size" in doctor.check_shared_memory().remedy
    assert "ulimit -n" in doctor.check_descriptors().remedy
    assert doctor.check_threads().status == "warning"
