import argparse
import os
import pickle

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.models.published.weight_files import read_arrays

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("wrapper", [None, "state_dict", "model"])
def test_weights_are_found_as_training_scripts_save_them(zipped, wrapper, tmp_path):
    weights = {"module.a.weight": torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))}
    beside = {"rank1": np.float32(0.9), "args": argparse.Namespace(lr=1), "epoch": 3}
    saved = {wrapper: weights, **beside} if wrapper else weights
    torch.save(saved, tmp_path / "w.pth.tar", _use_new_zipfile_serialization=zipped)
    ((name, array),) = read_arrays(tmp_path / "w.pth.tar").items()
    assert (name, array.tolist(), array.dtype) == ("a.weight", [1, 1], np.float32)


def test_code_in_a_file_is_named_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content, name in ((MakesAFolder(), "mkdir"), (torch.nn.Linear(1, 1), "Linear")):
        torch.save(content, tmp_path / "w.pth")
        with pytest.raises(gr.DataError, match=f"w.pth: holds the Python object .*{name}"):
            read_arrays(tmp_path / "w.pth")
    assert not (tmp_path / "made").exists()


def test_damage_no_weights_and_an_old_pytorch_are_told_apart(tmp_path, monkeypatch):
    torch.save([1, 2], path := tmp_path / "w.pth")
    with pytest.raises(gr.DataError, match="holds no named weights"):
        read_arrays(path)
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(gr.DataError, match="damaged"):
        read_arrays(path)
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(gr.DataError, match=r"upgrade it to 2\.6"):
        read_arrays(path)


def test_text_that_python_2_pickled_is_read(tmp_path):
    path, note = tmp_path / "w.pth", pickle.BINUNICODE + b"\4\0\0\0note"
    torch.save({"w": torch.ones(2), "by": "note"}, path, _use_new_zipfile_serialization=False)
    assert note in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(note, pickle.SHORT_BINSTRING + b"\2\xe9\xff"))
    assert read_arrays(path)["w"].tolist() == [1, 1]


def test_a_changed_weight_is_told_by_its_checksum(tmp_path):
    torch.save({"w": torch.full([8], 3.0)}, path := tmp_path / "w.pth")
    path.write_bytes(path.read_bytes().replace(*(np.float32([n]).tobytes() for n in (3, 4)), 1))
    with pytest.raises(gr.DataError, match=r"w\.pth: is damaged: the checksum"):
        read_arrays(path)
