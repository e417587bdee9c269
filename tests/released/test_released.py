"""What a release offered still works. `surface.py` wrote its files."""

import json
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.packing.header import read_header
from tests.released import surface

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "0.1.0.json").read_text())


def positional(parameters):
    return [each.split()[0] for each in parameters if " POSITIONAL" in each]


@pytest.mark.mxnet
def test_names_and_their_parameters_are_kept():
    now = surface.names()
    assert RELEASED["names"].keys() - now.keys() == set()
    for name, before in RELEASED["names"].items():
        order = positional(before)
        assert positional(now[name])[: len(order)] == order, name
        kept = {each.split()[0]: each.split(maxsplit=2)[1:] for each in now[name]}
        for parameter, kind, default in (each.split(maxsplit=2) for each in before):
            new_kind, new_default = kept.pop(parameter, (None, None))
            assert new_kind in (kind, "POSITIONAL_OR_KEYWORD"), (name, parameter)
            assert default in ("required", new_default), (name, parameter)
        added = [
            n for n, (kind, default) in kept.items() if default == "required" and "VAR" not in kind
        ]
        assert added == [], name


def test_flags_and_config_keys_are_kept():
    for command, flags in RELEASED["flags"].items():
        assert set(flags) <= set(surface.flags(command)), command
    assert set(RELEASED["keys"]) <= set(surface.config_keys())


def test_a_new_pack_names_its_sample_type_as_every_release_knows_it(tmp_path):
    import pyarrow as pa

    path = gr.pack([gr.LabelledSample(np.zeros(2), 1)], tmp_path / "a.arrow")
    header = read_header(pa.ipc.open_file(path.read_bytes()).schema, path)
    assert header.sample_type == "gluon_reid.samples:LabelledSample"
    assert type(gr.PackedDataset(path)[0]) is gr.LabelledSample
