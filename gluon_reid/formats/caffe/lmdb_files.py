"""LMDB databases: reading by position, from any thread or forked worker, and atomic writing."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.partials import partial_file
from gluon_reid.formats.caffe.format import DATA_FILE
from gluon_reid.formats.caffe.lmdb_pages import check_pages
from gluon_reid.formats.common.mapped import MappedFile

_TRANSACTION_BYTES = 16 << 20
_TRANSACTION_RECORDS = 10_000
_FIRST_MAP_BYTES = 1 << 20

# LMDB lets a process open a database once, so readers of one file share it.
_environments: "weakref.WeakValueDictionary[tuple[int, int], Any]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


def _data_file(path: PathLike) -> Path:
    full = expand(path)
    return full / DATA_FILE if full.is_dir() else full


class LmdbReader:
    """The values of a database, in the order of its `keys`.

    It takes no lock and writes no file, so the folder may be read-only, and nothing ties it to a
    thread or a process. Nobody may write to the database meanwhile.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = expand(path)
        self._file = _map(self.path)
        check_pages(self._file)
        self._environment = _open(self.path)
        with _lmdb_errors(self.path), self._environment.begin() as transaction:
            keys = transaction.cursor().iternext(values=False)
            self.keys = Strings(key.decode("utf-8", "surrogateescape") for key in keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> bytes:
        self._file.require_whole()
        with _lmdb_errors(self.path), self._environment.begin() as transaction:
            value = transaction.get(self.keys.encoded[index].tobytes())
        if value is None:
            raise DataError(
                f"{self.path}: the key {self.keys[index]!r} is gone; the database is damaged, or "
                "changed after it was opened, so open it again"
            )
        return value

    def __getstate__(self) -> tuple[Path, Strings, MappedFile]:
        return self.path, self.keys, self._file

    def __setstate__(self, state: tuple[Path, Strings, MappedFile]) -> None:
        self.path, self.keys, self._file = state
        self._environment = _open(self.path)


@contextmanager
def _lmdb_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except import_extra("lmdb").Error as error:
        raise DataError(
            f"{path}: LMDB cannot read it ({error}); close any lmdb.open() of it in this "
            "process, or, if it is damaged, copy or write it again"
        ) from error


def _map(path: Path) -> MappedFile:
    file = _data_file(path)
    if not file.is_file():
        raise DataError(
            f"{path}: expected an LMDB folder that holds {DATA_FILE}, found no such file; check "
            "the path (LevelDB folders are not supported)"
        )
    mapped = MappedFile(file)
    mapped.expect_scattered_reads()
    return mapped


def _open(path: Path) -> Any:
    lmdb = import_extra("lmdb")
    file = _data_file(path)
    status = file.stat()
    with _opening, _lmdb_errors(path):
        if (environment := _environments.get((status.st_dev, status.st_ino))) is not None:
            return environment
        environment = lmdb.open(
            os.fsencode(file), subdir=False, readonly=True, lock=False, readahead=False
        )
        _environments[status.st_dev, status.st_ino] = environment
        return environment


def write_values(values: Iterable[bytes], path: PathLike, overwrite: bool = False) -> Path:
    """Write a database whose keys are the values' numbers. It appears only once it is whole."""
    lmdb = import_extra("lmdb")
    folder = expand(path)
    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder}: expected a folder, found a file; choose another path")
    if (folder / DATA_FILE).exists() and not overwrite:
        raise DataError(f"{folder}: a database is already there; pass overwrite=True to replace it")
    with partial_file(folder, folder if folder.exists() else folder.parent) as partial:
        try:
            options = {"subdir": False, "lock": False, "sync": False, "mode": 0o666}
            with lmdb.open(
                os.fsencode(partial), map_size=_FIRST_MAP_BYTES, **options
            ) as environment:
                for items in _transactions(values):
                    _commit(lmdb, environment, items)
                environment.sync(True)
        except lmdb.Error as error:
            raise OSError(str(error).removeprefix(f"{partial}: ")) from error
        folder.mkdir(exist_ok=True)
        os.replace(partial, folder / DATA_FILE)
    return folder


def _transactions(values: Iterable[bytes]) -> Iterator[list[tuple[bytes, bytes]]]:
    items, size = [], 0
    for number, value in enumerate(values):
        # LMDB sorts keys as text, so they need a fixed width to keep their order.
        items.append((b"%010d" % number, value))
        size += len(value)
        if size >= _TRANSACTION_BYTES or len(items) >= _TRANSACTION_RECORDS:
            yield items
            items, size = [], 0
    yield items


def _commit(lmdb: Any, environment: Any, items: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(items, append=True)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
