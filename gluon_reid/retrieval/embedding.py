"""Computing the features of a folder, a list or a dataset."""

from typing import Any

import numpy as np

from gluon_reid.datasets.base import Dataset
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.sources import mapped_files
from gluon_reid.images import ImageStore
from gluon_reid.models.features import extract_features
from gluon_reid.models.model import Model
from gluon_reid.retrieval.embeddings import Embeddings
from gluon_reid.retrieval.image_sources import SampleImages, open_images


def embed(
    model: Model,
    images: Any,
    *,
    flip: bool = False,
    batch_size: int = 64,
    num_workers: int = 1,
    progress: str | None = None,
) -> Embeddings:
    """The features of `images`: a folder with its subfolders, a pack, a list, or any dataset.

    The items of a list or dataset are paths or RGB uint8 images, or tuples that start with one.
    The model's preprocessing replaces the transform of a dataset of ours. A re-ID dataset's pids,
    cameras and tracklets are kept. `flip` averages with the mirror image. `progress` titles a bar.

    Example::

        embed(load_model("run"), "~/photos").save("gallery.safetensors")
    """
    dataset = open_images(images)
    features = extract_features(
        model,
        inputs_of(dataset.images, model),
        batch_size=batch_size,
        flip=flip,
        # Somebody else's dataset may be fit for neither threads nor processes.
        num_workers=0 if isinstance(dataset.images, SampleImages) else num_workers,
        progress=progress,
    )
    return embeddings_of(dataset, features, model, flip)


def inputs_of(images: ImageStore, model: Model) -> Dataset:
    """The images, ready for the network. Those that a dataset has made ready stay as they are."""
    if isinstance(images, SampleImages):
        first = images.image(0)
        shape, dtype = (getattr(first, name, ()) for name in ("shape", "dtype"))
        if tuple(shape) == (3, model.height, model.width) and "float32" in str(dtype):
            return _Ready(images)
    return ImageDataset(images, model.transform())


class _Ready(Dataset):
    def __init__(self, images: SampleImages) -> None:
        super().__init__()
        self._images, self.paths = images, images.paths

    def __len__(self) -> int:
        return len(self._images)

    def load(self, index: int) -> Any:
        return self._images.image(index)


def embeddings_of(dataset: Any, features: np.ndarray, model: Model, flip: bool) -> Embeddings:
    """Join features with what the dataset knows of their images."""
    cameras = dataset.cameras if getattr(dataset, "has_cameras", False) else None
    pids, tracklets = (getattr(dataset, name, None) for name in ("pids", "tracklets"))
    sources = tuple(filter(None, (model.source, *mapped_files(dataset))))
    return Embeddings(
        features, dataset.images.paths, model.identity, flip, pids, cameras, sources, tracklets
    )
