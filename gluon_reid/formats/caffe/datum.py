"""Caffe's Datum message, to and from arrays."""

from functools import cache
from typing import Any

import numpy as np

from gluon_reid.core.dtypes import Field, as_array, convert
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.core.public import public
from gluon_reid.images import decode_image

# Name and protobuf type of each field, in the order of their numbers.
_FIELDS = {
    "channels": "INT32",
    "height": "INT32",
    "width": "INT32",
    "data": "BYTES",
    "label": "INT32",
    "float_data": "FLOAT",
    "encoded": "BOOL",
}
_LABEL = Field("int32")


@cache
def datum_class() -> Any:
    """The message class, built in a pool of its own so that it cannot clash with Caffe's."""
    descriptors, pools, factory = (
        import_extra(f"google.protobuf.{name}")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptors.FileDescriptorProto(name="datum.proto", package="caffe", syntax="proto2")
    message = file.message_type.add(name="Datum")
    for number, (name, kind) in enumerate(_FIELDS.items(), 1):
        label = "LABEL_REPEATED" if name == "float_data" else "LABEL_OPTIONAL"
        message.field.add(name=name, number=number, type=f"TYPE_{kind}", label=label)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("caffe.Datum"))


@public("gluon_reid.caffe")
def parse_datum(data: bytes | bytearray | memoryview, where: str) -> Any:
    """The Datum that `data` serialises.

    Args:
        data: A value from a database.
        where: Starts any error message.

    >>> data = gr.caffe.array_to_datum(np.ones((1, 1, 2)), label=7).SerializeToString()
    >>> gr.caffe.parse_datum(data, "record 0").label
    7
    """
    messages = import_extra("google.protobuf.message")
    try:
        return datum_class().FromString(bytes(data))
    except messages.DecodeError as error:
        raise DataError(
            f"{where}: expected a Caffe Datum, found {bytes(data[:12])!r}...; check that Caffe's "
            "convert_imageset or array_to_datum wrote it, and that it is not damaged"
        ) from error


@public("gluon_reid.caffe")
def array_to_datum(array: Any, label: Any = None, *, where: str = "array_to_datum") -> Any:
    """A Datum that holds a channels x height x width array of any numeric dtype.

    uint8 is stored as bytes. Every other dtype is stored as float32, the only other that the
    format has: floats are rounded, and an integer that float32 cannot hold is a `DataError`.

    Args:
        array: The values, or the `bytes` of an image file, which are stored as they are.
        label: A whole number, or None.
        where: Starts any error message.

    >>> gr.caffe.array_to_datum(np.zeros((3, 4, 5), np.uint8), label=7).width
    5
    """
    if isinstance(array, bytes):
        datum = datum_class()(data=array, encoded=True)
    else:
        values = as_array(array, where)
        if values.ndim != 3:
            raise DataError(
                f"{where}: expected an array of channels x height x width, found shape "
                f"{values.shape}; add or remove axes, as in vector.reshape(-1, 1, 1)"
            )
        channels, height, width = values.shape
        datum = datum_class()(channels=channels, height=height, width=width)
        if values.dtype == np.uint8:
            datum.data = values.tobytes()
        else:
            floats = convert(values, np.float32, f"{where} (a Datum holds uint8 or float32)")
            datum.float_data.extend(floats.ravel().tolist())
    if label is not None:
        datum.label = int(_LABEL.check(label, f"{where}: the label"))
    return datum


@public("gluon_reid.caffe")
def datum_to_array(datum: Any, *, where: str = "datum_to_array") -> np.ndarray:
    """The channels x height x width array of a Datum (ours, Caffe's own, or serialised).

    Raw bytes give uint8 and floats give float32, with the channels as stored. An encoded image is
    decoded to RGB.

    Args:
        datum: The Datum, or its bytes.
        where: Starts any error message.

    >>> gr.caffe.datum_to_array(gr.caffe.array_to_datum(np.ones((1, 1, 2)))).tolist()
    [[[1.0, 1.0]]]
    """
    if isinstance(datum, bytes | bytearray | memoryview):
        datum = parse_datum(datum, where)
    data = datum.data
    if getattr(datum, "encoded", False):  # early versions of Caffe lack the field
        return decode_image(data, where).transpose(2, 0, 1)
    shape = channels, height, width = datum.channels, datum.height, datum.width
    if data:
        values, unit = np.frombuffer(data, np.uint8).copy(), "bytes"
    else:
        values, unit = np.array(datum.float_data, np.float32), "floats"
    if min(shape) < 0 or len(values) != channels * height * width:
        raise DataError(
            f"{where}: the Datum declares {channels} x {height} x {width} = "
            f"{channels * height * width} values, but holds {len(values)} {unit}; write it again "
            "with array_to_datum, or set its `encoded` flag if it holds a JPEG or PNG"
        )
    return values.reshape(shape)


def swap_red_and_blue(image: np.ndarray, channel_order: str) -> np.ndarray:
    """A height x width x channels image from RGB to `channel_order`, or back."""
    return image[..., ::-1] if channel_order == "bgr" and image.shape[-1] == 3 else image


def check_channel_order(channel_order: str) -> None:
    """Refuse an order of channels that is not known."""
    if channel_order not in ("bgr", "rgb"):
        raise DataError(f"channel_order must be 'bgr' (Caffe's) or 'rgb', not {channel_order!r}")
