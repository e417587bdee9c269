import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from gluon_reid import DataError, ImageFolder
from gluon_reid.images import decode_image, image_size, read_image
from tests.images.helpers import encode, odd_files, picture

FILES = odd_files()


def by_pillow(file):
    return np.array(ImageOps.exif_transpose(Image.open(file)).convert("RGBA"))[..., :3]


@pytest.mark.parametrize("name", FILES)
def test_every_kind_reads_as_upright_rgb(tmp_path, name):
    path = tmp_path / "named.jpg"
    path.write_bytes(FILES[name])
    image, expected = read_image(path), by_pillow(io.BytesIO(FILES[name]))
    assert (image.dtype, image.shape) == (np.uint8, expected.shape)
    assert image.flags.writeable and image.flags.c_contiguous
    assert np.abs(image.astype(int) - expected).max() <= 1
    assert image_size(path) == image.shape[:2]


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    data = encode(np.array([[0, 257 * 100, 65535]], np.uint16), kind)
    assert decode_image(data).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


@pytest.mark.parametrize("name", ["plain", "progressive", "cmyk", "stray bytes", "alpha", "exif 6"])
@pytest.mark.parametrize("lenient", [False, True])
def test_a_truncated_file_is_an_error_whatever_pillow_was_told(monkeypatch, name, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    with pytest.raises(DataError, match=r"cut\.jpg: .*truncated"):
        decode_image(FILES[name][:-50], "cut.jpg")
    assert ImageFile.LOAD_TRUNCATED_IMAGES is lenient


@pytest.mark.parametrize("stray", [b"", b"\0\0"])
def test_a_scan_that_ends_early_gives_no_grey_pixels(stray):
    data = encode(picture(200, 200))
    data = data[:20] + stray + data[20:]
    with pytest.raises(DataError, match="truncated"):
        decode_image(data[: len(data) // 2] + b"\xff\xd9")


def test_empty_missing_and_foreign_files_are_named(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n")
    for name, cause in [("empty", "is empty"), ("gone", "cannot read"), ("page", "none of JPEG")]:
        with pytest.raises(DataError, match=rf"{name}\.jpg: .*{cause}"):
            read_image(tmp_path / f"{name}.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_header_that_declares_too_many_pixels_is_refused(side):
    jpeg, png = bytearray(FILES["plain"]), bytearray(FILES["alpha"])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for data in (jpeg, png):
        with pytest.raises(DataError, match="over the limit"):
            decode_image(data)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(sorted(FILES)), st.integers(0, 10_000), st.binary(min_size=1, max_size=4))
def test_damage_gives_an_image_or_a_data_error(name, at, junk):
    data = bytearray(FILES[name])
    at %= len(data)
    data[at : at + len(junk)] = junk
    try:
        image = decode_image(data, "x.jpg")
    except DataError as error:
        assert "x.jpg" in str(error)
    else:
        assert (image.dtype, image.shape[2]) == (np.uint8, 3)


@pytest.mark.realdata
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_sample_images(samples):
    paths = [path for path in (samples / "images").rglob("*") if path.suffix in (".png", ".jpg")]
    assert len(paths) > 50
    for path in paths:
        image = read_image(path)
        assert (image.dtype, image.shape) == (np.uint8, (*image_size(path), 3))
        if path.name == "tm3n3p02.png":  # all blue, with four squares that differ only in alpha
            assert sorted(set(image[..., 0].flat)) == [0, 85, 170, 255]
        elif not Image.open(path).mode.startswith("I"):
            assert np.abs(image.astype(int) - by_pillow(path)).max() <= 1, path


def test_a_tiff_whose_strips_end_early_is_an_error():
    data = bytearray(encode(picture(40, 30), "TIFF"))
    data[data.index(struct.pack("<HHII", 257, 4, 1, 40)) + 8] = 60  # the height
    with pytest.raises(DataError, match="strips"):
        decode_image(data)


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_photos_from_phones_are_upright(tmp_path, suffix):
    """Both hold red at the left and blue at the right, and say to turn that clockwise."""
    path = tmp_path / f"a.{suffix.upper()}"
    if suffix == "heic":  # written by pillow-heif from the same pixels
        path.write_bytes((Path(__file__).parents[1] / "formats/common/turned.heic").read_bytes())
    else:
        pixels, exif = np.zeros((64, 128, 3), np.uint8), Image.Exif()
        pixels[:, :64, 0] = pixels[:, 64:, 2] = 255
        exif[0x0112] = 6
        Image.fromarray(pixels).save(path, exif=exif, speed=10)
    (image,) = ImageFolder(tmp_path)
    assert image.shape[:2] == image_size(path) == (128, 64)
    np.testing.assert_allclose(image[[10, -10], 30], [[255, 0, 0], [0, 0, 255]], atol=8)
    for kept in (30, -20):
        with pytest.raises(DataError, match="truncated or damaged"):
            decode_image(path.read_bytes()[:kept])
