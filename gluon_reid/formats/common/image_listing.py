"""Lists the images of a folder in which every picture is meant to count."""

import os
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, list_files

# What phones, cameras, scanners and editors also save.
UNDECODED = (
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".j2k", ".jpx", ".jxr"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".raw"),
    *(".psd", ".tga", ".pcx", ".ico", ".exr", ".hdr", ".dcm", ".svg", ".qoi"),
)
# These come by the thousand beside images, and are not worth a look inside.
_ANNOTATIONS = (".txt", ".xml", ".json", ".csv", ".mat", ".npy", ".box", ".pts")


def list_photos(folder: Path, report: Report, recursive: bool = True) -> list[str]:
    """The sorted images under `folder`. Pictures with any other suffix are counted in `report`."""
    others: list[str] = []
    names = list_files(folder, IMAGE_SUFFIXES, recursive, report, others=others)
    report_other_pictures(folder, sorted(others), names, report)
    return names


def report_other_pictures(
    folder: Path, others: list[str], images: list[str], report: Report
) -> None:
    """Count the pictures among `others`, which are the files beside `images` in `folder`."""
    misnamed = []
    for name in others:
        if name.lower().endswith(UNDECODED):
            report.repaired("pictures skipped (convert them to JPEG or PNG)", folder / name)
        elif not name.lower().endswith(_ANNOTATIONS) and _is_image(folder / name):
            misnamed.append(folder / name)
    if misnamed:
        # A download cache keeps its files without suffixes, and links to them under their names.
        linked = {os.path.realpath(folder / name) for name in images}
        for path in misnamed:
            if os.path.realpath(path) not in linked:
                report.repaired("pictures skipped (end their names in .jpg or .png)", path)


def _is_image(path: Path) -> bool:
    from gluon_reid.images import image_size  # Decoders would double the time that --help takes.

    try:
        image_size(path)
    except DataError:
        return False
    return True
