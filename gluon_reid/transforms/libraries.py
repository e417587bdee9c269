"""Runs torchvision's, timm's and Albumentations' transforms as steps, on the types they take.

None of those libraries is imported before the user has handed over one of its objects.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gluon_reid.core.errors import DataError
from gluon_reid.transforms import targets
from gluon_reid.transforms.base import RandomSource, Transform, apply_to_image, size_of
from gluon_reid.transforms.engine.annotations import margin_of, take_rows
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
}
# They may move the image alone, or return boxes that are no longer corners.
_UNTRACEABLE = {"Lambda", "ConvertBoundingBoxFormat"}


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
    """An image, with the corners of its boxes, their rows in the sample, and stacks of masks."""

    image: Any
    boxes: np.ndarray | None
    rows: np.ndarray
    masks: list[np.ndarray]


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
        """The sample with its boxes and masks moved, and the new image."""
        fields = [field for field in targets.annotations_of(sample) if field.role in targets.MOVING]
        self._require_traceable(fields)
        image, corners = targets.image_of(sample), targets.boxes_of(sample)
        size, count = size_of(image), 0 if corners is None else len(corners)
        stacks = {f.key: _as_stack(f, size) for f in fields if f.role != "boxes"}
        fills = {f.key: margin_of(f, stacks[f.key], sample) for f in fields if f.key in stacks}
        # Where a mask of ones is no longer 1, the library has added a margin.
        marker = [np.ones((1, *size), np.uint8)] if any(fills.values()) else []
        given = _Annotated(image, corners, np.arange(count), [*stacks.values(), *marker])
        result = self._on_annotated(given, seed)
        masks, canvas = dict(zip(stacks, result.masks, strict=False)), size_of(result.image)
        boxes = np.empty((0, 4)) if result.boxes is None else result.boxes
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        rows = result.rows[has_area]

        def new_value(field: targets.Target) -> Any:
            value = field.value
            if field.role == "boxes":
                value = targets.as_corners(value).astype(np.float32)[rows]
                value[:, :4] = boxes[has_area]
                return targets.like_original(field.value, value, canvas)
            if field.role in targets.MOVING:
                value = masks[field.key].copy()
                if fills[field.key]:
                    value[:, result.masks[-1][0] != 1] = fills[field.key]
                value = value[0] if np.ndim(field.value) == 2 else value
            if corners is not None and targets.is_per_box(field, count):
                value = take_rows(value, rows)
            is_mask = field.role in targets.MOVING
            return targets.like_original(field.value, value, canvas) if is_mask else value

        return _with_annotations(sample, new_value), result.image

    def _require_traceable(self, fields: list[targets.Target]) -> None:
        has_keypoints = any(field.role == "keypoints" for field in fields)
        for leaf in self._leaves:
            name = getattr(leaf, "__name__", type(leaf).__name__)
            is_traceable = self._moves_boxes(leaf) and name not in _UNTRACEABLE
            if not self._moves_nothing(leaf) and (has_keypoints or not is_traceable):
                what = "keypoints, whose left and right it never swaps" * has_keypoints
                raise DataError(
                    f"{name} cannot be trusted to move the sample's {what or 'boxes or masks'} "
                    "with the image; use our steps, as transforms.from_torchvision(chain) gives "
                    "them, or call it on the whole sample in transforms.OnSample"
                )


def _as_stack(field: targets.Target, size: tuple[int, ...]) -> np.ndarray:
    masks = targets.as_numpy(field.value)
    if masks.size and (masks.shape[-2:] != size or masks.ndim > 3):
        raise DataError(
            f"field {field.key!r} has shape {masks.shape}, but masks for this image must be "
            f"{size}, or several of those; resize them, or pass fields={{{field.key!r}: None}}"
        )
    return masks.reshape(-1, *size)


def _with_annotations(
    sample: Any, new_value: Callable[[targets.Target], Any], nested: bool = False
) -> Any:
    image, values = -1 if nested else targets.image_position(sample), []
    for at, field in enumerate(targets.fields_of(sample)):
        if targets.is_record(field.value):
            values.append(_with_annotations(field.value, new_value, nested=True))
        else:
            values.append(field.value if at == image or field.value is None else new_value(field))
    return targets.rebuilt(sample, values)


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
        if (
            isinstance(result, Image.Image)
            and isinstance(given, Image.Image)
            and given is not image
        ):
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
        image, target = self._call(given.image, target)
        kept, masks = target["labels"].numpy(), []
        for before, after in zip(given.masks, target["masks"], strict=True):
            stack = after.numpy().astype(before.dtype, copy=False)
            if len(stack) < len(before):  # `SanitizeBoundingBoxes` has dropped rows
                stack, left = np.zeros((len(before), *stack.shape[1:]), stack.dtype), stack
                stack[kept] = left
            masks.append(stack)
        return _Annotated(
            image, target["boxes"].numpy() if "boxes" in target else None, kept, masks
        )


def _is_v2(step: Any) -> bool:
    return any(
        kind.__module__.startswith("torchvision.transforms.v2") for kind in type(step).__mro__
    )


class _Albumentations(LibraryStep):
    def _moves_nothing(self, leaf: Any) -> bool:
        names = {kind.__name__ for kind in type(leaf).__mro__}
        return not names.isdisjoint({"ImageOnlyTransform", "ToTensorV2"})

    def _moves_boxes(self, leaf: Any) -> bool:
        return any(kind.__name__ == "DualTransform" for kind in type(leaf).__mro__)

    @cached_property
    def _with_boxes(self) -> Any:
        """A copy of the chain that takes corners in pixels, whatever format it was set up for."""
        library = import_module("albumentations")
        chain: Any = copy.deepcopy(self.function)
        processor = getattr(chain, "processors", {}).get("bboxes")
        names = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
        stated = vars(processor.params) if processor else {}
        limits = {name: stated[name] for name in names if name in stated}
        params = library.BboxParams("pascal_voc", clip=True, **limits)
        if type(chain) is library.Compose:
            return library.Compose(chain.transforms, params, p=chain.p)
        return library.Compose([chain], params)

    def _on_image(self, image: Any) -> Any:
        needs_more = any(getattr(self.function, "processors", ()))  # set up for boxes or keypoints
        if not needs_more:
            return self.function(image=np.array(image))["image"]
        seed = int(np.random.randint(1 << 31))  # the global generator follows the sample here
        return self._on_annotated(_Annotated(image, None, np.arange(0), []), seed).image

    def _on_annotated(self, given: _Annotated, seed: int) -> _Annotated:
        corners = np.empty((0, 4)) if given.boxes is None else given.boxes
        boxes = np.column_stack([corners, given.rows]).astype(np.float32)
        data = {
            "image": np.array(given.image),
            "bboxes": boxes[(boxes[:, 2:4] > boxes[:, :2]).all(1)],
        }
        if any(map(len, given.masks)):
            planes = np.concatenate(given.masks)  # OpenCV takes neither bool nor int64
            data["masks"] = planes if planes.dtype == np.uint8 else planes.astype(np.float32)
        with seeded(kept_generators(self._with_boxes), seed):
            result = self._with_boxes(**data)
        boxes, image = np.reshape(result["bboxes"], (-1, 5)), result["image"]
        planes = _in_numpy(result.get("masks", np.empty((0, *size_of(image)))))
        stacks = np.split(planes, np.cumsum(list(map(len, given.masks)), dtype=np.int64))
        masks = [new.astype(old.dtype) for new, old in zip(stacks, given.masks, strict=False)]
        return _Annotated(image, boxes[:, :4], boxes[:, 4].astype(np.int64), masks)
