"""What a release offered still works. `surface.py` wrote its files."""

import json
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.packing.header import read_header
from tests.released import surface

HERE = Path(__file__).parent
FLIPS = "RandomFlip", "RandomVerticalFlip", "detection_train"
SAMPLERS = "BucketSampler", "IdentitySampler", "ShuffleSampler"
BREAKS_OF_0_2 = {
    # CHANGELOG.md has the upgrade step of each.
    *("--format", "--from"),
    *(("gluon_reid:load_model", name) for name in ("source", "path")),
    *(("gluon_reid:calibrate", name) for name in ("per", "false_match_rate")),
    *((f"gluon_reid.transforms:{name}", "pairs") for name in FLIPS),
    *((f"gluon_reid:{name}", key) for name in SAMPLERS for key in ("rank", "world_size")),
    ("gluon_reid:DataLoader", "pin_device_id"),
    ("gluon_reid:convert", "drop_ignored"),
    # Users are handed these results, and do not construct them.
    *(("gluon_reid.metrics:Calibration", name) for name in ("held_out", "their order")),
    ("gluon_reid.metrics:Scores", "queries"),
}

each_release = pytest.mark.parametrize(
    ("release", "breaks"), [("0.2.0", BREAKS_OF_0_2), ("0.3.0", set())], ids=["0.2", "0.3"]
)


def offered_by(release):
    return json.loads((HERE / f"{release}.json").read_text())


def positional(parameters):
    return [each.split()[0] for each in parameters if " POSITIONAL" in each]


def changes(name, before, now):
    """The parameters that a released call could trip over."""
    order = positional(before)
    if positional(now)[: len(order)] != order:
        yield name, "their order"
    kept = {each.split()[0]: each.split(maxsplit=2)[1:] for each in now}
    takes_any = any(kind == "VAR_KEYWORD" for kind, _ in kept.values())
    for parameter, kind, default in (each.split(maxsplit=2) for each in before):
        if "VAR" in kind or (takes_any and parameter not in kept):
            continue
        new_kind, new_default = kept.pop(parameter, (None, None))
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD") or default not in (
            "required",
            new_default,
        ):
            yield name, parameter
    for parameter, (kind, default) in kept.items():
        if default == "required" and "VAR" not in kind:
            yield name, parameter


@pytest.mark.mxnet
@each_release
def test_names_and_their_parameters_are_kept(release, breaks):
    now, before = surface.names(), offered_by(release)["names"]
    broken = {*(before.keys() - now.keys())}
    for name in before.keys() & now.keys():
        broken.update(changes(name, before[name], now[name]))
    assert broken - breaks == set()


@each_release
def test_flags_and_config_keys_are_kept(release, breaks):
    for command, flags in offered_by(release)["flags"].items():
        assert set(flags) - breaks <= set(surface.flags(command)), command
    assert set(offered_by(release)["keys"]) <= set(surface.config_keys())


def test_a_new_pack_names_its_sample_type_as_every_release_knows_it(tmp_path):
    import pyarrow as pa

    path = gr.pack([gr.LabelledSample(np.zeros(2), 1)], tmp_path / "a.arrow")
    header = read_header(pa.ipc.open_file(path.read_bytes()).schema, path)
    assert header.sample_type == "gluon_reid.samples:LabelledSample"
    assert type(gr.PackedDataset(path)[0]) is gr.LabelledSample
