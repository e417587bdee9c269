"""Writes samples as a Caffe LMDB."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.formats.caffe.datum import array_to_datum, check_channel_order, swap_red_and_blue
from gluon_reid.formats.caffe.lmdb_files import write_values
from gluon_reid.images import decode_image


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
