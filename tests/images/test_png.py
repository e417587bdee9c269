import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gluon_reid import DataError
from gluon_reid.images import bulk, decode_image
from tests.images.helpers import InMemory, encode, noise, patches_of

# The bits of a value and the colour type, with the bytes in a row of 8 pixels.
KINDS = [(1, 0, 1), (4, 3, 4), (8, 0, 8), (16, 0, 16), (8, 2, 24), (8, 4, 16), (16, 6, 64)]


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(rows, bits=8, colours=0, interlaced=False, filters=(0,) * 16):
    """8 x 8 pixels, whatever `rows` holds, in two chunks of data."""
    header = chunk(b"IHDR", struct.pack(">IIBB2xB", 8, 8, bits, colours, interlaced))
    palette = chunk(b"PLTE", bytes(range(48))) if colours == 3 else b""
    data = zlib.compress(b"".join(bytes([filters[y]]) + row for y, row in enumerate(rows)), 0)
    parts = chunk(b"IDAT", data[:9]), chunk(b"IDAT", data[9:]), chunk(b"IEND", b"")
    return b"".join([b"\x89PNG\r\n\x1a\n", header, palette, *parts])


@pytest.mark.parametrize(("bits", "colours", "length"), KINDS)
def test_missing_rows_are_an_error_and_black_ones_are_not(bits, colours, length):
    rows = [b"\xff" * length] * 7
    assert decode_image(png([*rows, bytes(length)], bits, colours)).shape == (8, 8, 3)
    for count in 1, 7:
        with pytest.raises(DataError, match=r"a\.png: .*truncated"):
            decode_image(png(rows[:count], bits, colours), "a.png")


def test_every_pass_of_an_interlaced_image_is_needed():
    rows = [b"\xff" * length for length in [1, 1, 2, 2, 2, 4, 4, 4, 4, 4, 4, 8, 8, 8, 8]]
    assert (decode_image(png(rows, interlaced=True)) == 255).all()
    for count in range(1, len(rows)):
        with pytest.raises(DataError, match="truncated"):
            decode_image(png(rows[:count], interlaced=True))


def test_changed_data_is_an_error():
    data = png([b"\xff" * 8] * 9)  # with a row to spare, zlib's own checksum is never reached
    assert np.all(decode_image(data) == 255)
    with pytest.raises(DataError, match="damaged"):
        decode_image(data.replace(b"\xff" * 8, bytes(8), 1))


def in_a_batch(files):
    return [patch[0] for patch in patches_of(InMemory(files))]


@settings(max_examples=150)
@given(st.sampled_from([(0, 1), (2, 3), (6, 4)]), st.sampled_from([2, 4, 256]), st.integers(0, 999))
def test_a_batch_undoes_every_filter_as_pillow_does(kind, levels, seed):
    (colours, channels), rng = kind, np.random.default_rng(seed)
    rows = rng.integers(0, levels, (8, 8, channels), np.uint8)  # few levels make Paeth's ties
    rows[..., 3:] = 0
    data = png([row.tobytes() for row in rows], 8, colours, filters=rng.integers(0, 5, 8))
    assert all(np.array_equal(image, decode_image(data)) for image in in_a_batch([data] * 2))


def test_a_batch_may_mix_kinds_of_png_with_other_files():
    pixels = Image.fromarray(noise(9, 5))
    files = [
        encode(pixels.convert(mode), "PNG")
        for mode in ["L", "L", "RGB", "P", "RGBA", "1", "L", "LA"]
    ]
    files[3:3] = [encode(pixels), encode(pixels, "WEBP"), encode(pixels, "PNG", orientation=6)]
    files.append(encode(noise(9, 8).reshape(9, 6, 4), "PNG"))
    for found, data in zip(in_a_batch(files), files, strict=True):
        assert np.array_equal(found, decode_image(data))


def test_a_batch_refuses_what_a_single_read_refuses():
    whole = png([b"\xff" * 8] * 8)
    unknown_filter = png([b"\xff" * 8] * 8, filters=[5] * 8)
    changed = whole.replace(b"\xff" * 8, bytes(8), 1)
    for data in whole[:-40], png([b"\xff" * 8] * 7), changed, unknown_filter:
        with pytest.raises(DataError, match=r"1\.jpg: .*damaged"):
            in_a_batch([whole, data])


@pytest.mark.posix
@pytest.mark.parametrize(("kind", "orientation"), [("PNG", None), ("JPEG", 1), ("JPEG", 7)])
def test_grey_files_keep_one_channel_where_that_is_asked_for(kind, orientation):
    image = Image.fromarray(noise(40, 30)).convert("L")
    data = encode(image, kind, **({"orientation": orientation} if orientation else {}))
    (chunk,) = bulk.chunks(InMemory([data] * 2), np.arange(2))
    ((run, channels),) = chunk.stored_patches(np.array([[3, 5, 20, 25, 0, 0]] * 2))
    assert channels == 1
    for start, stride, height, width, *_ in run.spans.tolist():
        found = np.ndarray((height, width), np.uint8, run.pixels, start, (stride, 1))
        assert np.array_equal(found, decode_image(data)[3:20, 5:25, 0])


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"icc_profile": b"any"}])
def test_a_webp_has_pillows_pixels_or_is_refused(options):
    data = encode(noise(33, 21), "WEBP", **options)
    assert np.array_equal(decode_image(data), Image.open(io.BytesIO(data)).convert("RGB"))
    with pytest.raises(DataError, match="damaged"):
        decode_image(data[:-30])
