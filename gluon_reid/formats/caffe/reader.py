"""Reads an LMDB database by position, from any thread or forked worker."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.core.files import PathLike, expand
from gluon_reid.formats.caffe.format import DATA_FILE
from gluon_reid.formats.caffe.lmdb_pages import check_pages
from gluon_reid.formats.common.mapped import MappedFile

# LMDB lets a process open a database once, so readers of one file share it.
_environments: "weakref.WeakValueDictionary[tuple[int, int], Any]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


class LmdbReader:
    """The values of a database, in the order of its `keys`.

    It takes no lock and writes no file, so the folder may be read-only, and nothing ties it to a
    thread or a process. Nobody may write to the database meanwhile.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = expand(path)
        self.data_file = self.path / DATA_FILE if self.path.is_dir() else self.path
        if not self.data_file.is_file():
            raise DataError(
                f"{self.path}: expected an LMDB folder that holds {DATA_FILE}, found no such file; "
                "check the path (LevelDB folders are not supported)"
            )
        self._file = MappedFile(self.data_file)
        self._file.expect_scattered_reads()
        check_pages(self._file)
        self._open()
        with self._errors(), self._environment.begin() as transaction:
            keys = transaction.cursor().iternext(values=False)
            self.keys = Strings(key.decode("utf-8", "surrogateescape") for key in keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> bytes:
        self._file.require_whole()
        with self._errors(), self._environment.begin() as transaction:
            value = transaction.get(self.keys.encoded[index].tobytes())
        if value is None:
            raise DataError(
                f"{self.path}: the key {self.keys[index]!r} is gone; the database is damaged, or "
                "changed after it was opened, so open it again"
            )
        return value

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_environment": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def _open(self) -> None:
        status = self.data_file.stat()
        with _opening, self._errors():
            self._environment: Any = _environments.get((status.st_dev, status.st_ino))
            if self._environment is None:
                options = {"subdir": False, "readonly": True, "lock": False, "readahead": False}
                self._environment = import_extra("lmdb").open(
                    os.fsencode(self.data_file), **options
                )
                _environments[status.st_dev, status.st_ino] = self._environment

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except import_extra("lmdb").Error as error:
            raise DataError(
                f"{self.path}: LMDB cannot read it ({error}); close any lmdb.open() of it in this "
                "process, or, if it is damaged, copy or write it again"
            ) from error
