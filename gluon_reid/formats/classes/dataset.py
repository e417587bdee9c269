"""Images that are labelled by the folder they are in."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gluon_reid.core.columns import frozen, path_column
from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.samples import LabelledSample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.classes.reader import class_root, read_class_folders, report_outside_splits
from gluon_reid.images import ImageFiles
from gluon_reid.transforms.engine.groups import Columns


class ClassFolders(ImageDataset):
    """Yields `LabelledSample(image, label)` from `root/<class>/` or `root/<split>/<class>/`.

    Without a `split`, it holds every image. All splits number their classes alike, also when
    `root` is the folder of one of them.

    Attributes:
        classes: The folders' names, in sorted order.
        labels: Each image's index into `classes`.

    Example::

        train = ClassFolders("~/data/pets", "train")
    """

    columns = (*ImageDataset.columns, "labels")

    suits_threads = _follows_columns = True

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        report: Report | None = None,
    ) -> None:
        folder = class_root(expand(root))
        self.report = report or Report()
        found = read_class_folders(folder, split, self.report)
        if split is None:
            report_outside_splits(folder, self.report)
        super().__init__(ImageFiles(path_column(found.paths)), transform)
        self.labels = frozen(found.labels, np.int64)
        self.classes = found.classes
        self.num_classes = len(found.classes)
        self.report.warn(folder)

    def annotate(self, index: int, image: np.ndarray) -> LabelledSample:
        return LabelledSample(image, int(self.labels[index]))

    def _annotations(self, indices: np.ndarray, sizes: np.ndarray) -> Sequence[Any]:
        return Columns(LabelledSample, self.labels[indices])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} images, {self.num_classes:,} classes>"
