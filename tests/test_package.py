"""The package as a whole: its top-level names, its wheel, and the company that it can keep."""

import email
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from packaging.requirements import Requirement

import gluon_reid as gr
from tests.helpers import ROOT, run_python


@pytest.mark.mxnet
def test_every_name_loads():
    assert len(gr.__all__) > 50 and all(getattr(gr, name) is not None for name in gr.__all__)


def test_importing_the_package_does_not_import_mxnet(tmp_path):
    script = "import sys, gluon_reid as gr; gr.evaluate, gr.Field; print('mxnet' in sys.modules)"
    assert run_python(script, tmp_path) == "False"


@pytest.mark.slow
def test_small_batches_do_not_load_numba(tmp_path):
    script = "import sys, gluon_reid as gr; gr.batchify.Stack()([1]); print('numba' in sys.modules)"
    assert run_python(script, tmp_path) == "False"


@pytest.mark.mxnet
@pytest.mark.slow
def test_it_works_beside_torch_2_and_without_cv2(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.5.0'")
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object')")
    script = """
import gluon_reid as gr
gr.import_gluoncv().model_zoo.resnet18_v1b()
import torch
dataset = gr.Market1501(gr.make_synthetic_market("data", train_identities=2, test_identities=2))
print(next(iter(gr.DataLoader(dataset, 2))).image.shape)
"""
    assert (
        run_python(script, tmp_path, PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}")
        == "(2, 128, 64, 3)"
    )


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "__pycache__").touch()  # a file in each folder's place stops root too
    (tmp_path / "home").touch()
    (tmp_path / "doubling.py").write_text(
        "from gluon_reid.core.jit import kernel\n@kernel\ndef double(x):\n    return 2 * x\n"
    )
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    script = "import doubling; print(doubling.double(4))"
    assert run_python(script, tmp_path, **nowhere) == "8"


@pytest.mark.slow
def test_a_cached_kernel_follows_a_change_in_one_that_it_calls(tmp_path):
    package = tmp_path / "gluon_reid"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "core").mkdir()
    shutil.copy(ROOT / "gluon_reid/core/jit.py", package / "core")
    start = "from gluon_reid.core.jit import kernel\n"
    (package / "outer.py").write_text(
        f"{start}from gluon_reid.inner import inner\n@kernel\ndef outer():\n    return inner()\n"
    )
    script = "from gluon_reid.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    for value, hits in (1, 0), (1, 1), (22, 0):
        (package / "inner.py").write_text(f"{start}@kernel\ndef inner():\n    return {value}\n")
        assert run_python(script, tmp_path) == f"{value} {hits}"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """The full wheel and the lite one."""
    folder = tmp_path_factory.mktemp("wheels")
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs", "tests")
    shutil.copytree(ROOT, folder / "source", ignore=leftovers)
    for name, source in ("full", folder / "source"), ("lite", folder / "source/lite"):
        build = [
            sys.executable,
            "-m",
            "pip",
            "wheel",
            "-q",
            "--no-deps",
            "-w",
            folder / name,
            source,
        ]
        subprocess.run(build, check=True, capture_output=True)
    shutil.rmtree(folder / "source")
    return [zipfile.ZipFile(next((folder / name).iterdir())) for name in ("full", "lite")]


def required(wheel, **environment):
    (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    lines = email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist")
    linux = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": "3.11"}
    where = {**linux, "extra": "", **environment}
    return [r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(where)]


@pytest.mark.posix  # the build needs pip and a network
@pytest.mark.slow
def test_an_installed_copy_holds_all_that_the_demo_needs(wheels, tmp_path):
    full, lite = ({n: w.read(n) for n in w.namelist() if "dist-info" not in n} for w in wheels)
    assert full == lite and "gluon_reid/py.typed" in lite
    wheels[1].extractall(site := tmp_path / "site")
    script = """
import gluon_reid as gr, gluon_reid.cli.train as command
gr.load_config("demo")
print(command.script.__file__)
"""
    copy = site / "gluon_reid/_shipped/train_reid.py"
    assert run_python(script, tmp_path, PYTHONPATH=str(site)) == str(copy)
    assert "gluon-reid = " in next(site.glob("*/entry_points.txt")).read_text()


@pytest.mark.posix
@pytest.mark.slow
def test_mxnet_and_its_caps_are_required_only_where_it_runs(wheels):
    full, lite = wheels
    assert {"mxnet", "gluoncv"} <= {each.name for each in required(full)}
    assert not any("<" in str(each) or each.name in ("mxnet", "gluoncv") for each in required(lite))
    for elsewhere in (
        {"python_version": "3.13"},
        {"sys_platform": "win32", "platform_machine": "AMD64"},
        {"sys_platform": "darwin"},
        {"platform_machine": "aarch64"},
    ):
        assert required(full, **elsewhere) == required(lite)


def test_the_package_holds_no_links():
    assert [path for path in (ROOT / "gluon_reid").rglob("*") if path.is_symlink()] == []
