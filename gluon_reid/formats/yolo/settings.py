"""What a YOLO set says of itself, in Ultralytics' data.yaml or Darknet's obj.data."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, shown
from gluon_reid.core.files import is_litter, list_files
from gluon_reid.core.text import read_text
from gluon_reid.formats.common.paths import glance
from gluon_reid.formats.common.splits import SPLITS, standard_split
from gluon_reid.formats.common.yaml_files import MAX_BYTES, read_yaml
from gluon_reid.formats.detection.shapes import MAX_KEYPOINTS

MAX_CLASSES = 100_000

_NOTHING = ("", "~", "null", None)


@dataclass(frozen=True)
class Settings:
    """The keys that have a value, in lower case. A set without such a file has none."""

    encoding: str | None
    file: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        names = [key for key in self.values if standard_split(key) in SPLITS]
        return sorted(names, key=lambda name: SPLITS.index(standard_split(name)))

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        return value if isinstance(value, str) else None

    def entries(self, split: str) -> list[str]:
        value = self.values[split]
        entries = value if isinstance(value, list) else [value]
        if not entries or not all(isinstance(entry, str) for entry in entries):
            raise DataError(f"{self.file}, {split}: expected a path, or a list of paths")
        return entries

    def class_count(self) -> int | None:
        return whole_number(self.values["nc"], f"{self.file}, nc") if "nc" in self.values else None

    def keypoint_shape(self) -> tuple[int, int] | None:
        """The count of keypoints and of the numbers of each, if ``kpt_shape`` gives them."""
        if (written := self.values.get("kpt_shape")) is None:
            return None
        sides = [int(float(side)) for side in re.findall(r"\d{1,9}(?:\.\d*)?", str(written))]
        if len(sides) != 2 or sides[1] not in (2, 3) or not 0 < sides[0] <= MAX_KEYPOINTS:
            raise DataError(
                f"{self.file}, kpt_shape: found {written!r:.60}; write the number of keypoints, up "
                f"to {MAX_KEYPOINTS:,}, and then 2 or 3, as in 'kpt_shape: [17, 3]'"
            )
        return sides[0], sides[1]


def find_settings(folder: Path) -> Path | None:
    """The data.yaml of a folder, under that name or as its only YAML file that names classes."""
    found = _settings_in(folder)
    if not found:  # A download unpacks into a folder of its own.
        files = folder.glob("*/*.[yY]*[lL]")
        inner = sorted({file.parent.name for file in files if not is_litter(file.parent.name)})
        found = [f"{each}/{name}" for each in inner for name in _settings_in(folder / each)]
        found = list(filter(_is_usual, found)) or [
            name for name in found if _has_key(folder / name, b"train")
        ]
    if len(found) > 1:
        raise DataError(f"{folder}: holds {shown(found)}; give the path of the one to use")
    return folder / found[0] if found else None


def _settings_in(folder: Path) -> list[str]:
    names = list_files(folder, (".yaml", ".yml"))
    usual = list(filter(_is_usual, names))
    return usual[:1] or [name for name in names if _has_key(folder / name, b"names|nc")]


def _is_usual(name: str) -> bool:
    return Path(name).stem.lower() in ("data", "dataset")


def _has_key(file: Path, keys: bytes) -> bool:
    return bool(re.search(rb"(?i)(^|[\r\n])(%b)\s*:" % keys, glance(file)))


def read_data_yaml(file: Path, encoding: str | None) -> Settings:
    document = read_yaml(file, as_typed=True, encoding=encoding)
    keys = {key.lower() for key in document} if isinstance(document, dict) else set()
    if not keys & {"names", "nc"} and not any(standard_split(key) in SPLITS for key in keys):
        raise DataError(
            f"{file}: expected a data.yaml with the keys train, val and names; give that file, "
            "or a folder of images and labels"
        )
    # Sorted, so that a key in lower case wins over another spelling of it.
    values = {key.lower(): document[key] for key in sorted(document)}
    return Settings(encoding, file, {k: v for k, v in values.items() if v not in _NOTHING})


def is_darknet_data(file: Path) -> bool:
    return bool(re.search(rb"(?i)(^|[\r\n])\s*(train|names)\s*=", glance(file)))


def read_darknet_data(file: Path, encoding: str | None) -> Settings:
    """The ``key = value`` lines of Darknet's obj.data."""
    pairs = (line.partition("=") for line in read_text(file, MAX_BYTES, encoding).split("\n"))
    values = {
        key.strip().lower(): value.strip(" \t'\"") for key, _, value in pairs if value.strip()
    }
    return Settings(encoding, file, values)


def whole_number(text: object, where: str) -> int:
    """A class's number, or a count of classes."""
    match = re.fullmatch(r"(\d{1,9})(\.0*)?", text) if isinstance(text, str) else None
    if not match or int(match[1]) > MAX_CLASSES:
        raise DataError(f"{where}: found {text!r}; write a whole number up to {MAX_CLASSES:,}")
    return int(match[1])
