"""Links can put one file, or a whole folder, in both the training and a test split."""

from collections.abc import Iterable

from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike, RealPaths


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
