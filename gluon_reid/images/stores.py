"""Where a dataset's images are: in files, in a pack's memory map, or inside other images."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.core.columns import Strings, frozen, offsets_of, with_separator
from gluon_reid.core.files import PathLike, read_bytes
from gluon_reid.images.decoding import decode_image
from gluon_reid.images.limits import MAX_IMAGE_BYTES


@dataclass(frozen=True)
class ImageRefs:
    """Several images in a form that compiled code can read.

    Each row of `spans` is (start, end, height, width). `data[start:end]` holds the image's path
    after `prefix`, its encoded bytes, or its RGB pixels. Only pixels need a height and a width.
    """

    FILES: ClassVar[int] = 0
    ENCODED: ClassVar[int] = 1
    PIXELS: ClassVar[int] = 2

    kind: int
    data: np.ndarray
    spans: np.ndarray
    prefix: bytes = b""

    @classmethod
    def of_bytes(cls, files: Sequence[bytes]) -> "ImageRefs":
        """Encoded images, copied into one buffer, which costs little beside decoding them."""
        offsets, spans = offsets_of(list(map(len, files))), np.zeros((len(files), 4), np.int64)
        spans[:, 0], spans[:, 1] = offsets[:-1], offsets[1:]
        return cls(cls.ENCODED, np.frombuffer(b"".join(files), np.uint8), spans)


def digest_of(data: bytes) -> int:
    """A 64-bit hash. Checkpoints store these, so it must never change."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


class ImageStore:
    """The base of all stores: a sequence of images, with `paths` that name them.

    A subclass sets `paths` and writes `source_files`, and `encoded` or `read`. `refs` or `chunks`
    make it quicker.
    """

    paths: Strings
    has_own_chunks = False

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, index: int) -> str:
        """What to call an image in messages."""
        return self.paths[index]

    def read(self, index: int) -> np.ndarray:
        """Upright RGB uint8 pixels, which the caller may change."""
        return decode_image(self.encoded(index) or b"", self.name(index))

    def encoded(self, index: int) -> bytes | None:
        """The original bytes, if the store has them."""
        return None

    def source_files(self) -> Iterable[PathLike]:
        """The files that it reads, which no output may replace."""
        raise NotImplementedError(f"{type(self).__name__} must define source_files()")

    def digests(self, indices: np.ndarray) -> np.ndarray:
        """An int64 hash of each image, which renaming, copying and packing leave alone."""
        contents = (self.encoded(i) or self.read(i).tobytes() for i in indices.tolist())
        return np.fromiter(map(digest_of, contents), np.int64, len(indices))

    def refs(self, indices: np.ndarray) -> ImageRefs | None:
        """The images for compiled code. None has them read one at a time."""
        return None

    def chunks(self, indices: np.ndarray) -> Iterator[Any]:
        """What `bulk.chunks` gives, in a store that `has_own_chunks`."""
        raise NotImplementedError

    def take(self, indices: ArrayLike) -> "ImageStore":
        return _SomeImages(self, frozen(indices, np.int64))


class ImageFiles(ImageStore):
    """One file for each image."""

    def __init__(self, paths: Strings) -> None:
        self.paths = with_separator(paths)

    def source_files(self) -> Iterable[PathLike]:
        return self.paths

    def encoded(self, index: int) -> bytes:
        return read_bytes(self.paths[index], MAX_IMAGE_BYTES)

    def refs(self, indices: np.ndarray) -> ImageRefs:
        names = self.paths.encoded
        spans = np.zeros((len(indices), 4), np.int64)
        spans[:, 0] = names.offsets[:-1][indices]
        spans[:, 1] = names.offsets[1:][indices]
        prefix = self.paths.prefix.encode("utf-8", "surrogateescape")
        return ImageRefs(ImageRefs.FILES, names.values, spans, prefix)

    def take(self, indices: ArrayLike) -> "ImageFiles":
        return ImageFiles(self.paths.take(indices))


class _SomeImages(ImageStore):
    def __init__(self, store: ImageStore, indices: np.ndarray) -> None:
        self._store = store
        self._indices = indices
        self.paths = store.paths.take(indices)
        self.has_own_chunks = store.has_own_chunks

    def name(self, index: int) -> str:
        return self._store.name(int(self._indices[index]))

    def read(self, index: int) -> np.ndarray:
        return self._store.read(int(self._indices[index]))

    def encoded(self, index: int) -> bytes | None:
        return self._store.encoded(int(self._indices[index]))

    def refs(self, indices: np.ndarray) -> ImageRefs | None:
        return self._store.refs(self._indices[indices])

    def source_files(self) -> Iterable[PathLike]:
        return self._store.source_files()

    def digests(self, indices: np.ndarray) -> np.ndarray:
        return self._store.digests(self._indices[indices])

    def chunks(self, indices: np.ndarray) -> Iterator[Any]:
        return self._store.chunks(self._indices[indices])
