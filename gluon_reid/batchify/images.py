"""Batches of images of mixed sizes, alone or with boxes, masks or text, and of clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from gluon_reid.backend import to_batch_array
from gluon_reid.batchify.base import Batchify, FieldBatchify, in_field, stacked_batch
from gluon_reid.batchify.pad import Pad
from gluon_reid.batchify.stack import Stack
from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.core.samples import (
    DetectionSample,
    KeypointSample,
    MaskKeypointSample,
    MaskSample,
    spatial_axes,
)


@public("gluon_reid.batchify")
class ImageBatch(NamedTuple):
    """`sizes` holds each image's height and width before padding, as int32 (N, 2)."""

    images: Any
    sizes: Any


@public("gluon_reid.batchify")
class DetectionBatch(NamedTuple):
    """`lengths` counts each image's boxes. Padding is -1 in `boxes` and `labels`, and ignored."""

    images: Any
    boxes: Any
    labels: Any
    ignore: Any
    sizes: Any
    lengths: Any


@public("gluon_reid.batchify")
class MaskBatch(NamedTuple):
    """A `DetectionBatch` with `masks`, as high and wide as the padded images. Padding is 0."""

    images: Any
    boxes: Any
    labels: Any
    ignore: Any
    sizes: Any
    lengths: Any
    masks: Any


@public("gluon_reid.batchify")
class KeypointBatch(NamedTuple):
    """A `DetectionBatch` with `keypoints`. Padding is 0, which is an unlabelled point."""

    images: Any
    boxes: Any
    labels: Any
    ignore: Any
    sizes: Any
    lengths: Any
    keypoints: Any


@public("gluon_reid.batchify")
class MaskKeypointBatch(NamedTuple):
    """A `DetectionBatch` with both."""

    images: Any
    boxes: Any
    labels: Any
    ignore: Any
    sizes: Any
    lengths: Any
    masks: Any
    keypoints: Any


# By their further fields.
_DETECTION_BATCHES: dict[tuple[str, ...], Any] = {
    kind._fields[6:]: kind for kind in (DetectionBatch, MaskBatch, KeypointBatch, MaskKeypointBatch)
}


@public("gluon_reid.batchify")
class TextBatch(NamedTuple):
    """`lengths` counts each target's characters."""

    images: Any
    targets: Any
    sizes: Any
    lengths: Any


@public("gluon_reid.batchify")
class SegmentationBatch(NamedTuple):
    """Named as a sample's fields are. `mask` is int64, and its padding is the class `ignore`."""

    image: Any
    mask: Any


class PaddedImages(Sequence[np.ndarray]):
    """Images of `sizes` that are written straight into `batch`. This zeroes the rest of it."""

    def __init__(self, batch: Any, view: np.ndarray, sizes: np.ndarray, channels_first: bool):
        self.batch, self.view, self.sizes = batch, view, sizes
        self._channels = (slice(None),) * channels_first
        for image, (height, width) in zip(view, sizes.tolist(), strict=True):
            image[(*self._channels, slice(height, None))] = 0
            image[(*self._channels, slice(height), slice(width, None))] = 0

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, index: Any) -> Any:
        return self.view[(index, *self._channels, *map(slice, self.sizes[index]))]


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class PadImages(Batchify[ImageBatch]):
    """Pads images below and to the right, to the largest of them.

    Args:
        round_to: Round the height and width up to a multiple of this.
        pad_val: The value to pad with.

    >>> batchify.PadImages(round_to=32)([image, image[:50]]).images.shape
    (2, 128, 160, 3)
    """

    round_to: int | None = None
    pad_val: float = 0

    def __post_init__(self) -> None:
        Pad(pad_val=self.pad_val, round_to=self.round_to)  # checks the arguments

    def _combine(self, samples: Sequence[Any]) -> ImageBatch:
        if isinstance(samples, PaddedImages):
            return ImageBatch(samples.batch, to_batch_array(samples.sizes.astype(np.int32)))
        first = as_array(samples[0], "sample 0")
        if first.ndim not in (2, 3):
            raise DataError(f"sample 0 has shape {first.shape}; an image has two or three axes")
        axes = spatial_axes(first)
        size = [first.shape[axis] for axis in axes]
        batch = None if any(n % (self.round_to or 1) for n in size) else stacked_batch(samples)
        if batch is not None:
            sizes = np.full((len(samples), 2), size, np.int32)
            return ImageBatch(batch, to_batch_array(sizes))
        pad = Pad(axes, self.pad_val, ret_length=True, round_to=self.round_to)
        return ImageBatch(*pad(samples))


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class PadDetections(FieldBatchify[Any]):
    """`DetectionSample`s to a `DetectionBatch`, with padded images and boxes.

    Samples with `masks` or `keypoints` after those four fields give a batch that ends in them.

    Args:
        round_to: Round the images' height and width up to a multiple of this.
        max_boxes: Pad to this many rows. A sample with more boxes is an error.

    >>> batchify.PadDetections(max_boxes=5)([sample, sample]).boxes.shape
    (2, 5, 4)
    """

    round_to: int | None = None
    max_boxes: int | None = None

    def __post_init__(self) -> None:
        Pad(round_to=self.round_to, max_length=self.max_boxes)  # checks the arguments

    if TYPE_CHECKING:

        @overload
        def __call__(self, samples: Sequence[MaskSample]) -> MaskBatch: ...
        @overload
        def __call__(self, samples: Sequence[KeypointSample]) -> KeypointBatch: ...
        @overload
        def __call__(self, samples: Sequence[MaskKeypointSample]) -> MaskKeypointBatch: ...
        @overload
        def __call__(self, samples: Sequence[DetectionSample]) -> DetectionBatch: ...
        @overload
        def __call__(self, samples: Sequence[Any]) -> Any: ...
        def __call__(self, samples: Sequence[Any]) -> Any: ...

    def field_count(self, example: Any) -> int:
        return 4 + len(_further_fields(example))

    def from_fields(self, columns: Sequence[Any], example: Any) -> Any:
        images, boxes, labels, ignore, *others = columns
        further = dict(zip(_further_fields(example), others, strict=True))
        for index, counts in enumerate(zip(*(map(len, c) for c in columns[1:4]), strict=True)):
            if len(set(counts)) > 1:
                raise DataError(
                    f"sample {index} has {counts[0]} boxes, {counts[1]} labels and {counts[2]} "
                    "ignore flags; a transform that drops boxes must drop all three"
                )
        rows = self.max_boxes
        boxes = [box if len(box) else np.empty((0, 4)) for box in boxes]
        padded = in_field("image", PadImages(self.round_to), images)
        pad_boxes = Pad(pad_val=-1, ret_length=True, dtype="float32", max_length=rows)
        corners, lengths = in_field("boxes", pad_boxes, boxes)
        for name, values in further.items():
            pad = partial(self._pad_shapes, boxes, images if name == "masks" else None)
            further[name] = in_field(name, pad, values)
        return _DETECTION_BATCHES[tuple(further)](
            padded.images,
            corners,
            in_field("labels", Pad(pad_val=-1, dtype="int64", max_length=rows), labels),
            in_field("ignore", Pad(pad_val=True, dtype="bool", max_length=rows), ignore),
            padded.sizes,
            lengths,
            **further,
        )

    def _pad_shapes(
        self, boxes: Sequence[Any], images: Sequence[Any] | None, values: Sequence[Any]
    ) -> Any:
        """Masks, which go with `images`, or else keypoints."""
        for index, (value, own) in enumerate(zip(values, boxes, strict=True)):
            if len(value) != len(own):
                raise DataError(
                    f"sample {index} has {len(value)} for {len(own)} boxes; a transform that drops "
                    "boxes must drop their masks and keypoints too"
                )
        if images is None:
            return Pad(dtype="float32", max_length=self.max_boxes)(values)
        sizes = [_size_of(as_array(image, "image")) for image in images]
        for index, (masks, size) in enumerate(zip(values, sizes, strict=True)):
            if len(masks) and (shape := as_array(masks, f"sample {index}").shape)[1:] != size:
                raise DataError(
                    f"sample {index} has shape {shape}, but its image's height and width are "
                    f"{size}; a transform that resizes the image must resize its masks too"
                )
        unit = self.round_to or 1
        room = (-(-max(lengths) // unit) * unit for lengths in zip(*sizes, strict=True))
        rows = self.max_boxes or max(1, *map(len, boxes))
        return Pad(axis=(0, 1, 2), max_length=(rows, *room))(values)


def _further_fields(sample: Any) -> tuple[str, ...]:
    names = getattr(sample, "_fields", ())[4:]
    return names if names in _DETECTION_BATCHES else ()


def _size_of(image: np.ndarray) -> tuple[int, ...]:
    return tuple(image.shape[axis] for axis in spatial_axes(image))


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class PadTexts(FieldBatchify[TextBatch]):
    """`TextSample`s to a `TextBatch`, with padded images and targets.

    Args:
        round_to: Round the images' height and width up to a multiple of this.
        pad_val: What targets are padded with: by default, CTC's blank.

    >>> words = [gr.TextSample(image, np.int32([1, 2])), gr.TextSample(image, np.int32([3]))]
    >>> batchify.PadTexts().to("numpy")(words).targets.tolist()
    [[1, 2], [3, 0]]
    """

    round_to: int | None = None
    pad_val: int = 0

    def __post_init__(self) -> None:
        Pad(pad_val=self.pad_val, round_to=self.round_to)  # checks the arguments

    def field_count(self, example: Any) -> int:
        return 2

    def from_fields(self, columns: Sequence[Any], example: Any) -> TextBatch:
        padded = in_field("image", PadImages(self.round_to), columns[0])
        pad_targets = Pad(pad_val=self.pad_val, ret_length=True)
        targets, lengths = in_field("target", pad_targets, columns[1])
        return TextBatch(padded.images, targets, padded.sizes, lengths)


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class PadSegmentations(FieldBatchify[SegmentationBatch]):
    """`SegmentationSample`s to a `SegmentationBatch`, padded below and to the right.

    Args:
        round_to: Round the height and width up to a multiple of this.
        ignore: The class of the masks' padding.

    >>> segmented = gr.SegmentationSample(image, np.zeros((120, 160), np.uint8))
    >>> batchify.PadSegmentations(round_to=32)([segmented]).mask.shape
    (1, 128, 160)
    """

    round_to: int | None = None
    ignore: int = 255

    def __post_init__(self) -> None:
        Pad(pad_val=self.ignore, round_to=self.round_to)  # checks the arguments

    def field_count(self, example: Any) -> int:
        return 2

    def from_fields(self, columns: Sequence[Any], example: Any) -> SegmentationBatch:
        images = in_field("image", PadImages(self.round_to), columns[0]).images
        pad = Pad(axis=(0, 1), pad_val=self.ignore, dtype="int64", round_to=self.round_to)
        return SegmentationBatch(images, in_field("mask", pad, columns[1]))


@public("gluon_reid.batchify")
class ClipBatch(NamedTuple):
    """`frames` has the axes clip and time, then an image's. `lengths` counts each one's frames."""

    frames: Any
    labels: Any
    cameras: Any
    lengths: Any


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class PadClips(FieldBatchify[ClipBatch]):
    """`ClipSample`s to a `ClipBatch`, with frames of zeros up to the longest, or to `length`.

    Args:
        length: The frames in every clip of the batch. A longer clip is an error.

    Example::

        frames, labels, cameras, lengths = PadClips()([clips[0], clips[1]])
    """

    length: int | None = None

    def __post_init__(self) -> None:
        Pad(max_length=self.length)  # checks the argument

    def field_count(self, example: Any) -> int:
        return 3

    def from_fields(self, columns: Sequence[Any], example: Any) -> ClipBatch:
        pad = Pad(ret_length=True, max_length=self.length)
        frames, lengths = in_field("frames", pad, columns[0])
        return clip_batch(frames, columns[1], columns[2], lengths)


def clip_batch(frames: Any, labels: Any, cameras: Any, lengths: Any) -> ClipBatch:
    """The batch around finished `frames` and `lengths`."""
    labels, cameras = in_field("label", Stack(), labels), in_field("camera", Stack(), cameras)
    return ClipBatch(frames, labels, cameras, lengths)
