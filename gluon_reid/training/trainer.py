"""One training step, on any number of contexts and workers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gluon_reid.backend import split_and_load, to_context, to_numpy
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public
from gluon_reid.core.seeding import derive
from gluon_reid.models.config import TIMM, Config
from gluon_reid.models.frameworks.base import Parameter
from gluon_reid.models.layers import Array
from gluon_reid.models.network import ReidModel, random_weights
from gluon_reid.training.cluster import Cluster
from gluon_reid.training.history import StepMetrics
from gluon_reid.training.losses import ConfiguredLoss
from gluon_reid.training.optimizers import Optimizer, Schedule


@public()
class Trainer:
    """Trains a `ReidModel`. On either framework, its state is plain arrays, never a pickle.

    Args:
        model: What `build_model` gives.
        config: The run's settings.
        steps_per_epoch: The length of the loader.
        cluster: The run's `cluster`, to train with several workers.
        loss: `loss(features, scores, labels)`, in place of `config.loss`. It returns the loss, or
            a pair that is added up. The parameters of a block or module are trained and saved.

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
        loss: Callable[[Array, Array, Array], Any] | None = None,
    ) -> None:
        require_int("steps_per_epoch", steps_per_epoch)  # With no batches, a run would never end.
        identities = min(config.train.identities, model.classes)
        if identities < len(model.contexts):
            raise DataError(
                f"contexts: {len(model.contexts)} devices cannot share batches of "
                f"{identities} identities; use fewer, or raise train.identities"
            )
        self._cluster, self._framework = cluster or Cluster(config.cluster_timeout), model.framework
        if other := {config.framework, self._cluster.framework} - {None, model.framework.name}:
            raise DataError(
                f"framework: the model is on {model.framework.name}, but the config or launcher "
                f"is for {other.pop()}; build it on the run's `contexts`"
            )
        self.model, self._config = model, config
        self.schedule = Schedule(config.train, steps_per_epoch)
        self.steps_done = 0
        model.mixed_precision = config.mixed_precision
        self._forward = model.with_cosines if config.loss.identity == "arcface" else model
        is_outside_code = model.has_own_backbone or model.config.backbone.startswith(TIMM)
        self._may_be_random = is_outside_code or loss is not None
        self._blocks = list(model.trained_blocks)
        shape = model.parameters["classifier.weight"].shape
        if loss is None:
            loss = ConfiguredLoss(model.framework, config.loss, shape, model.contexts[0])
            self.parameters = model.parameters | loss.parameters
        else:
            self.parameters = model.parameters | self._initialize_loss(loss, *shape)
        self._loss = loss
        self._learned = {n: p for n, p in self.parameters.items() if p.grad_req != "null"}
        self._statistics = {n: p for n, p in self.parameters.items() if ".running_" in n}
        self.optimizer = Optimizer(model.framework, config.train, self._learned)
        self._is_synchronised = not self._cluster.distributed

    def step(self, images: Array | Sequence[Array], labels: Array | Sequence[Array]) -> StepMetrics:
        """Learn from one batch, in which each identity's images are adjacent.

        Images and labels are whole, or a shard for each context as a loader with `contexts` gives.
        """
        rate = self.schedule.learning_rate(self.steps_done)
        with self._cluster.deadline():
            pending = self.backward(images, labels)
            self._update(rate)
            # The step's only wait. On MXNet it is for the forward pass alone.
            on_scores, on_features, accuracy = to_numpy(pending).tolist()
        step = StepMetrics(on_scores, on_features, accuracy, rate)
        if not np.isfinite(step.loss):
            raise DataError(
                f"step {self.steps_done}: the loss is no longer finite; lower train.learning_rate. "
                "Nothing from this step was saved"
            )
        return step

    def backward(self, images: Array | Sequence[Array], labels: Array | Sequence[Array]) -> Array:
        """Leave the gradients, summed over contexts and workers, on the first context.

        Returns the two losses and the accuracy, without waiting for them.
        """
        framework, shards = self._framework, self._shards(images)
        labels = self._gather(labels if isinstance(labels, Sequence) else [labels])
        labels = framework.as_labels(labels)
        if not self._is_synchronised:  # not sooner: the workers must first agree on the model
            self._copy_first_ranks_weights()
        if self._may_be_random:  # dropout must draw in a resumed run as in an unbroken one
            framework.seed(derive(self._config.seed, self.steps_done, self._cluster.rank))
        with framework.record(*self._blocks):
            # Gathered on one context, so that hard triplets are mined over the whole batch.
            features, scores = map(self._gather, zip(*map(self._forward, shards), strict=True))
            on_scores, on_features = self._two_parts(self._loss(features, scores, labels))
            loss = (on_scores + on_features) / self._cluster.size
        accuracy = (1.0 * (scores.argmax(axis=1) == labels)).mean()
        figures = self._gather([x.detach().reshape(1) for x in (on_scores, on_features, accuracy)])
        loss.backward()
        gradients = {name: each.list_grad() for name, each in reversed(self._learned.items())}
        statistics = {name: each.list_data() for name, each in self._statistics.items()}
        self._cluster.sum(gradients | statistics)
        # Averaged at every step, the replicas never differ, and one checkpoint holds them all.
        for values in statistics.values():
            if (replicas := len(values) * self._cluster.size) > 1:
                values[0] /= replicas
                _spread(values)
        return figures

    def restore(self, moments: Mapping[str, np.ndarray], steps_done: int) -> None:
        """Carry on from the optimiser's saved state."""
        for name, moment in self.optimizer.state.items():
            moment[...] = to_context(moments[name], self.model.contexts[0]).reshape(moment.shape)
        self.steps_done = steps_done

    def _initialize_loss(self, loss: Any, classes: int, length: int) -> dict[str, Parameter]:
        """The parameters of a loss that is a block, given values where they have none."""
        framework, first = self._framework, self.model.contexts[0]
        if not isinstance(loss, framework.block_type):
            return {}
        self._blocks.append(loss)
        *rows, labels = (framework.ops.zeros(s, first) for s in ((2, length), (2, classes), 2))
        empty = framework.initialize(
            loss, [first], lambda: loss(*rows, framework.as_labels(labels))
        )
        parameters = framework.parameters(loss, "loss")
        unset = {f"loss.{name}": parameters[f"loss.{name}"] for name in empty}
        framework.assign(parameters, random_weights(unset, derive(self._config.seed)))
        return parameters

    def _copy_first_ranks_weights(self) -> None:
        """Start as rank 0 does: a part of one's own may have drawn other weights on each worker."""
        # As new arrays: the KVStore cannot read a weight that oneDNN has reordered.
        share = float(self._cluster.rank == 0)
        copies = {name: [each.list_data()[0] * share] for name, each in self.parameters.items()}
        self._cluster.sum(copies)
        for name, (value,) in copies.items():
            self.parameters[name].set_data(value)
        self._is_synchronised = True

    def _shards(self, images: Array | Sequence[Array]) -> Sequence[Array]:
        contexts = self.model.contexts
        if not isinstance(images, Sequence):
            return split_and_load(images, contexts, group=self._config.train.instances)
        if (found := list(map(self._framework.context_of, images))) != contexts:
            raise DataError(
                f"images: expected a shard on each of {contexts}, found them on {found}; give the "
                "loader the model's contexts"
            )
        return images

    def _gather(self, parts: Sequence[Array]) -> Array:
        return self._framework.ops.concat(*to_context(list(parts), self.model.contexts[0]), dim=0)

    def _two_parts(self, loss: Any) -> tuple[Array, Array]:
        parts = list(loss) if isinstance(loss, tuple | list) else [loss]
        kind = self._framework.backend.array_type
        if len(parts) not in (1, 2) or not all(isinstance(part, kind) for part in parts):
            raise DataError(
                f"loss: expected one {kind.__name__} or a pair of them, found {loss!r:.80}; "
                "compute it with the framework's operators, so that it has a gradient"
            )
        means = [part.mean() for part in parts]
        return means[0], means[1] if means[1:] else self._framework.ops.zeros_like(means[0])

    def _update(self, rate: float) -> None:
        self.optimizer.update(rate, self.steps_done)
        for parameter in self._learned.values() if self.model.contexts[1:] else ():
            _spread(parameter.list_data())
        self.steps_done += 1


def _spread(replicas: Sequence[Array]) -> None:
    for replica in replicas[1:]:  # only MXNet has several in one process
        replicas[0].copyto(replica)
