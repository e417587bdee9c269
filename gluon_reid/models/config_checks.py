"""Checks settings against `Config`, whether they come from a file, a command or a checkpoint."""

import difflib
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from gluon_reid.core.errors import DataError
from gluon_reid.models.config import BACKBONES, TIMM, ZOO, Config


def _keys_of(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, hint in get_type_hints(section, include_extras=True).items():
        yield prefix + name, hint
        for inner in filter(is_dataclass, (hint, *get_args(hint))):
            yield from _keys_of(inner, f"{prefix}{name}.")


# Every dotted key and its type, sections included.
KEYS = dict(_keys_of(Config))
_SECTIONS = {key.rpartition(".")[0] for key in KEYS} - {""}


def config_from_dict(values: object, where: str) -> Config:
    """The inverse of `dataclasses.asdict`, with every check of `load_config`."""
    return assemble(flatten(values, where))


def is_list(hint: Any) -> bool:
    return any(get_origin(part) is tuple for part in (hint, *get_args(hint)))


def flatten(values: object, where: str, prefix: str = "") -> dict[str, Any]:
    """Nested settings as a flat map from dotted keys to values of the right types."""
    if values is None:
        return {}
    if not isinstance(values, dict):
        what = f"'{prefix[:-1]}'" if prefix else "the config"
        raise DataError(f"{where}: {what} should hold `key: value` lines, found {values!r:.80}")
    settings: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key not in KEYS:
            raise DataError(f"{where}: unknown key '{key:.80}'; {_suggestion(key[:80])}")
        if key in _SECTIONS:
            settings.update(flatten(value, where, f"{key}."))
            continue
        if is_list(KEYS[key]) and not isinstance(value, list | tuple):
            value = [] if value is None else [value]
        try:
            settings[key] = msgspec.convert(value, KEYS[key], strict=False)
        except msgspec.ValidationError as error:
            choices = [c for c in get_args(KEYS[key]) if isinstance(c, str | int)]
            remedy = f"choose from {', '.join(map(str, choices))}" if choices else "correct it"
            raise DataError(
                f"{where}: '{key}' cannot be {value!r:.80} ({error}); {remedy}"
            ) from None
        if key == "model.backbone":
            require_backbone(settings[key], where)
    return settings


def require_backbone(name: str, where: str) -> None:
    if name not in BACKBONES and not name.startswith((TIMM, ZOO)):
        raise DataError(
            f"{where}: 'model.backbone' cannot be {name!r:.80}; choose from "
            f"{', '.join(BACKBONES)}, {TIMM}NAME, or {ZOO}NAME for a classifier of GluonCV's zoo"
        )


def _suggestion(key: str) -> str:
    def likeness(known: str) -> float:
        # The last part alone counts too: the right name is often put in the wrong section.
        pairs = ((key, known), (key.rpartition(".")[2], known.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    short_forms = {"lr": "train.learning_rate", "batch_size": "train.identities"}
    nearest = short_forms.get(key.rpartition(".")[2]) or max(KEYS, key=likeness)
    return f"did you mean '{nearest}'?"


def assemble(settings: dict[str, Any]) -> Config:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    return msgspec.convert(nested, Config)
