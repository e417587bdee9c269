"""The batch writer: runs the last stage of a chain straight into the batch's array."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gluon_reid.backend import allocate, backend_named, use_backend
from gluon_reid.backend.arrays import use_allocator
from gluon_reid.batchify.base import Stacked, check_batch_size
from gluon_reid.batchify.images import PaddedImages
from gluon_reid.transforms.engine.groups import Columns, Group, concatenated
from gluon_reid.transforms.engine.masks import with_drawn_masks
from gluon_reid.transforms.engine.resampled import Resampled
from gluon_reid.transforms.targets import has_fields, image_of, with_image

# Takes a shape and a dtype, and gives an array and a NumPy view of it.
Allocate = Callable[[tuple[int, ...], Any], tuple[Any, np.ndarray]]

# A larger batch has left the CPU's cache by the time it is used, so it is written past it.
_CACHED_BYTES = 4 << 20


def write_images(batch: np.ndarray, rows: np.ndarray, group: Group) -> None:
    """Compute a group's images into these rows of `batch`, each at the top left of its row."""
    assert group.images is not None
    form = group.form
    room = np.array(batch.shape[2:] if form.channels_first else batch.shape[1:3])
    targets, is_large = form.targets(rows * batch[0].size, room), batch.nbytes > _CACHED_BYTES
    Resampled.of(group.images).write(batch.reshape(-1), targets, form, past_cache=is_large)


def allocate_numpy(shape: tuple[int, ...], dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Reused memory of this process's own, for samples rather than for a finished batch."""
    with use_backend(backend_named("numpy")), use_allocator(lambda *_: None):
        array, _ = allocate(shape, dtype)
    return array, array


class BatchWriter:
    """Writes images into one array of `count` rows. Those unlike the first stay `loose`."""

    def __init__(self, count: int, allocate: Allocate = allocate) -> None:
        self._count, self._allocate = count, allocate
        self.batch: Stacked | PaddedImages | None = None
        self.loose: dict[int, Any] = {}

    @classmethod
    def for_samples(cls, groups: Iterable[Group], rows: np.ndarray) -> list[Any]:
        """The finished samples. Their images are the rows of one array, which is free to stack."""
        writer = cls(len(rows), allocate_numpy)
        return writer.samples(writer.take_all(groups, rows), rows)

    def pad_for(self, groups: Sequence[Group], rows: np.ndarray, round_to: int | None) -> None:
        """Allocate a padded batch for these groups, if all their sizes are known."""
        known = [group.images.sizes for group in groups if group.images is not None]
        if len(known) < len(groups) or len({group.form[:3] for group in groups}) > 1:
            return
        form, unit, sizes = groups[0].form, round_to or 1, np.concatenate(known)[rows.argsort()]
        shape = (self._count, *form.shape(*(-(-sizes.max(axis=0) // unit) * unit).tolist()))
        check_batch_size(shape, (form.shape(*size) for size in sizes.tolist()))
        self.batch = PaddedImages(*self._allocate(shape, form.dtype), sizes, form.channels_first)

    def take_all(self, groups: Iterable[Group], rows: np.ndarray) -> list[Sequence[Any]]:
        """Write the groups' images to `rows`, and give back each group's other fields."""
        parts, done = [], 0
        for group in groups:
            parts.append(self._take(group, rows[done : done + len(group)]))
            done += len(group)
        return parts

    def _take(self, group: Group, rows: np.ndarray) -> Sequence[Any]:
        is_table = isinstance(group.samples, Columns)
        if group.images is not None and self._has_room_for(group, group.images.sizes):
            assert self.batch is not None
            write_images(self.batch.view, rows, group)
            return group.with_arrays([]) if is_table else list(map(with_drawn_masks, group.samples))
        samples = group.finished()
        images = Group(samples).arrays() if is_table else map(_image_in, samples)
        for row, image in zip(rows.tolist(), images, strict=True):
            is_array = type(image) is np.ndarray and image.dtype in (np.uint8, np.float32)
            if is_array and image.ndim == 3 and not self.loose and self.fits(image):
                assert self.batch is not None
                self.batch.view[row] = image
            else:
                self.loose[row] = image
        # Without their images, whose memory the next samples can then use.
        if is_table:
            return group.with_arrays([])
        return [with_image(s, None) if isinstance(s, tuple) and s else None for s in samples]

    def _has_room_for(self, group: Group, sizes: np.ndarray) -> bool:
        if isinstance(self.batch, PaddedImages):
            return True
        if (sizes != sizes[0]).any():
            largest = group.form.shape(*sizes[sizes.prod(axis=1).argmax()].tolist())
            check_batch_size((self._count, *largest))
            return False
        return self._fits(group.form.shape(*sizes[0].tolist()), group.form.dtype)

    def fits(self, image: np.ndarray) -> bool:
        """Whether the batch has rows of this shape and dtype. The first image allocates it."""
        return self._fits(image.shape, image.dtype)

    def _fits(self, shape: tuple[int, ...], dtype: Any) -> bool:
        check_batch_size((self._count, *shape))
        if self.batch is None:
            self.batch = Stacked(*self._allocate((self._count, *shape), dtype))
        return (self.batch.view.shape[1:], self.batch.view.dtype) == (shape, dtype)

    def images(self) -> Sequence[Any]:
        """All images, by row."""
        batch: Any = self.batch
        if not self.loose:
            return batch
        return [self.loose[row] if row in self.loose else batch[row] for row in range(self._count)]

    def samples(self, parts: list[Sequence[Any]], rows: np.ndarray) -> list[Any]:
        """Whole samples, by row, from what `take_all` gave back."""
        images, samples = self.images(), concatenated(parts, rows.argsort())
        pairs = zip(samples, images.rows() if isinstance(images, Stacked) else images, strict=True)
        return [with_image(s, i) if has_fields(s) else i for s, i in pairs]


def _image_in(sample: Any) -> Any:
    """The image of a tuple. Anything else that a user's step has made is taken whole."""
    return image_of(sample) if isinstance(sample, tuple) and sample else sample
