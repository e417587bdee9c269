"""What all commands share: their error lines, their care for inputs, and what they import."""

import os
import re
import subprocess
import sys
import warnings
from importlib import import_module

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.cli.main import COMMANDS, Parser, main, run_command
from gluon_reid.core.errors import MAX_MESSAGE
from gluon_reid.formats.reid.format import FORMAT
from gluon_reid.models.config import DataConfig

VALUES = ["x" * 10**6, "a b " * 10**5, "\x1b[2J\x9b\r\n\u202e\udce9"]


@pytest.mark.parametrize("value", VALUES, ids=len)
def test_a_complaint_is_one_short_line_of_plain_text(capsys, value):
    message = f"labels.txt, line 3: found {value}; write a number"

    def complain(_):
        warnings.warn(message, gr.DataWarning, stacklevel=1)
        raise gr.DataError(message)

    assert run_command(complain, None) == 1
    lines = capsys.readouterr().err.removesuffix("\n").split("\n")
    for severity, line in zip(("warning", "error"), lines, strict=True):
        assert line.startswith(f"{severity}: labels.txt, line 3") and line.endswith("a number")
        assert line.isprintable() and len(line) < MAX_MESSAGE


@pytest.mark.parametrize("value", VALUES, ids=len)
def test_a_usage_error_is_as_short_and_plain(capsys, value):
    with pytest.raises(SystemExit):
        main(["inspect", "here", "--sheet", "s.png", value])
    line = capsys.readouterr().err.partition("error: ")[2].removesuffix("\n")
    assert line.startswith("unrecognized") and line.isprintable() and len(line) <= MAX_MESSAGE


# Without these, nothing is done in their place, or the files decide.
NO_DEFAULT = {
    *("against", "checkpoint", "gallery", "picture", "query", "ray", "rename", "report", "to"),
    *("angle_unit", "box_format", "columns", "crowds", "first_frame", "image_column", "images"),
    *("label_column", "label_kind", "label_map", "mask_suffix", "pattern", "table", "text_column"),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_describes_every_argument_and_shows_its_default(command, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "1000")
    parser = Parser()
    import_module(f"gluon_reid.cli.{command}").add_arguments(parser)
    with pytest.raises(SystemExit):
        main([command, "--help"])
    usage, *entries = re.split(r"\n  (?=\S)", capsys.readouterr().out)
    assert usage.startswith(f"usage: gluon-reid {command} [options]") and "[--" not in usage
    for action in parser._actions:
        assert len(action.help.split()) >= 3 and not action.help.startswith(("default", "of "))
        if action.option_strings and action.nargs != 0 and action.dest not in NO_DEFAULT:
            (entry,) = (
                each for each in entries if each.split()[0].strip(",") in action.option_strings
            )
            assert entry.count("(default: ") == 1, entry
            assert action.default is None or f"(default: {action.default})" in entry


def test_help_gives_the_defaults_that_training_has():
    for option in FORMAT.options:
        if type(value := getattr(DataConfig, option.name)) in (int, float):
            assert option.default == value, option.name


@pytest.fixture
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return gr.make_synthetic_market("people", train_identities=2, test_identities=2)


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.posix
def test_no_pack_or_sheet_replaces_an_input(people, tmp_path, capsys):
    assert main(["pack", "people", "packs", "--workers=0"]) == 0
    os.symlink("packs", "linked")
    os.symlink("packs/train.arrow", "alias.arrow")
    os.mkdir("gathered")
    os.symlink(people / "query", "gathered/query")
    image, before = min((people / "query").iterdir()), everything(tmp_path)
    for arguments in [
        ("pack", "packs/train.arrow", "packs/train.arrow", "--height=4"),
        ("pack", "alias.arrow", "linked/train.arrow"),
        ("pack", "packs/train.arrow", "alias.arrow"),
        ("pack", "packs/train.arrow", "packs"),
        ("inspect", "people", "--sheet", image),
        ("inspect", "gathered", "--kind=images", "--sheet", image),
    ]:
        assert main(list(map(str, arguments))) == 1
        assert "writing would destroy it" in capsys.readouterr().err, arguments

    class Wrapper:
        def __init__(self, *parts):
            self.parts = parts

        def __len__(self):
            return 1

    packed, query = gr.PackedDataset("linked/train.arrow"), gr.Market1501(people, "query")
    for dataset, path, message in [
        (packed.take(2), "packs/train.arrow", "is the input"),
        (Wrapper(query, gr.join_reid([packed, packed])), "alias.arrow", "is the input"),
        (query, image, "is the input"),
        (query, people / "synthetic.json", "is not a pack"),
    ]:
        with pytest.raises(gr.DataError, match=message):
            gr.pack(dataset, path)
    assert everything(tmp_path) == before


def test_earlier_outputs_are_replaced(people):
    for _ in range(2):
        assert main(["pack", "people", "packs", "--workers=0"]) == 0
        assert main(["inspect", "people", "--quick", "--sheet", "sheet.png"]) == 0


WITHOUT_MXNET = """
import contextlib, sys
sys.modules.update(mxnet=None, gluoncv=None)
from gluon_reid.cli.main import COMMANDS, main

posix_only = dict.fromkeys(["fcntl", "resource"])
sys.modules.update(posix_only)
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
for name in posix_only:
    del sys.modules[name]
assert main(["evaluate", "--query", "query", "--gallery", "gallery"]) == 0
assert main(["pack", "people", "packs", "--workers=0"]) == 0
assert main(["inspect", "packs"]) == 0
"""


@pytest.mark.slow
def test_help_and_the_data_commands_need_no_mxnet(people):
    for split in ("query", "gallery"):
        gr.Embeddings(np.eye(2), [f"{split}1", f"{split}2"], "m", pids=np.arange(2)).save(split)
    done = subprocess.run([sys.executable, "-c", WITHOUT_MXNET], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: gluon-reid") == len(COMMANDS)
    assert "mAP 100.0%" in done.stdout


@pytest.mark.slow
def test_a_search_with_an_onnx_file_imports_no_framework(cli, photo, tmp_path):
    photo(0, "photos/a.png")
    cli("embed", "model.onnx", "photos", "gallery")
    script = """
import sys
from gluon_reid.cli.main import main
assert main(["search", "model.onnx", "gallery", "photos", "photos/a.png"]) == 0
assert not {"mxnet", "torch"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
