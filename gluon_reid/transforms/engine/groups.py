"""A group: the samples that go through a chain together, with pixels that are computed last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.transforms.engine.masks import with_drawn_masks
from gluon_reid.transforms.engine.pixels import ArrayImages, Chained, Images, borrow
from gluon_reid.transforms.engine.resampled import PLAIN, Form, Resampled
from gluon_reid.transforms.engine.tables import Seeds
from gluon_reid.transforms.targets import as_pixels, image_of, is_annotated, with_image


class Columns(Sequence[Any]):
    """Tuples of an image and plain numbers, kept as arrays: no step has to look at them.

    After `MixUp` or `CutMix`, the label's column has a row of shares for each sample.
    """

    def __init__(self, kind: Any, *columns: np.ndarray, images: Sequence[Any] = ()) -> None:
        self.kind, self.columns, self.images = kind, columns, images

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, row: Any) -> Any:
        values = [c.item(row) if c.ndim == 1 else c[row].copy() for c in self.columns]
        return self.kind(self.images[row] if self.images else None, *values)


def concatenated(parts: Sequence[Sequence[Any]], order: np.ndarray | None = None) -> Sequence[Any]:
    """The samples of all `parts`, perhaps reordered. Columns that are alike stay columns."""
    tables = [part for part in parts if isinstance(part, Columns)]
    kinds = {(t.kind, *((c.dtype, c.shape[1:]) for c in t.columns)) for t in tables}
    if len(tables) == len(parts) and len(kinds) == 1:
        columns = map(np.concatenate, zip(*(table.columns for table in tables), strict=True))
        return Columns(tables[0].kind, *(c if order is None else c[order] for c in columns))
    samples = [part[row] for part in parts for row in range(len(part))]
    return samples if order is None else [samples[row] for row in order.tolist()]


class Partners(NamedTuple):
    """The `total` samples that a step may mix in. `fetch` takes their numbers, and their seeds."""

    total: int
    fetch: Callable[[np.ndarray, Seeds], "Group"]


class Context(NamedTuple):
    """What one run of a chain knows beside its samples."""

    channels_first: dict[tuple[int, ...], bool]  # by shape, for the images that it has made
    partners: Partners | None = None
    reduced_decoding: bool = True


@dataclass
class Group:
    """Samples that are transformed together.

    Attributes:
        samples: If there are `images`, the samples' own images are only placeholders, and their
            masks may be `LazyMasks`.
        images: RGB pixels that are yet to be decoded or computed, or None.
        form: The layout and dtype in which `images` are to be written.
        context: Set while a step works on the group.
    """

    samples: Sequence[Any]
    images: Images | None = None
    form: Form = PLAIN
    context: Context | None = None

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def resampled(self) -> Resampled:
        """The images of a resampling stage, to which a step adds its colour map or rectangle."""
        assert isinstance(self.images, Resampled)
        return self.images

    @property
    def is_annotated(self) -> bool:
        """Whether any sample has more than plain numbers or text beside its image."""
        return not isinstance(self.samples, Columns) and any(map(is_annotated, self.samples))

    @classmethod
    def joined(cls, groups: Sequence["Group"]) -> "Group":
        if len(groups) == 1:
            return groups[0]
        parts = [group.images for group in groups if group.images is not None]
        forms = {group.form[:2] for group in groups}
        if len(parts) < len(groups) or len(forms) > 1 or groups[0].form.channels_first:
            return cls([sample for group in groups for sample in group.finished()])
        return cls(concatenated([g.samples for g in groups]), Chained(parts), groups[0].form)

    def arrays(self) -> list[Any]:
        """The images, which belong to the caller."""
        if self.images is None:
            held = self.samples.images if isinstance(self.samples, Columns) else ()
            return list(held or map(image_of, self.samples))
        sizes, form = self.images.sizes, self.form
        if len(sizes) == 1:  # which may be kept for long, so it gets no more memory than it needs
            height, width = sizes[0].tolist()
            image: np.ndarray = np.empty(form.shape(height, width), form.dtype)
            targets = np.array([(0, *form.strides(height, width))], np.int64)
            Resampled.of(self.images).write(image.ravel(), targets, form)
            return [image]
        lengths = sizes[:, 0] * sizes[:, 1] * form.channels
        ends = lengths.cumsum()
        starts, length = ends - lengths, ends.item(-1) * np.dtype(form.dtype).itemsize
        values: np.ndarray = borrow(length)[:length].view(form.dtype)
        Resampled.of(self.images).write(values, form.targets(starts, sizes), form)
        places = zip(starts.tolist(), ends.tolist(), sizes.tolist(), strict=True)
        return [values[start:end].reshape(form.shape(*size)) for start, end, size in places]

    def with_arrays(self, arrays: list[Any]) -> Sequence[Any]:
        """The samples, around these images."""
        if isinstance(self.samples, Columns):
            return Columns(self.samples.kind, *self.samples.columns, images=arrays)
        return list(map(with_image, map(with_drawn_masks, self.samples), arrays))

    def finished(self) -> Sequence[Any]:
        """The samples, with images that belong to the caller."""
        return self.samples if self.images is None else self.with_arrays(self.arrays())

    def rows(self, rows: np.ndarray) -> Sequence[Any]:
        """Some of the samples, with placeholders for any `images`."""
        if isinstance(self.samples, Columns) and self.images is not None:
            return Columns(self.samples.kind, *(column[rows] for column in self.samples.columns))
        return [self.samples[row] for row in rows]

    def for_kernels(self, keeps_axes: bool = False) -> "Group":
        """The same samples with `images`, if all are RGB uint8 or all grey, and else without.

        An image of height x width counts as grey, and so gains an axis, unless `keeps_axes`.
        """
        if self.images is not None and not self.form.channels_first:
            return self
        done = self if self.images is None else Group(self.finished())
        given = map(as_pixels, done.arrays())
        arrays = [a[..., None] if a.ndim == 2 and not keeps_axes else a for a in given]
        kinds = {array.dtype == np.uint8 and array.size > 0 and array.shape[2:] for array in arrays}
        if kinds not in ({(1,)}, {(3,)}):
            return Group(done.samples)
        return Group(done.samples, ArrayImages(arrays), PLAIN if kinds == {(3,)} else Form(1))
