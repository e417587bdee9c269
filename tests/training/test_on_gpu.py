"""PyTorch's mixed precision and memory layout, and which GPU a worker takes."""

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.training.cluster import Cluster
from tests.training.helpers import tiny_trainer

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

IMAGES = np.random.default_rng(0).normal(size=(8, 3, 32, 16)).astype(np.float32)
LABELS = np.array([3, 3, 0, 0, 4, 4, 1, 1])


@pytest.mark.gpu
@pytest.mark.parametrize("mixed", [False, True])
def test_a_step_on_a_gpu_has_the_cpus_loss(mixed):
    settings = "framework=torch", f"mixed_precision={mixed}"
    on_cpu, on_gpu = (tiny_trainer(*settings, contexts=[name])[1] for name in ("cpu", "gpu0"))
    first, dtypes = on_gpu.model.network.conv1[0], []
    first.register_forward_hook(lambda *call: dtypes.append(call[2].dtype))
    expected = on_cpu.step(IMAGES, LABELS).loss
    assert on_gpu.step(IMAGES, LABELS).loss == pytest.approx(expected, rel=0.05)
    assert first.weight.is_contiguous(memory_format=torch.channels_last)
    halves = mixed and torch.cuda.get_device_capability() >= (8, 0)
    assert dtypes == [torch.bfloat16 if halves else torch.float32]


def test_each_worker_of_torchrun_takes_its_own_gpu(monkeypatch):
    cluster = Cluster()
    cluster.framework = "torch"
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert cluster.own_contexts(["gpu"]) == cluster.own_contexts(["gpu(0)"]) == ["gpu:1"]
    assert cluster.own_contexts(["gpu(4)", "gpu(2)"]) == ["gpu(2)"]
    with pytest.raises(gr.DataError, match="3 devices for the 2 workers"):
        cluster.own_contexts(["gpu0", "gpu1", "gpu2"])
