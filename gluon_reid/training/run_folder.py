"""The folder that a run writes to: its files, its lock, and the guard against overwriting."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from gluon_reid.core.errors import DataError
from gluon_reid.core.partials import partial_file
from gluon_reid.models.tensor_files import CHECKPOINT, CHECKPOINT_FORMAT, refuse_other_format

CONFIG = "run.yaml"
METRICS = "metrics.json"
HISTORY = "history.json"
CURVES = "curves.png"
RANKING = "ranking.png"
BEST = "best.safetensors"
LOG = "log.txt"
TENSORBOARD = "tensorboard"
SYNTHETIC = "synthetic-data"

PICTURES = (CURVES, RANKING)
RESULTS = (METRICS, HISTORY, *PICTURES)
FILES = (CHECKPOINT, BEST, *RESULTS, LOG, CONFIG)

_RUNS = Path("runs")
_LOCK = ".lock"


def unused_folder(name: str) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that does not exist."""
    folders = (_RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def latest_folder(name: str | None) -> Path | None:
    """The last one started of the runs under runs/, or of those named after `name`."""
    configs = [
        path
        for path in _RUNS.glob(f"*/{CONFIG}")
        if name in (None, path.parent.name, path.parent.name.rstrip("0123456789").removesuffix("-"))
    ]
    return max(configs, key=lambda path: path.stat().st_mtime_ns).parent if configs else None


def remove_synthetic(folder: Path) -> None:
    """Delete the set that an earlier run drew, which may be of another size."""
    if (folder / SYNTHETIC / "synthetic.json").exists():
        shutil.rmtree(folder / SYNTHETIC)


@contextmanager
def claim(folder: Path, *, resume: bool, overwrite: bool) -> Iterator[None]:
    """Hold `folder` for this process, unless that would put another run's output at risk."""
    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder}: expected a folder for --out, found a file; choose another name")
    is_new = not folder.exists()
    with partial_file(folder, folder) as probe:  # fail now, and by the folder's own name
        probe.touch()
    with open(folder / _LOCK, "ab") as lock:
        _lock(lock, folder)
        found = [name for name in FILES if (folder / name).exists()]
        for name in CHECKPOINT, BEST:
            refuse_other_format(folder / name, CHECKPOINT_FORMAT)
        if found and not {CONFIG, CHECKPOINT, BEST} & set(found):
            raise DataError(
                f"{folder}: holds {', '.join(found)} but no run, so writing would destroy files "
                "of another kind; choose another --out"
            )
        resumable = CHECKPOINT in found or (CONFIG in found and not set(found) & set(RESULTS))
        if found and not overwrite and not (resume and resumable):
            carry_on = "--resume to carry on with it, " if resumable else ""
            raise DataError(
                f"{folder}: already holds a run ({', '.join(found)}); pass {carry_on}--overwrite "
                "to replace it, or choose another --out"
            )
        for name in FILES:
            for leftover in folder.glob(f".{name}.*.partial"):  # from a kill during a save
                leftover.unlink()
        try:
            yield
        finally:
            # A run that was refused before it began leaves nothing behind.
            with suppress(OSError):
                if is_new and [path.name for path in folder.iterdir()] == [_LOCK]:
                    (folder / _LOCK).unlink()
                    folder.rmdir()


def _lock(file: BinaryIO, folder: Path) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            # lockf, as forked loader workers do not inherit it, and it ends with the process.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise DataError(
            f"{folder}: another run is writing here; stop it, or choose another --out"
        ) from None
    except OSError:
        pass  # some network file systems have no locks
