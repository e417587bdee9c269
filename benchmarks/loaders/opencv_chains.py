"""Loops around OpenCV, written for speed: its linear resize does not antialias."""

import random
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from PIL import Image

from benchmarks.loaders import inputs as job
from benchmarks.loaders import loops
from benchmarks.loaders.contestant import Configurations

cv2.setNumThreads(0)

# Images stay in OpenCV's order, BGR, until they are split into planes.
_LUMA = np.array([0.114, 0.587, 0.299])
_TABLES = [np.float32(np.arange(256) * loops.GAIN[c] + loops.BIAS[c]) for c in range(3)]
_READS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
RGB, BGR = np.s_[:], np.s_[::-1]
_SIZE = job.WIDTH, job.HEIGHT


def _by_table(order: slice, image: np.ndarray, planes: np.ndarray) -> None:
    for plane, table, out in zip(cv2.split(image)[order], _TABLES, planes, strict=True):
        cv2.LUT(plane, table, out)


def _by_arithmetic(order: slice, image: np.ndarray, planes: np.ndarray) -> None:
    for c, plane in enumerate(cv2.split(image)[order]):
        cv2.addWeighted(plane, loops.GAIN[c], plane, 0, loops.BIAS[c], planes[c], cv2.CV_32F)


def _configurations(
    paths: list[str],
    batch_size: int,
    load: Callable[[str], np.ndarray],
    label: str = "",
    order: slice = BGR,
) -> Configurations:
    for ending, normalize in ("LUT", _by_table), ("addWeighted", _by_arithmetic):
        yield (
            label + ending,
            partial(loops.epoch, paths, batch_size, load, partial(normalize, order)),
        )


def _reduction(shrinking: float) -> int:
    return max(factor for factor in _READS if factor <= max(shrinking, 1))


def _flipped(image: np.ndarray) -> np.ndarray:
    return cv2.flip(image, 1) if random.getrandbits(1) else image


def _jittered(image: np.ndarray) -> np.ndarray:
    """Brightness, contrast and saturation as one matrix."""
    brightness, contrast, saturation = np.random.uniform(1 - job.JITTER, 1 + job.JITTER, 3)
    matrix = np.empty((3, 4))
    matrix[:, :3] = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    matrix[:, 3] = brightness * (1 - contrast) * (_LUMA @ cv2.mean(image)[:3])
    return cv2.transform(image, matrix)


def _erased(image: np.ndarray, order: slice = BGR) -> np.ndarray:
    if random.getrandbits(1):
        top, left, bottom, right = loops.random_box(*image.shape[:2], (0.02, 0.4), 1 / 0.3)
        cv2.rectangle(image, (left, top), (right - 1, bottom - 1), job.MEAN_255[order], cv2.FILLED)
    return image


def preset_with(
    inputs: job.Inputs, label: str, read: Callable[[str], np.ndarray], order: slice
) -> Configurations:
    """The re-ID preset on any decoder, whose channels are in `order`."""

    def load(path: str) -> np.ndarray:
        image = cv2.resize(_flipped(read(path)), _SIZE)
        image = cv2.copyMakeBorder(image, *[job.PADDING] * 4, cv2.BORDER_CONSTANT)
        top, left = (random.randint(0, 2 * job.PADDING) for _ in range(2))
        return _erased(image[top : top + job.HEIGHT, left : left + job.WIDTH], order)

    return _configurations(inputs.reid_files()[0], job.REID_BATCH, load, f"{label}, ", order)


def preset(inputs: job.Inputs) -> Configurations:
    def decode(path: str) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(loops.read_bytes(path), np.uint8), cv2.IMREAD_COLOR)

    yield from preset_with(inputs, "imread", cv2.imread, BGR)
    yield from preset_with(inputs, "imdecode", decode, BGR)


def rotation(inputs: job.Inputs) -> Configurations:
    def load(path: str) -> np.ndarray:
        image = _jittered(_flipped(cv2.imread(path)))  # while it is small
        centre, angle = (job.WIDTH / 2, job.HEIGHT / 2), random.uniform(-job.DEGREES, job.DEGREES)
        scale = job.WIDTH / image.shape[1], job.HEIGHT / image.shape[0], 1
        matrix = cv2.getRotationMatrix2D(centre, angle, 1) * scale
        return _erased(cv2.warpAffine(image, matrix, _SIZE))

    return _configurations(inputs.reid_files()[0], job.REID_BATCH, load, "one warp, ")


def crop(inputs: job.Inputs) -> Configurations:
    sizes = {}  # OpenCV cannot read a header alone, so it is told the sizes
    for path in inputs.coco_files():
        with Image.open(path) as image:
            sizes[path] = image.height, image.width

    def load(path: str) -> np.ndarray:
        box = top, left, bottom, right = loops.random_box(*sizes[path], (0.08, 1), 4 / 3)
        reduction = _reduction(min(bottom - top, right - left) / job.CROP_SIDE)
        top, left, bottom, right = (edge // reduction for edge in box)
        image = cv2.imread(path, _READS[reduction])[top:bottom, left:right]
        return _flipped(cv2.resize(image, (job.CROP_SIDE,) * 2))

    return _configurations(list(sizes), job.CROP_BATCH, load, "reduced reads, ")


def photos(inputs: job.Inputs) -> Configurations:
    def load(path: str) -> np.ndarray:
        return cv2.resize(cv2.imread(path, _READS[8]), _SIZE)

    return _configurations(inputs.photo_files(), job.PHOTO_BATCH, load, "reduced reads, ")


def short_side(inputs: job.Inputs) -> Configurations:
    def load(path: str) -> np.ndarray:
        image = _flipped(cv2.imread(path))
        scale = job.SHORT_SIDE / min(image.shape[:2])
        return cv2.resize(image, None, fx=scale, fy=scale)

    return _configurations(inputs.coco_files(), job.SHORT_BATCH, load)


def letterbox_with_jitter(inputs: job.Inputs) -> Configurations:
    def load(path: str) -> np.ndarray:
        image = _jittered(_flipped(cv2.imread(path)))
        if (scale := job.YOLO_SIDE / max(image.shape[:2])) != 1:
            image = cv2.resize(image, None, fx=scale, fy=scale)
        rows, columns = (job.YOLO_SIDE - side for side in image.shape[:2])
        margins = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
        return cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3)

    return _configurations(inputs.coco_files(), job.DETECTION_BATCH, load)
