"""The training step on the CPU, against a plain loop of each installed framework.

    python -m benchmarks.train_step

Both train ResNet-18 with Adam on one batch held in memory. The plain loops are spared the triplet
loss and the last batch norm.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import race

CLASSES, DECAY, ROUNDS = 751, 5e-4, 5


def gluon_step(images: Any, labels: Any) -> Callable[[], None]:
    from mxnet import autograd, gluon, nd

    network = gluon.model_zoo.vision.resnet18_v1(classes=CLASSES)
    network.initialize()
    network.hybridize()
    trainer = gluon.Trainer(network.collect_params(), "adam", {"wd": DECAY})
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()

    def step() -> None:
        with autograd.record():
            loss = loss_of(network(images), labels).mean()
        loss.backward()
        trainer.step(1)
        nd.waitall()

    return step


def torch_step(images: Any, labels: Any) -> Callable[[], None]:
    import torch
    import torchvision

    network = torchvision.models.resnet18(num_classes=CLASSES)
    optimizer = torch.optim.Adam(network.parameters(), weight_decay=DECAY)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()

    return step


def measure(framework: str, plain_step: Callable[[Any, Any], Callable[[], None]]) -> None:
    config = gr.load_config("parity", ["model.weights=null"])
    labels = np.repeat(np.arange(config.train.identities), config.train.instances)
    shape = len(labels), 3, config.model.height, config.model.width
    images = np.random.default_rng(0).standard_normal(shape, np.float32)
    batch = gr.to_context((images, labels), "cpu", arrays=framework)
    model = gr.build_model(config.model, CLASSES, ["cpu"], framework=framework)
    trainer = gr.Trainer(model, config, steps_per_epoch=200)

    def ours() -> None:
        trainer.step(*batch)
        if framework == "mxnet":
            model.framework.ops.waitall()

    steps = {"ours": ours, "a plain loop": plain_step(*batch)}
    race(f"a training step on {framework}, for each image", steps, ROUNDS, len(labels))


def main() -> None:
    gr.use_threads()
    if find_spec("mxnet"):
        measure("mxnet", gluon_step)
    if find_spec("torchvision"):
        measure("torch", torch_step)


if __name__ == "__main__":
    main()
