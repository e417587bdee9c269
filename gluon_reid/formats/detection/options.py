"""The options of the COCO, YOLO and VOC readers, as keywords and as flags."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Literal, TypedDict, get_args

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.formats.common.options import EXACT_NAMES, SKIP_UNMATCHED
from gluon_reid.formats.format import ENCODING, Option

BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
AngleUnit = Literal["degrees", "radians", "ignore"]
Crowds = Literal["ignore", "objects"]

# As `masks` or `keypoints`: read those that the files have, and leave sound boxes as they are.
IF_ANY: Literal["if any"] = "if any"


class CommonKeywords(TypedDict, total=False):
    """The keywords that all three dataset classes take, for their overloads."""

    encoding: str | None
    skip_unmatched: bool
    exact_names: bool
    report: Report | None


@dataclass(frozen=True)
class ReadOptions:
    """What a reader was asked for. The dataset classes describe each."""

    classes: Sequence[str] | None = None
    masks: bool | Literal["if any"] = False
    keypoints: bool | Literal["if any"] = False
    encoding: str | None = None
    skip_unmatched: bool = False
    exact_names: bool = False
    box_format: BoxFormat | None = None
    angle_unit: AngleUnit | None = None
    crowds: Crowds | None = None

    def __post_init__(self) -> None:
        for name, kind in ("box_format", BoxFormat), ("angle_unit", AngleUnit), ("crowds", Crowds):
            if (value := getattr(self, name)) not in (None, *get_args(kind)):
                raise DataError(f"{name}: found {value!r}; choose from {shown(get_args(kind))}")

    def with_any_shapes(self) -> "ReadOptions":
        """The same options, asking for whichever masks and keypoints the files have."""
        return replace(self, masks=IF_ANY, keypoints=IF_ANY)


def imported_on_call(name: str) -> Callable[..., Any]:
    """The function ``module:name`` of a format, which `--help` should not have to import."""
    return lambda *arguments, **options: resolve_name(f"gluon_reid.formats.{name}")(
        *arguments, **options
    )


COMMON_OPTIONS = (ENCODING, SKIP_UNMATCHED, EXACT_NAMES)
SHAPE_OPTIONS = (
    Option("masks", "read the objects' masks", bool),
    Option("keypoints", "read the objects' keypoints", bool),
)
ANGLE_UNIT = Option(
    "angle_unit", "the unit of box angles: degrees, radians or ignore", metavar="UNIT"
)
