"""Lists the images of a folder in which every picture is meant to count."""

import os
import posixpath
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, list_files
from gluon_reid.formats.common.options import unmatched

# What cameras, scanners and editors also save.
UNDECODED = (
    *(".jxl", ".jp2", ".j2k", ".jpx", ".jxr"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"),
    *(".psd", ".tga", ".pcx", ".exr", ".dcm", ".qoi"),
)

# These come by the thousand beside images, and are not worth a look inside.
_ANNOTATIONS = (".txt", ".xml", ".json", ".csv", ".mat", ".npy", ".box", ".pts")
_BACKUPS = (".bak", ".orig", ".old", ".tmp", ".part", ".crdownload", "_original", "~")


def list_photos(
    folder: Path, report: Report, recursive: bool = True, *, skip_unmatched: bool = False
) -> list[str]:
    """The sorted images under `folder`, also those that lack an image's suffix.

    A picture that cannot be decoded is an error, unless `skip_unmatched` is given.
    """
    others: list[str] = []
    names = list_files(folder, IMAGE_SUFFIXES, recursive, report, others=others)
    return sorted(names + report_other_pictures(folder, others, names, report, skip_unmatched))


def report_other_pictures(
    folder: Path, others: list[str], images: list[str], report: Report, skip_unmatched: bool = False
) -> list[str]:
    """The images among `others`, which are the files beside `images`, with other suffixes.

    Pictures that cannot be decoded are errors, but for the raw file beside a camera's JPEG.
    """
    others = sorted(name for name in others if not name.lower().endswith(_ANNOTATIONS + _BACKUPS))
    stems = {posixpath.splitext(name)[0] for name in images} if others else set()
    found = []
    for name in others:
        if not name.lower().endswith(UNDECODED):
            found += [name] if has_image_header(folder / name) else []
        elif posixpath.splitext(name)[0] in stems:
            report.note("pictures that are also there in a format that is read", folder / name)
        else:
            problem = "pictures of this format cannot be decoded; convert it to JPEG or PNG"
            kind = "pictures that cannot be decoded, left out"
            unmatched(report, skip_unmatched, folder / name, problem, kind)
    # A download cache keeps its files without suffixes, and links to them under their names.
    linked = {os.path.realpath(folder / name) for name in images} if found else set()
    return [name for name in found if os.path.realpath(folder / name) not in linked]


def has_image_header(path: PathLike) -> bool:
    """Whether a file starts as an image that can be read does, whatever its name."""
    from gluon_reid.images import image_size  # Decoders would double the time that --help takes.

    try:
        image_size(path)
    except DataError:
        return False
    return True
