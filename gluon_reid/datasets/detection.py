"""A detection set, wherever its images and boxes come from."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.batchify import PadDetections
from gluon_reid.core.columns import Ragged, frozen
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.samples import DETECTION_SAMPLES
from gluon_reid.core.seeding import SampleKey
from gluon_reid.datasets.base import Sample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.loading import blank_image
from gluon_reid.datasets.outlines import lazy_masks
from gluon_reid.images import ImageStore
from gluon_reid.transforms import Compose
from gluon_reid.transforms.engine.masks import with_drawn_masks


class Shapes(NamedTuple):
    """What a set has beside its boxes. None is for what was not asked for, or is not there."""

    outlines: Ragged | None = None
    keypoints: Ragged | None = None
    keypoint_names: tuple[str, ...] = ()
    keypoint_pairs: tuple[tuple[int, int], ...] = ()
    areas: Ragged | None = None


NO_SHAPES = Shapes()


class DetectionDataset(ImageDataset[Sample]):
    """Yields `DetectionSample(image, boxes, labels, ignore)`.

    `sizes` holds the height and width for which each image's boxes were drawn, or 0 if unknown.
    With `shapes`, samples also have `masks`, drawn from the column `outlines`, or `keypoints`.
    `keypoint_pairs` are those that a flip has to swap.
    """

    columns = (*ImageDataset.columns, "boxes", "labels", "ignore", "sizes")

    report: Report
    outlines: Ragged | None = None
    keypoints: Ragged | None = None
    keypoint_names: tuple[str, ...] | None = None
    keypoint_pairs: tuple[tuple[int, int], ...] | None = None

    suits_threads = True

    def __init__(
        self,
        images: ImageStore,
        boxes: Ragged,
        labels: Ragged,
        ignore: Ragged,
        sizes: ArrayLike,
        classes: Sequence[str],
        transform: Callable[..., Any] | None = None,
        shapes: Shapes = NO_SHAPES,
    ) -> None:
        super().__init__(images, transform)
        self.boxes, self.labels, self.ignore = boxes, labels, ignore
        self.sizes = frozen(np.reshape(sizes, (-1, 2)))
        self.classes = tuple(classes)
        further = [name for name in ("outlines", "keypoints") if getattr(shapes, name) is not None]
        self.columns = (*self.columns, *further)
        self.outlines, self.keypoints = shapes.outlines, shapes.keypoints
        if self.keypoints is not None:
            self.keypoint_names, self.keypoint_pairs = shapes.keypoint_names, shapes.keypoint_pairs
        for name in ("boxes", "labels", "ignore", "sizes", *further):
            self._check_column(name, getattr(self, name))

    def annotate(self, index: int, image: np.ndarray) -> Sample:
        return with_drawn_masks(self._lazy_sample(index, image))

    def _lazy_sample(self, index: int, image: np.ndarray) -> Sample:
        height, width = self.sizes[index].tolist()
        if height and width and (height, width) != image.shape[:2]:
            turned = (width, height) == image.shape[:2]
            remedy = (
                "it was probably annotated without its EXIF orientation: remove that tag"
                if turned
                else "restore the image that was annotated, or correct the size and the boxes"
            )
            raise DataError(
                f"{self.describe(index)}: the annotation is for {width} x {height} pixels, but "
                f"the upright image has {image.shape[1]} x {image.shape[0]}; {remedy}"
            )
        further: dict[str, Any] = {}
        if self.outlines is not None:
            try:
                further["masks"] = lazy_masks(self.outlines[index], *image.shape[:2])
            except DataError as error:
                raise DataError(f"{self.describe(index)}: {error}") from None
        if self.keypoints is not None:
            further["keypoints"] = self.keypoints[index].astype(np.float32)
        return DETECTION_SAMPLES[tuple(further)](
            image,
            self.boxes[index].astype(np.float32),
            self.labels[index].astype(np.int64),
            self.ignore[index].astype(bool),
            **further,
        )

    def _annotated(self, indices: np.ndarray, sizes: np.ndarray) -> Sequence[Any]:
        pairs = zip(indices.tolist(), sizes.tolist(), strict=True)
        return [self._lazy_sample(index, blank_image(*size)) for index, size in pairs]

    def batchify(self, round_to: int | None = None, max_boxes: int | None = None) -> PadDetections:
        """Pads images to the batch's largest, or up to a multiple of `round_to`, and pads boxes."""
        return PadDetections(round_to, max_boxes)

    def restore_boxes(self, key: int, boxes: Any) -> np.ndarray:
        """Boxes predicted on `dataset[key]`, of shape (..., 4), as boxes on the original image."""
        index = self._index(key)
        size = self.sizes[index]
        height, width = size if size.all() else self.images.read(index).shape[:2]
        rng = key if isinstance(key, SampleKey) else None
        return (self._chain or Compose()).restore_boxes(boxes, height=height, width=width, rng=rng)

    def __repr__(self) -> str:
        counts = f"{len(self):,} images, {len(self.boxes.values):,} boxes"
        return f"<{type(self).__name__}: {counts}, {len(self.classes):,} classes>"


def held_shapes(dataset: Any) -> Shapes:
    """The masks and keypoints among the columns of a detection set, a view or a pack."""
    outlines, keypoints, names, pairs = (getattr(dataset, n, None) for n in Shapes._fields[:4])
    return Shapes(outlines, keypoints, tuple(names or ()), tuple(map(tuple, pairs or ())))


def given_classes(classes: Iterable[str]) -> tuple[str, ...]:
    """The argument ``classes=``, checked."""
    if isinstance(classes, str | bytes | os.PathLike | set | frozenset):
        raise DataError(
            f"classes: expected names in a fixed order, found a {type(classes).__name__}; "
            "give a list such as ['cat', 'dog'], or another split's .classes"
        )
    return tuple(map(str, classes))
