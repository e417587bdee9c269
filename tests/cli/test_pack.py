import json

import pytest

import gluon_reid as gr
from gluon_reid.caffe import write_lmdb
from gluon_reid.cli.main import main
from tests.formats.recordio.test_recordio import DETECTIONS, labelled, write_rec
from tests.packing.sets import assert_same, every, pixels
from tests.training.helpers import train

pytestmark = pytest.mark.filterwarnings("ignore:tostring:DeprecationWarning")


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    root = tmp_path_factory.mktemp("market")
    return gr.make_synthetic_market(root, train_identities=4, test_identities=4)


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_a_re_id_folder_becomes_one_pack_for_each_split(market, tmp_path, capsys):
    assert run("pack", market, tmp_path) == 0
    assert capsys.readouterr().out.count("samples") == 3
    for split in ("train", "query", "gallery"):
        packed, source = gr.open_reid(tmp_path, split), gr.open_reid(market, split)
        assert_same(every(packed), every(source))
        assert (packed.identity_names, packed.layout) == (source.identity_names, source.layout)
        assert (packed.is_drawn, packed.shares_identities) == (False, True)


@pytest.mark.mxnet
@pytest.mark.slow
def test_training_on_the_packs_scores_as_on_the_folder(market, tmp_path):
    assert run("pack", market, tmp_path / "packs", "--decoded") == 0
    scores = []
    for name, data in (("a", market), ("b", tmp_path / "packs")):
        # At a quarter of their size, the folder's JPEGs would be decoded at a reduced scale.
        settings = "train.steps=2", "model.height=64", "model.width=32"
        assert train(tmp_path / name, "--config", "demo", "--data", data, *settings) == 0
        metrics = json.loads((tmp_path / name / "metrics.json").read_text())
        scores.append((metrics["mAP"], metrics["mINP"], metrics["rank1"]))
    assert scores[0] == scores[1]


def test_one_split_can_be_resized_into_one_file(market, tmp_path):
    file = tmp_path / "small.arrow"
    assert run("pack", market, file, "--split", "query", "--height", 16) == 0
    packed = gr.PackedDataset(file)
    assert (packed[0].image.shape, packed.images.encoded(0)) == ((16, 8, 3), None)


def test_record_files_and_lmdb_folders_convert(tmp_path):
    rec = write_rec(tmp_path / "val.rec", labelled(DETECTIONS))
    database = write_lmdb([(pixels(0), 4)], tmp_path / "train_lmdb")
    assert run("pack", rec, tmp_path / "out", "--boxes") == 0
    assert run("pack", database, tmp_path / "out") == 0
    assert gr.PackedDataset(tmp_path / "out/val.arrow")[2].boxes.tolist() == [[0, 0, 6, 8]]
    sample = gr.PackedDataset(tmp_path / "out/train_lmdb.arrow")[0]
    assert_same(sample, gr.LabelledSample(pixels(0), 4))


def test_mistakes_get_one_line_and_write_nothing(market, tmp_path, capsys):
    for arguments, message in (
        ([tmp_path / "all.arrow"], "--split"),
        ([tmp_path, "--split", "val"], "no split 'val'"),
        ([tmp_path, "--boxes"], ".rec files only"),
        ([tmp_path, "--height", 0], "height"),
        ([market], "hide the source"),
    ):
        assert run("pack", market, *arguments) == 1
        assert message in capsys.readouterr().err
    assert [*tmp_path.iterdir(), *market.glob("*.arrow")] == []


def test_inspect_finds_a_flipped_pixel(tmp_path, capsys):
    file = gr.pack([(pixels(0), 1)], tmp_path / "set.arrow", images="decoded")
    assert run("inspect", file, "--no-sheet") == 0
    data = bytearray(file.read_bytes())
    data[data.index(pixels(0).tobytes())] ^= 1
    file.write_bytes(data)
    capsys.readouterr()
    assert run("inspect", file, "--no-sheet") == 1
    assert "samples 0 to 0" in capsys.readouterr().out
