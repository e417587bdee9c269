"""Holds our Huffman decoder to libjpeg's own: the same pixels, and the same refusals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gluon_reid.images import bulk, decode_image, huffman, libjpeg
from tests.images.helpers import (
    JPEG_OPTIONS,
    InMemory,
    by_libjpeg,
    encode,
    noise,
    patches_of,
    picture,
)

pytestmark = pytest.mark.posix


def by_ours(data, height, width, window=None):
    """The pixels, and whether our decoder saw the scan through."""
    decoder = libjpeg.new_decoder()
    decoder["bytes_decoded"] = libjpeg._PATIENCE
    libjpeg.speed_up(decoder)
    if decoder["version"][0] != huffman.INTERFACE[0]:
        pytest.skip("Pillow was built with another interface of libjpeg")
    pixels = by_libjpeg(data, height, width, decoder, window)
    (state,) = np.ndarray(1, huffman.STATE, decoder, huffman.STRUCT_AT)
    all_units = state["units_done"] == state["units_across"] * state["units_down"]
    return pixels, all_units and 0 <= 8 * state["filled"] - state["position"] < 8


@settings(max_examples=200)
@given(
    st.tuples(st.integers(1, 200), st.integers(1, 200)),
    st.sampled_from([noise, picture, lambda *size: (noise(*size) > 127) * np.uint8(255)]),
    st.sampled_from(["RGB", "L"]),
    JPEG_OPTIONS,
    st.floats(0, 0.99),
)
def test_sound_files_give_the_same_pixels(size, content, mode, options, skipped):
    (height, width), options = size, {**options, "progressive": False}
    top, left = int(skipped * height), int(skipped * width)
    image = Image.fromarray(content(*size)).convert(mode)
    # Pillow's buffer is too small to optimise the tables for noise.
    data = encode(image, **{**options, "optimize": content is picture})
    pixels, finished = by_ours(data, height, width, (top, left, height, width))
    assert finished and np.array_equal(pixels, decode_image(data)[top:, left:])


def test_a_scan_many_times_as_long_as_the_buffer():
    data = encode(noise(300, 300), quality=100, subsampling=0)
    pixels, finished = by_ours(data, 300, 300)
    assert finished and np.array_equal(pixels, decode_image(data))


def test_tables_are_kept_only_for_files_that_share_them():
    decoder = libjpeg.new_decoder()
    decoder["bytes_decoded"] = libjpeg._PATIENCE
    libjpeg.speed_up(decoder)
    if decoder["version"][0] != huffman.INTERFACE[0]:
        pytest.skip("Pillow was built with another interface of libjpeg")
    (state,) = np.ndarray(1, huffman.STATE, decoder, huffman.STRUCT_AT)
    for seed, optimize in enumerate([False, False, True, True, False]):
        data = encode(picture(64, 64, seed), optimize=optimize)
        assert np.array_equal(by_libjpeg(data, 64, 64, decoder), decode_image(data))
        # With stale tables it would have given up, and left the file to the library.
        assert state["units_done"] == 16 and 0 <= 8 * state["filled"] - state["position"] < 8


def test_a_new_decoder_holds_no_tables_of_one_that_had_its_memory():
    for _ in range(3):
        np.full(libjpeg.new_decoder().nbytes, 171, np.uint8)
        octets = libjpeg.new_decoder().view(np.uint8)
        assert not octets[huffman.STRUCT_AT + huffman._TABLES_AT :].any()


def test_it_takes_over_after_a_while_and_changes_no_pixel(monkeypatch):
    data = encode(noise(90, 70), orientation=6)
    monkeypatch.setattr(libjpeg, "_PATIENCE", 2 * len(data))
    monkeypatch.setattr(bulk, "_spare_scratch", [])
    patches, addresses = [], []
    for _ in range(3):
        patches += patches_of(InMemory([data]), [(20, 30, 60, 80, 10, 10)])
        addresses.append(bulk._spare_scratch[0].decoder["decode_unit"][0])
    assert addresses == [0, 0, libjpeg.working_decode_unit()]
    assert np.array_equal(patches[0][0], patches[2][0])


def test_what_it_does_not_take_is_left_to_the_library():
    plain = encode(noise(40, 40), restart_marker_blocks=1)
    filled = plain.replace(b"\xff\xd1", b"\xff\xff\xd1")  # the standard allows such fill bytes
    for data in filled, encode(noise(40, 40), progressive=True):
        pixels, finished = by_ours(data, 40, 40)
        assert not finished and np.array_equal(pixels, decode_image(data))


@settings(max_examples=500)
@given(JPEG_OPTIONS, st.integers(0, 2**32))
def test_damage_is_judged_as_the_library_judges_it(options, seed):
    data, rng = bytearray(encode(noise(40, 40), **options)), np.random.default_rng(seed)
    at = rng.integers(len(data))
    data[at : at + rng.choice([1, 1, 2, 50, 9999])] = rng.bytes(rng.choice([0, 1, 1, 2]))
    pixels, _ = by_ours(bytes(data), 40, 40)
    expected = by_libjpeg(bytes(data), 40, 40)
    assert np.array_equal(pixels, expected)
