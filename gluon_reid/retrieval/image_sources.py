"""Opens what `embed` is given, a path, a list or a dataset, as a dataset with an `ImageStore`."""

import re
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, expand
from gluon_reid.datasets.adapters import source_files
from gluon_reid.datasets.base import Dataset
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.joined_images import join_images
from gluon_reid.datasets.loading import decoded
from gluon_reid.formats.format import Evidence, Format, Source
from gluon_reid.images import ImageFiles, ImageStore
from gluon_reid.models.crops import is_path, rgb_pixels
from gluon_reid.opening.open import open_as
from gluon_reid.opening.table import FORMATS, foreign_options, possible_formats

_EXPECTED = "images: expected a folder, a pack, a list of paths or a dataset of images"
_NAME = re.compile(r"(.+?)(?:#frame=(\d+))?(?:[#&]xywh=(\d+),(\d+),(\d+),(\d+))?\Z", re.DOTALL)


class Place(NamedTuple):
    """An image's file, its frame in a video (or 0), and its box's corners (or none)."""

    file: str
    frame: int
    box: tuple[int, ...]


def place_of(name: str) -> Place:
    """Take apart a name such as `clip.mp4#frame=000012&xywh=10,20,64,128`."""
    file, frame, *box = _NAME.findall(name)[0]
    left, top, width, height = (int(number or 0) for number in box)
    return Place(file, int(frame or 0), (left, top, left + width, top + height) if width else ())


class SampleImages(ImageStore):
    """The images of any dataset, whose samples are an image, start with one, or name one."""

    def __init__(self, samples: Any) -> None:
        self.samples = samples
        paths = getattr(samples, "paths", None)
        is_named = isinstance(paths, Sized) and len(paths) == len(samples)
        names = paths if is_named else (f"sample {index}" for index in range(len(samples)))
        self.paths = Strings(map(str, names))  # type: ignore[arg-type]

    def image(self, index: int) -> Any:
        """The sample's image as the dataset gives it: for ours, before any transform."""
        loads = isinstance(self.samples, Dataset) and type(self.samples).load is not Dataset.load
        return decoded(_image_in(self.samples.load(index) if loads else self.samples[index]))

    def read(self, index: int) -> np.ndarray:
        return np.array(rgb_pixels(self.image(index), self.name(index)))

    def source_files(self) -> Iterable[PathLike]:
        return source_files(self.samples)


class _AnyImages(ImageDataset[np.ndarray]):
    def __init__(self, samples: Any) -> None:
        super().__init__(SampleImages(samples))
        self.pids, self.cameras = (_column(samples, name) for name in ("pids", "cameras"))
        self.has_cameras = getattr(samples, "has_cameras", self.cameras is not None)


def open_images(images: Any, kind: str | None = None, **options: Any) -> Any:
    """A dataset that has these images as its store, `images`.

    Args:
        images: An image file, any path that `open_any` takes, a list of images, or a dataset.
        kind: For a path, as for `open_any`.
        **options: The same.
    """
    if is_path(images):
        path = expand(images)
        if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
            return open_images([path])
        images = _opened(path, kind, options)
    elif kind or options:
        raise DataError(f"images: {min(options, default='kind')}= is for a path; leave it out")
    if isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        images = list(images)  # such as what `glob` yields
    if isinstance(images, Mapping) or not (
        isinstance(images, Sized) and hasattr(images, "__getitem__")
    ):
        raise DataError(f"{_EXPECTED}, found {type(images).__name__}")
    if not len(images):
        raise DataError("images: the dataset is empty; give one with images")
    if isinstance(getattr(images, "images", None), ImageStore):
        return images
    if isinstance(images, list | tuple | Strings) and all(is_path(_image_in(s)) for s in images):
        return ImageDataset(ImageFiles(Strings(str(expand(_image_in(s))) for s in images)))
    first = decoded(_image_in(images[0]))
    if not (is_path(first) or hasattr(first, "shape") or isinstance(first, Image.Image)):
        raise DataError(f"{_EXPECTED}, found {type(images).__name__} of {type(first).__name__}")
    return _AnyImages(images)


def _opened(path: Path, kind: str | None, options: dict[str, Any]) -> Any:
    """Every image of every split, once."""
    entry = _format_of(path, kind, options)
    if entry.name == "reid":
        options = {"test_fraction": 0, "include_val": True} | options
    elif entry.name == "shards" and not options:
        options = {"label_kind": "none"}
    splits = list(open_as(entry, path, Report(), options).values())
    if len(splits) == 1:
        return splits[0]
    images = join_images([open_images(split).images for split in splits if len(split)])
    rows = {name: row for row, name in reversed(list(enumerate(images.paths)))}
    return ImageDataset(images.take(np.array(sorted(rows.values()), np.int64)))


def _format_of(path: Path, kind: str | None, options: dict[str, Any]) -> Format:
    """Labels do not matter here, so a doubt needs no `kind`, and loose images are all read."""
    source = Source(path)
    if kind is None and FORMATS["mot"].recognise(source) is not Evidence.NONE:
        kind = "reid"  # the people, not the frames
    formats = possible_formats(path, kind, options)
    loose = FORMATS["images"]
    needs_reader = formats[0].stores_images or formats[0].name == "segmentation"  # not its masks
    is_loose = kind is None and not (needs_reader or foreign_options(options, loose))
    if is_loose and source.files(*IMAGE_SUFFIXES):
        return loose
    return formats[-1]


def _image_in(sample: Any) -> Any:
    if isinstance(sample, Mapping):
        return sample.get("image", next(iter(sample.values()), None))
    if isinstance(sample, tuple | list) and sample:
        return getattr(sample, "image", sample[0])
    return sample


def _column(samples: Any, name: str) -> np.ndarray | None:
    """A dataset's attribute, if it is a whole number for each sample."""
    values = np.asarray(getattr(samples, name, None))
    return values if values.shape == (len(samples),) and values.dtype.kind in "iu" else None
