"""Where a VOC set keeps its XML files, images and splits."""

import posixpath
import re
from pathlib import Path

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, distinct_files, list_files
from gluon_reid.formats.common.image_listing import report_other_pictures
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import PathResolver, base_name, is_image, loose_key, stem
from gluon_reid.formats.common.splits import pick_split, split_folder, standard_split
from gluon_reid.formats.detection.boxes import existing_folder
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.detection.split_lists import (
    SplitLists,
    image_and_rest,
    splits_from,
    with_stem,
)


class VocTree:
    """The XML files, images and splits under ``root``, by their names relative to it."""

    def __init__(self, root: PathLike, options: ReadOptions) -> None:
        self.options = options
        self.root = existing_folder(root, "the images and their XML files")
        self._others: list[str] = []
        suffixes = (".xml", ".txt", *IMAGE_SUFFIXES)
        names = list_files(self.root, suffixes, True, every_name=True, others=self._others)
        self.documents = [name for name in names if name.lower().endswith(".xml")]
        self.images = list(filter(is_image, names))
        self._documents_by_stem = PathResolver(suffixes=(), names=self.documents)
        self._images_by_stem = PathResolver(suffixes=(), names=self.images)
        self._reader = SplitLists(self.root, self._find_document, "XML file for", options)

        self._lists = self._reader.in_image_sets(names)
        self._by_class: dict[str, list[Path]] = {}
        self._listed_images: dict[str, str] = {}
        if self._lists:
            split_of = self._reader.of_one_class(self._lists)
            for name, split in split_of.items():
                if split not in self._lists:  # VoTT writes no list for the split as a whole
                    self._by_class.setdefault(split, []).extend(self._lists[name])
            self.splits = sorted((self._lists.keys() - split_of.keys()) | self._by_class.keys())
        else:
            self._lists, self.splits = splits_from(
                self._reader.named_after_splits(names),
                filter(None, map(split_folder, self.documents)),
            )
            for files in self._lists.values():
                for file in files:
                    self._remember_images(file)

    def documents_of(self, split: str | None, report: Report) -> list[str]:
        """The XML files of a split, in the order of its list."""
        split = self._pick(split)
        if split in self._lists:
            return self._listed(self._lists[split], report)
        if split in self._by_class:
            return self._merged(split, report)
        return distinct_files(self.root, _inside(self.documents, split), report)

    def image_of(self, document: str, filename: str) -> str | None:
        """The image named like the XML file. ``<filename>`` is often stale, so it comes last."""
        listed = self._listed_images.get(document, "")
        written, own = base_name(listed or filename), stem(document)
        # a.jpg.xml describes a.jpg, but a.001.xml does not.
        inner = stem(own) if is_image(own) else ""
        for each in filter(None, (stem(listed), own, inner, stem(written), written)):
            if found := with_stem(self._images_by_stem, each):
                break
        else:
            return None
        found = _nearest(found, listed or document)
        # Masks carry their images' names, in SegmentationClass/ and the like.
        found = [n for n in found if re.search(r"(?i)(^|/)(jpeg|png)?images?/", n)] or found
        for name in (own, written):
            found = [n for n in found if loose_key(base_name(n)) == loose_key(name)] or found
        if len(found) > 1:
            raise DataError(
                f"{self.root / document}: could describe any of {shown(found)}; keep one of them, "
                "or move the right one into a folder named images"
            )
        return found[0]

    def is_listed(self, split: str | None) -> bool:
        """Whether lists say what a split holds, and not a folder."""
        split = self._pick(split)
        return split in self._lists or split in self._by_class

    def check_unused_images(self, split: str | None, used: set[str], report: Report) -> None:
        """An image with no XML file may be a background or unlabelled, unless lists omit it."""
        if self.is_listed(split):
            return
        split, skip = self._pick(split), self.options.skip_unmatched
        folders = set() if self._lists else set(map(posixpath.dirname, used))
        images = _inside(self.images, split)
        others = [name for name in self._others if posixpath.dirname(name) in folders]
        for name in images + report_other_pictures(self.root, others, images, report, skip):
            if name not in used and posixpath.dirname(name) in folders:
                problem = "has no XML file; add one (with no objects, for a background)"
                kind = "images with no XML file, left out"
                unmatched(report, skip, self.root / name, problem, kind)
            elif name not in used:
                report.note("pictures that no list or XML file names", self.root / name)

    def _pick(self, split: str | None) -> str | None:
        """The list of one class is no split, but it can be asked for by its name."""
        if split is None or split in self._lists:
            return split
        return pick_split(split, self.splits, self.root)

    def _listed(self, files: list[Path], report: Report) -> list[str]:
        chosen = [name for file in files for name in self._reader.read(file, report)]
        if not chosen:
            raise DataError(f"{files[0]}: lists no images; write one name on each line")
        return chosen

    def _merged(self, split: str, report: Report) -> list[str]:
        """A split that is made of the lists of its classes, which need not agree."""
        merged = dict.fromkeys(self._listed(self._by_class[split], report))
        if "train" in self._by_class and standard_split(split) in ("val", "test"):
            theirs = Report(collect=True)
            train = (self._reader.read(file, theirs) for file in self._by_class["train"])
            for name in sorted(merged.keys() & set().union(*train)):
                problem = f"is in lists of both train and {split}; remove it from one of them"
                kind = f"images of train, left out of {split}"
                unmatched(report, self.options.skip_unmatched, self.root / name, problem, kind)
                del merged[name]
        return list(merged)

    def _find_document(self, row: str, file: Path) -> str | None:
        image, more = image_and_rest(row)
        written = more if more.lower().endswith(".xml") else image
        name = base_name(written)
        found = with_stem(self._documents_by_stem, name)
        if not found and (is_image(name) or name.lower().endswith(".xml")):
            found = with_stem(self._documents_by_stem, stem(name))
        if len(found) > 1:
            here = file.relative_to(self.root).as_posix()
            found = _nearest(found, "/".join([here, *written.replace("\\", "/").split("/")]))
        if len(found) > 1:
            raise DataError(f"{file}: {row[:200]!r} could mean any of {shown(found)}; keep one")
        return found[0] if found else None

    def _remember_images(self, file: Path) -> None:
        """PaddleDetection's rows pair each XML file with an image, whatever the two are called."""
        for row in self._reader.rows(file).values():
            image, more = image_and_rest(row)
            if more.lower().endswith(".xml") and (document := self._find_document(row, file)):
                self._listed_images[document] = image.replace("\\", "/")


def _inside(names: list[str], split: str | None) -> list[str]:
    return [name for name in names if split is None or split_folder(name) == split]


def _nearest(candidates: list[str], reference: str) -> list[str]:
    """The candidates whose folders are most like those of ``reference``."""
    if len(candidates) == 1:
        return candidates
    folders = set(reference.split("/")[:-1])
    beside = posixpath.dirname(reference)
    likeness = [
        (posixpath.dirname(name) == beside, len(folders.intersection(name.split("/")[:-1])))
        for name in candidates
    ]
    return [name for name, like in zip(candidates, likeness, strict=True) if like == max(likeness)]
