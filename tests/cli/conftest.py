import json

import numpy as np
import pytest
from PIL import Image

from gluon_reid.cli.main import main
from tests.models.onnx_files import write_onnx


def write_model(path, gain=1):
    """Its features are the colours of an image's four quarters."""
    record = {"version": 1, "model": f"gain {gain}", "height": 16, "width": 8}
    levels = {"mean": [0.5] * 3, "std": [0.25] * 3}
    return write_onnx(path, metadata={"preprocessing": json.dumps(record | levels)}, gain=gain)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command beside `model.onnx`. Returns its output, or its error if it must fail."""
    monkeypatch.chdir(tmp_path)
    write_model("model.onnx")

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        output, error = capsys.readouterr()
        assert status == int(fails), error
        return error if fails else output

    return run


@pytest.fixture
def photo(tmp_path):
    """Draw a person in four colours of their own, and save that if a path is given."""
    rng = np.random.default_rng(0)
    clothes = rng.integers(20, 236, (50, 2, 2, 3))

    def draw(person, path=None):
        pixels = (
            np.uint8(clothes[person] + rng.integers(-9, 10, (2, 2, 3))).repeat(16, 0).repeat(8, 1)
        )
        if path:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / path, "PNG")
        return pixels

    return draw
