"""Compiles the kernels that a dataset needs before any worker starts, by using each on tiny images.

Otherwise each worker process would compile for itself, and a rare step would stall a later batch.
No code of the user's runs here.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from numba.core import event
from PIL import Image

from gluon_reid import transforms as steps
from gluon_reid.backend import backend_named, release_idle_buffers
from gluon_reid.backend.arrays import copy_through
from gluon_reid.backend.buffers import MIN_POOLED_BYTES
from gluon_reid.core.columns import Strings
from gluon_reid.core.samples import DetectionSample
from gluon_reid.core.seeding import seeded_keys
from gluon_reid.core.threads import available_cores
from gluon_reid.datasets.base import Dataset
from gluon_reid.datasets.image import ImageList
from gluon_reid.datasets.outlines import Outline, draw_masks, encode_outlines
from gluon_reid.images import bulk, libjpeg
from gluon_reid.images.sources import store_of
from gluon_reid.transforms.compose import all_steps
from gluon_reid.transforms.engine.stages import PYTHON

_POLICIES = steps.RandAugment, steps.AutoAugment, steps.TrivialAugmentWide
_COLOURS = steps.ColorJitter, steps.RandomHSV, steps.Grayscale, steps.RandomGrayscale
_SIDE = 16
_RESIZE = steps.Resize(height=_SIDE, width=_SIDE)
# For each kind of step, a chain that reaches all the kernels that such a step may need.
_TRIALS: dict[tuple[type, ...], tuple[steps.Transform, ...]] = {
    (steps.Transform,): (_RESIZE, steps.RandomFlip(), steps.RandomErasing(), steps.Normalize()),
    _COLOURS: (steps.ColorJitter(0.5, 0.5, 0.5, 0.1),),
    _POLICIES: (steps.RandAugment(),),
    (steps.RandomAffine,): (steps.RandomAffine(degrees=10),),
    (steps.RandomBlur,): (steps.RandomBlur(p=1),),
    (steps.MixUp, steps.CutMix): (steps.MixUp(num_classes=2),),
    (steps.Mosaic, steps.RandomChoice, steps.RandomApply, steps.RandomIoUCrop): (
        steps.RandomChoice([_RESIZE, _RESIZE]),
    ),
}
_SUFFIXES = ".jpg", ".png"  # of the files that kernels decode
_HELPER = (
    f"import sys; sys.modules['mxnet'] = None; import {__name__} as it; "
    "it._try_decoders(*sys.argv[1:])"
)
_HELPER_SECONDS = 120


def warm_up(dataset: Any, arrays: str) -> None:
    """Compile, or load from the cache, what batches of `dataset` need."""
    chains = dataset._chains if isinstance(dataset, Dataset) else []
    if any(stage.kind != PYTHON for chain in chains for stage in chain.stages):
        used = [step for chain in chains for step in all_steps(chain)]
        kinds = [kind for kind in _TRIALS if any(isinstance(step, kind) for step in used)]
        trials: list[Callable[[], None]] = [partial(_try_steps, kind) for kind in kinds]
        if hasattr(dataset, "boxes"):
            trials.append(_try_boxes)
        if getattr(dataset, "outlines", None) is not None:
            trials.append(_try_masks)
        _run_trials([*trials, partial(_try_buffers, arrays)], _suffixes_in(dataset))


def warm_up_everything() -> None:
    """Compile what any loader may need."""
    buffers = partial(_try_buffers, backend_named(None).name)
    trials = [partial(_try_steps, kind) for kind in _TRIALS]
    _run_trials([*trials, _try_boxes, _try_masks, buffers], _SUFFIXES)


def _suffixes_in(dataset: Dataset[Any]) -> tuple[str, ...]:
    """The decoders that a sample of its files need, or all. One that is missed compiles later."""
    paths = getattr(dataset, "paths", None)
    if not isinstance(paths, Strings):
        return _SUFFIXES
    some = (paths[row].lower() for row in range(0, len(paths), 1 + len(paths) // 256))
    found = {os.path.splitext(path)[1].replace(".jpeg", ".jpg") for path in some}
    return tuple(sorted(found)) if found and found <= set(_SUFFIXES) else _SUFFIXES


def _run_trials(trials: Iterable[Callable[[], None]], suffixes: tuple[str, ...]) -> None:
    cold = _ColdStart(suffixes)
    try:
        with event.install_listener("numba:compile", cold):
            for trial in trials:
                trial()
            if cold.helper:
                with suppress(subprocess.TimeoutExpired):
                    cold.helper.wait(_HELPER_SECONDS)
            cold.wants_helper = False
            _try_decoders(*suffixes)
    finally:
        if cold.helper:
            cold.helper.kill()
            cold.helper.wait()


class _ColdStart(event.Listener):
    """On the first kernel that is not cached: says so, and has a second core do the decoders."""

    helper: "subprocess.Popen[bytes] | None" = None
    wants_helper = not getattr(sys, "frozen", False)  # or the executable would be no Python
    _has_begun = False

    def __init__(self, suffixes: tuple[str, ...]) -> None:
        self._suffixes = suffixes

    def on_start(self, _: object) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        _announce()
        if self.wants_helper and sys.executable and available_cores() > 1:
            env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            with suppress(OSError):  # Whatever it leaves undone is compiled here afterwards.
                command = [sys.executable, "-c", _HELPER, *self._suffixes]
                self.helper = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)

    def on_end(self, _: object) -> None:
        pass


@cache
def _announce() -> None:
    logging.getLogger("gluon_reid").warning(
        "gluon_reid is compiling its kernels. This takes some seconds, and only happens once."
    )


def _images(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, _SIDE, _SIDE, 3), np.uint8)


@cache
def _try_steps(kind: tuple[type, ...]) -> None:
    count = 64  # enough for a policy to draw each of its operations
    dataset = ImageList(_images(count), [0] * count, transform=steps.Compose(_TRIALS[kind]))
    dataset.__getitems__(seeded_keys(range(count), 0))


@cache
def _try_boxes() -> None:
    boxes = np.array([[0, 0, _SIDE, _SIDE]], np.float32)
    sample = DetectionSample(_images(1)[0], boxes, np.zeros(1, np.int64), np.zeros(1, bool))
    steps.Compose(steps.RandomCrop(height=_SIDE // 2, width=_SIDE // 2))(sample, rng=0)


@cache
def _try_masks() -> None:
    triangle = Outline(polygons=[(0, 0, _SIDE, 0, 0, _SIDE)])
    masks = draw_masks(encode_outlines([triangle]), _SIDE, _SIDE)
    steps.Compose(steps.RandomFlip(p=1))({"image": _images(1)[0], "masks": masks}, rng=0)


@cache
def _try_buffers(arrays: str) -> None:
    copy_through(backend_named(arrays), np.zeros(MIN_POOLED_BYTES, np.uint8))
    release_idle_buffers()


@cache
def _try_decoders(*suffixes: str) -> None:
    if ".jpg" in suffixes:
        libjpeg.working_decode_unit()
    with suppress(OSError), tempfile.TemporaryDirectory() as folder:  # No disk may be writable.
        paths = [os.path.join(folder, f"image{suffix}") for suffix in suffixes]
        for path in paths:
            Image.fromarray(_images(1)[0]).save(path)
        for chunk in bulk.chunks(store_of(paths), np.arange(len(paths))):
            list(chunk.patches())
