"""The dataset over Pascal VOC's standard tree, or any folders of images and XML files."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import DetectionSample
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.core.text import name_key, read_text
from gluon_reid.datasets.detection import DetectionDataset, given_classes
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import stem
from gluon_reid.formats.common.splits import open_each
from gluon_reid.formats.detection.boxes import Annotations, RawBoxes, assemble
from gluon_reid.formats.detection.dataset import divide, initialise
from gluon_reid.formats.detection.options import AngleUnit, ReadOptions
from gluon_reid.formats.format import Splits
from gluon_reid.formats.voc.reader import CLASSES_FILE, MAX_BYTES, VocObject, read_document
from gluon_reid.formats.voc.tree import VocTree
from gluon_reid.images import image_size

_NOT_VOC = "XML files that are not VOC's, skipped"


@public()
class VocDetection(DetectionDataset[DetectionSample]):
    """A Pascal VOC set, as samples of ``(image, boxes, labels, ignore)``.

    ``ignore`` flags difficult objects.

    Args:
        root: The folder of VOC's tree, or of any folders of images and XML files.
        split: Names a list such as ``ImageSets/Main/train.txt``, or a folder. None is everything.
        transform: Applied to each sample.
        classes: The names in the order wanted. By default they are those in ``labels.txt``, or
            the sorted names in all the XML files, so that every split has the same labels.
        angle_unit: That of a box's ``angle`` or ``rotation``: "degrees", "radians" or "ignore".
        encoding: That of text files that are not Unicode, such as "cp1252".
        skip_unmatched: Go on where files or boxes have no partner, which is otherwise an error.
        exact_names: Classes that differ only in case or leading zeros are different.
        report: Takes the repairs and errors. It is kept as ``report``.

    Example::

        train = VocDetection("VOCdevkit/VOC2012", "train")
    """

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        classes: Sequence[str] | None = None,
        angle_unit: AngleUnit | None = None,
        encoding: str | None = None,
        skip_unmatched: bool = False,
        exact_names: bool = False,
        report: Report | None = None,
    ) -> None:
        report = report or Report()
        options = ReadOptions(
            classes,
            angle_unit=angle_unit,
            encoding=encoding,
            skip_unmatched=skip_unmatched,
            exact_names=exact_names,
        )
        tree = VocTree(root, options)
        found, _ = _read(tree, split, tree.documents_of(split, report), report)
        initialise(self, found, report, transform)
        report.warn(root)


def open_splits(path: Path, report: Report, **options: Any) -> Splits:
    """Every split of the set, which is parsed once."""
    tree = VocTree(path, ReadOptions(**options))
    names = {name: name for name in tree.splits}
    splits = open_each(names, lambda name: tree.documents_of(name, report), report)
    listed = (document for own in splits.values() for document in own)
    documents = list(dict.fromkeys([*tree.documents_of(None, report), *listed]))
    return {
        name: initialise(VocDetection.__new__(VocDetection), found, report)
        for name, found in divide(*_read(tree, None, documents, report), splits, report).items()
    }


def _read(
    tree: VocTree, split: str | None, chosen: Sequence[str], report: Report
) -> tuple[Annotations, list[str]]:
    """The set, and the XML file of each of its rows."""
    options = tree.options
    classes = None if options.classes is None else given_classes(options.classes)
    rows: list[tuple[str, tuple[int, int], list[VocObject]]] = []
    names: set[str] = set()
    read, described = [], set()
    for name in chosen:
        path = tree.root / name
        with report.attempt():
            if report.collect:  # a damaged file is one error, and its image is not another
                described.add(tree.image_of(name, ""))
            document = read_document(path, options, report)
            if document is None:
                if tree.is_listed(split) or tree.image_of(name, ""):
                    problem = "is not VOC's XML, which starts with <annotation>; export it again"
                    unmatched(report, options.skip_unmatched, path, problem, _NOT_VOC)
                else:
                    report.note(_NOT_VOC, path)
                continue
            names.update(item.name for item in document.objects)
            if (image := tree.image_of(name, document.filename)) is None:
                problem = f"found no image named {stem(name)}.jpg (or .png, ...) under {tree.root}"
                problem += "; add it, give the folder that holds both the images and the XML"
                kind = "XML files with no image, left out"
                unmatched(report, options.skip_unmatched, path, problem, kind)
                continue
            rows.append((image, document.size or image_size(tree.root / image), document.objects))
            read.append(name)
    if not rows and (split is None or not tree.documents):
        raise DataError(
            f"{tree.root}: found no usable VOC files (XML with an <annotation>); give the folder "
            "that holds Annotations/ and JPEGImages/, or images with their XML files"
        )
    used = {image for image, _, _ in rows}.union(filter(None, described))
    tree.check_unused_images(split, used, report)
    if classes is None:
        # Every split has to give a class the same label, also one that lacks the class.
        others = (tree.root / name for name in set(tree.documents) - set(chosen))
        names |= _names_in(others, options)
        refuse_alike(names, "classes", tree.root, report, options.exact_names)
        classes = _listed_classes(tree.root / CLASSES_FILE, names, options) or tuple(sorted(names))
    return _assemble(tree, rows, classes, report), read


def _assemble(
    tree: VocTree,
    rows: Sequence[tuple[str, tuple[int, int], list[VocObject]]],
    classes: Sequence[str],
    report: Report,
) -> Annotations:
    label_of = {name_key(name): label for label, name in enumerate(classes)}
    boxes = []
    for owner, (_, _, objects) in enumerate(rows):
        for item in objects:
            if item.name in label_of:
                boxes.append((owner, item))
            else:
                problem = f"{item.name!r} is not one of {shown(classes)}; add it to classes="
                report.error(item.where, problem)
    raw = RawBoxes(
        owners=[owner for owner, _ in boxes],
        corners=[item.corners for _, item in boxes],
        labels=[label_of[item.name] for _, item in boxes],
        ignore=[item.ignore for _, item in boxes],
        locate=lambda box: boxes[box][1].where,
        angles=[item.angle for _, item in boxes],
        may_be_fractions=True,
    )
    paths = [f"{tree.root}/{image}" for image, _, _ in rows]
    return assemble(paths, [size for _, size, _ in rows], classes, raw, tree.options, report)


def _names_in(documents: Iterable[Path], options: ReadOptions) -> set[str]:
    """The class names in other splits' files, whose faults are not reported here."""
    names: set[str] = set()
    for path in documents:
        with suppress(DataError):
            if document := read_document(path, options, Report(collect=True)):
                names.update(item.name for item in document.objects)
    return names


def _listed_classes(file: Path, names: set[str], options: ReadOptions) -> tuple[str, ...]:
    """The lines of labels.txt, if they name every class. Some tools mean another file by it."""
    if not file.is_file():
        return ()
    lines = read_text(file, MAX_BYTES, options.encoding).split("\n")
    listed = tuple(name for line in lines if (name := name_key(line.strip())))
    return listed if names.issubset(listed) else ()
