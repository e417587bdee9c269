"""The tracklets of a re-ID set as clips of frames."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from gluon_reid.backend import allocate, to_batch_array
from gluon_reid.batchify import Auto
from gluon_reid.batchify.base import BatchifyFn
from gluon_reid.batchify.images import ClipBatch, PadClips, clip_batch
from gluon_reid.core.columns import Ragged, frozen, offsets_of
from gluon_reid.core.declarations import inherits
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import ClipSample
from gluon_reid.core.seeding import BATCH_BITS, KeyArray, key_array, seed_array, seed_of
from gluon_reid.datasets.base import Dataset, Subset, ties_batches
from gluon_reid.datasets.steps import pipeline_of
from gluon_reid.datasets.writer import Allocate, BatchWriter, allocate_numpy
from gluon_reid.transforms import Compose
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.targets import as_numpy

Sampling = Literal["random", "even", "consecutive"]

_CHOICE_OF_FRAMES = 1 << 32  # a position that no step has, so its draws are its own


@public()
class Clips(Dataset[ClipSample]):
    """Yields `ClipSample(frames, label, camera)`, one for each tracklet of a re-ID `dataset`.

    All frames of a clip get the same random draw of the dataset's transform, and of `transform`.

    Args:
        dataset: A set with `tracklets`: a folder, a pack, a join or a view.
        length: The frames in a clip. None takes every frame.
        transform: Applied to each frame.
        sampling: "random" draws a frame from each of `length` equal parts of the tracklet, and
            "even" takes their middles. "consecutive" takes neighbours from a random start. The
            default is "random" on the `train` split, and "even" on the others.
        repeat: Whether a shorter tracklet repeats frames. If not, it gives a shorter clip.

    Attributes:
        pids, cameras, labels, tracklets, paths: Those of each tracklet's first frame.
        lengths: The frames in each clip.

    Example::

        clips = Clips(open_reid("MARS"), 8, transform=transforms.reid_train())
        sampler = IdentitySampler(clips.pids, identities=8, instances=4)
    """

    columns = ("pids", "cameras", "labels", "tracklets", "paths", "lengths", "frame_indices")

    pids: np.ndarray
    cameras: np.ndarray
    labels: np.ndarray
    tracklets: np.ndarray

    suits_threads = True

    def __init__(
        self,
        dataset: Any,
        length: int | None = 8,
        transform: Callable[..., Any] | None = None,
        *,
        sampling: Sampling | None = None,
        repeat: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(dataset, Clips) or getattr(dataset, "tracklets", None) is None:
            raise DataError(
                f"Clips: expected the frames of a re-ID set with tracklets, found {dataset!r:.80}; "
                "give what open_reid makes of MARS, or of folders <identity>/<tracklet>/<frame>"
            )
        if length is not None:
            require_int("length", length)
        self.sampling = sampling or ("random" if dataset.split == "train" else "even")
        if self.sampling not in get_args(Sampling):
            raise DataError(f"sampling must be one of {get_args(Sampling)}, not {sampling!r}")
        self.split, self.num_classes = dataset.split, dataset.num_classes
        self.has_cameras, self.length = dataset.has_cameras, length
        self._frames = dataset if transform is None else dataset.transform(pipeline_of(transform))

        counts = np.unique(dataset.tracklets, return_counts=True)[1]
        by_tracklet = np.argsort(dataset.tracklets, kind="stable")
        self.frame_indices = Ragged(by_tracklet, offsets_of(counts))
        firsts = by_tracklet[self.frame_indices.offsets[:-1]]
        self.pids, self.cameras, self.labels, self.tracklets = (
            frozen(getattr(dataset, name)[firsts]) for name in self.columns[:4]
        )
        self.paths = dataset.paths.take(firsts)
        if length is not None:
            counts = np.full_like(counts, length) if repeat else np.minimum(counts, length)
        self.lengths = frozen(counts, np.int64)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, key: int) -> ClipSample:
        index = self._index(key)
        keys = KeyArray(np.array([index]), seed_array(seed_of(key)))
        frames = self._write(keys, self.lengths.item(index), allocate_numpy)
        return ClipSample(frames[0], self.labels.item(index), self.cameras.item(index))

    def load(self, index: int) -> ClipSample:
        """Evenly spaced frames, before any transform."""
        keys = self._frame_keys(KeyArray(np.array([index]), np.zeros(1, np.int64)), "even")
        images = [self._frames.load(row)[0] for row in keys.indices.tolist()]
        for row, image in zip(keys.indices.tolist(), images, strict=True):
            self._require_shape(row, image.shape, images[0].shape)
        return ClipSample(np.stack(images), self.labels.item(index), self.cameras.item(index))

    def sample(self, sampler: Iterable[int]) -> "Clips":
        # As clips again, the view keeps the fused fetch.
        chosen, view = Subset(self, sampler), copy.copy(self)
        view.__dict__.update({name: getattr(chosen, name) for name in self.columns})
        return view

    def batchify(self) -> PadClips:
        """Pads every batch to `length` frames, or without one to its longest clip."""
        return PadClips(self.length)

    def source_files(self) -> Iterable[PathLike]:
        return self._frames.source_files()

    def _frame_keys(self, keys: KeyArray, sampling: str) -> KeyArray:
        """The frames of these clips, one clip after another, each with its clip's seed."""
        lengths = self.lengths[keys.indices]
        clips = np.arange(len(keys)).repeat(lengths)
        times = np.arange(len(clips)) - offsets_of(lengths)[clips]
        starts = self.frame_indices.offsets[keys.indices][clips]
        counts = self.frame_indices.offsets[keys.indices + 1][clips] - starts
        wanted = lengths[clips]
        lots = random_params.uniforms(
            random_params.children(keys.seeds, _CHOICE_OF_FRAMES), int(lengths.max())
        )
        # The parts of a short tracklet may be empty, and then repeat a frame.
        first, end = times * counts // wanted, (times + 1) * counts // wanted
        if sampling == "random":
            places = first + (lots[clips, times] * (end - first)).astype(np.int64)
        elif sampling == "even":
            places = first + (end - first) // 2
        else:
            run = (lots[clips, 0] * (counts - wanted + 1)).astype(np.int64) + times
            places = np.where(counts < wanted, first, run)
        return KeyArray(self.frame_indices.values[starts + places], keys.seeds[clips])

    def _write(self, keys: KeyArray, length: int, make: Allocate) -> Any:
        """The clips in an array from `make`, with zeros after the end of each."""
        frames = self._frame_keys(keys, self.sampling)
        is_frame = (np.arange(length) < self.lengths[keys.indices, None]).reshape(-1)
        slots = np.flatnonzero(is_frame)

        def make_clips(shape: tuple[int, ...], dtype: Any) -> tuple[Any, np.ndarray]:
            batch, view = make((len(keys), length, *shape[1:]), dtype)
            view.reshape(shape)[~is_frame] = 0
            return batch, view.reshape(shape)

        writer = BatchWriter(len(is_frame), make_clips)
        if self._frames._is_batched:
            order, groups = self._frames._batch_groups(frames, None)
            writer.take_all(groups, slots[order])
        else:
            writer.take_all((Group([self._frames[key]]) for key in frames), slots)
        for slot, image in writer.loose.items():
            writer.fits(pixels := as_numpy(image))
            assert writer.batch is not None
            row = frames.indices.item(slots.searchsorted(slot))
            self._require_shape(row, pixels.shape, writer.batch.view.shape[1:])
            writer.batch.view[slot] = pixels
        assert writer.batch is not None
        return writer.batch.batch

    def _require_shape(self, row: int, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
        if shape != first:
            raise DataError(
                f"{self._frames.describe(row)}: this frame has shape {shape} but an earlier one "
                f"has {first}; give them one size with a transform, such as transforms.Resize"
            )

    def fused_fetch(self, batchify_fn: BatchifyFn) -> Callable[[Sequence[int]], ClipBatch] | None:
        """See `batches.fused_fetch`."""
        pad = PadClips() if type(batchify_fn) is Auto else batchify_fn
        is_ours = type(pad) is PadClips and inherits(self, Clips.__getitem__)
        return partial(self._fetch, pad) if is_ours and self._frames._is_batched else None

    def _fetch(self, pad: Any, keys: Any) -> ClipBatch:
        arrays = key_array(keys, len(self))
        if arrays is not None and not (ties_batches(self) and np.ptp(arrays.seeds & BATCH_BITS)):
            rows = arrays.indices
            longest = int(self.lengths[rows].max())
            if longest <= (length := pad.length or longest):
                frames = self._write(arrays, length, allocate)
                lengths = to_batch_array(self.lengths[rows].astype(np.int32))
                return clip_batch(frames, self.labels[rows], self.cameras[rows], lengths)
        return pad([self[key] for key in keys])

    @property
    def _chains(self) -> list[Compose]:
        return self._frames._chains

    @property
    def _layers(self) -> int:
        return self._frames._layers

    def _callees(self) -> list[Any]:
        return [self._frames]

    def __repr__(self) -> str:
        return f"<Clips {self.split}: {len(self):,} tracklets>"
