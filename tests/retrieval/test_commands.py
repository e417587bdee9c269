"""evaluate, embed and search, as typed at the command line."""

import json
import shutil

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.metrics import plain
from tests.training.helpers import write_checkpoint


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in a new folder. Returns its output, or its error if it must fail."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        output, error = capsys.readouterr()
        assert status == int(fails), error
        return error if fails else output

    return run


def figures(scores):
    """Without the names of the model, the data and the queries."""
    return scores | {"model": "", "data": "", "queries": [q["AP"] for q in scores["queries"]]}


@pytest.mark.parametrize("options", [[], ["--flip"], ["--ignore-cameras"]])
def test_a_checkpoint_and_its_files_score_as_the_plain_versions(cli, checkpoint, market, options):
    for split in ("query", "gallery"):
        cli("embed", checkpoint, market, split, "--split", split, *options)
    query, gallery = gr.Embeddings.load("query"), gr.Embeddings.load("gallery")
    assert gallery.flip == ("--flip" in options)
    assert (gallery.cameras is None) == ("--ignore-cameras" in options)
    scores = json.loads(
        cli("evaluate", checkpoint, "--data", market, "--rerank", "--json", *options)
    )
    files = ("--query", "query", "--gallery", "gallery", "--rerank")
    assert figures(scores) == figures(json.loads(cli("evaluate", *files, "--json")))
    features = query.features, gallery.features
    for found, distances in (
        (scores, plain.distance_matrix(*features, "cosine")),
        (scores["reranked"], plain.rerank(*features, 20, 6, 0.3, "cosine")),
    ):
        expected = plain.scores(distances, query.pids, gallery.pids, query.cameras, gallery.cameras)
        assert (found["mAP"], found["rank1"]) == pytest.approx(
            (expected["mean_ap"], expected["cmc"][0])
        )
        assert f"mAP {found['mAP']:.1%}" in cli("evaluate", *files)


def test_a_set_without_splits_is_split_as_in_training(cli, market, tmp_path):
    for path in (market / "bounding_box_test").glob("*.jpg"):
        (tmp_path / "people" / path.name[:4]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "people" / path.name[:4])
    options = {"split_seed": 5, "test_fraction": 0.5}
    run = write_checkpoint(tmp_path / "run", *(f"data.{k}={v}" for k, v in options.items()))
    cli("embed", run, "people", "out", "--split", "gallery")
    assert gr.Embeddings.load("out").paths == gr.open_reid("people", "gallery", **options).paths
    cli("embed", run, "people", "out", "--split", "gallery", "--split-seed", 0)
    expected = gr.open_reid("people", "gallery", test_fraction=0.5).paths
    assert gr.Embeddings.load("out").paths == expected


def test_packs_score_as_their_folder_and_keep_their_split(cli, checkpoint, market):
    cli("pack", market, "packs")
    command = ("evaluate", checkpoint, "--json", "--data")
    packed, plain = (figures(json.loads(cli(*command, data))) for data in ("packs", market))
    assert packed == plain
    assert "packs keep the split_seed" in cli(*command, "packs", "--split-seed", 1, fails=True)


def test_search_prints_a_table_or_json_and_draws(cli, checkpoint, gallery):
    gallery.save("gallery")
    command = ("search", checkpoint, "gallery", *gallery.paths[4:6], "--top", 12)
    results = json.loads(cli(*command, "--json", "--picture", "out.png"))
    assert [result["matches"][0]["path"] for result in results] == list(gallery.paths[4:6])
    assert np.ptp(gr.read_image("out.png")) > 0
    lines = cli(*command).splitlines()
    assert len(lines) == 2 * (2 + 12)
    last = results[1]["matches"][-1]
    assert lines[-1].split(maxsplit=2) == ["12", f"{last['distance']:.4f}", last["path"]]


def test_mistakes_get_one_line_that_names_the_remedy(cli, checkpoint, other_checkpoint, market):
    cli("embed", checkpoint, market / "query", "folder")
    cli("embed", checkpoint, market, "query", "--split", "query")
    cli("embed", other_checkpoint, market, "other", "--split", "gallery")
    saved = checkpoint.read_bytes()
    files = ("evaluate", "--query", "query", "--gallery")
    for arguments, message in [
        (("search", checkpoint, "other", "any.jpg"), "other: expected features from the model"),
        (("search", checkpoint, "folder", "missing.jpg"), "missing.jpg"),
        ((*files, "other"), "other: expected features from the model"),
        ((*files, "folder"), "--split gallery"),
        ((*files, "query", "--ignore-cameras"), "would match itself"),
        ((*files, "query", "--flip"), "cannot change saved features"),
        (("evaluate", "--query", "query"), "both --query and --gallery"),
        (("evaluate", checkpoint), "--data ROOT"),
        (("evaluate", checkpoint, "--contexts", "gpu99"), "99"),
        (("embed", checkpoint, market, checkpoint), "is not an embeddings file"),
        (("embed", checkpoint, market, "out", "--batch-size", 0), "batch_size"),
        (("embed", checkpoint, market, "out", "--actors", 2), "are for --ray"),
        (("embed", checkpoint, market, "out", "--split-seed", 2), "add --split"),
    ]:
        error = cli(*arguments, fails=True)
        assert message in error and error.count("\n") == 1, arguments
    assert checkpoint.read_bytes() == saved


def test_no_output_replaces_an_input(cli, checkpoint, market, tmp_path):
    shutil.copytree(market / "query", "photos")
    shutil.copy(checkpoint, "model.onnx")
    cli("embed", checkpoint, "photos", "gallery")
    gr.pack(gr.ImageFolder("photos"), "photos.arrow")
    query, *_, other = sorted((tmp_path / "photos").iterdir())
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    search = ("search", checkpoint, "gallery", query, "--top=1", "--picture")
    for arguments in (*search, query), (*search, other), ("export", "model.onnx", "model.onnx"):
        assert "writing would destroy it" in cli(*arguments, fails=True)
    model = gr.load_model("model.onnx")
    gallery = gr.embed(model, "photos")
    for write, path in [
        (gallery.save, "model.onnx"),
        (gallery.save, other),
        (gr.embed(model, "photos.arrow").save, "photos.arrow"),
        (lambda path: gr.draw_matches([(query, gr.search(model, gallery, other))], path), other),
    ]:
        with pytest.raises(gr.DataError, match="is the input"):
            write(path)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
