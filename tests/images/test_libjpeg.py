"""Holds the decoder that kernels call to `decode_image`: the same pixels, or a refusal."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gluon_reid.images import decode_image, libjpeg
from tests.images.helpers import encode, picture

OPTIONS = st.fixed_dictionaries(
    {
        "quality": st.integers(5, 100),
        "subsampling": st.integers(0, 2),
        "progressive": st.booleans(),
        "optimize": st.booleans(),
        "restart_marker_blocks": st.integers(0, 2),
    }
)


def decode(data, height=24, width=16, decoder=None):
    size = height * width * 3
    pixels = np.full(size + 64, 171, np.uint8)
    decoder = libjpeg.new_decoder() if decoder is None else decoder
    decoded = libjpeg.decode(decoder, np.frombuffer(data, np.uint8), pixels, height, width)
    assert (pixels[size:] == 171).all()
    return pixels[:size].reshape(height, width, 3) if decoded else None


@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from(["RGB", "L"]), OPTIONS)
def test_sound_files_give_the_same_pixels(height, width, mode, options):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    data = encode(Image.fromarray(noise).convert(mode), **options)
    assert np.array_equal(decode(data, height, width), decode_image(data))


@settings(max_examples=300)
@given(OPTIONS, st.integers(0, 2**32))
def test_a_damaged_file_is_refused_in_silence_or_read_alike(capfd, options, seed):
    data, rng = bytearray(encode(picture(), **options)), np.random.default_rng(seed)
    data[rng.integers(len(data))] = rng.integers(256)
    pixels = decode(bytes(data))
    assert pixels is None or np.array_equal(pixels, decode_image(data))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("progressive", [False, True])
def test_every_truncation_is_refused(progressive):
    data = encode(picture(), progressive=progressive)
    assert all(decode(data[:length]) is None for length in range(len(data)))


def test_another_size_than_expected_is_refused():
    data = encode(picture(24, 16))
    assert decode(data, 16, 24) is None and decode(data, 23, 16) is None


def test_a_file_does_not_borrow_the_tables_of_the_one_before():
    whole, without_tables = encode(picture()), encode(picture(), streamtype=2)
    decoder = libjpeg.new_decoder()
    refused = [decode(data, decoder=decoder) is None for data in (whole, without_tables, whole)]
    assert refused == [False, True, False]


def test_a_failure_in_one_thread_leaves_the_others_alone():
    sound = encode(picture(200, 200))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda data: decode(data, 200, 200), [sound, sound[:-99]] * 100))
    assert (np.array(results[::2]) == decode_image(sound)).all()
    assert results[1::2] == [None] * 100
