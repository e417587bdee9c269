import json
import warnings

import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.opening.recognition import recognise
from tests.formats.reid.sets import write_image

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")

PHOTO, CROP, LINE = (8, 6), (4, 8), (40, 8)


def write(root, names, size=PHOTO, **texts):
    for name in names.split():
        write_image(root / f"{name}.png", size=size)
    for name, text in texts.items():
        (root / name.replace("_", ".")).write_text(text)
    return root


@pytest.mark.parametrize(
    ("names", "size", "texts", "kind", "is_sure"),
    [
        ("cat/1 dog/1", PHOTO, {}, "reid", False),
        ("c0/1 c1/1", PHOTO, {}, "reid", False),
        ("train/cat/1 train/dog/1", PHOTO, {}, "reid", False),
        ("ana/1 bo/1", CROP, {}, "reid", True),
        ("ana/c1_1 bo/cam2/1", PHOTO, {}, "reid", True),
        ("train/ana/1 test/bo/1", PHOTO, {}, "reid", True),
        ("train/ana/1 gallery/ana/1", PHOTO, {}, "reid", True),
        ("train/cat/1 train/dog/1 val/cat/1", PHOTO, {}, "classes", True),
        ("train/ana/1 train/bo/1 val/ana/1", CROP, {}, "reid", False),
        ("a/1 b/1", PHOTO, {"t_csv": "file,text\na/1.png,x\nb/1.png,y"}, "text", True),
        ("a/1 b/1", LINE, {"gt_txt": "a/1.png x\nb/1.png y"}, "text", True),
        ("a/1 b/1", PHOTO, {"t_csv": "a/1.png,x\nb/1.png,y"}, "reid", False),
        ("1 a/1 b/1", PHOTO, {"1_gt_txt": "x"}, "text", True),
        ("1 2", PHOTO, {"t_csv": "file,label\n1.png,cat\n2.png,cat"}, "text", False),
        ("1 2", PHOTO, {"t_csv": "file,label\n1.png,x\n2.png,y"}, "text", True),
    ],
)
def test_weak_evidence_is_told_from_strong(tmp_path, names, size, texts, kind, is_sure):
    found = recognise(write(tmp_path, names, size, **texts))
    assert (found.kind, found.assumed is None) == (kind, is_sure)


def test_one_split_of_classes_is_known_by_its_neighbour_and_an_option_overrules(tmp_path):
    write(tmp_path, "train/cat/1 train/dog/1 val/cat/1")
    assert gr.open_any(tmp_path / "train")["all"].classes == ("cat", "dog")
    assert gr.open_any(tmp_path, include_val=True)["train"].pids.tolist() == [1, 2, 1]


def test_folders_of_unlike_pictures_are_only_images(tmp_path):
    write_image(write(tmp_path, "icons/1") / "photos/1.jpg", size=(160, 120))
    assert recognise(tmp_path) == ("images", None)
    write(tmp_path, "photos/2", size=(160, 120))
    assert recognise(tmp_path).kind == "reid"


def test_an_assumption_is_told_until_the_kind_is_named(tmp_path, capsys):
    root = write(tmp_path / "pets", "cat/1 cat/2 dog/1 dog/2")
    with pytest.warns(gr.DataWarning, match="held out.*'classes'.*kind="):
        gr.open_any(root)
    assert "held out" in gr.inspect_path(root).assumed
    assert list(gr.open_any(root, kind="reid")) == ["train", "query", "gallery"]
    assert gr.open_any(root, kind="classes")["all"].labels.tolist() == [0, 0, 1, 1]

    assert not main(["inspect", str(root), "--kind", "classes", "--json", "--no-sheet"])
    found = json.loads(capsys.readouterr().out)
    assert (found["assumed"], found["total"]["classes"]) == (None, {"cat": 2, "dog": 2})
    packs = tmp_path / "packs"
    assert not main(["pack", str(root), str(packs), "--kind", "classes", "--workers", "0"])
    packed = gr.PackedDataset(packs / "all.arrow")
    assert (packed.classes, [sample.label for sample in packed]) == (("cat", "dog"), [0, 0, 1, 1])


def test_the_encoding_reaches_every_table_and_a_guess_is_told_once(tmp_path, capsys):
    write(tmp_path, "1 2")
    (tmp_path / "train.csv").write_bytes("1.png,車両".encode("shift_jis"))
    (tmp_path / "train.txt").write_bytes("2.png,ねこ、".encode("shift_jis"))
    splits = gr.open_any(tmp_path, encoding="shift_jis")
    assert {name: split.texts[0] for name, split in splits.items()} == {
        "train.csv": "車両",
        "train.txt": "ねこ、",
    }
    assert not main(["inspect", str(tmp_path), "--encoding", "shift_jis", "--no-sheet"])
    assert "0 errors, 0 warnings" in capsys.readouterr().out
    with pytest.raises(gr.DataError, match=r"train\.txt: .*encoding="):
        gr.open_any(tmp_path)

    (tmp_path / "train.txt").write_bytes(b"2.png,n\xe9")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        gr.open_any(tmp_path)
    assert ["mac_roman): 2 " in str(warning.message) for warning in seen] == [True]


def test_the_encoding_reaches_a_manifest(tmp_path):
    (write(tmp_path, "1") / "people.csv").write_bytes("path,person\r1.png,Zoé".encode("mac_roman"))
    options = {"encoding": "mac_roman", "test_fraction": 0}
    for dataset in (gr.open_reid(tmp_path, **options), gr.open_any(tmp_path, **options)["train"]):
        assert dataset.identity_names == {1: "Zoé"}
