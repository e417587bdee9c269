"""Finds labels that no format reads, so that their images do not pass for unlabelled ones."""

import posixpath
import re
from collections import Counter

from gluon_reid.formats.common.paths import base_name, glance, is_image, stem
from gluon_reid.formats.format import Source

_SAMPLED_FILES = 20
_MASK = re.compile(r"(.+)([_.-](?:mask|seg|segmentation|label|gt)s?)", re.IGNORECASE)
_LABEL_WORD = re.compile(r"(?i)label|class|categor|annotation|box|polygon|points|shapes|regions")
_KEY = re.compile(r'"(\w+)"\s*:|<(\w+)[\s>/]')  # of JSON or XML; XMP's all have a prefix


def mask_suffix(source: Source) -> str | None:
    """How the names of masks end, if most images have one beside them, as `1.jpg` `1_mask.png`."""
    stems = {posixpath.splitext(name)[0] for name in source.names if is_image(name)}
    suffixes = Counter(m[2] for m in map(_MASK.fullmatch, stems) if m and m[1] in stems)
    return next((suffix for suffix, count in suffixes.items() if 3 * count > len(stems)), None)


def annotation_file(source: Source) -> str | None:
    """A JSON or XML file that speaks of labels, and names an image or shares its stem.

    The sidecars of photos and lists of checksums name images too, but have no such keys.
    """
    files = [name for name in source.names if name.lower().endswith((".json", ".xml"))]
    images = {stem(name) for name in source.names if is_image(name)} if files else set()
    sidecars = {name for name in files if stem(name) in images or stem(stem(name)) in images}
    for group in (sorted(sidecars), [name for name in files if name not in sidecars]):
        for name in group[:: len(group) // _SAMPLED_FILES + 1]:
            text = glance(source.path / name).decode()
            keys = ["".join(key) for key in _KEY.findall(text)]
            named = (stem(base_name(each)) for each in re.split('["<>]', text) if is_image(each))
            if name not in sidecars:
                keys = [*keys, stem(name)] if images.intersection(named) else []
            if any(map(_LABEL_WORD.search, keys)):
                return name
    return None
