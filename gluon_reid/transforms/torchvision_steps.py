"""`from_torchvision`, which turns a torchvision chain into our steps."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms.base import Transform
from gluon_reid.transforms.compose import Compose
from gluon_reid.transforms.steps import colour, crops, geometry, mixing, policies
from gluon_reid.transforms.steps.affine import RandomAffine
from gluon_reid.transforms.steps.choice import RandomApply, RandomChoice

# Our steps clip boxes and drop empty ones as they go, and take RGB in NumPy.
_NOT_NEEDED = {"ToPILImage", "ToPureTensor", "ClampBoundingBoxes", "Identity", "RGB"}
_TO_FLOATS = {"ToTensor", "MaybeToTensor", "ConvertImageDtype", "ToDtype"}
_TO_TENSORS = {"ToImage", "PILToTensor", "MaybePILToTensor", *_TO_FLOATS}


@public("gluon_reid.transforms")
def from_torchvision(chain: Callable[..., Any]) -> Compose:
    """The same chain in our compiled steps, or a `DataError` that names the step without a twin.

    The random parameters have the same ranges, but are not the same numbers. Rotations and shears
    are bilinear, and `ColorJitter` turns hue in YIQ.

    Args:
        chain: A transform of torchvision's version 1 or 2, or what `weights.transforms()` gives.

    Example::

        chain = from_torchvision(v2.Compose([v2.Resize((256, 128)), v2.ToImage()]))
    """
    converter = _Converter()
    steps = converter.steps_for(chain)
    if converter.is_float:
        steps.append(colour.Normalize(converter.mean.tolist(), converter.std.tolist()))
    elif converter.is_tensor:
        steps.append(colour.ChannelsFirst())
    return Compose(steps, ignore=converter.ignore)


class _NoTwin(Exception):
    """Why a step cannot be converted."""


def _require(holds: object, what: str) -> None:
    if not holds:
        raise _NoTwin(what)


def _size(size: Any) -> dict[str, Any]:
    height, width = np.broadcast_to(size, 2).tolist()
    return {"height": height, "width": width}


def _require_filter(step: Any, *allowed: str) -> None:
    name = str(getattr(step.interpolation, "value", step.interpolation))
    _require(name in ("bilinear", "2", *allowed), f"ours is bilinear, and this one is {name}")


class _Converter:
    """Follows a chain. Values are `(level / 255 - mean) / std` once `is_float` is set.

    Our steps work on uint8, so the conversion to floats moves to the end of the chain.
    """

    def __init__(self) -> None:
        self.is_tensor = self.is_float = False
        self.mean, self.std = np.zeros(3), np.ones(3)
        self.ignore: int | None = None  # what the steps fill the margins of masks with

    def steps_for(self, step: Any) -> list[Transform]:
        if isinstance(step, Transform):
            return [step]
        name = type(step).__name__
        if isinstance(step, list | tuple) or name in ("Compose", "Sequential", "ModuleList"):
            inner = getattr(step, "transforms", step)
            return [ours for each in inner for ours in self.steps_for(each)]
        try:
            is_theirs = type(step).__module__.startswith(("torchvision.", "torch.", "timm."))
            _require(is_theirs, "it is not torchvision's")
            return list(self._converted(name, step))
        except _NoTwin as reason:
            raise DataError(
                f"from_torchvision has no twin for {getattr(step, '__name__', name)}, as {reason}; "
                "change or remove it, or give the chain as it is to transform=, which runs it in "
                "torchvision"
            ) from None

    def _converted(self, name: str, step: Any) -> Iterator[Transform]:
        if name in _TO_TENSORS or name == "Normalize":
            self._follow_values(name, step)
        elif name == "ToPILImage":
            self._require_levels()
            self.is_tensor = self.is_float = False
        elif name == "SanitizeBoundingBoxes":
            _require(step.min_size <= 1 and getattr(step, "min_area", 1) <= 1, "it has a minimum")
        elif name == "ImageClassification":
            _require_filter(step)
            yield geometry.ResizeShort(short=step.resize_size[0], round_down=True)
            yield geometry.CenterCrop(**_size(step.crop_size))
            self._follow_values("ToTensor", step)
            self._follow_values("Normalize", step)
        elif name in ("RandomApply", "RandomChoice"):
            yield self._choice(name, step)
        elif name not in _NOT_NEEDED:
            yield from self._moves(name, step) or [self._recolours(name, step)]

    def _follow_values(self, name: str, step: Any) -> None:
        self.is_tensor = True
        if name == "Normalize":
            self.mean = self.mean + np.asarray(step.mean, np.float64) * self.std
            self.std = self.std * np.asarray(step.std, np.float64)
        elif name in _TO_FLOATS:
            dtype = getattr(step, "dtype", "torch.float32")
            if isinstance(dtype, dict):
                dtype = next((v for k, v in dtype.items() if "Image" in str(k)), None)
            if str(dtype) == "torch.uint8" and not self.is_float:
                return
            _require(str(dtype) == "torch.float32", f"ours gives float32, and this one {dtype}")
            if not self.is_float and not getattr(step, "scale", True):
                self.std = self.std / 255
            self.is_float = True

    def _require_levels(self) -> None:
        is_plain = not self.mean.any() and (self.std == 1).all()
        _require(is_plain, "it comes after Normalize, and ours works on levels from 0 to 255")

    def _fill(self, given: Any) -> list[int]:
        """A colour in the chain's values at this point, as levels."""
        if isinstance(given, dict):
            for_masks = next((v for k, v in given.items() if "Mask" in str(k)), given.get("others"))
            if isinstance(for_masks, int) and for_masks:
                _require(self.ignore in (None, for_masks), "an earlier step fills masks otherwise")
                self.ignore = for_masks
            given = next((v for k, v in given.items() if "Image" in str(k)), given.get("others"))
        _require(not isinstance(given, str), "it fills with noise")
        fill = np.broadcast_to(0 if given is None else given, 3)
        levels = np.rint((fill * self.std + self.mean) * 255 if self.is_float else fill)
        return [int(level) for level in levels]

    def _choice(self, name: str, step: Any) -> Transform:
        before = repr({**vars(self), "ignore": None})
        choices = [self.steps_for(each) for each in step.transforms]
        after = repr({**vars(self), "ignore": None})
        _require(after == before, "it changes the type or the scale of only some images")
        if name == "RandomApply":
            return RandomApply(Compose(*choices), step.p)
        return RandomChoice(choices, step.p)

    def _pad(self, step: Any) -> list[Transform]:
        if step.padding is None:
            return []
        _require(step.padding_mode == "constant", f"its padding_mode is {step.padding_mode!r}")
        left, top, right, bottom = np.resize(step.padding, 4).tolist()
        if type(step).__name__ == "RandomCrop" and ".v2" in type(step).__module__:
            top, right = right, top  # it keeps them as left, right, top and bottom
        return [geometry.Pad((left, top, right, bottom), fill=self._fill(step.fill))]

    def _moves(self, name: str, step: Any) -> list[Transform] | None:
        """Our steps for one that moves pixels, or None for any other."""
        match name:
            case "Resize":
                _require_filter(step)
                _require(step.size is not None, "it has no size")
                if np.size(step.size) == 2:
                    return [geometry.Resize(**_size(step.size))]
                short = np.ravel(step.size).item()
                return [geometry.ResizeShort(short=short, max_size=step.max_size, round_down=True)]
            case "RandomResizedCrop":
                _require_filter(step)
                return [
                    crops.RandomResizedCrop(**_size(step.size), area=step.scale, aspect=step.ratio)
                ]
            case "CenterCrop":
                return [geometry.CenterCrop(**_size(step.size), fill=self._fill(0))]
            case "RandomCrop":
                crop = geometry.RandomCrop(**_size(step.size), fill=self._fill(step.fill))
                return [*self._pad(step), crop]
            case "Pad":
                return self._pad(step)
            case "RandomHorizontalFlip":
                return [geometry.RandomFlip(step.p)]
            case "RandomVerticalFlip":
                return [geometry.RandomVerticalFlip(step.p)]
            case "RandomIoUCrop":
                ratios = step.min_aspect_ratio, step.max_aspect_ratio
                scales = step.min_scale, step.max_scale
                return [crops.RandomIoUCrop(*scales, *ratios, step.options, step.trials)]
            case "RandomRotation" | "RandomAffine":
                _require_filter(step, "nearest")
                _require(step.center is None, "it has its own center")
                _require(not getattr(step, "expand", False), "it expands the canvas")
                (least, most), fill = step.degrees, self._fill(step.fill)
                if name == "RandomRotation":  # which turns the other way
                    return [RandomAffine((-most, -least), fill=fill)]
                rest = step.translate or 0, step.scale or (1, 1), step.shear or 0
                return [RandomAffine((least, most), *rest, fill)]
            case "RandomErasing":  # like a move, it may follow Normalize
                fill = self._fill("random" if step.value is None else step.value)
                return [colour.RandomErasing(step.p, area=step.scale, aspect=step.ratio, fill=fill)]
            case "MixUp" | "CutMix":
                return [getattr(mixing, name)(step.alpha, num_classes=step.num_classes)]
        return None

    def _recolours(self, name: str, step: Any) -> Transform:
        ours: Transform
        match name:
            case "ColorJitter":
                amounts = [(step.brightness, 1), (step.contrast, 1), (step.saturation, 1)]
                ours = colour.ColorJitter(*(_reach(*pair) for pair in [*amounts, (step.hue, 0)]))
            case "Grayscale":
                ours = colour.Grayscale(step.num_output_channels)
            case "RandomGrayscale":
                ours = colour.RandomGrayscale(step.p)
            case "GaussianBlur":
                _require(len(set(step.kernel_size)) == 1, "its kernel is not square")
                ours = colour.RandomBlur(step.kernel_size[0], tuple(step.sigma), p=1)
            case "RandAugment":
                counts = step.num_ops, step.magnitude, step.num_magnitude_bins
                ours = policies.RandAugment(*counts, fill=self._fill(step.fill))
            case "TrivialAugmentWide":
                bins = step.num_magnitude_bins
                ours = policies.TrivialAugmentWide(bins, fill=self._fill(step.fill))
            case "AutoAugment":
                ours = policies.AutoAugment(step.policy.value, fill=self._fill(step.fill))
            case _:
                raise _NoTwin("we have no such step")
        self._require_levels()
        return ours


def _reach(bounds: Any, centre: int) -> float:
    """How far a range of `ColorJitter` goes either way."""
    least, most = bounds or (centre, centre)
    _require(np.isclose(least + most, 2 * centre), f"its range {bounds} is not even about {centre}")
    return round(most - centre, 12)
