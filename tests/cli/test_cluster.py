"""From crops or a detector's boxes to a manifest, and on to its suspects and scores."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from tests.cli.conftest import write_model
from tests.formats.mot.sets import write_video


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_folder_becomes_a_manifest_whose_names_stay_text(cli, photo):
    for n in range(48):
        photo(n // 6, f"=1+1, 'é'/cam{n % 2 + 1}/@{n:02}.png")
    output = cli("cluster", "model.onnx", "=1+1, 'é'", "labels.csv")
    assert "48 crops in 8 model-labelled identities, with the help of their cameras" in output
    assert not any(cell[0] in "=+-@" for row in rows_of("labels.csv") for cell in row.values())
    opened = gr.open_reid("labels.csv", test_fraction=0)
    numbers = np.array([int(Path(path).stem[1:]) for path in opened.paths])
    np.testing.assert_array_equal(
        [opened.pids, opened.cameras], [numbers // 6 + 1, numbers % 2 + 1]
    )


def test_a_manifest_is_replaced_until_somebody_corrects_it(cli, photo):
    for n in range(12):
        photo(n // 4, f"crops/{n // 2}/{n}.png")
    command = "cluster", "model.onnx", "crops", "out/labels.csv"
    cli(*command)
    assert "their tracks" in cli(*command, "--track-folders")
    manifest = Path(command[-1])
    assert gr.open_reid(manifest, test_fraction=0).num_classes == 3
    manifest.write_bytes(corrected := manifest.read_bytes().replace(b".png,1,", b".png,2,", 1))
    assert "would destroy it" in cli(*command, fails=True)
    assert manifest.read_bytes() == corrected


@pytest.mark.parametrize("has_tracks", [False, True])
def test_a_detectors_boxes_become_a_manifest_of_boxes(cli, photo, has_tracks):
    lines = ["image,frame,x,y,w,h,score" + ",track_id" * has_tracks]
    for n in range(12):
        clip, people = f"clip{n // 4}", np.roll(range(5), n // 4)
        os.makedirs(clip, exist_ok=True)
        Image.fromarray(np.hstack([photo(each) for each in people])).save(f"{clip}/{n}.png")
        lines += [
            f"{clip}/{n}.png,{n},{16 * at},0,16,32,.9" + f",{at}" * has_tracks for at in range(5)
        ]
    Path("boxes.csv").write_text("\n".join([*lines, lines[-1]]))
    assert "has a table of boxes" in cli("cluster", "model.onnx", ".", "labels.csv", fails=True)
    assert "60 crops in 5 " in cli("cluster", "model.onnx", "boxes.csv", "labels.csv")
    found = [int(row["identity"]) - 1 for row in rows_of("labels.csv")]
    assert found == [person for n in range(12) for person in np.roll(range(5), n // 4)]
    opened = gr.open_reid("labels.csv", test_fraction=0)
    assert (len(opened), opened.num_classes, opened[0].image.shape) == (60, 5, (32, 16, 3))

    cli("embed", "model.onnx", "labels.csv", "gallery")
    crop = gr.Embeddings.load("gallery").paths[7]
    (result,) = json.loads(
        cli("search", "model.onnx", "gallery", crop, "--json", "--picture=a.png")
    )
    assert "#xywh=" in crop and result["matches"][0]["path"] == crop


def test_boxes_in_videos_and_in_stills_share_a_manifest(cli, photo, tmp_path):
    write_video(tmp_path / "clip.mp4", 3)
    photo(0, "still.png")
    lines = ["path,frame,x1,y1,x2,y2", "still.png,,0,0,8,16"]
    Path("boxes.csv").write_text("\n".join([*lines, *(f"clip.mp4,{n},0,0,8,16" for n in (1, 3))]))
    cli("cluster", "model.onnx", "boxes.csv", "labels.csv")
    assert [row["frame"] for row in rows_of("labels.csv")] == ["", "1", "3"]


@pytest.fixture
def people(photo):
    for n in range(64):
        photo(n // 8, f"people/p{n // 8}/cam{n % 2 + 1}/{n}.png")


@pytest.mark.mxnet
def test_a_manifest_trains_as_it_is_written(cli, people):
    from tests.training.helpers import train

    cli("cluster", "model.onnx", "people", "labels.csv")
    assert train("run", "--config", "demo", "--data", "labels.csv", "train.steps=2") == 0
    assert 0 < json.loads(Path("run/metrics.json").read_text())["mAP"] <= 1


@pytest.mark.parametrize("kind", ["classes", "reid"])
def test_inspect_lists_suspects_and_one_file_under_two_identities(cli, people, kind):
    os.rename("people/p0/cam1/0.png", "people/p1/cam1/0.png")
    shutil.copy("people/p2/cam1/16.png", "people/p3/cam2/copy.png")
    os.makedirs("people/twin")
    os.rename("people/p5/cam1", "people/twin/cam1")
    command = "inspect", "people", "--kind", kind, "--no-sheet"
    for options in [], ["--quick"]:
        (problem,) = json.loads(cli(*command, "--json", *options))["problems"][:1]
        assert "duplicate" in problem["message"]
        assert "under 'p2' and under 'p3'" in cli(*command, *options).replace(
            "'p3' and under 'p2'", "'p2' and under 'p3'"
        )
    found = json.loads(cli(*command, "--json", "--model", "model.onnx"))["suspects"]
    assert {(Path(s["path"]).name, s["likelier"]) for s in found[:3] if s["kind"] == "image"} == {
        ("0.png", "p0"),
        ("copy.png", "p2"),
    }
    assert [{s["label"], s["likelier"]} for s in found if s["kind"] == "identity"] == [
        {"p5", "twin"}
    ]


def test_a_damaged_image_does_not_hide_the_suspects(cli, people, capsys):
    os.rename("people/p0/cam1/0.png", "people/p1/cam1/0.png")
    Path("people/p2/cam1/16.png").write_bytes(b"")
    cli("inspect", "people", "--no-sheet", "--model=model.onnx", "--report=page.html", fails=True)
    assert "is under p1, but looks more like p0" in Path("page.html").read_text("utf-8")


def test_evaluate_explains_and_compares_on_several_sets(cli, people, photo):
    for n in range(12):
        photo(20 + n // 3, f"others/{n // 3}/{n}.png")
    shutil.copy("others/0/0.png", "others/0/copy.png")
    write_model("blind.onnx", gain=0)
    command = "evaluate", "model.onnx", "--data=people", "--data=others", "--leave-one-out"
    first, second = json.loads(cli(*command, "--against=blind.onnx", "--json"))
    assert (first["model"], first["data"], second["data"]) == ("model.onnx", "people", "others")
    assert first["model_identity"] != first["against"]["model_identity"]
    assert [len(each["queries"]) for each in (first, second)] == [64, 12]
    assert [(row["camera"], row["queries"]) for row in first["cameras"]] == [(1, 32), (2, 32)]
    assert first["mAP"] == pytest.approx(np.mean([query["AP"] for query in first["queries"]]))
    assert first["intervals"]["mAP"][0] < first["mAP"] == 1
    assert second["against"]["rank1"] == 2 / 12  # All tie, and the first row does not find itself.
    assert first["against"]["difference"]["mAP"]["low"] > 0
    text = cli(*command, "--against=blind.onnx")
    assert "better than blind.onnx" in text and "not clearly unlike" in text
    assert "missing" in cli(*command, "--data=missing", fails=True)
    assert "once for each" in cli("calibrate", *command[1:], fails=True)
    gr.make_synthetic_market("market", train_identities=2, test_identities=2)
    assert "states its own" in cli(*command[:2], "--data=market", command[-1], fails=True)


def test_update_embeds_only_what_changed(cli, people, photo, monkeypatch):
    cli("embed", "model.onnx", "people", "gallery", "--flip")
    os.remove("people/p0/cam1/0.png")
    os.rename("people/p1", "people/renamed")
    photo(30, "people/new.png"), photo(31, "people/p2/cam1/16.png"), photo(32, "more/a.png")
    cli("embed", "model.onnx", "people", "fresh", "--flip")
    counts, extract = [], gr.extract_features
    monkeypatch.setattr(
        "gluon_reid.retrieval.embedding.extract_features",
        lambda model, images, **how: counts.append(len(images)) or extract(model, images, **how),
    )
    assert "9 images are new, and 9 are gone" in cli(
        "embed", "model.onnx", "people", "gallery", "--update"
    )
    updated, fresh = map(gr.Embeddings.load, ("gallery", "fresh"))
    assert counts == [2] and updated.paths == fresh.paths and updated.flip
    np.testing.assert_array_equal(updated.features, fresh.features)
    assert "65 images" in cli("embed", "model.onnx", "more", "gallery", "--update")
    write_model("other.onnx", gain=2)
    assert "another model" in cli("embed", "other.onnx", "more", "gallery", "--update", fails=True)


def test_search_takes_several_photos_vectors_and_paths_whose_files_are_gone(cli, people):
    cli("embed", "model.onnx", "people", "gallery")
    gallery, model = gr.Embeddings.load("gallery"), gr.load_model("model.onnx")
    photos, vectors = list(gallery.paths[8:11]), gallery.features[8:11]
    mean = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).mean(axis=0)
    expected = [match.row for match in gr.search(None, gallery, mean)]
    for query in photos, list(vectors), mean.tolist(), [gr.read_image(photos[0]), *photos[1:]]:
        assert [match.row for match in gr.search(model, gallery, query)] == expected
    shutil.rmtree("people/p1")
    (result,) = json.loads(cli("search", "model.onnx", "gallery", *photos, "--together", "--json"))
    assert [match["row"] for match in result["matches"]] == expected
    assert len(json.loads(cli("search", "model.onnx", "gallery", "people/p2", "--json"))) == 8
    with pytest.raises(gr.DataError, match="vector of 12 features"):
        gr.search(model, gallery, mean[:5])


def test_reports_name_no_folder_above_the_data(cli, people, tmp_path):
    os.rename("people/p0/cam1/0.png", "people/p1/cam1/0.png")
    model, root, files = tmp_path / "model.onnx", tmp_path / "people", []
    for split in "query", "gallery":
        cli("embed", model, root, file := tmp_path / "stored" / split, "--split", split)
        files += [f"--{split}", file]
    for command in (
        ("evaluate", model, "--data", root, "--against", model),
        ("evaluate", *files),
        ("cluster", model, root, "labels.csv"),
        ("inspect", root, "--model", model, "--no-sheet"),
    ):
        cli(*command, "--report=page.html")
        page = Path("page.html").read_text("utf-8")
        assert tmp_path.name not in page and "cam1/" in page


def test_update_does_not_drop_a_splits_labels(cli, people):
    command = "embed", "model.onnx", "people", "query", "--update"
    cli(*command, "--split=query")
    assert "--split" in cli(*command, fails=True)
    assert gr.Embeddings.load("query").pids is not None


def test_whole_numbers_and_floats_are_the_same_preprocessing(cli, people, photo):
    model = gr.load_model("model.onnx", mean=0, std=1)
    gr.embed(model, "people").save("gallery")
    levels, query = ("--mean=0", "--std=1"), "people/p0/cam1/0.png"
    assert query in cli("search", "model.onnx", "gallery", query, *levels)
    assert "another model" in cli("search", "model.onnx", "gallery", query, "--std=1", fails=True)
    photo(30, "more/a.png")
    assert "65 images" in cli("embed", "model.onnx", "more", "gallery", "--update", *levels)
    assert gr.search(model, gr.Embeddings.load("gallery"), "more")[0][1][0].row == 64


def test_a_path_in_place_of_a_model_or_embeddings_gets_a_remedy(cli, people):
    model = gr.load_model("model.onnx")
    gallery = gr.embed(model, "people")
    for remedy, mistake in (
        ("load_model", lambda: gr.embed("model.onnx", "people")),
        ("load_model", lambda: gr.search("model.onnx", gallery, "people")),
        ("load_model", lambda: gr.export("model.onnx", "copy.onnx")),
        ("Embeddings.load", lambda: gr.search(model, "gallery", "people")),
        ("Embeddings.load", lambda: gr.embed(model, "people", reuse="gallery")),
        ("Embeddings.load", lambda: gr.Embeddings.join(["gallery"])),
        ("`features`", lambda: gr.cluster(gallery)),
    ):
        with pytest.raises(gr.DataError, match=remedy):
            mistake()
