"""Files and folders still being written: removed however that ends, and never named to users."""

import errno
import os
import re
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PARTIAL = re.compile(r"\..*\.[0-9a-f]{8}\.partial")
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_writers: dict[Path, int] = {}  # the process of each, since a fork inherits this
_swept: dict[Path, int] = {}  # when each folder last changed, as our last write left it


@contextmanager
def partial_file(target: Path, folder: Path) -> Iterator[Path]:
    """A hidden name in `folder`, to write under and then rename. Failures name `target`."""
    partial = folder / f".{target.name[:50]}.{secrets.token_hex(4)}.partial"
    _writers[partial] = os.getpid()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _tidying_on_signals(), _sweeping(folder):
            try:
                yield partial
            finally:
                _remove(partial)
    except OSError as error:
        # A full disk names no file. A file of the caller's own keeps the blame.
        is_inside = str(error.filename2 or error.filename).startswith(str(partial))
        if not is_inside and error.filename not in (None, *map(str, (partial, *partial.parents))):
            raise
        number = errno.ENOTDIR if isinstance(error, FileExistsError) else error.errno
        if number is None:
            raise OSError(f"{target}: cannot write it ({error})") from error
        raise OSError(number, f"{os.strerror(number)}; cannot write", str(target)) from error
    finally:
        del _writers[partial]


@contextmanager
def _sweeping(folder: Path) -> Iterator[None]:
    """Remove the partial files that killed writers left in `folder`.

    Each writer holds a shared lock on the folder, so whoever can lock it alone knows that the
    partial files in it have no writer. Where folders cannot be locked, they are left.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:  # as on Windows
        descriptor = None
    if descriptor is None:
        yield
        return
    try:
        # Listing it for each of many files would take quadratic time.
        has_changed = _swept.get(folder) != os.fstat(descriptor).st_mtime_ns
        names = os.listdir(folder) if has_changed and _lock(descriptor, alone=True) else []
        _lock(descriptor, alone=False)
        for name in filter(_PARTIAL.fullmatch, names):
            _remove(folder / name)
        yield
        _swept[folder] = os.fstat(descriptor).st_mtime_ns
    finally:
        os.close(descriptor)


def _lock(descriptor: int, alone: bool) -> bool:
    """Try to lock a folder. It never blocks for long, as another program may hold the lock."""
    import fcntl

    for _ in range(1 if alone else 20):
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0 if alone else 0.005)
        except OSError:
            break
    return False


@contextmanager
def _tidying_on_signals() -> Iterator[None]:
    """Left to themselves, SIGTERM and SIGHUP run no `finally`. A program's handlers stay."""
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [each for each in _ENDINGS if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, _tidy_and_end)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _tidy_and_end(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal may send it twice
    for partial, writer in list(_writers.items()):
        if writer == os.getpid():
            _remove(partial)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process outlives a signal that it does not handle


def _remove(partial: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(partial) if partial.is_dir() else partial.unlink()
