import subprocess
import sys

import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.formats.detection.sets import save_image, write_coco, write_voc

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")

PHOTO, CROP, LINE = (6, 8), (8, 4), (8, 40)


def write(root, names, size=PHOTO, **texts):
    for name in names.split():
        save_image(root / f"{name}.png", size)
    for name, text in texts.items():
        (root / name.replace("_", ".")).write_text(text)
    return root


@pytest.mark.parametrize("size", [PHOTO, CROP, LINE])
@pytest.mark.parametrize(
    ("names", "texts", "kind"),
    [
        ("beach dog IMG_1", {}, "images"),
        ("train/ana/1 train/bo/1 query/cy/1 gallery/cy/2", {}, "reid"),
        ("train/cat/1 train/dog/1 val/cat/1", {}, "classes"),
        ("a/1 b/1", {"t_csv": "file,text\na/1.png,x\nb/1.png,x"}, "text"),
        ("1 2", {"t_csv": "file,person\n1.png,x\n2.png,y"}, "reid"),
        ("1", {"1_gt_txt": "x"}, "text"),
    ],
)
def test_marks_settle_the_kind_whatever_the_pictures_shape(tmp_path, names, texts, kind, size):
    assert gr.inspect_path(write(tmp_path, names, size, **texts), decode=False).format == kind


@pytest.mark.parametrize("size", [PHOTO, CROP, LINE])
@pytest.mark.parametrize(
    ("names", "texts", "kinds"),
    [
        ("cat/1 cat/2 dog/1 dog/2", {}, ["reid", "classes"]),
        ("1 2", {"t_csv": "file,label\n1.png,cat\n2.png,cat"}, ["text", "classes"]),
        ("1 2", {"t_csv": "file,label\n1.png,x\n2.png,y"}, ["text", "classes"]),
    ],
)
def test_a_doubt_names_the_kinds_that_fit(tmp_path, names, texts, kinds, size):
    with pytest.raises(gr.DataError) as caught:
        gr.open_any(write(tmp_path, names, size, **texts))
    assert "coco" not in str(caught.value)
    for kind in kinds:
        assert f"kind='{kind}' (--kind {kind})" in str(caught.value)
        assert sum(map(len, gr.open_any(tmp_path, kind=kind).values())) == len(names.split())


def test_bare_folders_are_settled_by_an_option_and_need_no_kind_to_be_inspected(tmp_path):
    write(tmp_path, "cat/1 cat/2 dog/1 dog/2")
    assert gr.open_any(tmp_path, test_fraction=0)["train"].num_classes == 2
    assert gr.inspect_path(tmp_path).total["classes"] == {"cat": 2, "dog": 2}


def test_boxes_in_two_formats_are_a_doubt(tmp_path):
    write_voc(tmp_path), write_coco(tmp_path)
    with pytest.raises(gr.DataError, match=r"kind='coco'.* or kind='voc'"):
        gr.open_any(tmp_path)


def test_an_option_of_another_kind_does_not_overrule_marks(tmp_path):
    write_coco(tmp_path), write(tmp_path, "more/1")
    with pytest.raises(gr.DataError, match=r"as coco, which has no option test_fraction.*'reid'"):
        gr.open_any(tmp_path, test_fraction=0)
    with pytest.raises(gr.DataError, match=r"as coco, which has no identities"):
        gr.open_reid(tmp_path)


@pytest.mark.parametrize("opener", [gr.open_any, gr.open_reid])
@pytest.mark.parametrize(
    ("typed", "meant"), [({"kind": "re-id"}, "reid"), ({"test_fracton": 0}, "test_fraction")]
)
def test_a_slip_is_shown_the_right_word(tmp_path, opener, typed, meant):
    with pytest.raises(gr.DataError, match=f"did you mean '{meant}'"):
        opener(tmp_path, **typed)


def test_the_encoding_reaches_every_table(tmp_path, capsys):
    write(tmp_path, "1 2")
    (tmp_path / "train.csv").write_bytes("file,text\n1.png,車両".encode("shift_jis"))
    (tmp_path / "val.csv").write_bytes("file,text\n2.png,ねこ、".encode("shift_jis"))
    splits = gr.open_any(tmp_path, encoding="shift_jis")
    assert [split.texts[0] for split in splits.values()] == ["車両", "ねこ、"]
    assert not main(["inspect", str(tmp_path), "--encoding", "shift_jis", "--no-sheet"])
    assert "0 errors" in capsys.readouterr().out
    with pytest.raises(gr.DataError, match=r"train\.csv, line 2: .*encoding="):
        gr.open_any(tmp_path)


def test_the_encoding_reaches_a_manifest(tmp_path):
    (write(tmp_path, "1") / "people.csv").write_bytes("path,person\r1.png,Zoé".encode("mac_roman"))
    options = {"encoding": "mac_roman", "test_fraction": 0}
    for dataset in (gr.open_reid(tmp_path, **options), gr.open_any(tmp_path, **options)["train"]):
        assert dataset.identity_names == {1: "Zoé"}


HELP = """
import contextlib, sys
from gluon_reid.cli.main import main
for command in ("inspect", "pack", "convert"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
sys.exit(" ".join({"numba", "mxnet", "torch", "pyarrow"} & set(sys.modules)) or 0)
"""


def test_help_lists_the_formats_flags_without_importing_their_readers():
    done = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--test-fraction SHARE" in done.stdout
