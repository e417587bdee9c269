"""A network's features for every image of a dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from gluon_reid.backend import parse_contexts
from gluon_reid.core.errors import DataError
from gluon_reid.core.frameworks import mxnet_is_installed
from gluon_reid.core.public import public
from gluon_reid.loader import DataLoader
from gluon_reid.models.runners import GluonRunner, Runner, runner_for


@public()
def extract_features(
    network: Any,
    dataset: Any,
    contexts: Sequence[Any] | None = None,
    *,
    batch_size: int = 64,
    flip: bool = False,
    num_workers: int = 1,
    progress: str | None = None,
) -> np.ndarray:
    """Compute a float32 row of features for each sample, in order, and not normalised.

    Args:
        network: A Gluon block, a PyTorch module, a function of a batch, or a `Model`.
        dataset: Images that are ready for the network, or tuples that start with one.
        contexts: The devices that hold a Gluon block. A `Model` knows its own.
        batch_size: How many images the network gets at once.
        flip: Average with the features of the mirror image.
        num_workers: The loader's workers.
        progress: The title of a progress bar, if one is wanted.

    >>> model = gr.Model(lambda batch: batch.mean(axis=(2, 3)), height=16, width=8)
    >>> gr.extract_features(model, gr.Market1501("market", "query", model.transform())).shape[1]
    3
    """
    if not len(dataset):
        raise DataError("there are no images to compute features for; check the folder")
    runner = _runner(network, contexts)
    features, done = None, 0
    with (
        DataLoader(dataset, batch_size, num_workers=num_workers, arrays=runner.arrays) as loader,
        tqdm(
            desc=progress,
            total=len(dataset),
            unit=" images",
            leave=False,
            disable=None if progress else True,
        ) as bar,
    ):
        for batch in loader:
            rows = runner(batch[0] if isinstance(batch, tuple | list) else batch, flip)
            if features is None:
                features = np.empty((len(dataset), rows.shape[1]), np.float32)
            features[done : done + len(rows)] = rows
            done += len(rows)
            bar.update(len(rows))
    assert features is not None
    return features


def _runner(network: Any, contexts: Sequence[Any] | None) -> Runner:
    if isinstance(runner := getattr(network, "inference_runner", network), Runner):
        return runner
    runner = runner_for(network)
    # A bare function gets the arrays that the loader gives by default.
    if (type(runner) is Runner and mxnet_is_installed()) or (contexts and runner.arrays == "mxnet"):
        return GluonRunner(network, contexts or parse_contexts("cpu"))
    return runner
