"""Draws a synthetic set of pedestrians in Market-1501's layout, for demos and tests."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike, atomic_write, expand, is_litter, write_json
from gluon_reid.core.public import public

Colour = tuple[int, ...]

_MARKER = "synthetic.json"
_VERSION = 1
_HEIGHT, _WIDTH = 128, 64
# Short palettes give every person look-alikes, so that colour alone does not solve the task.
_TOPS = (
    (200, 45, 45), (230, 135, 40), (225, 205, 70), (60, 150, 75), (60, 175, 190),
    (50, 80, 185), (135, 70, 165), (230, 145, 180), (225, 225, 220), (45, 45, 50),
)  # fmt: skip
_BOTTOMS = (
    (35, 35, 40), (45, 65, 130), (115, 150, 195), (190, 165, 115),
    (210, 210, 205), (75, 105, 60), (145, 50, 50),
)  # fmt: skip
_SKINS = ((240, 200, 170), (205, 155, 115), (150, 100, 70), (95, 62, 45))
_HAIRS = ((25, 22, 20), (90, 55, 30), (205, 170, 95), (170, 170, 170))
_PATTERNS = ("plain", "stripes", "band", "jacket", "logo")


@dataclass(frozen=True)
class _Person:
    top: Colour
    trim: Colour
    bottom: Colour
    shoes: Colour
    skin: Colour
    hair: Colour
    bag: Colour | None
    pattern: str
    long_hair: bool
    long_sleeves: bool
    shorts: bool
    half_width: float


@dataclass(frozen=True)
class _Camera:
    scene: Image.Image
    gain: np.ndarray
    noise: float


@public()
def make_synthetic_market(
    root: PathLike,
    *,
    train_identities: int = 64,
    test_identities: int = 32,
    images_per_identity: int = 12,
    cameras: int = 4,
    seed: int = 0,
) -> Path:
    """Draw cartoon pedestrians under ``root`` in Market-1501's layout, and return that folder.

    Clothing belongs to the identity, light and background to the camera, and pose and occlusion
    to the image. The cameras take turns. Two images of a test identity are queries (one, if it
    has under four) and the rest go to the gallery.

    The same arguments give the same files. ``synthetic.json`` records them, so a second call
    draws only what is missing. A folder that holds anything else is refused.

    Args:
        root: The folder to draw into.
        train_identities: The people in `bounding_box_train`.
        test_identities: Those in `query` and `bounding_box_test`.
        images_per_identity: The images of each.
        cameras: How many cameras see them.
        seed: Chooses everything that is drawn.

    Example::

        root = make_synthetic_market("demo-data", train_identities=8, test_identities=4)
        train = gr.Market1501(root, "train")
    """
    settings = {
        "train_identities": train_identities,
        "test_identities": test_identities,
        "images_per_identity": images_per_identity,
        "cameras": cameras,
        "seed": seed,
    }
    least = {"images_per_identity": 2, "cameras": 1}
    for name, value in settings.items():
        require_int(name, value, minimum=least.get(name, 0))
    folder = expand(root)
    plain = {name: int(value) for name, value in settings.items()}
    _claim(folder, {"synthetic": True, "version": _VERSION, **plain})

    views = [_make_camera(np.random.default_rng([seed, 0, index])) for index in range(cameras)]
    queries = 2 if images_per_identity >= 4 else 1
    for name in ("bounding_box_train", "query", "bounding_box_test"):
        (folder / name).mkdir(exist_ok=True)
    for pid in range(1, train_identities + test_identities + 1):
        person = _make_person(np.random.default_rng([seed, 1, pid]))
        for shot in range(images_per_identity):
            camera = (pid + shot) % cameras
            if pid <= train_identities:
                split = "bounding_box_train"
            else:
                split = "query" if shot < queries else "bounding_box_test"
            path = folder / split / f"{pid:04d}_c{camera + 1}s1_{shot:06d}_00.jpg"
            if not path.exists():
                rng = np.random.default_rng([seed, 2, pid, shot])
                with atomic_write(path) as file:
                    _photograph(person, views[camera], rng).save(file, "JPEG", quality=90)
    return folder


def _claim(folder: Path, settings: dict[str, int]) -> None:
    """Mark ``folder`` as synthetic; drawings must never mix with other images."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if json.loads((folder / _MARKER).read_bytes()) == settings:
            return
    except (FileNotFoundError, ValueError):
        pass
    if any(not is_litter(path.name) for path in folder.iterdir()):
        raise DataError(
            f"{folder}: expected an empty folder or a synthetic set drawn with the same "
            "arguments, found other data; choose a new folder or delete this one"
        )
    write_json(folder / _MARKER, settings)


def _pick(palette: tuple[Colour, ...], rng: np.random.Generator) -> Colour:
    shade = palette[rng.integers(len(palette))] + rng.integers(-12, 13, 3)
    return tuple(shade.clip(0, 255).tolist())


def _muted(rng: np.random.Generator) -> Colour:
    return tuple((rng.integers(65, 190) + rng.integers(-40, 41, 3)).tolist())


def _make_person(rng: np.random.Generator) -> _Person:
    return _Person(
        top=_pick(_TOPS, rng),
        trim=_pick(_TOPS, rng),
        bottom=_pick(_BOTTOMS, rng),
        shoes=_pick(_BOTTOMS, rng),
        skin=_pick(_SKINS, rng),
        hair=_pick(_HAIRS, rng),
        bag=_pick(_TOPS, rng) if rng.random() < 0.4 else None,
        pattern=_PATTERNS[rng.integers(len(_PATTERNS))],
        long_hair=rng.random() < 0.4,
        long_sleeves=rng.random() < 0.5,
        shorts=rng.random() < 0.3,
        half_width=rng.uniform(10, 13.5),
    )


def _make_camera(rng: np.random.Generator) -> _Camera:
    """A street that is wider than one image, and the light that falls on it."""
    scene = Image.new("RGB", (6 * _WIDTH, _HEIGHT + 24), _muted(rng))
    draw = ImageDraw.Draw(scene)
    horizon = int(rng.integers(60, 100))
    for _ in range(12):
        left, top = int(rng.integers(scene.width)), int(rng.integers(horizon - 10))
        draw.rectangle((left, top, left + int(rng.integers(6, 36)), horizon), _muted(rng))
    draw.rectangle((0, horizon, scene.width, scene.height), _muted(rng))
    gain = rng.uniform(0.75, 1.1) * rng.uniform(0.9, 1.1, 3)
    return _Camera(scene, gain, noise=rng.uniform(4, 12))


def _photograph(person: _Person, camera: _Camera, rng: np.random.Generator) -> Image.Image:
    left = int(rng.integers(camera.scene.width - _WIDTH))
    top = int(rng.integers(camera.scene.height - _HEIGHT))
    image = camera.scene.crop((left, top, left + _WIDTH, top + _HEIGHT))
    draw = ImageDraw.Draw(image)
    _draw_person(_Pen(draw, rng), person, rng)
    if rng.random() < 0.2:
        _draw_obstacle(draw, rng)
    light = (camera.gain * rng.uniform(0.9, 1.1)).astype(np.float32)
    grain = (rng.random((_HEIGHT, _WIDTH, 1), np.float32) - 0.5) * (2 * camera.noise)
    return Image.fromarray((np.asarray(image) * light + grain).clip(0, 255).astype(np.uint8))


class _Pen:
    """Draws in body coordinates (x from the spine, y from the crown), placed as a loose crop."""

    def __init__(self, draw: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
        self._draw = draw
        self._scale = rng.uniform(0.85, 1.05)
        # Turning away narrows the body; the sign is the direction of the walk.
        self._across = self._scale * rng.uniform(0.8, 1.1) * (1 if rng.random() < 0.5 else -1)
        self._x = _WIDTH / 2 + rng.uniform(-6, 6)
        self._y = (_HEIGHT - 118 * self._scale) / 2 + rng.uniform(-4, 4)

    def _point(self, x: float, y: float) -> tuple[float, float]:
        return self._x + x * self._across, self._y + y * self._scale

    def box(
        self, x1: float, y1: float, x2: float, y2: float, colour: Colour, oval: bool = False
    ) -> None:
        (left, top), (right, bottom) = self._point(x1, y1), self._point(x2, y2)
        shape = self._draw.ellipse if oval else self._draw.rectangle
        shape((min(left, right), top, max(left, right), bottom), colour)

    def limb(
        self, x1: float, y1: float, x2: float, y2: float, colour: Colour, width: float
    ) -> None:
        ends = [self._point(x1, y1), self._point(x2, y2)]
        self._draw.line(ends, colour, round(width * self._scale))


def _draw_person(pen: _Pen, person: _Person, rng: np.random.Generator) -> None:
    half, stride, from_behind = person.half_width, rng.uniform(-2, 9), rng.random() < 0.4
    for side in (-1, 1):
        hip = side * half / 2
        knee, foot = hip + side * stride * 0.6, hip + side * stride
        pen.limb(knee, 86, foot, 113, person.skin if person.shorts else person.bottom, half - 3)
        pen.limb(hip, 60, knee, 89, person.bottom, half)
        pen.box(foot - 4, 111, foot + 7, 118, person.shoes, oval=True)
        elbow, hand = side * (half + 3 + stride / 3), side * (half + rng.uniform(0, 8))
        pen.limb(elbow, 40, hand, 62, person.top if person.long_sleeves else person.skin, 5)
        pen.limb(side * half, 21, elbow, 42, person.top, 7)
    pen.box(-half, 20, half, 62, person.top)
    if person.pattern == "stripes":
        for y in range(24, 60, 10):
            pen.box(-half, y, half, y + 3, person.trim)
    elif person.pattern == "band":
        pen.box(-half, 33, half, 44, person.trim)
    elif person.pattern == "jacket" and not from_behind:
        pen.box(-3, 20, 3, 62, person.trim)
    elif person.pattern == "logo" and not from_behind:
        pen.box(-6, 29, 6, 43, person.trim, oval=True)
    pen.box(-8, 0, 8, 28 if person.long_hair else 16, person.hair, oval=True)
    if not from_behind:
        pen.box(-5, 5, 7, 20, person.skin, oval=True)
    if person.bag is not None:
        pen.limb(-half + 2, 20, half + 2, 54, person.bag, 2)
        pen.box(half - 3, 52, half + 9, 68, person.bag)


def _draw_obstacle(draw: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    """A post in front of the person, or a low wall that hides the legs."""
    if rng.random() < 0.5:
        left = int(rng.integers(8, _WIDTH - 16))
        draw.rectangle((left, 0, left + int(rng.integers(5, 12)), _HEIGHT), _muted(rng))
    else:
        draw.rectangle((0, int(rng.integers(82, 108)), _WIDTH, _HEIGHT), _muted(rng))
