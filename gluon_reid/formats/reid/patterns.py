"""Reads identities, cameras, splits and tracklets from images' paths, by a template of them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import IMAGE_SUFFIXES, is_litter, list_images
from gluon_reid.core.text import name_key
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.paths import is_image, stem
from gluon_reid.formats.common.splits import (
    SPLIT_NAMES,
    WHOLE_TRAIN,
    repeats_splits,
    split_folders,
    split_in,
    standard_split,
    subfolders,
)
from gluon_reid.formats.reid.cameras import camera_numbers, is_camera_name
from gluon_reid.formats.reid.records import JUNK, SPLITS, Record, Request, tracklet_of

MAX_WILDCARDS = 16
MARKET_NAME = re.compile(r"(-?\d+)_c\d+(s\d|_f\d)")  # and DukeMTMC's

_FIELDS = ("split", "identity", "camera", "tracklet")
_TOKEN = re.compile(r"\{(\w*)(?::([^{}/]+))?\}|\*\*/|\*+|.", re.DOTALL)
_FORMS = {"d": r"0*-0*1|[0-9]{1,18}", "w": r"[^\W_]+"}  # MARS writes -1 as 00-1
_SPLIT = "|".join([*SPLIT_NAMES, *WHOLE_TRAIN])
_WHOLE_NUMBERS = r"(?!(?<=[0-9])[0-9])"  # so that no field starts or ends within a number
_ENDING = re.compile(f"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})+$")
_FIXED = re.compile(r"([^{}*]|\{\w+:(?![dw]\})[^{}*]+\})+")  # no wildcard, and no open field
_SAMPLE_SIZE = 20  # images, or folders
_MAX_SCANNED = 1000


@lru_cache(maxsize=256)
def _regex(template: str, is_greedy: bool = False) -> re.Pattern[str]:
    """A template as a regular expression, with lazy or greedy wildcards and fields."""
    parts, seen, lazy = [], set(), "" if is_greedy else "?"
    anything = f"-?[0-9]+|[^/]+{lazy}"
    # `/{tracklet}*` makes the whole folder one tracklet, which has no name of its own.
    for token in _TOKEN.finditer(re.sub(r"/\{tracklet\}\*$", "/{tracklet:|}*", template)):
        field, form = token.groups()
        if token[0] in "{}" or (field and field not in _FIELDS):
            raise DataError(
                f"pattern: expected the fields {{split}}, {{identity}}, {{camera}} and "
                f"{{tracklet}}, found {token[0]!r} in {template!r}; write * for any other part"
            )
        if field is None:
            wild = f"(?:[^/]+/)*{lazy}" if token[0] == "**/" else f"[^/]*{lazy}"
            parts.append(wild if token[0].startswith("*") else re.escape(token[0]))
        elif field in seen:
            parts.append(f"(?P={field})")
        else:
            choices = re.escape(form or "").replace(r"\|", "|").replace(r"\*", "[^/]*?")
            body = _FORMS.get(form) or choices or (_SPLIT if field == "split" else anything)
            group = f"(?P<{field}>{body})" if field else f"(?:{body})"
            parts.append(_WHOLE_NUMBERS + group + _WHOLE_NUMBERS)
            seen |= {field} - {""}
    return re.compile("".join(parts), re.IGNORECASE)


def checked_patterns(pattern: object) -> dict[str, str]:
    """The value of `pattern=` as a template for each split. That of a lone template is ""."""
    given = pattern if isinstance(pattern, Mapping) and pattern else {"": pattern}
    templates = {}
    for split, template in given.items():
        if given is pattern and str(split).lower() not in SPLIT_NAMES:
            raise DataError(f"pattern: expected train, val, query, gallery or test, not {split!r}")
        if not isinstance(template, str) or "{identity" not in template:
            raise DataError(
                "pattern: expected a template with the field {identity}, such as "
                f"'{{camera}}/{{identity}}/*', or a dict of one for each split, not {template!r}"
            )
        if template.count("*") + template.count("{") > MAX_WILDCARDS:
            raise DataError(f"pattern: has over {MAX_WILDCARDS} fields and stars; join some")
        template = name_key(template).replace("\\", "/").removeprefix("./")
        template = re.sub(r"\*\.\*$", "*", re.sub(r"/\*\*$", "/**/*", template))  # as in globs
        templates[standard_split(split)] = _ENDING.sub("", template)
    for field in "{camera", "{tracklet":
        if len({field in template for template in templates.values()}) > 1:
            raise DataError(f"pattern: only some splits have {field}}}; give it to all or none")
    return templates


def start_folders(root: Path, templates: Mapping[str, str]) -> list[tuple[Path, str, str]]:
    """Each folder that a template's first, fixed names lead to, with its split and the template."""
    inside, found = cache(subfolders), []
    for split, template in templates.items():
        starts = {root: split}
        for name in template.split("/")[:-1]:
            if name == "{split}" and not split:
                starts = {f: own for start in starts for f, own in split_folders(start).items()}
            elif _FIXED.fullmatch(name):
                fits = _regex(name).fullmatch
                starts = {f: starts[s] for s in starts for f in inside(s) if fits(name_key(f.name))}
            else:
                break
        found += [(folder, own, template) for folder, own in starts.items()]
    return found


def read_patterns(root: Path, templates: Mapping[str, str], request: Request) -> list[Record]:
    """A record for each image below `root`, or for each tracklet, by a template for each split."""
    groups: dict[tuple[str, str, str, str], list[str]] = defaultdict(list)
    strays: dict[str, str] = {}
    for folder, split, template in _wanted(start_folders(root, templates), request):
        regex, is_numbered = _regex(template), "{identity:d}" in template
        base = f"{folder.as_posix()}/"  # so that an image has one spelling, from whichever folder
        above = "".join(f"{name}/" for name in folder.relative_to(root).parts)
        for name in request.images(folder):
            if not (match := regex.fullmatch(_ENDING.sub("", name_key(above + name)))):
                strays[base + name] = template
                continue
            if request.options.pattern:
                _refuse_ambiguous(template, match, base + name)
            found = match.groupdict()
            identity = numbered_identity(found["identity"]) if is_numbered else found["identity"]
            own, tracklet = split or found.get("split", "").lower(), ""
            if "tracklet" in found:
                tracklet = f"{base}{name.rpartition('/')[0]}/{found['tracklet']}"
            groups[identity, found.get("camera", ""), own, tracklet].append(base + name)
    for path in sorted(set(strays).difference(*groups.values())):
        request.strays([path], f"a path like {strays[path].replace('**/', '')}")

    cameras, records = camera_numbers(camera for _, camera, _, _ in groups), []
    for (identity, camera, split, tracklet), paths in groups.items():
        usual = "train" if split in WHOLE_TRAIN else standard_split(split)
        values = identity, cameras.get(camera, NO_CAMERA), usual
        if usual and usual not in SPLIT_NAMES:
            request.strays(paths, f"train, val, query, gallery or test as the split, not {split!r}")
        elif cameras and camera not in cameras:
            request.strays(paths, f"a camera like the others ({min(cameras)!r})")
        elif tracklet:
            records.append(tracklet_of(Record("", *values), paths))
        else:
            records += (Record(path, *values) for path in paths)
    return records


def _refuse_ambiguous(template: str, match: re.Match[str], path: str) -> None:
    """Refuse an ambiguous match: `{identity}-*` reads `mary-ann-1` as `mary` or `mary-ann`."""
    other = _regex(template, is_greedy=True).fullmatch(match.string) or match
    for field, value in match.groupdict().items():
        if other[field] != value:
            one_word = template.replace(f"{{{field}}}", f"{{{field}:w}}")
            spelled_out = re.sub(r"(?<=[^/*])\*(?!\*)|(?<!\*)\*(?=[^/*])", "{:w}", template)
            raise DataError(
                f"{path}: by the pattern its {field} may be {value!r} or {other[field]!r}; mark "
                f"what is one word, as in pattern={spelled_out!r} (--pattern '{spelled_out}')"
                + (f" or {one_word!r}" if one_word != template else "")
            )


def numbered_identity(digits: str) -> str:
    """One spelling of a number: "2" and "0002" are the same person."""
    return JUNK if "-" in digits else f"{int(digits):04d}"


def _wanted(
    starts: list[tuple[Path, str, str]], request: Request
) -> Iterator[tuple[Path, str, str]]:
    """The folders to list: all, unless identities and cameras are numbers and need no ranking."""
    splits = {split for _, split, _ in starts}
    for folder, split, template in starts:
        is_numbered = "{identity:d}" in template and "{camera:d}" in template
        if is_spare(split, splits):
            count_left_out(folder, request)
        elif split in request.splits or not (is_numbered and splits <= set(SPLITS)):
            yield folder, split, template


def is_spare(split: str, splits: Collection[str]) -> bool:
    """Whether it is `test` beside `query` and `gallery`, which already state what is tested."""
    return split == "test" and "query" in splits and "gallery" in splits


def count_left_out(folder: Path, request: Request) -> None:
    """Note how many images a folder has that is not read."""
    count = len(list_images(folder, recursive=True, every_name=True))
    request.report.note(f"images in {folder.name} left out", folder, count)


def report_outside(root: Path, request: Request) -> None:
    """Report the images in `root` that lie in none of its folders of splits."""
    splits = split_folders(root)
    strays = [root / name for name in request.images(root, recursive=False)]
    for folder in subfolders(root):
        if folder not in splits and repeats_splits(folder):
            count_left_out(folder, request)
        elif folder not in splits:
            strays += [folder / name for name in request.images(folder)]
    request.strays(strays, f"a path in train, val, query, gallery or test under {root}")


def paths_match(folder: Path, mark: str) -> bool:
    """Whether most of a sample of the paths below `folder` match the regular expression."""
    names = sample_images(folder)
    return 2 * sum(bool(re.match(mark, name, re.IGNORECASE)) for name in names) > len(names)


def sample_images(folder: Path, depth: int = 3) -> list[str]:
    """A few of the images below `folder`, as paths from it, found without listing them all."""
    names: list[str] = []
    with suppress(OSError), os.scandir(folder) as scan:
        files = (entry.name for entry in islice(scan, _MAX_SCANNED) if not entry.is_dir())
        names = sorted(name for name in files if is_image(name) and not is_litter(name))
    if names:
        return names[:: len(names) // _SAMPLE_SIZE + 1]
    inner = subfolders(folder)[:_SAMPLE_SIZE] if depth else []
    found = ([f"{each.name}/{name}" for name in sample_images(each, depth - 1)] for each in inner)
    return next(filter(None, found), [])


def pattern_remedy(root: Path, below: Path | None = None) -> str:
    """Templates that fit the images in `root`, or in its folder `below`, for an error's message."""
    start, folders = below or root, [root] * (below is None)
    while len(folders) == 1:  # A lone folder is neither an identity nor a camera.
        start = folders[0]
        folders = list(filter(sample_images, subfolders(start)[:_SAMPLE_SIZE]))
        folders = [] if len(folders) == 1 and sample_images(start, 0) else folders
    above = "".join(f"{name}/" for name in start.relative_to(root).parts)
    splits = {split: each for each in folders if (split := split_in(each.name)) in SPLIT_NAMES}
    if len(splits) > 1:
        each = {split: f"{above}{f.name}/{_likely_templates(f)[0]}" for split, f in splits.items()}
        if not all("{camera}" in template for template in each.values()):
            each = {split: template.replace("{camera}", "*") for split, template in each.items()}
        flag = ",".join(f"{split}={template}" for split, template in each.items())
        return f"pattern={each!r} (--pattern '{flag}')"
    first, *others = (above + template for template in _likely_templates(start))
    return f"pattern={first!r} (--pattern '{first}')" + "".join(f" or {t!r}" for t in others)


def _likely_templates(folder: Path) -> list[str]:
    """The likely templates of one image in `folder`, the likeliest first."""
    *folders, name = "".join(sample_images(folder)[:1]).split("/")
    named = "{identity}" + next((f"{each}*" for each in stem(name) if each in "_- "), "")
    if MARKET_NAME.match(name):
        return ["*/" * len(folders) + "{identity}_c{camera}*", "{identity}/*"][: 1 + len(folders)]
    if not folders:
        return [named]
    if len(folders) == 1:
        templates = ["{identity}/*", f"{{camera}}/{named}"]
        return templates[::-1] if is_camera_name(folders[0]) else templates
    above = "*/" * (len(folders) - 2)
    if is_camera_name(folders[-1]):
        return [above + "{identity}/{camera}/*"]
    return [above + "{camera}/{identity}/*", above + "{identity}/{tracklet}/*"]
