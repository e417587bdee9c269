"""Runs the commands of docs/own-photos.md, on photos as a new user would have them."""

import re
import shlex
from pathlib import Path

import pytest
import safetensors.numpy
from PIL import Image

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.models.published import hub
from tests.models.published.made_up import state_dict

PAGE = Path(__file__).parents[2] / "docs" / "own-photos.md"
SHORT = ["train.steps=2", "evaluate.before=false", "train.identities=2"]


@pytest.mark.slow
def test_the_page_leads_from_unlabelled_photos_to_a_tuned_model(tmp_path, monkeypatch, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    safetensors.numpy.save_file(state_dict("osnet_x0_25"), weights := tmp_path / "made-up")
    monkeypatch.setattr(hub, "download", lambda repository, file: weights)
    drawn = gr.Market1501(
        gr.make_synthetic_market(
            "drawn", train_identities=12, test_identities=1, images_per_identity=4
        )
    )
    for number, (image, *_) in enumerate(drawn):
        path = Path("photos", "Zoë O'Neil", f"IMG_{number}.{('JPG', 'png')[number % 2]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((60 + 3 * number, 150 + 5 * number)).save(path)
    Image.open(path).save("who.jpg", quality=98, subsampling=0)

    outputs = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)).splitlines():
        program, command, *arguments = shlex.split(line)
        status = main([command, *arguments, *(SHORT if command == "train" else [])])
        outputs[command], errors = capsys.readouterr()
        assert (program, status) == ("gluon-reid", 0), f"{line}\n{errors}"
        if command == "cluster":  # Made-up weights group badly, so correct them as the page says.
            table = re.sub(
                r"(IMG_(\d+)\.\w+),-?\d+",
                lambda row: f"{row[1]},{drawn.pids[int(row[2])]}",
                Path("labels.csv").read_text("utf-8"),
            )
            Path("labels.csv").write_text(table, "utf-8")

    assert list(outputs) == [
        "embed",
        "search",
        "cluster",
        "inspect",
        "evaluate",
        "train",
        "calibrate",
        "export",
    ]
    assert "48 crops in" in outputs["cluster"] and "model-labelled" in outputs["cluster"]
    assert "difference in mAP" in outputs["evaluate"]
    assert outputs["search"].splitlines()[2].endswith(str(path))
    assert gr.read_image("matches.png").size and gr.read_image("run/ranking.png").size
    (output,) = onnxruntime.InferenceSession("model.onnx").get_outputs()
    assert output.shape == ["batch", gr.Embeddings.load("gallery.safetensors").features.shape[1]]
    assert Path("model-preprocessing.json").exists()
