"""Embedding, searching and the commands, with models that need no MXNet."""

import json

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.models.onnx_files import region_means, write_onnx

MODEL = gr.Model(region_means, height=16, width=8)


@pytest.fixture(scope="module")
def queries(market):
    return gr.embed(MODEL, market / "query")


class Photos:
    def __init__(self, paths, sample):
        self.images, self.sample, self.pids = list(paths), sample, range(len(paths))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.sample(gr.read_image(self.images[index]))


class Ours(gr.Dataset):
    def __init__(self, paths):
        super().__init__(gr.transforms.reid_train())
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def load(self, index):
        return gr.LabelledSample(gr.read_image(self.paths[index]), 0)


def test_lists_and_any_dataset_give_what_their_folder_gives(queries, market):
    paths = queries.paths
    named = [list(paths), iter(paths), [(path, 7) for path in paths], Ours(paths)]
    samples = [
        lambda a: (a, 0),
        lambda a: {"id": 0, "image": Image.fromarray(a)},
        MODEL.transform(),
    ]
    unnamed = [list(map(gr.read_image, paths)), *(Photos(paths, each) for each in samples)]
    for number, images in enumerate(named + unnamed):
        found = gr.embed(MODEL, images, batch_size=5)
        # A file is decoded at a reduced scale.
        np.testing.assert_allclose(found.features, queries.features, atol=0.05)
        assert found.paths[1] == (paths[1] if number < len(named) else "sample 1")
    assert list(found.pids) == list(range(len(paths)))
    assert gr.embed(MODEL, paths[0]).paths == paths[:1]
    with pytest.raises(gr.DataError, match=r"sample 0: .*found float64"):
        gr.embed(MODEL, Photos(paths, lambda image: image / 255))


def test_a_threshold_cuts_the_matches_and_may_leave_nobody(queries, market, tmp_path):
    gallery = gr.embed(MODEL, market / "bounding_box_test")
    who = queries.paths[0]
    matches = gr.search(MODEL, gallery, who)
    assert gr.search(MODEL, gallery, who, threshold=matches[2].distance) == matches[:3]
    assert gr.search(MODEL, gallery, who, threshold=0) == []
    results = gr.search(MODEL, gallery, market / "query", threshold=matches[0].distance)
    assert [path for path, _ in results] == list(queries.paths)
    assert results[0][1] == matches[:1] and any(not found for _, found in results)
    assert gr.draw_matches([(who, [])], tmp_path / "nobody.png").exists()
    with pytest.raises(gr.DataError, match="threshold: expected a distance"):
        gr.search(MODEL, gallery, who, threshold=float("nan"))
    with pytest.raises(gr.DataError, match="query: expected features from the model"):
        gr.search(MODEL, gallery, gr.embed(gr.Model(np.abs, height=2, width=2), [who]))


def test_every_command_takes_an_onnx_file(market, queries, tmp_path, monkeypatch, capsys):
    def run(command, *arguments, status=0):
        assert (
            main([command, "model.onnx", "--mean=0.4", "--std=0.2", *map(str, arguments)]) == status
        )
        return capsys.readouterr()[status]

    monkeypatch.chdir(tmp_path)
    write_onnx("model.onnx")
    scores = json.loads(run("evaluate", "--data", market, "--json", "--picture", "ranking.png"))
    model = gr.Model(region_means, height=16, width=8, mean=0.4, std=0.2)
    query, gallery = (gr.embed(model, gr.open_reid(market, s)) for s in ("query", "gallery"))
    labels = {"query_pids": query.pids, "query_cameras": query.cameras}
    labels |= {"gallery_pids": gallery.pids, "gallery_cameras": gallery.cameras}
    expected = gr.evaluate(query.features, gallery.features, **labels)
    assert scores["mAP"] == pytest.approx(expected.mean_ap)

    options = "--data", market, "--per", "search", "--false-match-rate", 0.25
    threshold = run("calibrate", *options, "--picture", "curve.png").split()[-1]
    run("embed", market / "bounding_box_test", "gallery")
    search = "search", "gallery", market / "query", "--threshold", threshold
    results = json.loads(run(*search, "--json", "--picture", "matches.png"))
    strangers = [
        any(gallery.pids[match["row"]] != pid for match in result["matches"])
        for result, pid in zip(results, query.pids, strict=True)
    ]
    assert sum(strangers) == len(query) // 4
    assert run(*search).count("nobody matches") == sum(not r["matches"] for r in results) > 0
    assert all(np.ptp(gr.read_image(f"{name}.png")) for name in ("ranking", "curve", "matches"))
    assert "--data ROOT" in run("evaluate", status=1)
    assert "is the input" in run("calibrate", *options, "--picture", query.paths[0], status=1)
