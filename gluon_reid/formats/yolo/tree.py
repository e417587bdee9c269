"""Where a YOLO set keeps its images, label files and splits, with or without a data.yaml."""

import os
import re
from contextlib import suppress
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, distinct_files, expand, list_files, list_images
from gluon_reid.formats.common.paths import PathResolver, is_image, path_parts, stem
from gluon_reid.formats.common.splits import pick_split, report_linked, split_folder
from gluon_reid.formats.detection.boxes import existing_folder
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.detection.split_lists import (
    SplitLists,
    image_and_rest,
    splits_from,
    with_stem,
)
from gluon_reid.formats.yolo.settings import (
    Settings,
    find_settings,
    is_darknet_data,
    read_darknet_data,
    read_data_yaml,
)


class YoloTree:
    """The splits of a YOLO set, given its folder, data.yaml or obj.data.

    Paths are absolute, with forward slashes. ``is_listed`` says that data.yaml gives the splits.
    Otherwise the set is all that lies under ``root``, which is ``files``.
    """

    def __init__(self, source: PathLike, options: ReadOptions, report: Report) -> None:
        path, encoding = expand(source), options.encoding
        path = path.resolve() if ".." in path.parts else path
        self.options, self.folders = options, PathResolver()
        self.settings = self.darknet = Settings(encoding)
        file = path if os.path.isfile(path) else None
        file = file or find_settings(existing_folder(path, "the images and labels"))
        self.root = file.parent if file else path
        if file and file.suffix.lower() == ".data":
            self.darknet = read_darknet_data(file, encoding)
        elif file:
            self.settings = read_data_yaml(file, encoding)

        self._reader = SplitLists(self.root, self._find_image, "image", options)
        self._lists: dict[str, list[Path]] = {}
        self._images_by_stem = PathResolver()
        self.files: list[str] = []
        self.splits = self.settings.splits
        self.is_listed = bool(self.splits)
        if not self.is_listed:
            self._find_splits(report)
        if file is None and split_folder(f"{self.root.name}/"):
            # The folder of one split was given. Its classes are still those of the whole set.
            beside = self.root.parent / "data.yaml"
            if os.path.isfile(beside):
                self.settings = read_data_yaml(beside, encoding)

    def images_of(self, split: str | None, report: Report) -> list[str]:
        """A split's images. With None, each image of the set once."""
        if split is not None:
            split = self.pick(split)
        if self.is_listed and "train" in self.splits and split != "train":
            report_linked(self.whole_folders("train"), self.whole_folders(split), report)
            if split is not None:
                self._require_apart_from_train(split)
        if self.is_listed and split is None:
            splits = (self._listed_images(name, report) for name in self.present_splits())
            return list(dict.fromkeys(image for images in splits for image in images))
        if split is not None and self.is_listed:
            return self._listed_images(split, report)
        if split in self._lists:
            return [name for file in self._lists[split] for name in self._reader.read(file, report)]
        chosen = [name for name in self._images if split is None or split_folder(name) == split]
        return list(map(self._absolute, distinct_files(self.root, chosen, report)))

    def readable_images(self, split: str | None) -> list[str]:
        """`images_of` without errors, for the splits that are not being opened."""
        with suppress(DataError):
            return self.images_of(split, Report(collect=True))
        return []

    def pick(self, split: str) -> str:
        """The set's own name for a split."""
        return pick_split(split, self.splits, self.settings.file if self.is_listed else self.root)

    def present_splits(self) -> list[str]:
        """The splits that are on disk: exports list ``test`` whether they have one or not."""
        if not self.is_listed:
            return self.splits
        entries = self.settings.entries
        present = [name for name in self.splits if any(map(self.locate, entries(name)))]
        if not present:
            raise self._not_found(self.splits[0], entries(self.splits[0])[0])
        return present

    def whole_folders(self, split: str | None) -> list[str]:
        """The folders that data.yaml gives for a split, or for all."""
        splits = self.splits if split is None else [self.pick(split)]
        paths = (self.locate(entry) for name in splits for entry in self.settings.entries(name))
        return [path.as_posix() for path in paths if path and path.is_dir()]

    def is_folder(self, split: str) -> bool:
        """Whether a split is the folders of its name, rather than what some file lists."""
        return not self.is_listed and self.pick(split) not in self._lists

    def locate(self, entry: str) -> Path | None:
        """A path in data.yaml."""
        base = self.settings.text("path")
        if base and not re.match(r"[/\\]|\w:", entry):
            return self._find(f"{base}/{entry}", self.root) or self._find(entry, self.root)
        return self._find(entry, self.root)

    def locate_for_darknet(self, entry: str) -> Path | None:
        """A file that obj.data names, from wherever Darknet was to be run."""
        beside = self.darknet.file.parent if self.darknet.file else self.root
        paths = (self._find(entry, folder) for folder in (beside, self.root))
        return next((path for path in paths if path and path.is_file()), None)

    def _require_apart_from_train(self, split: str) -> None:
        """Two paths from another machine may end alike, and so be found at one place."""
        trained = {self.locate(entry): entry for entry in self.settings.entries("train")}
        for entry in self.settings.entries(split):
            path = self.locate(entry)
            if path and path_parts(trained.get(path, entry)) != path_parts(entry):
                raise DataError(
                    f"{self.settings.file}, {split}: {entry!r} and train's {trained[path]!r} are "
                    f"both found at {path}; write each path relative to this file"
                )

    def _find_splits(self, report: Report) -> None:
        self.files = list_files(self.root, ("",), True, every_name=True)
        pictures = list(filter(is_image, self.files))
        # Unlabelled pictures beside images/ are masks and plots.
        inside = {name for name in pictures if re.search(r"(?i)(^|/)(jpeg)?images/", name)}
        self._images = [
            name
            for name in pictures
            if not inside or name in inside or label_file(self._absolute(name), self.folders)
        ]
        self._images_by_stem = PathResolver(names=map(self._absolute, self._images))

        data = [self.root / name for name in self.files if name.lower().endswith(".data")]
        data = [file for file in data if file.name.lower() == "obj.data"] or data
        if self.darknet.file is None and len(data) == 1 and is_darknet_data(data[0]):
            self.darknet = read_darknet_data(data[0], self.settings.encoding)
        lists = {}
        for split in self.darknet.splits:
            file = self.locate_for_darknet(self.darknet.values[split])
            if file and self._reader.belongs(file):
                lists[split] = [file]
            else:  # No error: Darknet's users write the lists last, on the machine that trains.
                kind = "lists in obj.data that are absent or name none of the images"
                where = f"{self.darknet.file}, {split} = {self.darknet.values[split]}"
                report.repaired(kind, where)
        for split, files in self._reader.named_after_splits(self.files).items():
            if files not in lists.values():
                lists.setdefault(split, files)
        folders = filter(None, map(split_folder, self._images))
        self._lists, self.splits = splits_from(lists, folders)

    def _absolute(self, name: str) -> str:
        return f"{self.root.as_posix()}/{name}"

    def _listed_images(self, split: str, report: Report) -> list[str]:
        images = []
        for entry in self.settings.entries(split):
            path = self.locate(entry)
            if path is None and not self.options.skip_unmatched:
                raise self._not_found(split, entry)
            if path is None:
                report.note("listed files that are missing, left out", entry)
            elif path.is_dir():
                images += [f"{path.as_posix()}/{name}" for name in list_images(path, True, report)]
            elif is_image(path.name):
                images.append(path.as_posix())
            else:
                images += self._reader.read(path, report)
        return images

    def _find_image(self, row: str, file: Path) -> str | None:
        written = image_and_rest(row)[0].replace("\\", "/")
        for folder in dict.fromkeys([file.parent, self.root]):
            if (path := self._find(written, folder)) and path.is_file():
                return path.as_posix()
        # Darknet's lists hold paths from its own folder, and those of VOC bare names.
        *folders, name = path_parts(written) or [""]
        found = with_stem(self._images_by_stem, stem(name) if is_image(name) else name)
        if folders:
            found = [path for path in found if path.split("/")[-2] == folders[-1]]
            found = [path for path in found if split_folder(written) in (None, split_folder(path))]
        return found[0] if len(found) == 1 else None

    def _find(self, written: str, folder: Path) -> Path | None:
        """A path that may come from another machine: as written, or by its tail under a folder."""
        parts = path_parts(written)
        candidates = [os.path.expanduser(written.replace("\\", "/").replace("\0", " "))]
        if parts[:1] == [".."]:
            # Roboflow writes ../train/images for a folder that lies beside the file.
            candidates.insert(0, "/".join(parts[1:]) or "..")
        for start in range(len(parts)):
            # Without its split, .../train/images would pass for any folder named images.
            if not split_folder(f"{parts[start - 1]}/" if start else "") or parts[start + 1 :]:
                candidates.append("/".join(parts[start:]))
        paths = [os.path.normpath(os.path.join(folder, each)) for each in candidates]
        found = next(filter(os.path.exists, paths), None)
        respelled = (self.folders.respelled(path.replace(os.sep, "/")) for path in paths)
        found = found or next(filter(None, respelled), None)
        return Path(found) if found else None

    def _not_found(self, split: str, entry: str) -> DataError:
        return DataError(
            f"{self.settings.file}, {split}: found no {entry!r}, nor its last folders under "
            f"{self.root}; write the path relative to this file, or pass skip_unmatched=True "
            "(--skip-unmatched) to go on without"
        )


def label_places(path: str) -> list[str]:
    """The path with ``labels`` in place of its last ``images``, and the path itself."""
    match = re.fullmatch(r"(?is)(.*)/(?:jpeg)?images(/.*|)", path)
    return [f"{match[1]}/labels{match[2]}", path] if match else [path]


def label_file(image: str, folders: PathResolver, suffix: str = ".txt") -> str | None:
    """The label file of ``a.jpg``: ``a.txt`` or ``a.jpg.txt``, in one of its `label_places`."""
    for place in label_places(image):
        for name in (os.path.splitext(place)[0], place):
            if found := folders.respelled(name + suffix):
                return found
    return None
