"""Runs torchvision's, timm's and Albumentations' transforms as steps, on the types they take.

None of those libraries is imported before the user has handed over one of its objects.
"""

import copy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gluon_reid.core.errors import DataError
from gluon_reid.transforms import targets
from gluon_reid.transforms.base import RandomSource, Transform, apply_to_image, size_of
from gluon_reid.transforms.engine.annotations import moved
from gluon_reid.transforms.engine.moves import Move, MovedBoxes
from gluon_reid.transforms.engine.tables import Size
from gluon_reid.transforms.generators import borrowing_globals, kept_generators, packages_of, seeded

# torchvision's and timm's steps, by class name.
_MAKE_TENSORS = {"ToTensor", "PILToTensor", "ToImage", "MaybeToTensor", "MaybePILToTensor"}
_TAKE_TENSORS = {
    *("Normalize", "ConvertImageDtype", "ToDtype", "ToPILImage"),
    *("RandomErasing", "GaussianNoise", "LinearTransformation"),
}
_MOVE_NOTHING = {
    *_MAKE_TENSORS,
    *(_TAKE_TENSORS - {"LinearTransformation"}),
    *("ColorJitter", "Grayscale", "RandomGrayscale", "GaussianBlur", "RandomInvert", "RGB", "JPEG"),
    *("RandomPosterize", "RandomSolarize", "RandomAdjustSharpness", "RandomAutocontrast"),
    *("RandomEqualize", "RandomPhotometricDistort", "RandomChannelPermutation", "ToPureTensor"),
    "ObjectDetection",
}
_TAKE_ARRAYS = {"ToTensor", "ToImage", "ToPILImage", "Lambda"}
# They may move the image alone, or return boxes that are no longer corners.
_UNTRACEABLE = {"Lambda", "ConvertBoundingBoxFormat"}
# Albumentations' steps that choose their place by the target `mask`.
_READ_THE_MASK = {"CropNonEmptyMaskIfExists", "MaskDropout", "ConstrainedCoarseDropout"}


def members_of(step: Any) -> Iterator[Any]:
    """`step`, and then in order all the transforms that it holds, as `Compose` and `OneOf` do."""
    yield step
    for inner in _inner_steps(step) or ():
        yield from members_of(inner)


def _inner_steps(step: Any) -> Any:
    if type(step).__name__ == "Sequential" and "torch" in packages_of(step):
        return step
    inner = getattr(step, "transforms", None)
    return inner if np.iterable(inner) else None


def library_step(function: Callable[..., Any], image_only: bool = False) -> "LibraryStep | None":
    """The wrapper for a transform of another library, or None for any other callable."""
    packages = {package for member in members_of(function) for package in packages_of(member)}
    if "albumentations" in packages:
        return _Albumentations(function, image_only)
    return _Torchvision(function, image_only) if packages & {"torchvision", "timm"} else None


class _Annotated(NamedTuple):
    """An image, the corners of its boxes and their rows in the sample, masks, and points."""

    image: Any
    boxes: np.ndarray | None = None
    rows: np.ndarray = np.arange(0)
    masks: tuple[np.ndarray, ...] = ()  # each a stack
    points: np.ndarray | None = None  # float32 (n, 2), from the centre of the first pixel
    has_marker: bool = False  # whether the last of `masks` only shows where margins are added


@dataclass
class _TheirMove(Move):
    """What a library has made of a sample's fields, for `moved` to treat as it does our moves."""

    source: Size
    canvas: Size
    boxes: np.ndarray  # zeros where an object was dropped
    shapes: dict[Any, np.ndarray]  # masks and points, by the key of their field
    margins: np.ndarray | None
    matrix: np.ndarray
    key: Any = None
    rows: np.ndarray | slice | None = None

    def __post_init__(self) -> None:
        self.pairs = None if self.area_scale < 0 else ()

    @property
    def linear(self) -> np.ndarray:
        return self.matrix

    def for_field(self, key: object, rows: np.ndarray | slice) -> Move:
        return replace(self, key=key, rows=rows)

    def move_points(self, points: np.ndarray) -> np.ndarray:
        return self.shapes[self.key][self.rows]

    def move_masks(self, masks: np.ndarray, fill: int) -> np.ndarray:
        result = self.shapes[self.key][self.rows].copy()
        if fill:
            result[..., self.margins] = fill
        return result

    def move_boxes(self, boxes: np.ndarray) -> MovedBoxes:
        low, high = self.boxes[:, :2], self.boxes[:, 2:]
        is_at_edge = ((low <= 0) | (high >= self.canvas[::-1])).any(axis=1)
        return MovedBoxes(self.boxes, (high > low).all(axis=1), is_at_edge)


@dataclass(frozen=True)
class LibraryStep(Transform):
    """A transform of another library."""

    function: Callable[..., Any]
    image_only: bool = False  # whether the user has said, by `OnImage`, that it moves no pixels
    keeps_type: bool = False  # whether a tensor that it returns stays one, for the next step

    seeds_its_generators = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.image_only, self.keeps_type)

    @cached_property
    def _leaves(self) -> list[Any]:
        return [step for step in members_of(self.function) if _inner_steps(step) is None]

    @cached_property
    def _generators(self) -> list[Any]:
        return kept_generators(self.function)

    @property
    def is_random(self) -> bool:
        """Whether it applies something only at times. Other randomness shows in any two results."""
        chances = (getattr(step, "p", None) for step in members_of(self.function))
        return any(isinstance(p, float) and 0 < p < 1 for p in chances)

    @cached_property
    def moves_pixels(self) -> bool:
        return not self.image_only and not all(map(self._moves_nothing, self._leaves))

    def _moves_nothing(self, leaf: Any) -> bool:
        raise NotImplementedError

    def _moves_boxes(self, leaf: Any) -> bool:
        raise NotImplementedError

    def _on_image(self, image: Any) -> Any:
        raise NotImplementedError

    def _on_annotated(self, given: _Annotated, seed: int) -> _Annotated:
        raise NotImplementedError

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        with self._seeded(source):
            result = self._on_image(image)
        return result if self.keeps_type else _in_numpy(result)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        may_move = self.moves_pixels and targets.is_annotated(sample)
        name = type(self.function).__name__
        if not may_move or not targets.must_move(sample, size_of(targets.image_of(sample)), name):
            return apply_to_image(self, sample, source)
        with self._seeded(source):
            sample, result = self._move(sample, source.seed)
        return targets.with_image(sample, result if self.keeps_type else _in_numpy(result))

    @contextmanager
    def _seeded(self, source: RandomSource) -> Iterator[None]:
        with borrowing_globals(source.child(0).seed), seeded(self._generators, source.seed):
            yield

    def _move(self, sample: Any, seed: int) -> tuple[Any, Any]:
        """The sample with its boxes, masks and keypoints moved, and the new image."""
        self._require_traceable()
        image, corners = targets.image_of(sample), targets.boxes_of(sample)
        size, count = size_of(image), 0 if corners is None else len(corners)
        fields = list(targets.annotations_of(sample))
        masks = [field for field in fields if field.role in ("mask", "masks")]
        keypoints = [field for field in fields if field.role == "keypoints" and len(field.value)]
        # Where a mask of ones is no longer 1, the library has added a margin.
        marker = [np.ones((1, *size), np.uint8)] if any(map(targets.is_semantic, masks)) else []
        stacks = (*(_as_stack(field, size) for field in masks), *marker)
        points = _points_of(keypoints, size) if keypoints else None
        given = _Annotated(image, corners, np.arange(count), stacks, points, bool(marker))
        result = self._on_annotated(given, seed)

        height, width = size_of(result.image)
        boxes, matrix, shapes = np.zeros((count, 4)), np.eye(2), {}
        if result.boxes is not None:
            boxes[result.rows] = result.boxes
        for field, stack in zip(masks, result.masks, strict=False):
            shapes[field.key] = stack[0] if np.ndim(field.value) == 2 else stack
        repeats = len(set(result.rows.tolist())) < len(result.rows)
        if repeats or np.asarray(points).size != np.asarray(result.points).size:
            raise DataError(
                f"{type(self.function).__name__} has repeated objects in a reflected border, or "
                "removed keypoints; give its steps border_mode=cv2.BORDER_CONSTANT, and leave out "
                "those that remove keypoints, such as GridDistortion and SanitizeKeyPoints"
            )
        if points is not None and result.points is not None:
            before, after = (each[-2:] - each[-3] for each in (points, result.points))
            matrix, rest = np.linalg.solve(before, after).T.round(3), result.points + 0.5
            for field in keypoints:
                shape = np.shape(field.value)[:-1]
                own, rest = np.split(rest, [np.prod(shape)])
                shapes[field.key] = own.reshape(*shape, 2)
        margins = result.masks[-1][0] != 1 if marker else None
        move = _TheirMove((size[0], size[1]), (height, width), boxes, shapes, margins, matrix)
        return moved(sample, move), result.image

    def _require_traceable(self) -> None:
        for leaf in self._leaves:
            name = getattr(leaf, "__name__", type(leaf).__name__)
            is_traceable = self._moves_boxes(leaf) and name not in _UNTRACEABLE
            if not is_traceable and not self._moves_nothing(leaf):
                raise DataError(
                    f"{name} cannot be trusted to move the sample's keypoints, boxes or masks "
                    "with the image; use our steps, as transforms.from_torchvision(chain) gives "
                    "them, or call it on the whole sample in transforms.OnSample"
                )


def _points_of(fields: list[targets.Target], size: tuple[int, ...]) -> np.ndarray:
    """All keypoints as one list, and then three points that show how the image was turned."""
    given = [targets.as_numpy(field.value)[..., :2].reshape(-1, 2) for field in fields]
    limits = np.array(size[::-1])
    points = np.vstack([*given, limits * np.array([(0.5, 0.5), (0.75, 0.5), (0.5, 0.75)])])
    is_inside = (points >= 0) & (points <= limits)  # and must stay so, in pixels' centres too
    inside = (points - 0.5).clip(0, np.maximum(limits - 1, 1))
    return np.where(is_inside, inside, points - 0.5).astype(np.float32)


def _as_stack(field: targets.Target, size: tuple[int, ...]) -> np.ndarray:
    masks = targets.as_numpy(field.value)
    if masks.size and (masks.shape[-2:] != size or masks.ndim > 3):
        raise DataError(
            f"field {field.key!r} has shape {masks.shape}, but masks for this image must be "
            f"{size}, or several of those; resize them, or pass fields={{{field.key!r}: None}}"
        )
    return masks.reshape(-1, *size)


def _in_numpy(result: Any) -> Any:
    if isinstance(result, Image.Image):
        return np.array(result)
    if isinstance(result, tuple | list):  # as from FiveCrop
        return np.stack([_in_numpy(each) for each in result])
    return result.detach().numpy() if hasattr(result, "detach") else result


class _Torchvision(LibraryStep):
    """Versions 1 and 2, and timm's chains, which are made of version 1's."""

    def _moves_nothing(self, leaf: Any) -> bool:
        is_theirs = type(leaf).__module__.startswith(("torchvision.", "timm."))
        return is_theirs and type(leaf).__name__ in _MOVE_NOTHING

    def _moves_boxes(self, leaf: Any) -> bool:
        return _is_v2(leaf)

    @cached_property
    def _first_converter(self) -> tuple[int, str]:
        """The place and the name of the first step that makes a tensor or needs one."""
        names = enumerate(type(leaf).__name__ for leaf in self._leaves)
        return next((pair for pair in names if pair[1] in _MAKE_TENSORS | _TAKE_TENSORS), (-1, ""))

    def _input(self, image: Any) -> Any:
        """A Pillow image, as torchvision's datasets give, unless the chain needs a tensor."""
        place, name = self._first_converter
        if not isinstance(image, np.ndarray) or (place, name) == (0, "ToPILImage"):
            return image
        is_last = image.ndim == 2 or size_of(image) == image.shape[:2]
        if image.dtype == np.uint8 and is_last and name not in _TAKE_TENSORS:
            return Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        if is_last and place == 0 and name in _MAKE_TENSORS:
            return image
        planes = np.atleast_3d(image).transpose(2, 0, 1) if is_last else image
        return import_module("torch").from_numpy(planes.copy())

    def _call(self, image: Any, *target: Any) -> Any:
        given = self._input(image)
        if target and not isinstance(given, Image.Image | np.ndarray):
            given = import_module("torchvision.tv_tensors").Image(given)
        result, *rest = self.function((given, *target)) if target else (self.function(given),)
        if given is not image and all(isinstance(each, Image.Image) for each in (given, result)):
            result = np.array(result)
        return result, *rest

    def _on_image(self, image: Any) -> Any:
        return self._call(image)[0]

    def _on_annotated(self, given: _Annotated, seed: int) -> _Annotated:
        kinds, torch = import_module("torchvision.tv_tensors"), import_module("torch")
        target: dict[str, Any] = {"labels": torch.from_numpy(given.rows)}
        target["masks"] = [kinds.Mask(stack.copy()) for stack in given.masks]
        if given.boxes is not None:
            corners, size = given.boxes.astype(np.float32), size_of(given.image)
            target["boxes"] = kinds.BoundingBoxes(corners, format="XYXY", canvas_size=size)
        if given.points is not None:
            if not hasattr(kinds, "KeyPoints"):
                raise DataError("this torchvision cannot move keypoints; upgrade it to 0.23")
            target["points"] = kinds.KeyPoints(given.points, canvas_size=size_of(given.image))
        image, target = self._call(given.image, target)
        kept, masks = target["labels"].numpy(), []
        for before, after in zip(given.masks, target["masks"], strict=True):
            stack = after.numpy().astype(before.dtype, copy=False)
            if len(stack) < len(before):  # `SanitizeBoundingBoxes` has dropped rows
                stack, left = np.zeros((len(before), *stack.shape[1:]), stack.dtype), stack
                stack[kept] = left
            masks.append(stack)
        boxes, points = (_in_numpy(target.get(name)) for name in ("boxes", "points"))
        return _Annotated(image, boxes, kept, tuple(masks), points)


@contextmanager
def converting_for_torchvision() -> Iterator[None]:
    """Within this, a v2 transform that this thread calls on NumPy gets what it takes instead.

    A user's function may call one, and v2 would hand the array back untouched.
    """
    if "torchvision.transforms.v2" not in sys.modules:
        yield
        return
    thread = threading.get_ident()

    def convert(module: Any, arguments: tuple[Any, ...]) -> Any:
        if threading.get_ident() != thread or not _is_v2(module):
            return None
        step = _Torchvision(module)
        if not step._leaves or type(step._leaves[0]).__name__ in _TAKE_ARRAYS:
            return None
        if len(arguments) == 1 and _is_array(arguments[0]):
            return (step._input(targets.as_numpy(arguments[0])),)
        if _holds_arrays(arguments):
            raise DataError(
                f"torchvision's {type(module).__name__} would skip the NumPy arrays in this "
                "sample; give the chain itself as a step, or wrap the arrays in tv_tensors"
            )
        return None

    with sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(convert):
        yield


def _is_array(value: Any) -> bool:
    return (isinstance(value, np.ndarray) or hasattr(value, "asnumpy")) and value.ndim > 1


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, dict | tuple | list):
        return any(map(_holds_arrays, value.values() if isinstance(value, dict) else value))
    return _is_array(value)


def _is_v2(step: Any) -> bool:
    modules = (str(kind.__module__) for kind in type(step).__mro__)
    return any(module.startswith("torchvision.transforms.v2") for module in modules)


def _channels_last(image: Any) -> np.ndarray:
    """A copy for Albumentations, which would take the channels of any other layout for rows."""
    pixels = np.array(targets.as_pixels(image))
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] > 4:
        raise DataError(
            f"Albumentations takes height x width x channels, but found shape {pixels.shape}; "
            "put its steps before Normalize, ChannelsFirst or ToTensor"
        )
    return pixels


class _Albumentations(LibraryStep):
    def _moves_nothing(self, leaf: Any) -> bool:
        names = {kind.__name__ for kind in type(leaf).__mro__}
        return not names.isdisjoint({"ImageOnlyTransform", "ToTensorV2"})

    def _moves_boxes(self, leaf: Any) -> bool:
        return any(kind.__name__ == "DualTransform" for kind in type(leaf).__mro__)

    @cached_property
    def _copies(self) -> dict[bool, tuple[Any, list[Any]]]:
        return {}

    def _in_pixels(self, has_points: bool) -> tuple[Any, list[Any]]:
        """A copy of the chain that takes pixels, whatever it was set up for, and its generators."""
        if has_points not in self._copies:
            library = import_module("albumentations")
            chain: Any = copy.deepcopy(self.function)
            processor = getattr(chain, "processors", {}).get("bboxes")
            names = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
            stated = vars(processor.params) if processor else {}
            limits = {name: stated[name] for name in names if name in stated}
            boxes = library.BboxParams("pascal_voc", clip=True, **limits)
            points = library.KeypointParams("xy", remove_invisible=False) if has_points else None
            chain = chain if type(chain) is library.Compose else library.Compose([chain])
            chain = library.Compose(chain.transforms, boxes, points, p=chain.p)
            self._copies[has_points] = chain, kept_generators(chain)
        return self._copies[has_points]

    def _on_image(self, image: Any) -> Any:
        needs_more = any(getattr(self.function, "processors", ()))  # set up for boxes or keypoints
        if not needs_more:
            return self.function(image=_channels_last(image))["image"]
        seed = int(np.random.randint(1 << 31))  # the global generator follows the sample here
        return self._on_annotated(_Annotated(image), seed).image

    def _on_annotated(self, given: _Annotated, seed: int) -> _Annotated:
        corners = np.empty((0, 4)) if given.boxes is None else given.boxes
        boxes = np.column_stack([corners, given.rows]).astype(np.float32)
        has_area = (boxes[:, 2:4] > boxes[:, :2]).all(axis=1)
        data = {"image": _channels_last(given.image), "bboxes": boxes[has_area]}
        if any(map(len, given.masks)):
            planes = np.concatenate(given.masks)  # OpenCV takes neither bool nor int64
            data["masks"] = planes if planes.dtype == np.uint8 else planes.astype(np.float32)
            if any(type(leaf).__name__ in _READ_THE_MASK for leaf in self._leaves):
                data["mask"] = data["masks"][: -1 if given.has_marker else None].max(axis=0)
        if given.points is not None:
            data["keypoints"] = given.points
        chain, generators = self._in_pixels(given.points is not None)
        with seeded(generators, seed):
            result = chain(**data)
        boxes, image = np.reshape(result["bboxes"], (-1, 5)), result["image"]
        planes = _in_numpy(result.get("masks", np.empty((0, *size_of(image)))))
        stacks = np.split(planes, np.cumsum(list(map(len, given.masks)), dtype=np.int64))
        masks = tuple(new.astype(old.dtype) for new, old in zip(stacks, given.masks, strict=False))
        rows = boxes[:, 4].astype(np.int64)
        return _Annotated(image, boxes[:, :4], rows, masks, result.get("keypoints"))
