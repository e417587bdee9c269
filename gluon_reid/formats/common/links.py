"""Warns of links that put one file, or a whole folder, in both the training and a test split."""

from collections.abc import Iterable, Mapping

from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike, RealPaths
from gluon_reid.formats.format import EVERYTHING


def report_linked(trained: Iterable[PathLike], tested: Iterable[PathLike], report: Report) -> None:
    """Count what is tested on under one name and trained on under another.

    The same name in both is no accident: `trainval` holds `train`, and toy sets test on it.
    """
    real, names = RealPaths(), dict.fromkeys(map(str, trained))
    twins = {real(name): name for name in names}
    for name in map(str, tested):
        if name not in names and (twin := twins.get(real(name))):
            kind = "files or folders kept in a test split, though links put them in train too"
            report.repaired(kind, f"{name}, which is {twin}")


def report_linked_splits(paths: Mapping[str, Iterable[PathLike]], report: Report) -> None:
    """`report_linked` for the paths of each split of a set, by the split's name."""
    trained = [name for name in paths if "train" in name.lower()]
    if trained and (tested := [name for name in paths if name not in (*trained, EVERYTHING)]):
        report_linked(
            (path for name in trained for path in paths[name]),
            (path for name in tested for path in paths[name]),
            report,
        )
