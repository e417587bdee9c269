"""A folder of images without labels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gluon_reid.batchify import Auto, PadImages
from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.images import ImageFiles


class BareImages(ImageDataset[np.ndarray]):
    """Samples that are an image and nothing else."""

    def batchify(self, round_to: int | None = None) -> Auto | PadImages:
        """Gives `ImageBatch(images, sizes)`, or a plain array if the transform fixes the size."""
        return Auto() if self.output_size and round_to is None else PadImages(round_to)


@public()
class ImageFolder(BareImages):
    """Every image under `root` and its subfolders, of any size, in the sorted order of `paths`.

    A sample is the image itself.

    Args:
        root: The folder.
        transform: Applied to each image.
        skip_unmatched: Leave out pictures that cannot be decoded, such as a camera's raw files.
        report: Takes what the reader finds.

    Example::

        photos = ImageFolder("~/photos", transform=transforms.reid_test())
    """

    def __init__(
        self,
        root: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        skip_unmatched: bool = False,
        report: Report | None = None,
    ) -> None:
        folder = expand(root)
        self.report: Report = report or Report()
        names = list_photos(folder, self.report, skip_unmatched=skip_unmatched)
        if not names:
            raise DataError(
                f"{folder}: expected images ({', '.join(IMAGE_SUFFIXES)}), found none; "
                "check the path"
            )
        super().__init__(ImageFiles(Strings(names, prefix=f"{folder}/")), transform)
        self.report.warn(folder)
