import pytest

import gluon_reid as gr
from tests.formats.detection.sets import CLASSES, save_image, save_text, write_yolo

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


@pytest.mark.parametrize("header", ["", "file,label\n", "file,text\n"])
@pytest.mark.parametrize(
    ("table", "images", "written"),
    [
        ("words/labels.csv", "words/images", "images/"),
        ("words/labels.csv", "words", ""),
        ("annotations/labels.csv", "images", "images/"),
        ("annotations/labels.csv", "images", ""),
    ],
)
def test_a_table(tmp_path, table, images, written, header):
    for name in "ab":
        save_image(tmp_path / images / f"{name}.png")
    save_text(tmp_path / table, f"{header}{written}a.png,one\n{written}b.png,two")
    assert gr.open_any(tmp_path, kind="text")["labels"].texts == ["one", "two"]


def test_a_table_in_the_folder_of_each_split(tmp_path):
    for split in ("train", "val"):
        for name in "ab":
            save_image(tmp_path / split / f"images/{name}.png")
        save_text(tmp_path / split / "gt.txt", f"a.png\t{split}1\nb.png\t{split}2")
    splits = gr.open_any(tmp_path, kind="text")
    assert {name: list(split.texts) for name, split in splits.items()} == {
        "train": ["train1", "train2"],
        "val": ["val1", "val2"],
    }
    assert "val" in splits["val"].paths[0].removeprefix(str(tmp_path))


@pytest.mark.parametrize("name", ["data.yaml", "dataset.yml", "Data.YAML", "pets.yaml"])
@pytest.mark.parametrize(("folder", "entry"), [("pets", "train"), ("config", "../pets/train")])
def test_a_data_yaml(tmp_path, name, folder, entry):
    write_yolo(tmp_path / "pets", yaml=False)
    save_text(tmp_path / folder / name, f"train: {entry}/images\nnames: [{', '.join(CLASSES)}]")
    save_text(tmp_path / ".cache/data.yaml", "names: [stale]")
    save_text(tmp_path / "runs/args.yaml", "epochs: 3")
    assert gr.open_any(tmp_path)["train"].classes == CLASSES
