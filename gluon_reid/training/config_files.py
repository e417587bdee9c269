"""Configs to and from YAML files and `key=value` overrides."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, atomic_write, expand
from gluon_reid.core.public import public
from gluon_reid.core.shipped import shipped
from gluon_reid.formats.common.yaml_files import parse_yaml, read_yaml
from gluon_reid.models.config import KEYS, Config, assemble, flatten, is_list

SHIPPED = shipped("configs")


@public()
def load_config(
    source: PathLike, overrides: Sequence[str] = (), *, encoding: str | None = None
) -> Config:
    """Read a YAML file, or a shipped config by name, and apply `key=value` overrides.

    Args:
        source: The file, or a name such as "cpu".
        overrides: Settings that outrank the file's, such as "train.epochs=5".
        encoding: That of the file, if it is not Unicode.

    >>> load_config("demo", ["train.epochs=3"]).train.epochs
    3
    """
    path = _find(source)
    settings = flatten(read_yaml(path, encoding=encoding), str(path))
    if not settings:  # the defaults are days of training: never start them by accident
        raise DataError(f"{path}: holds no settings; restore it, or name a shipped config")
    changes: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise DataError(f"{override}: expected key=value, such as train.epochs=5")
        changes.update(flatten({key.strip(): _parse_value(key.strip(), text)}, override))
    if "train.epochs" in changes:  # or the file's `steps` would outrank it in silence
        settings.pop("train.steps", None)
    return assemble(settings | changes)


def save_config(config: Config, path: PathLike) -> None:
    """Write every setting, so that the file repeats the run even if defaults change."""
    with atomic_write(path) as file:
        yaml.safe_dump(asdict(config), file, encoding="utf-8", sort_keys=False, allow_unicode=True)


def differences(old: Config, new: Config) -> dict[str, tuple[object, object]]:
    """The dotted keys whose values differ, each with both values."""
    before, after = flatten(asdict(old), "config"), flatten(asdict(new), "config")
    pairs = {key: (before.get(key), after.get(key)) for key in KEYS}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _find(source: PathLike) -> Path:
    if (path := expand(source)).is_file():
        return path
    by_name = {file.stem: file for file in sorted(SHIPPED.glob("*.yaml"))}
    # The docs' spelling, configs/cpu.yaml, should work outside a clone too.
    name = Path(source).as_posix().removeprefix("configs/").removesuffix(".yaml")
    if name not in by_name:
        raise DataError(
            f"{source}: no such config; give a YAML file or one of {', '.join(by_name)}"
        )
    return by_name[name]


def _parse_value(key: str, text: str) -> object:
    # Paths stay as typed, whatever YAML would make of them; lists need no brackets.
    if key in ("model.weights", "data.roots") and text not in ("", "null", "none", "None"):
        return parse_yaml(text, key, as_typed=True) if text.startswith("[") else text
    if key == "data.pattern" and re.match(
        r"(?!\{[\s\"']*\w+[\s\"']*:|\[|(null|none|None|)$)", text
    ):
        return text  # to YAML, {identity}/* would be the start of a dict
    if is_list(KEYS.get(key)) and not text.lstrip().startswith("["):
        text = f"[{text}]"
    return None if text.lower() == "none" else parse_yaml(text, key)
