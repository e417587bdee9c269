"""Features with their images' paths and their model's identity, and the file that holds them.

The file is safetensors. Its arrays are `features`, `paths` (UTF-8, end to end), `path_offsets`,
`digests` and, for a re-ID set, `pids`, `cameras` and `tracklets`. The rest is in its header.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.core.columns import Ragged, Strings, path_column
from gluon_reid.core.errors import DataError, printable
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.core.public import public
from gluon_reid.metrics.distances import GALLERY_BLOCK, spans
from gluon_reid.metrics.tracklets import pool_tracklets
from gluon_reid.models.model import Model
from gluon_reid.models.tensor_files import EMBEDDINGS_FORMAT, TensorFile, write_tensors

_REMEDY = EMBEDDINGS_FORMAT.remedy
# How a stored path starts that is relative to the file, or to the reader's home folder.
_ANCHOR = re.compile(r"(\.\.?|~)/")

_LABELS = dict.fromkeys(("pids", "cameras", "tracklets", "digests"), "I64")
_DTYPES = {"features": "F32", "paths": "U8", "path_offsets": "I64", **_LABELS}


@dataclass(frozen=True)
class _Header:
    model: str
    flip: bool
    prefix: bytes  # That all paths share. As bytes, since a folder's name need not be UTF-8.
    trained_images: int = 0
    closed_set: bool = False
    version: int = EMBEDDINGS_FORMAT.version


@public()
@dataclass(frozen=True, eq=False)
class Embeddings:
    """The features of some images. Index them by rows or by a path, and join them with `+`.

    Attributes:
        features: float32, one row an image, as the network gives them (not normalised).
        paths: Where each image was.
        model: The `identity` of the model that computed them.
        flip: Whether each row is the mean over the image and its mirror image.
        pids: Each image's person id, if the images came from a re-ID set.
        cameras: Each image's camera, if that set has cameras.
        tracklets: Each image's tracklet, if that set is of video frames.
        digests: A hash of each image, by which copies and changed files are found.
        trained_images: How many images of a re-ID set the model is known to be trained on.
        closed_set: Whether it is known to be trained on other photos of these people.

    Example::

        embed(model, "photos").save("gallery.safetensors")
        features = Embeddings.load("gallery.safetensors").features
    """

    features: np.ndarray
    paths: Strings
    model: str
    flip: bool = False
    pids: np.ndarray | None = None
    cameras: np.ndarray | None = None
    _sources: tuple[PathLike, ...] = field(default=(), repr=False)  # the model's file, and a pack
    tracklets: np.ndarray | None = None
    digests: np.ndarray | None = None
    trained_images: int = 0
    closed_set: bool = False

    def __post_init__(self) -> None:
        if np.ndim(self.features) != 2 or not np.size(self.features):
            raise DataError(f"features: expected one row an image, found {np.shape(self.features)}")
        for name in ("paths", *_LABELS):
            column = getattr(self, name)
            if column is not None and len(column) != len(self):
                raise DataError(f"{name}: expected {len(self)} values, found {len(column)}")
        for rows in spans(len(self), GALLERY_BLOCK):
            if not (is_finite := np.isfinite(self.features[rows])).all():
                path = self.paths[rows.start + int(is_finite.all(axis=1).argmin())]
                raise DataError(f"{path}: its features hold NaN or infinity")

    def __len__(self) -> int:
        return len(self.features)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        # NumPy would take each row for another sequence, without end.
        raise DataError("expected an array, found Embeddings; give their `features`")

    def __getitem__(self, key: int | slice | ArrayLike | PathLike) -> "Embeddings":
        """The embeddings at an index, a slice, a list of indices, a mask, or an image's path."""
        if isinstance(key, str | os.PathLike):
            if (row := self.row_of(key)) is None:
                raise DataError(f"{key}: is not among the embedded images; give one of `paths`")
            key = row
        rows = np.arange(len(self))[key].reshape(-1)
        if not len(rows):
            raise DataError("embeddings: the index chooses no row; choose at least one")
        columns = {name: getattr(self, name) for name in ("features", *_LABELS)}
        taken: dict[str, Any] = {
            n: np.asarray(c)[rows] for n, c in columns.items() if c is not None
        }
        return replace(self, paths=path_column([str(self.paths[r]) for r in rows]), **taken)

    def __add__(self, other: "Embeddings") -> "Embeddings":
        return Embeddings.join([self, other]) if isinstance(other, Embeddings) else NotImplemented

    @classmethod
    def join(cls, parts: Iterable["Embeddings"]) -> "Embeddings":
        """The rows of several, in order. They must share their model and `flip`.

        A column of labels stays if all have it. Pids and cameras keep their numbers, and
        tracklets are numbered apart.
        """
        if not (parts := list(parts)):
            raise DataError("join: expected embeddings, found none; pass a list of them")
        for part in parts:
            require_embeddings("parts", part)
            part.require_model(parts[0].model)
            if part.flip != parts[0].flip:
                raise DataError("only some embeddings are flip averaged; give all the same `flip`")
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("features", *_LABELS)
            if all(getattr(part, name) is not None for part in parts)
        }
        if "tracklets" in columns:
            owners = np.arange(len(parts)).repeat(list(map(len, parts)))
            pairs = np.c_[owners, columns["tracklets"]]
            columns["tracklets"] = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        return cls(
            paths=path_column([str(path) for part in parts for path in part.paths]),
            model=parts[0].model,
            flip=parts[0].flip,
            _sources=tuple(source for part in parts for source in part._sources),
            trained_images=sum(part.trained_images for part in parts),
            closed_set=any(part.closed_set for part in parts),
            **columns,
        )

    def row_of(self, path: PathLike) -> int | None:
        """The first row of the image at `path`, as it is stored or as a command printed it."""
        names = {os.fspath(path), os.path.abspath(expand(path))}
        for row, own in enumerate(map(str, self.paths)):
            if own in names or (not own.isprintable() and printable(own) in names):
                return row
        return None

    def pooled(self, pooling: str = "mean") -> "Embeddings":
        """A row for each tracklet, under its first frame's path. Stills stay as they are."""
        if self.tracklets is None:
            return self
        rows = pool_tracklets(
            self.features, self.tracklets, self.pids, self.cameras, pooling=pooling
        )
        return replace(self[rows.frames], features=rows.features)

    def require_model(self, model: Model | str, where: object = "embeddings") -> None:
        """Refuse to be compared with the features of another model, which would rank at random."""
        if not (
            model.has_identity(self.model) if isinstance(model, Model) else model == self.model
        ):
            identity = getattr(model, "identity", model)
            raise DataError(
                f"{where}: expected features from the model {identity}, found features from "
                f"another model, {self.model}; embed the images again with the same model"
            )

    def save(self, path: PathLike) -> None:
        """Write one file, which replaces `path` only once it is whole.

        It replaces only an embeddings file. The images' paths are stored relative to it, so the
        two can be moved together.
        """
        refuse_overwriting(path, self._sources, self.paths)
        paths = path_column(list(_stored_paths(self.paths, expand(path).parent.resolve())))
        arrays = {
            "features": np.ascontiguousarray(self.features, np.float32),
            "paths": paths.encoded.values,
            "path_offsets": paths.encoded.offsets,
        }
        for name in _LABELS:
            if (column := getattr(self, name)) is not None:
                arrays[name] = np.ascontiguousarray(column).astype(np.int64, casting="safe")
        prefix = paths.prefix.encode("utf-8", "surrogateescape")
        header = _Header(self.model, bool(self.flip), prefix, self.trained_images, self.closed_set)
        write_tensors(path, EMBEDDINGS_FORMAT, arrays, header)

    @classmethod
    def load(cls, path: PathLike) -> "Embeddings":
        """Read and check a file that `save` or `gluon-reid embed` wrote."""
        source = expand(path)
        if not source.is_file():
            raise DataError(f"{source}: no such file; give the file that `gluon-reid embed` wrote")
        try:
            file = TensorFile(source)
        except DataError as error:
            raise _not_whole(source, error.__cause__) from None
        with file:
            if EMBEDDINGS_FORMAT.key not in file.metadata:
                raise _not_whole(source, "it holds other arrays, perhaps a checkpoint's")
            header, arrays = file.header(EMBEDDINGS_FORMAT, _Header), _read_arrays(file)
        try:
            paths = _paths(arrays.pop("paths"), arrays.pop("path_offsets"), header.prefix)
            if header.version >= 3:
                paths = _found_paths(paths, source.resolve().parent)
            seen: dict[str, Any] = {n: getattr(header, n) for n in ("trained_images", "closed_set")}
            return cls(paths=paths, model=header.model, flip=header.flip, **seen, **arrays)
        except DataError as error:
            raise _not_whole(source, error) from None


def require_embeddings(name: str, value: object) -> None:
    """Refuse what is not `Embeddings`, such as the path of their file."""
    if not isinstance(value, Embeddings):
        raise DataError(
            f"{name}: expected Embeddings, found {type(value).__name__}; give what embed or "
            "Embeddings.load returns"
        )


def _stored_paths(paths: Iterable[str], folder: Path) -> Iterator[str]:
    """The paths as a file in `folder` holds them. Names such as "sample 3" stay as they are."""
    way_to = cache(lambda parent: _way_to(Path(os.path.abspath(expand(parent))), folder))
    for path in map(os.fspath, paths):
        parent, name = os.path.split(path)
        yield way_to(parent) + name if os.path.isabs(path) or _ANCHOR.match(path) else path


def _way_to(target: Path, start: Path) -> str:
    """The way from one folder to another, without the name of the home folder or those above."""
    if not target.is_relative_to(start) and target.resolve().is_relative_to(start):
        target = target.resolve()
    home, here = expand("~"), Path.cwd()
    shared = next((each for each in (start, *start.parents) if target.is_relative_to(each)), None)
    if target.is_relative_to(home) and not start.is_relative_to(home):
        parts = ("~", *target.relative_to(home).parts)
    elif shared and (shared != shared.parent or shared == here or not target.is_relative_to(here)):
        ups = [".."] * len(start.relative_to(shared).parts)
        parts = (*(ups or ["."]), *target.relative_to(shared).parts)
    else:  # By way of the root it would spell out the current folder; or it is on another drive.
        parts = target.relative_to(here).parts if target.is_relative_to(here) else (target.name,)
    return "".join(f"{part}/" for part in parts)


def _found_paths(stored: Strings, folder: Path) -> Strings:
    """The inverse of `_stored_paths`."""
    place = cache(lambda way: os.path.normpath(folder / os.path.expanduser(way)))

    def found(path: str) -> str:
        way, _, name = path.rpartition("/")
        return os.path.join(place(way), name) if _ANCHOR.match(path) else path

    if (
        _ANCHOR.match(stored.prefix)
        and os.sep == "/"
        and b"../" not in bytes(stored.encoded.values)
    ):
        return Strings(stored.encoded, found(stored.prefix))  # Only what they share has to change.
    return path_column(list(map(found, stored)))


def _not_whole(path: PathLike, cause: object) -> DataError:
    return DataError(f"{path}: not a whole embeddings file ({cause}); {_REMEDY}")


def _read_arrays(file: TensorFile) -> dict[str, Any]:
    arrays = {}
    for name, expected in _DTYPES.items():
        if name in file.names or name not in _LABELS:
            dtype, shape = file.layout(name, _REMEDY)
            if dtype != expected or len(shape) != (2 if name == "features" else 1):
                raise _not_whole(file.path, f"'{name}' is {dtype} of shape {shape}")
            arrays[name] = file.stored(name, _REMEDY)
    return arrays


def _paths(text: np.ndarray, offsets: np.ndarray, prefix: bytes) -> Strings:
    ends = offsets[:1].tolist() + offsets[-1:].tolist()
    if ends != [0, len(text)] or (offsets[1:] < offsets[:-1]).any():
        raise DataError("the offsets of its paths are out of order")
    return Strings(Ragged(text, offsets), prefix.decode("utf-8", "surrogateescape"))
