"""One training step, on any number of contexts and workers."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import mxnet as mx
import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import Parameter

from gluon_reid.backend import split_and_load, to_ndarray
from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import derive
from gluon_reid.models.config import Config
from gluon_reid.models.network import ReidModel, random_weights, start_parameters
from gluon_reid.training.cluster import Cluster
from gluon_reid.training.history import StepMetrics
from gluon_reid.training.losses import ConfiguredLoss
from gluon_reid.training.optimizers import Optimizer, Schedule

Sharded: TypeAlias = nd.NDArray | Sequence[nd.NDArray]
Loss: TypeAlias = Callable[[nd.NDArray, nd.NDArray, nd.NDArray], Sharded]


class Trainer:
    """Trains a `ReidModel`. Unlike Gluon's Trainer, its state is plain arrays, never a pickle.

    Args:
        model: What `build_model` gives.
        config: The run's settings.
        steps_per_epoch: The length of the loader.
        cluster: The run's `cluster`, to train with several workers.
        loss: `loss(features, scores, labels)`, in place of `config.loss`. It returns the loss, or
            a pair that is added up. If it is a Gluon block, its parameters are trained and saved.

    Example::

        trainer = Trainer(model, config, steps_per_epoch=len(loader))
        print(trainer.step(images, labels).loss)
    """

    def __init__(
        self,
        model: ReidModel,
        config: Config,
        steps_per_epoch: int,
        cluster: Cluster | None = None,
        *,
        loss: Loss | None = None,
    ) -> None:
        identities = min(config.train.identities, model.classes)
        if identities < len(model.contexts):
            raise DataError(
                f"contexts: {len(model.contexts)} devices cannot share batches of "
                f"{identities} identities; use fewer, or raise train.identities"
            )
        self.model = model
        self.schedule = Schedule(config.train, steps_per_epoch)
        self.steps_done = 0
        self._config = config
        self._cluster = cluster or Cluster(config.cluster_timeout)
        classes, length = model.parameters["classifier.weight"].shape
        self._loss = ConfiguredLoss(config.loss, classes, length) if loss is None else loss
        self._forward = model.with_cosines if config.loss.identity == "arcface" else model
        self._may_draw = model.has_own_backbone or loss is not None
        self.parameters = model.parameters | self._loss_parameters(classes, length)
        self._learned = {n: p for n, p in self.parameters.items() if p.grad_req != "null"}
        self._statistics = {n: p for n, p in self.parameters.items() if ".running_" in n}
        self._declared = False
        weights = {name: parameter.list_data()[0] for name, parameter in self._learned.items()}
        self._optimizer = Optimizer(config.train, weights)

    def step(self, images: Sharded, labels: Sharded) -> StepMetrics:
        """Learn from one batch, in which each identity's images are adjacent.

        Images and labels are whole, or a shard for each context as a loader with `contexts` gives.
        """
        rate = self.schedule.learning_rate(self.steps_done)
        with self._cluster.deadline():
            pending = self.backward(images, labels)
            self._update(rate)
            # The step's only wait. It is for the forward pass, so the rest overlaps the loader.
            on_scores, on_features, accuracy = pending.asnumpy().tolist()
        step = StepMetrics(on_scores, on_features, accuracy, rate)
        if not np.isfinite(step.loss):
            raise DataError(
                f"step {self.steps_done}: the loss is no longer finite; lower train.learning_rate. "
                "Nothing from this step was saved"
            )
        return step

    def backward(self, images: Sharded, labels: Sharded) -> nd.NDArray:
        """Leave the gradients, summed over contexts and workers, on the first context.

        Returns the two losses and the accuracy, without waiting for them.
        """
        first = self.model.contexts[0]
        shards = self._shards(images)
        labels = _gather(labels if isinstance(labels, Sequence) else [labels], first)
        labels = labels.astype("float32")
        if self._may_draw:  # dropout must draw in a resumed run as in an unbroken one
            mx.random.seed(derive(self._config.seed, self.steps_done, self._cluster.rank) % 2**31)
        with autograd.record():
            # Gathered on one context, so that hard triplets are mined over the whole batch.
            outputs = zip(*map(self._forward, shards), strict=True)
            features, scores = (_gather(parts, first) for parts in outputs)
            on_scores, on_features = _two_parts(self._loss(features, scores, labels))
            loss = (on_scores + on_features) / self._cluster.size
        accuracy = (scores.argmax(axis=1) == labels).mean()
        losses = nd.concat(on_scores, on_features, accuracy, dim=0)
        loss.backward()
        if not self._declared:  # not sooner: the workers must first agree on the model
            gradients = {name: value.list_grad() for name, value in self._learned.items()}
            statistics = {name: value.list_data() for name, value in self._statistics.items()}
            self._cluster.declare(gradients | statistics)
            self._declared = True
        for name, parameter in reversed(self._learned.items()):
            self._cluster.sum(name, parameter.list_grad())
        return losses

    def moments(self) -> dict[str, nd.NDArray]:
        """The optimiser's running values, by name."""
        return self._optimizer.state

    def restore(self, moments: Mapping[str, np.ndarray], steps_done: int) -> None:
        """Carry on from saved `moments`."""
        for name, moment in self.moments().items():
            to_ndarray(moments[name]).copyto(moment)
        self.steps_done = steps_done
        self._optimizer.start_at(steps_done)

    def _loss_parameters(self, classes: int, length: int) -> dict[str, Parameter]:
        """Those of a loss that is a block, given values where they have none."""
        if not isinstance(self._loss, mx.gluon.Block):
            return {}
        first, parameters = self.model.contexts[0], self._loss._collect_params_with_prefix("loss")
        given = start_parameters(parameters, [first])
        if any(parameter._data is None for parameter in parameters.values()):
            # Gluon sizes layers on their first input.
            self._loss(*(nd.zeros(shape, first) for shape in ((2, length), (2, classes), 2)))
        for name, value in random_weights(parameters, derive(self._config.seed), given).items():
            parameters[name].set_data(to_ndarray(value))
        return parameters

    def _shards(self, images: Sharded) -> Sequence[nd.NDArray]:
        contexts = self.model.contexts
        if not isinstance(images, Sequence):
            return split_and_load(images, contexts, group=self._config.train.instances)
        if (found := [shard.ctx for shard in images]) != contexts:
            raise DataError(
                f"images: expected a shard on each of {contexts}, found them on {found}; give the "
                "loader the model's contexts"
            )
        return images

    def _update(self, rate: float) -> None:
        for name, parameter in self._learned.items():
            weights = parameter.list_data()
            self._optimizer.update(name, weights[0], parameter.list_grad()[0], rate)
            _spread(weights)
        # Averaged at every step, the replicas never differ, and one checkpoint holds them all.
        for name, parameter in self._statistics.items():
            values = parameter.list_data()
            if (replicas := len(values) * self._cluster.size) > 1:
                self._cluster.sum(name, values)
                values[0] /= replicas
                _spread(values)
        self.steps_done += 1


def _two_parts(loss: Sharded) -> tuple[nd.NDArray, nd.NDArray]:
    parts: list[nd.NDArray] = list(loss) if isinstance(loss, tuple | list) else [loss]
    if len(parts) not in (1, 2) or not all(isinstance(part, nd.NDArray) for part in parts):
        raise DataError(
            f"loss: expected an NDArray or a pair of them, found {loss!r:.80}; compute it with "
            "MXNet's operators, so that it has a gradient"
        )
    means = [part.mean() for part in parts]
    return means[0], means[1] if means[1:] else nd.zeros(1, means[0].ctx)


def _gather(parts: Sequence[nd.NDArray], context: mx.Context) -> nd.NDArray:
    return nd.concat(*(part.as_in_context(context) for part in parts), dim=0)


def _spread(replicas: Sequence[nd.NDArray]) -> None:
    for replica in replicas[1:]:
        replicas[0].copyto(replica)
