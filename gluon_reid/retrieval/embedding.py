"""Computing the features of a folder, a list or a dataset."""

import os
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.core.public import public
from gluon_reid.datasets.adapters import source_files
from gluon_reid.datasets.base import Dataset
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.images import ImageFiles, ImageStore
from gluon_reid.models.features import extract_features
from gluon_reid.models.model import Model, require_model
from gluon_reid.retrieval.embeddings import Embeddings, require_embeddings
from gluon_reid.retrieval.image_sources import SampleImages, open_images


@public()
def embed(
    model: Model,
    images: Any,
    *,
    flip: bool = False,
    batch_size: int = 64,
    num_workers: int = 1,
    progress: str | None = None,
    reuse: Embeddings | None = None,
    kind: str | None = None,
    **options: Any,
) -> Embeddings:
    """Compute the features of many images, and keep them with the images' paths.

    The model's preprocessing replaces the transform of a dataset of ours. A re-ID dataset's pids,
    cameras and tracklets are kept.

    Args:
        model: What `load_model` gives, or a `Model` of your own.
        images: A folder with its subfolders, any path that `open_any` takes, a list, or a dataset.
            Items are paths or RGB uint8 images, or tuples that start with one.
        flip: Average with the features of the mirror image.
        batch_size: How many images the network gets at once.
        num_workers: The loader's workers.
        progress: The title of a progress bar, if one is wanted.
        reuse: Earlier embeddings. An image that they hold, under any name, is not computed again.
        kind: For a path, as for `open_any`.
        **options: The same.

    Example::

        embed(load_model("run"), "~/photos").save("gallery.safetensors")
    """
    require_model(model)
    dataset = open_images(images, kind, **options)
    inputs, digests = inputs_of(dataset.images, model), _digests(dataset, model)
    rows = np.full(len(inputs), -1)  # of each image in `reuse`
    if reuse is not None:
        require_embeddings("reuse", reuse)
        reuse.require_model(model, "reuse")
        if reuse.flip != flip:
            raise DataError(f"reuse: was embedded with flip={reuse.flip}; give the same (--flip)")
        if reuse.digests is not None and digests is not None:
            known = {digest: row for row, digest in enumerate(reuse.digests.tolist())}
            rows = np.array([known.get(digest, -1) for digest in digests.tolist()])
    new = np.flatnonzero(rows < 0)

    def computed(chosen: Any) -> np.ndarray:
        # Somebody else's dataset may be fit for neither threads nor processes.
        workers = 0 if isinstance(dataset.images, SampleImages) else num_workers
        return extract_features(
            model, chosen, batch_size=batch_size, flip=flip, num_workers=workers, progress=progress
        )

    if reuse is None or len(new) == len(rows):
        features = computed(inputs)
    else:
        features = reuse.features[rows]
        if len(new):
            features[new] = computed(inputs.sample(new))
    return embeddings_of(dataset, features, model, flip, digests)


def inputs_of(images: ImageStore, model: Model) -> Dataset:
    """The images, ready for the network. Those that a dataset has made ready stay as they are."""
    if isinstance(images, SampleImages):
        first = images.image(0)
        shape, dtype = (getattr(first, name, ()) for name in ("shape", "dtype"))
        if tuple(shape) == (3, model.height, model.width) and "float32" in str(dtype):
            return _Preprocessed(images)
    return ImageDataset(images, model.transform())


class _Preprocessed(Dataset):
    def __init__(self, images: SampleImages) -> None:
        super().__init__()
        self._images, self.paths = images, images.paths

    def __len__(self) -> int:
        return len(self._images)

    def load(self, index: int) -> Any:
        return self._images.image(index)


def embeddings_of(
    dataset: Any, features: np.ndarray, model: Model, flip: bool, digests: np.ndarray | None = None
) -> Embeddings:
    """Join features with what the dataset knows of their images."""
    packs = (
        file for file in source_files(dataset) if not str(file).lower().endswith(IMAGE_SUFFIXES)
    )
    digests = _digests(dataset, model) if digests is None else digests
    trained = 0 if digests is None else int(np.isin(digests, model.trained_on).sum())
    paths, is_own = dataset.images.paths, isinstance(dataset.images, SampleImages)
    if is_own and len(model.trained_on) and all(map(os.path.isfile, paths)):
        # Training knows a user's own dataset by its files, and not by its pixels.
        of_files = ImageFiles(paths).digests(np.arange(len(paths)))
        trained = max(trained, int(np.isin(of_files, model.trained_on).sum()))
    return Embeddings(
        features,
        paths,
        model.identity,
        flip,
        pids=getattr(dataset, "pids", None),
        cameras=dataset.cameras if getattr(dataset, "has_cameras", False) else None,
        tracklets=getattr(dataset, "tracklets", None),
        digests=digests,
        trained_images=trained,
        _sources=tuple(filter(None, (model.source, *packs))),
    )


def _digests(dataset: Any, model: Model) -> np.ndarray | None:
    """Somebody else's samples may be slow to make, so they are read twice only to be scored."""
    images = dataset.images
    is_needless = isinstance(images, SampleImages) and getattr(dataset, "pids", None) is None
    if is_needless or isinstance(inputs_of(images, model), _Preprocessed):
        return None
    return images.digests(np.arange(len(images)))
