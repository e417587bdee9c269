import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import gluon_reid  # on Python 3.12 it must come before MXNet

# These test what only MXNet does. All else runs without it, or carries the mark `mxnet`.
NEED_MXNET = [
    "backend/for_mxnet",
    "datasets/test_gluoncv_view.py",
    "examples/test_train_crnn.py",
    "models/test_zoo.py",
]
# These run on the default framework: MXNet where it is installed, and else PyTorch.
NEED_A_FRAMEWORK = [
    "distributed",
    "models/published/test_makers.py",
    *(f"models/test_{name}.py" for name in ("checkpoints", "features", "network")),
    *(f"retrieval/test_{name}.py" for name in ("commands", "embedding", "exporting", "searching")),
    "retrieval/test_own_photos_page.py",
    "training",
]
collect_ignore = []
if not find_spec("mxnet"):
    collect_ignore = NEED_MXNET + ([] if find_spec("torch") else NEED_A_FRAMEWORK)

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def real_folder(variable, default=""):
    folder = os.environ.get(variable, default)
    if not os.path.isdir(folder):
        pytest.skip(f"real data is absent: set {variable}")
    return Path(folder)


@pytest.fixture(scope="session")
def samples():
    return real_folder("GLUON_REID_SAMPLES", Path(__file__).parents[2] / "shared" / "samples")


@pytest.fixture(scope="session")
def market_root():
    return real_folder("MARKET1501_ROOT")


@pytest.fixture
def numpy_mode():
    npx = pytest.importorskip("mxnet").npx

    npx.set_np()
    yield
    npx.reset_np()


def pytest_runtest_setup(item):
    for framework in "mxnet", "torch":
        if item.get_closest_marker(framework) and not find_spec(framework):
            pytest.skip(f"needs {framework}")
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs a POSIX system")
    if item.get_closest_marker("gpu"):
        if item.get_closest_marker("torch"):
            count = pytest.importorskip("torch").cuda.device_count()
        else:
            count = pytest.importorskip("mxnet").context.num_gpus()
        if not count:
            pytest.skip("no GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except gluon_reid.DataError as error:
        if "no worker processes on Windows" in str(error):
            pytest.skip("needs worker processes")
        raise
