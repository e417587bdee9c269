from dataclasses import asdict
from pathlib import Path

import pytest

import gluon_reid as gr
from gluon_reid.models.config import KEYS, config_from_dict
from gluon_reid.training.config_files import SHIPPED, save_config

NAMES = ["cpu", "demo", "finetune", "parity", "resnet50"]


def from_text(tmp_path, text, *overrides):
    (tmp_path / "mine.yaml").write_text(text)
    return gr.load_config(tmp_path / "mine.yaml", overrides)


@pytest.mark.parametrize("name", NAMES)
def test_shipped_configs_load_by_name_anywhere_and_survive_saving(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = gr.load_config(name, ["data.roots=/données/007: a, b"])
    assert gr.load_config(name) == gr.load_config(f"configs/{name}.yaml")
    save_config(config, "saved.yaml")
    assert gr.load_config("saved.yaml") == config == config_from_dict(asdict(config), "")
    assert config.data.roots == ("/données/007: a, b",)


def test_an_unknown_config_lists_the_shipped_ones():
    assert sorted(path.stem for path in SHIPPED.iterdir()) == NAMES
    with pytest.raises(gr.DataError, match=", ".join(NAMES)):
        gr.load_config("cpus")


@pytest.mark.parametrize(
    ("override", "section", "name", "value"),
    [
        ("train.learning_rate=3e-4", "train", "learning_rate", 3e-4),
        ("train.learning_rate=1", "train", "learning_rate", 1.0),
        ("train.milestones=3,5", "train", "milestones", (3, 5)),
        ("train.milestones=[3]", "train", "milestones", (3,)),
        ("train.milestones=", "train", "milestones", ()),
        ("model.weights=null", "model", "weights", None),
        ("model.weights=None", "model", "weights", None),
        ("model.weights=2024", "model", "weights", "2024"),
        ("data.ignore_cameras=True", "data", "ignore_cameras", True),
        ("data.roots=[007, b]", "data", "roots", ("007", "b")),
    ],
)
def test_overrides(override, section, name, value):
    assert getattr(getattr(gr.load_config("parity", [override]), section), name) == value


def test_a_config_may_be_in_a_given_encoding(tmp_path):
    (tmp_path / "c.yaml").write_bytes("data: {roots: [行人], encoding: gbk}".encode("gbk"))
    data = gr.load_config(tmp_path / "c.yaml", encoding="gbk").data
    assert (data.roots, data.encoding) == (("行人",), "gbk")


def test_an_empty_file_is_refused(tmp_path):
    with pytest.raises(gr.DataError, match="holds no settings"):
        from_text(tmp_path, "# to do")


def test_contexts_need_no_brackets(tmp_path):
    assert from_text(tmp_path, "contexts: gpu(0)").contexts == ("gpu(0)",)
    assert from_text(tmp_path, "seed: 1", "contexts=gpu(0),gpu(1)").contexts == ("gpu(0)", "gpu(1)")


def test_an_override_of_epochs_outranks_steps_in_the_file():
    assert gr.load_config("parity", ["train.epochs=1"]).train.steps is None
    assert gr.load_config("parity", ["train.steps=7", "train.epochs=1"]).train.steps == 7


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train.epoch", "train.epochs"),
        ("epochs", "train.epochs"),
        ("model.learning_rate", "train.learning_rate"),
        ("train.lr", "train.learning_rate"),
        ("context", "contexts"),
        ("modle", "model"),
    ],
)
def test_an_unknown_key_suggests_the_nearest(typed, meant, tmp_path):
    with pytest.raises(gr.DataError, match=f"unknown key '{typed}'; did you mean '{meant}'"):
        gr.load_config("demo", [f"{typed}=1"])
    with pytest.raises(gr.DataError, match=f"mine.yaml: .*'{meant}'"):
        from_text(tmp_path, typed.replace(".", ":\n  ") + ": 1")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epochs=0", "'train.epochs' cannot be 0"),
        ("train.epochs=2.5", "'train.epochs' cannot be 2.5"),
        ("train.epochs=yes", "'train.epochs' cannot be True"),
        ("train.learning_rate=.nan", "'train.learning_rate' cannot be nan"),
        ("model.height=1000000", "<= 4096"),
        ("model.backbone=vgg", "choose from small, resnet18, .*osnet_x0_25"),
        ("contexts=[]", "'contexts' cannot be"),
        ("train=5", "'train' should hold"),
        ("train.epochs", "expected key=value"),
    ],
)
def test_bad_values_name_the_key(override, message):
    with pytest.raises(gr.DataError, match=message):
        gr.load_config("demo", [override])


def test_the_docs_describe_every_key():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    leaves = [key for key in KEYS if not any(other.startswith(f"{key}.") for other in KEYS)]
    assert [key for key in leaves if f"`{key}`" not in page] == []
