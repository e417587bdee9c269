"""timm's networks as models and as backbones. The Hub's files are made up here."""

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.training.helpers import features_of, saved_arrays, tiny_trainer, train

timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
pytestmark = pytest.mark.slow

VIT, CNN = "test_vit.r160_in1k", "test_resnet.r160_in1k"  # tiny, and with a mean of 0.5
PHOTOS = np.random.default_rng(0).integers(0, 256, (2, 160, 160, 3), np.uint8)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    def weights(repository, *_, **__):
        torch.manual_seed(1)
        return timm.create_model(repository.strip("/").removeprefix("timm/")).state_dict()

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", weights)


def timms_features(name):
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    mean, std = (np.array(network.pretrained_cfg[key]) for key in ("mean", "std"))
    return features_of(network, ((PHOTOS / 255 - mean) / std).transpose(0, 3, 1, 2))


@pytest.mark.parametrize("name", [VIT, CNN])
def test_a_model_has_timms_features_also_once_imported_or_exported(name, tmp_path):
    model = gr.load_model(f"timm/{name}")
    assert (model.height, model.width, model.mean) == (160, 160, (0.5, 0.5, 0.5))
    assert main(["import", f"timm/{name}", str(tmp_path / "imported")]) == 0
    files = tmp_path / "imported", gr.export(model, tmp_path / "model.onnx")[0]
    for each in model, *map(gr.load_model, files):
        np.testing.assert_allclose(each.encode(PHOTOS), timms_features(name), atol=1e-4)
        assert each.identity == model.identity


def test_a_backbone_gets_its_own_normalisation_and_a_files_weights(tmp_path):
    torch.save(timm.create_model(VIT, pretrained=True).state_dict(), tmp_path / "w.pth")
    settings = "model.height=160", "model.width=160", "model.neck=false"
    for backbone, weights in ("auto", f"timm/{VIT}"), (f"timm/{VIT}", tmp_path / "w.pth"):
        source = f"model.backbone={backbone}", f"model.weights={weights}"
        network = tiny_trainer(*settings, *source)[1].model.network
        found = gr.Model(network, height=160, width=160).encode(PHOTOS)
        np.testing.assert_allclose(found, timms_features(VIT), atol=1e-4)


@pytest.mark.parametrize(("name", "stripes"), [(VIT, 2), (CNN, 1)])
def test_a_backbone_trains_at_another_size_and_loads_again(name, stripes, tmp_path):
    source = f"model.backbone=timm/{name}", "model.weights=imagenet", "model.rescale_weights=true"
    assert train(tmp_path, *source, f"model.stripes={stripes}", "train.steps=2") == 0
    arrays = saved_arrays(tmp_path)
    assert any(value.any() for key, value in arrays.items() if key.startswith("adam.network.back"))
    assert gr.load_model(tmp_path).encode(PHOTOS).shape[1] == arrays["classifier.weight"].shape[1]


@pytest.mark.parametrize("name", ["resnet_18", "resnet18.nothing", "local-dir:."])
def test_a_name_that_timm_lacks_gets_the_nearest(name):
    with pytest.raises(gr.DataError, match="no such model; the nearest are timm/"):
        gr.load_model(f"timm/{name}")
