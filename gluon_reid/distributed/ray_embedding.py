"""Embedding a large gallery with a pool of Ray Data actors."""

import logging
import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from tqdm import tqdm

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.datasets.base import Dataset
from gluon_reid.distributed.ray_session import ray_session
from gluon_reid.models.features import extract_features
from gluon_reid.models.frameworks import framework_named
from gluon_reid.models.loading import load_model
from gluon_reid.models.model import Model
from gluon_reid.models.onnx_sessions import OnnxNetwork, onnx_files
from gluon_reid.retrieval.embedding import embeddings_of, inputs_of
from gluon_reid.retrieval.embeddings import Embeddings
from gluon_reid.retrieval.image_sources import open_images

_RETRIES = 3  # Ray's default has no limit, so an image that kills its actor would loop for ever.
_MAX_BATCHES_PER_TASK = 8


@dataclass(frozen=True)
class _Job:
    """What every actor needs. The store is pickled, so that the actor can catch a missing pack."""

    files: dict[str, bytes]  # by name: the model, then any weights that it keeps beside it
    options: dict[str, Any]  # of `load_model`, or of `Model` if the network is pickled
    pickled: bytes | None
    identity: str
    store: bytes
    context: str
    flip: bool
    batch_size: int


@public()
def embed_on_ray(
    checkpoint: PathLike | Model,
    images: Any,
    address: str | None = None,
    *,
    actors: int | None = None,
    gpu: bool = False,
    flip: bool = False,
    batch_size: int = 64,
    progress: str | None = None,
) -> Embeddings:
    """What `embed` gives, computed on the Ray cluster at `address`, or on a local Ray.

    Each actor takes one CPU and loads the model once. The model is sent to them, but they read the
    images themselves, so those must have the same path on every machine. An actor that dies is
    replaced.

    Args:
        checkpoint: Whatever `load_model` takes or gives, or a `Model` of your own.
        images: As for `embed`.
        address: "auto", or the cluster's HOST:PORT.
        actors: How many there are. By default, as many as fit.
        gpu: Give each actor a GPU.
        flip: Average with the features of the mirror image.
        batch_size: How many images the network gets at once.
        progress: The title of a progress bar, if one is wanted.

    Example::

        embed_on_ray("runs/demo", "photos", actors=2).save("gallery.safetensors")
    """
    require_int("batch_size", batch_size)
    if actors is not None:
        require_int("actors", actors)
    model = checkpoint if isinstance(checkpoint, Model) else load_model(checkpoint)
    dataset = open_images(images)
    job = _Job(
        *_serialised(model),
        model.identity,
        cloudpickle.dumps(dataset.images),
        "gpu(0)" if gpu else "cpu(0)",  # Ray shows each actor only its own GPU.
        flip,
        batch_size,
    )
    batches = -(-len(dataset) // batch_size)
    with ray_session(address) as ray, warnings.catch_warnings():
        # Ray has no other way yet to bound retries, and this progress bar replaces its own.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        logging.getLogger("ray.data._internal.progress").setLevel(logging.ERROR)
        pool = _pool(ray, actors, gpu, batches)
        # Whole batches, so that each is the very batch that one machine would compute.
        step = batch_size * max(1, min(batches // (4 * pool.max_size), _MAX_BATCHES_PER_TASK))
        spans = [{"start": start, "stop": start + step} for start in range(0, len(dataset), step)]
        work = ray.data.from_items(spans, override_num_blocks=len(spans))
        work.context.enable_progress_bars = False
        results = work.map(
            _Embedder,
            fn_constructor_args=([ray.put(job)],),  # In a list, Ray passes the reference on.
            compute=pool,
            num_cpus=1,
            num_gpus=int(gpu),
            max_task_retries=_RETRIES,
        )
        try:
            features = _gather(results.iter_rows(), len(dataset), progress)
        except ray.exceptions.RayActorError as error:
            raise DataError(
                f"Ray's actors keep dying ({str(error).splitlines()[0]}); check that every machine "
                "has gluon_reid, and lower the batch size or the actors if memory is short"
            ) from error
    return embeddings_of(dataset, features, model, flip)


def _serialised(model: Model) -> tuple[dict[str, bytes], dict[str, Any], bytes | None]:
    """A block goes as its graph, and a module or a function as a pickle: no actor downloads."""
    network = model.network
    options = {name: getattr(model, name) for name in ("height", "width", "mean", "std")}
    if isinstance(network, OnnxNetwork) and model.source:
        files = {file.name: file.read_bytes() for file in onnx_files(model.source)}
        return files, options | {"output": network.output}, None
    if model.framework == "mxnet":
        with tempfile.TemporaryDirectory() as folder:
            return {"model": model.save(Path(folder, "model")).read_bytes()}, {}, None
    if model.framework:
        network = framework_named(model.framework).on_cpu(network)
    try:
        return {}, options | {"identity": model.identity}, cloudpickle.dumps(network)
    except Exception as error:  # whatever the user's objects raise
        raise DataError(
            f"network: cannot be sent to Ray ({error}); have the function open its session or "
            "file when it is first called, or give an ONNX file"
        ) from error


def _pool(ray: Any, actors: int | None, gpu: bool, batches: int) -> Any:
    resources = ray.cluster_resources()
    room = int(min(resources.get(kind, 0) for kind in (["CPU", "GPU"] if gpu else ["CPU"])))
    if not room:
        raise DataError(
            f"Ray has no {'GPU' if gpu else 'CPU'} for an actor; add a machine that has one"
        )
    most = min(actors or room, batches)
    # A fixed size would wait for ever for actors that do not fit.
    return ray.data.ActorPoolStrategy(min_size=1, initial_size=min(most, room), max_size=most)


class _Embedder:
    """The actor: a span of images in, their features out."""

    def __init__(self, job: list[Any]) -> None:
        import ray

        self._job: _Job = ray.get(job[0])

    @cached_property
    def _loaded(self) -> tuple[Model, Dataset]:
        job = self._job
        if job.pickled:
            model = Model(cloudpickle.loads(job.pickled), **job.options)
            if model.framework:
                model.network.to(*framework_named(model.framework).parse_contexts(job.context))
        else:
            with tempfile.TemporaryDirectory() as folder:
                for name, data in job.files.items():
                    Path(folder, name).write_bytes(data)
                model = load_model(Path(folder, next(iter(job.files))), job.context, **job.options)
        if model.identity != job.identity:
            raise DataError("the model's file changed while it was being read; embed from a copy")
        return model, inputs_of(cloudpickle.loads(job.store), model)

    def __call__(self, span: dict[str, int]) -> dict[str, Any]:
        try:
            model, inputs = self._loaded
            features = extract_features(
                model,
                inputs.sample(range(len(inputs))[span["start"] : span["stop"]]),
                batch_size=self._job.batch_size,
                flip=self._job.flip,
                num_workers=0,
            )
        except DataError as error:  # Raised here, it would come back under pages of Ray's frames.
            message = str(error).encode(errors="backslashreplace").decode()
            return {**span, "features": np.zeros((1, 1), np.float32), "error": message}
        return {**span, "features": features, "error": ""}


def _gather(rows: Iterable[dict[str, Any]], count: int, progress: str | None) -> np.ndarray:
    """Put each span's features in their place, in whatever order they come."""
    features = np.empty((count, 0), np.float32)
    hidden = None if progress else True
    with tqdm(desc=progress, total=count, unit=" images", leave=False, disable=hidden) as bar:
        for row in rows:
            if row["error"]:
                raise DataError(row["error"])
            if not features.size:  # `Embeddings` refuses NaN, so a lost span cannot go unseen.
                features = np.full((count, row["features"].shape[1]), np.nan, np.float32)
            features[row["start"] : row["stop"]] = row["features"]
            bar.update(len(row["features"]))
    return features
