"""Every command takes every kind of dataset, or says why that kind makes no sense for it."""

import io
import re
import tarfile

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import caffe
from gluon_reid.cli.main import main
from gluon_reid.opening.table import FORMATS
from tests.cli.conftest import write_model
from tests.formats.detection.sets import save_image, save_text, write_coco, write_voc, write_yolo
from tests.formats.recordio.sets import write_records
from tests.packing.sets import encode, pixels

DETECTION = {"coco", "yolo", "voc", "mot"}


def images(root, *names):
    for number, name in enumerate(names or ("IMG_1", "IMG_2")):
        save_image(root / f"{name}.png", (40, 30 + number))


def mot(root):
    images(root, "img1/000001", "img1/000002")
    save_text(root / "gt/gt.txt", "1,1,3,3,10,20,1,1,1\n2,2,3,3,10,20,1,1,1\n")


def shards(root):
    with tarfile.open(root / "train-000.tar", "w") as archive:
        for name, data in {"0.png": encode(pixels(0)), "0.cls": b"1"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def segmentation(root):
    images(root, "images/a")
    (root / "masks").mkdir()
    (root / "masks/a.png").write_bytes(encode(np.eye(40, 30, dtype=np.uint8)))


def text(root):
    images(root)
    save_text(root / "labels.csv", "file,text\nIMG_1.png,a\nIMG_2.png,b")


WRITERS = {
    "pack": lambda root: gr.pack([(pixels(0), 1)], root / "all.arrow", images="encoded"),
    "lmdb": lambda root: caffe.write_lmdb([(pixels(0), 1)], root / "train_lmdb"),
    "recordio": lambda root: write_records(root / "val.rec", [(0, 0, encode(pixels(0)))]),
    "yolo": write_yolo,
    "coco": write_coco,
    "voc": write_voc,
    "reid": lambda root: images(root, "train/a/1", "train/b/1", "query/c/1", "gallery/c/2"),
    "segmentation": segmentation,
    "mot": mot,
    "shards": shards,
    "text": text,
    "classes": lambda root: images(root, "train/cat/1", "train/dog/1", "val/cat/1", "val/dog/1"),
    "images": images,
}


@pytest.fixture(params=FORMATS)
def kind(request):
    return request.param


@pytest.fixture
def root(tmp_path, kind):
    (tmp_path / "set").mkdir()
    WRITERS[kind](tmp_path / "set")
    return tmp_path / "set"


@pytest.fixture
def sizes(root, kind):
    return {name: len(split) for name, split in gr.open_any(root, kind=kind).items()}


def test_inspect(root, kind, sizes, tmp_path):
    found = gr.inspect_path(root)
    assert found.format == ("reid" if kind == "mot" else kind)
    assert main(["inspect", str(root), "--kind", kind, "--sheet", str(tmp_path / "s.png")]) == 0
    assert (tmp_path / "s.png").is_file() and all(sizes.values())


def test_pack(root, kind, sizes, tmp_path):
    assert main(["pack", str(root), str(tmp_path / "out"), "--kind", kind, "--workers=0"]) == 0
    assert {name: len(split) for name, split in gr.open_any(tmp_path / "out").items()} == sizes


def test_convert(root, kind, sizes, tmp_path, capsys):
    status = main(["convert", str(root), str(tmp_path / "out"), "--to=coco"])
    if kind in DETECTION:
        assert sum(map(len, gr.open_any(tmp_path / "out").values())) == sum(sizes.values())
    else:
        assert status == 1 and "boxes" in capsys.readouterr().err


@pytest.fixture
def model(tmp_path):
    return str(write_model(tmp_path / "model.onnx"))


def test_embed(root, sizes, model, tmp_path):
    assert main(["embed", model, str(root), str(tmp_path / "out")]) == 0
    assert len(gr.Embeddings.load(tmp_path / "out")) == sum(sizes.values())


@pytest.mark.parametrize("command", ["evaluate", "calibrate"])
def test_scoring(root, kind, model, command, capsys):
    if kind == "mot":  # Queries need long tracks.
        for n in range(1, 81):
            (root / f"img1/{n:06}.png").write_bytes(encode(pixels(n, 40, 30)))
        rows = [f"{n},{pid},{3 * pid},3,10,20,1,1,1" for n in range(1, 81) for pid in range(1, 5)]
        save_text(root / "gt/gt.txt", "\n".join(rows))
    elif kind == "reid":
        (root / "gallery/d").mkdir()
        for n, name in enumerate(["query/c/1", "gallery/c/2", "gallery/d/1"]):
            (root / f"{name}.png").write_bytes(encode(pixels(n)))
    status = main([command, model, "--data", str(root), "--kind", kind])
    output, error = capsys.readouterr()
    if kind in ("reid", "mot"):
        assert status == 0 and " queries, " in output, error
    else:
        assert status == 1 and re.search(r"no identities|expected query\.arrow", error), error


def test_cluster(root, kind, sizes, model, tmp_path, capsys):
    status = main(["cluster", model, str(root), str(tmp_path / "out.csv")])
    output, error = capsys.readouterr()
    if kind in ("pack", "lmdb", "recordio", "shards"):
        assert status == 1 and "a manifest cannot name it" in error
    elif kind in ("coco", "yolo", "voc"):
        assert status == 1 and "whole scenes" in error
    else:
        assert f"{sum(sizes.values())} crops" in output, error


def test_open_reid_which_serves_train(root, kind):
    if kind in ("reid", "mot"):
        assert gr.open_reid(root, kind=kind, test_fraction=0).num_classes == 2
    else:
        with pytest.raises(gr.DataError, match=r"no identities|expected train\.arrow"):
            gr.open_reid(root, kind=kind)
