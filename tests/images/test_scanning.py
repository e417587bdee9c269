"""Holds the compiled reader of headers to Pillow's: the same answer, or none."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gluon_reid.images import decode_image, scanning
from gluon_reid.images.decoding import decode_reduced, upright
from tests.images.helpers import encode, picture


def header_of(data):
    return scanning.headers(np.frombuffer(data, np.uint8), np.array([[0, len(data)]]))[0]


def photo(orientation, endian):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "a maker", 0x0110: "a model", 0x0112: orientation, 0x011A: 72.0})
    return encode(picture(24, 16), exif=exif)


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", range(10))
def test_the_size_is_upright(orientation, endian):
    size = [16, 24] if 5 <= orientation <= 8 else [24, 16]
    turn = orientation if 1 <= orientation <= 8 else 1
    assert header_of(photo(orientation, endian))[scanning.HEIGHT :].tolist() == [*size, turn, 0, 3]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(st.sampled_from("<>"), st.integers(0, 2**32))
def test_damaged_exif_is_read_as_pillow_reads_it_or_not_at_all(endian, seed):
    data, rng = bytearray(photo(6, endian)), np.random.default_rng(seed)
    data[data.index(b"Exif") + rng.integers(70)] = rng.choice([rng.integers(20), rng.integers(256)])
    data = bytes(data)
    if orientation := header_of(data)[scanning.ORIENTATION]:
        assert np.array_equal(upright(decode_reduced(data, "", 1), orientation), decode_image(data))


def test_a_header_that_is_cut_short_is_not_understood():
    data = photo(6, "<")
    assert not any(header_of(data[:n])[scanning.HEIGHT] for n in range(data.index(b"\xff\xda")))
