"""Writes samples as a Caffe LMDB."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.partials import partial_file
from gluon_reid.core.public import public
from gluon_reid.formats.caffe.datum import array_to_datum, check_channel_order, swap_red_and_blue
from gluon_reid.formats.caffe.format import DATA_FILE
from gluon_reid.images import decode_image

_TRANSACTION_BYTES = 16 << 20
_TRANSACTION_RECORDS = 10_000
_FIRST_MAP_BYTES = 1 << 20


@public("gluon_reid.caffe")
def write_lmdb(
    samples: Iterable[Any], path: PathLike, *, channel_order: str = "bgr", overwrite: bool = False
) -> Path:
    """Write `(image, label)` pairs, from a dataset or any iterable, as an LMDB folder of Datums.

    `CaffeLmdbDataset` reads the pairs back in order. A failure leaves no database.

    Args:
        samples: The pairs. An image is an array of height x width (x channels), or a file's bytes.
        path: The folder to write, which is returned.
        channel_order: How RGB arrays are stored: as Caffe's "bgr", or as "rgb".
        overwrite: Replace a database that is already there.

    Example::

        write_lmdb(((sample.image, sample.label) for sample in dataset), "train_lmdb")
    """
    check_channel_order(channel_order)
    values = (
        _serialize(sample, channel_order, f"{path}: sample {index}")
        for index, sample in enumerate(_each(samples))
    )
    return write_values(values, path, overwrite)


def _each(samples: Any) -> Iterator[Any]:
    # Iterating a dataset would take an IndexError from inside a sample for its end.
    if hasattr(samples, "__iter__") or not hasattr(samples, "__len__"):
        return iter(samples)
    return (samples[index] for index in range(len(samples)))


def _serialize(sample: Any, channel_order: str, where: str) -> bytes:
    if not isinstance(sample, tuple | list) or len(sample) != 2:
        raise DataError(
            f"{where}: expected a pair of image and label, found {sample!r:.60}; "
            "a Datum holds nothing else, so pick those two"
        )
    image, label = sample
    if isinstance(image, bytes):
        decode_image(image, where)  # refuse it now, not in the middle of training
    else:
        image = as_array(image, where)
        if image.ndim not in (2, 3):
            raise DataError(
                f"{where}: expected an image of height x width (x channels), found shape "
                f"{image.shape}; add or remove axes, as in vector.reshape(1, 1, -1)"
            )
        image = image if image.ndim == 3 else image[..., None]
        image = swap_red_and_blue(image, channel_order).transpose(2, 0, 1)
    return array_to_datum(image, label, where=where).SerializeToString()


def write_values(values: Iterable[bytes], path: PathLike, overwrite: bool = False) -> Path:
    """Write a database whose keys are the values' numbers. It appears only once it is whole."""
    lmdb = import_extra("lmdb")
    folder = expand(path)
    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder}: expected a folder, found a file; choose another path")
    if (folder / DATA_FILE).exists() and not overwrite:
        raise DataError(f"{folder}: a database is already there; pass overwrite=True to replace it")
    with partial_file(folder, folder if folder.exists() else folder.parent) as partial:
        try:
            options = {"subdir": False, "lock": False, "sync": False, "mode": 0o666}
            with lmdb.open(
                os.fsencode(partial), map_size=_FIRST_MAP_BYTES, **options
            ) as environment:
                for items in _transactions(values):
                    _commit(lmdb, environment, items)
                environment.sync(True)
        except lmdb.Error as error:
            raise OSError(str(error).removeprefix(f"{partial}: ")) from error
        folder.mkdir(exist_ok=True)
        os.replace(partial, folder / DATA_FILE)
    return folder


def _transactions(values: Iterable[bytes]) -> Iterator[list[tuple[bytes, bytes]]]:
    items, size = [], 0
    for number, value in enumerate(values):
        # LMDB sorts keys as text, so they need a fixed width to keep their order.
        items.append((b"%010d" % number, value))
        size += len(value)
        if size >= _TRANSACTION_BYTES or len(items) >= _TRANSACTION_RECORDS:
            yield items
            items, size = [], 0
    yield items


def _commit(lmdb: Any, environment: Any, items: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(items, append=True)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
