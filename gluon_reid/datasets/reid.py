"""A re-identification set, wherever its images and columns come from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.batchify import Auto, Stack, Tuple
from gluon_reid.batchify.base import Batchify
from gluon_reid.core.columns import frozen
from gluon_reid.core.dtypes import as_array
from gluon_reid.core.samples import ReidSample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.loading import SampleColumns
from gluon_reid.images import ImageStore

NO_CAMERA = -1


class ReidDataset(ImageDataset[ReidSample]):
    """Yields `ReidSample(image, label, camera)`.

    On the `train` split, `labels` number the identities from 0 in ascending order of person id.
    On the others they are the person ids. A set without cameras has -1 throughout `cameras`.

    Args:
        images: Where the images are.
        pids: Each image's person id.
        cameras: Each image's camera, or None if they are unknown.
        split: The split's name.
        transform: Applied to each sample.
        labels: With `num_classes`, saves a sort where both are known already.
        num_classes: The number of identities.
        tracklets: For video frames, a number that each shares with its tracklet.
        frame_numbers: For boxes from sequences, the frame of each.
    """

    columns: tuple[str, ...] = (*ImageDataset.columns, "pids", "cameras", "labels")
    tracklets: np.ndarray | None = None
    frame_numbers: np.ndarray | None = None

    def __init__(
        self,
        images: ImageStore,
        pids: ArrayLike,
        cameras: ArrayLike | None,
        *,
        split: str = "train",
        transform: Callable[..., Any] | None = None,
        labels: ArrayLike | None = None,
        num_classes: int | None = None,
        tracklets: ArrayLike | None = None,
        frame_numbers: ArrayLike | None = None,
    ) -> None:
        super().__init__(images, transform)
        self.split = split
        self.pids = frozen(as_array(pids, "pids", np.int64))
        self.has_cameras = cameras is not None
        known = np.full(len(images), NO_CAMERA) if cameras is None else cameras
        self.cameras = frozen(as_array(known, "cameras", np.int64))
        self._check_column("pids", self.pids)
        self._check_column("cameras", self.cameras)
        for name, column in (("tracklets", tracklets), ("frame_numbers", frame_numbers)):
            if column is not None:
                setattr(self, name, frozen(as_array(column, name, np.int64)))
                self._check_column(name, getattr(self, name))
                self.columns = (*self.columns, name)
        if labels is None or num_classes is None:
            identities = np.unique(self.pids)
            labels = identities.searchsorted(self.pids) if split == "train" else self.pids
            num_classes = len(identities)
        self.labels, self.num_classes = frozen(labels, np.int64), num_classes

    def sample_columns(self) -> SampleColumns:
        return SampleColumns(ReidSample, self.labels, self.cameras)

    def batchify(self) -> Batchify[Any]:
        # A user's subclass or step may give samples other fields.
        is_known = self.follows_columns and (not self._pipeline or self._pipeline.gives_arrays)
        return Tuple(Stack(), Stack(), Stack()) if is_known else Auto()

    def __repr__(self) -> str:
        counts = f"{len(self):,} images of {self.num_classes:,} identities"
        return f"<{type(self).__name__} {self.split}: {counts}>"
