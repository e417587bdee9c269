"""Tests that need a running Ray. test_ray.py runs them, inside a network namespace."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.backend import to_numpy
from gluon_reid.cli.main import main
from gluon_reid.distributed import ray_embedding
from gluon_reid.distributed.ray_bridge import from_ray, to_ray
from gluon_reid.distributed.ray_embedding import embed_on_ray
from gluon_reid.distributed.ray_session import ray_session
from gluon_reid.images import ImageFiles
from tests.models.onnx_files import write_onnx
from tests.training.helpers import write_checkpoint


@pytest.fixture(scope="module", autouse=True)
def ray():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through test_ray.py"
    with ray_session() as module:
        yield module
    assert not module.is_initialized()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    root = gr.make_synthetic_market(folder / "set", train_identities=2, test_identities=7)
    return write_checkpoint(folder / "run"), root


class Mortal(ImageFiles):
    """Kills the actor that first reaches the middle image, and logs who loads what."""

    def __init__(self, paths, folder):
        super().__init__(paths)
        self.folder = folder

    def __setstate__(self, state):
        vars(self).update(state)
        self.log("loads")  # An actor loads its model and its images together.

    def log(self, name):
        with open(self.folder / name, "a") as file:
            print(os.getpid(), file=file)

    def refs(self, indices):
        self.log("batches")
        if len(self) // 2 in indices and not (self.folder / "killed").exists():
            self.log("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().refs(indices)


def test_embeddings_equal_the_local_ones_when_an_actor_is_killed(job, tmp_path):
    checkpoint, root = job
    dataset = gr.Market1501(root, "gallery")
    local = gr.embed(gr.load_model(checkpoint), dataset, flip=True, batch_size=4)
    dataset.images = Mortal(dataset.paths, tmp_path)
    found = embed_on_ray(checkpoint, dataset, actors=2, flip=True, batch_size=4)
    np.testing.assert_allclose(found.features, local.features, rtol=1e-5, atol=1e-6)
    assert (found.paths, found.model, found.flip) == (local.paths, local.model, True)
    np.testing.assert_array_equal([found.pids, found.cameras], [local.pids, local.cameras])
    killed, loads, batches = (
        (tmp_path / n).read_text().split() for n in ("killed", "loads", "batches")
    )
    assert len(killed) == 1 and len(set(batches)) > 1
    assert sorted(loads) == sorted(set(batches))
    assert len(batches) > 18  # 70 images, and the lost batch again.


def test_a_span_that_kills_every_attempt_ends_the_job(job, tmp_path, monkeypatch):
    monkeypatch.setattr(ray_embedding, "_RETRIES", 0)
    dataset = gr.Market1501(job[1], "query")
    dataset.images = Mortal(dataset.paths, tmp_path)
    with pytest.raises(gr.DataError, match="actors keep dying"):
        embed_on_ray(job[0], dataset)


def test_a_bad_image_is_named_and_a_missing_gpu_is_not_waited_for(ray, job, tmp_path):
    checkpoint, root = job
    shutil.copytree(root / "query", tmp_path / "photos")
    (tmp_path / "photos" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(gr.DataError, match=r"cut\.jpg") as caught:
        embed_on_ray(checkpoint, tmp_path / "photos", actors=1)
    assert "Traceback" not in str(caught.value)
    if "GPU" not in ray.cluster_resources():
        with pytest.raises(gr.DataError, match="Ray has no GPU"):
            embed_on_ray(checkpoint, root, gpu=True)


def test_an_onnx_file_goes_with_its_weights_and_options(job, tmp_path):
    apart = {"save_as_external_data": True, "size_threshold": 0}
    model = gr.load_model(write_onnx(tmp_path / "model.onnx", gain=2, **apart), mean=0.5, std=1)
    found, local = (
        embed_on_ray(model, job[1] / "query", actors=1),
        gr.embed(model, job[1] / "query"),
    )
    np.testing.assert_array_equal(found.features, local.features)


@pytest.mark.parametrize("kind", ["function", pytest.param("module", marks=pytest.mark.torch)])
def test_a_function_or_a_module_goes_as_it_is(kind, job):
    if kind == "module":
        model = gr.load_model(job[0], framework="torch")
    else:
        model = gr.Model(lambda batch: batch.mean(axis=3), height=16, width=8)
    found, local = (
        embed_on_ray(model, job[1] / "query", actors=1),
        gr.embed(model, job[1] / "query"),
    )
    np.testing.assert_allclose(found.features, local.features, rtol=1e-4, atol=1e-5)
    assert found.model == local.model


def test_mixed_sizes_cross_the_bridge_as_uint8(tmp_path):
    rng = np.random.default_rng(0)
    sizes = [(9, 5), (9, 5), (3, 14), (1, 1), (20, 7), (6, 6), (6, 6)]
    images = [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]
    samples = [
        {"image": image, "boxes": np.ones((n % 3, 4), np.float32), "id": 2**40 + n, "name": f"0{n}"}
        for n, image in enumerate(images)
    ]
    fields = {"image": gr.Field(np.uint8, (None, None, 3)), "boxes": gr.Field("float32", (None, 4))}
    gr.pack(
        samples, tmp_path / "p.arrow", fields | {"id": gr.Field("int64"), "name": gr.Field(str)}
    )
    rows = to_ray(tmp_path / "p.arrow").materialize()
    for size in (1, 3):
        seen = []
        for batch in map(from_ray, rows.iter_batches(batch_size=size)):
            arrays = {name: to_numpy(value) for name, value in batch.items() if name != "name"}
            assert (arrays["image"].dtype, arrays["boxes"].dtype) == (np.uint8, np.float32)
            for row, index in enumerate(arrays["index"].tolist()):
                height, width, _ = arrays["image_shape"][row]
                np.testing.assert_array_equal(arrays["image"][row, :height, :width], images[index])
                assert arrays["boxes_shape"][row].tolist() == [index % 3, 4]
                assert (arrays["id"][row], batch["name"][row]) == (2**40 + index, f"0{index}")
                seen.append(index)
        assert seen == list(range(len(samples)))


def test_random_transforms_repeat_for_a_seed(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(16, 8, 3), dtype=np.uint8)
    for name in "abc":
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    dataset = gr.ImageFolder(tmp_path, transforms.reid_train(height=16, width=8, padding=4))
    first, again, other = (to_ray(dataset, seed).take_batch(3)["image"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert not np.array_equal(first[0], first[1])


def test_the_command_joins_a_ray_by_its_address_and_evaluate_reads_its_file(ray, job, tmp_path):
    checkpoint, root = map(str, job)
    files = {split: str(tmp_path / split) for split in ("query", "gallery")}
    address = ray.get_runtime_context().gcs_address
    command = ["embed", checkpoint, root, files["gallery"], "--split", "gallery", "--actors", "1"]
    subprocess.run([sys.executable, "-m", "gluon_reid", *command, "--ray", address], check=True)
    local = gr.embed(gr.load_model(checkpoint), gr.Market1501(root, "gallery"))
    found = gr.Embeddings.load(files["gallery"])
    np.testing.assert_allclose(found.features, local.features, rtol=1e-5, atol=1e-6)
    assert main(["embed", checkpoint, root, files["query"], "--split", "query"]) == 0
    assert main(["evaluate", "--query", files["query"], "--gallery", files["gallery"]]) == 0


def test_a_local_ray_listens_on_loopback_and_has_no_dashboard():
    processes = psutil.Process().children(recursive=True)
    listening = [c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN"]
    assert set(listening) and set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1"}
    programs = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # Ray ends idle workers when it likes
            programs.update(Path(part).name for part in process.cmdline()[:3])
    assert "raylet" in programs and "dashboard.py" not in programs
