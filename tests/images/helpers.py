import io
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from hypothesis import strategies as st
from PIL import Image

from gluon_reid.core.columns import Strings
from gluon_reid.images import ImageStore, bulk, decode_image, libjpeg


def picture(height=24, width=16, seed=0):
    """Smooth, so that JPEG keeps it, and with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 3, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.BILINEAR))


def encode(image, kind="JPEG", orientation=None, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def odd_files():
    """One file of each kind that is not an ordinary JPEG, and some that are."""
    image = Image.fromarray(picture())
    plain = encode(image)
    scan = plain.index(b"\xff\xda")
    return {
        "plain": plain,
        "grey": encode(image.convert("L")),
        "cmyk": encode(image.convert("CMYK")),
        "progressive": encode(image, progressive=True),
        "stray bytes": plain[:scan] + b"\0\0" + plain[scan:],
        "trailer": plain + b"a phone's own data",
        "palette": encode(image.convert("P"), "PNG", transparency=bytes([0, 128])),
        "alpha": encode(image.convert("RGBA"), "PNG"),
        "webp": encode(image, "WEBP"),
        **{f"exif {turn}": encode(image, orientation=turn) for turn in range(1, 9)},
        "exif png": encode(image, "PNG", orientation=6),
        "exif tiff": encode(image, "TIFF", orientation=6),
    }


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


class InMemory(ImageStore):
    """Encoded files, as a pack holds them."""

    def __init__(self, files):
        self.files = [bytes(data) for data in files]
        self.paths = Strings([f"{number}.jpg" for number in range(len(files))])

    def read(self, index):
        return decode_image(self.files[index], self.paths[index])

    def encoded(self, index):
        return self.files[index]


def patches_of(store, needs=None, indices=None):
    """Each image's patch as (pixels, top, left, reduction)."""
    indices = np.arange(len(store)) if indices is None else np.array(indices)
    return [
        (run.image(number).copy(), *run.spans[number, bulk.TOP :].tolist())
        for chunk in bulk.chunks(store, indices)
        for run in chunk.patches(None if needs is None else np.array(needs)[chunk.rows])
        for number in range(len(run.spans))
    ]


def by_libjpeg(data, height=24, width=16, decoder=None, window=None):
    """In no more room than the decoder asks for."""
    arguments = (
        libjpeg.new_decoder() if decoder is None else decoder,
        np.frombuffer(data, np.uint8),
        np.array([[0, len(data), height, width, 1, 0, 3]]),
        np.array([[*(window or (0, 0, height, width)), 0, 0, 1]]),
        spans := np.zeros((1, 7), np.int64),
    )
    size = -libjpeg.decode_run(*arguments, np.empty(0, np.uint8), 1)
    pixels = np.full(size + 64, 171, np.uint8)
    count = libjpeg.decode_run(*arguments, pixels[:size], 1)
    assert (pixels[size:] == 171).all()
    return bulk.Patches(slice(0, 1), pixels, spans).image(0) if count else None


@contextmanager
def portable():
    """As on Windows, where Pillow's libjpeg cannot be called."""
    with (
        patch.object(libjpeg, "_working_decoder", lambda: None),
        patch.object(bulk, "_spare_scratch", []),
    ):
        yield


JPEG_OPTIONS = st.fixed_dictionaries(
    {
        "quality": st.integers(5, 100),
        "subsampling": st.integers(0, 2),
        "progressive": st.booleans(),
        "optimize": st.booleans(),
        "restart_marker_blocks": st.integers(0, 2),
    }
)
