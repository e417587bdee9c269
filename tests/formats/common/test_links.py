import pytest

import gluon_reid as gr
from tests.formats.detection.sets import save_image, save_text

pytestmark = [pytest.mark.posix, pytest.mark.filterwarnings("error::gluon_reid.DataWarning")]


def refused():
    return pytest.raises(gr.DataError, match=r"a link makes it the same as .* in train")


def test_a_linked_folder_of_classes(tmp_path):
    save_image(tmp_path / "train/cat/a.png")
    (tmp_path / "val").symlink_to("train")
    assert len(gr.ClassFolders(tmp_path, "train")) == 1
    with refused():
        gr.ClassFolders(tmp_path, "val")


def test_one_linked_file_is_found_when_all_splits_are_opened(tmp_path):
    for name in ("train/cat/a.png", "train/dog/a.png", "val/cat/a.png"):
        save_image(tmp_path / name)
    (tmp_path / "val/cat/b.png").symlink_to(tmp_path / "train/cat/a.png")
    with refused() as seen:
        gr.open_any(tmp_path)
    assert str(seen.value).startswith(f"{tmp_path}/val/cat/b.png: ")
    assert f"{tmp_path}/train/cat/a.png" in str(seen.value)


def test_yolo_may_name_one_folder_twice_but_not_through_a_link(tmp_path):
    save_image(tmp_path / "train/images/a.png")
    save_text(tmp_path / "train/labels/a.txt", "0 .5 .5 .2 .2")
    save_text(tmp_path / "data.yaml", "train: train/images\nval: train/images\nnames: [a]")
    assert list(gr.open_any(tmp_path)) == ["train", "val"]
    (tmp_path / "val").symlink_to("train")
    save_text(tmp_path / "data.yaml", "train: train/images\nval: val/images\nnames: [a]")
    with refused():
        gr.YoloDetection(tmp_path, "val")
