"""What happens where MXNet is absent, or installed and broken."""

from pathlib import Path

import pytest

from tests.helpers import run_python

ABSENT = "import sys; sys.modules['mxnet'] = None\n"
LOADING = """
sys.modules["torch"] = None
import gluon_reid as gr
from gluon_reid.cli.main import main
print(type(next(iter(gr.DataLoader([1, 2], 2, arrays="numpy")))).__name__)
for need in (
    lambda: gr.DataLoader([1], 1, arrays="mxnet"),
    lambda: gr.build_model(gr.Config().model, 2, ["cpu"], framework="mxnet"),
    gr.import_gluoncv,
    lambda: gr.batchify.Stack()([1]),
):
    try:
        print(need())
    except ImportError as error:
        print(error)
sys.stderr = sys.stdout
assert main(["train"]) == 1
"""


@pytest.mark.slow
def test_without_mxnet_what_needs_it_says_so_in_one_line(tmp_path):
    lines = run_python(ABSENT + LOADING, tmp_path).splitlines()
    assert (lines.pop(4), lines.pop(0), len(lines)) == ("[1]", "ndarray", 4)
    assert "needs PyTorch or MXNet, and neither is installed" in lines.pop()
    assert all("needs MXNet, which is not installed; run `pip install .`" in x for x in lines)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "error", ["OSError('libgomp.so.1: gone')", "AttributeError('gone\\nlong')"]
)
@pytest.mark.slow
def test_a_broken_mxnet_is_named_and_never_replaced_in_silence(tmp_path, error):
    Path(tmp_path, "mxnet.py").write_text(f"raise {error}")
    first, *lines = run_python("import sys" + LOADING, tmp_path).splitlines()
    assert (first, len(lines)) == ("ndarray", 5)
    assert all("gone); `gluon-reid doctor`" in line for line in lines)


def test_without_pytorch_its_arrays_name_the_remedy(tmp_path):
    script = """
sys.modules["torch"] = None
import gluon_reid as gr
try:
    gr.batchify.Stack().to("torch")
except ImportError as error:
    print(error)
"""
    assert "pip install torch" in run_python(ABSENT + script, tmp_path)
