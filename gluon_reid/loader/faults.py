"""What went wrong in a worker, in a form that can be raised in the parent."""

import multiprocessing
import signal
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gluon_reid.core.public import public
from gluon_reid.loader.torch_parts import inner_sample

_SAMPLES_NAMED, _SAMPLES_LISTED = 8, 64
_PLAIN_TYPES = (bool, int, float, str, bytes, type(None))

_DEATH_HINTS = {
    "SIGKILL": "The kernel's out-of-memory killer does this: check the memory limit, or "
    "lower num_workers, prefetch or the batch size.",
    "SIGSEGV": "Native code crashed: load these samples with num_workers=0 to see which. "
    "Gluon's and GluonCV's batchify functions crash on empty arrays; gluon_reid's do not.",
    "SIGBUS": "A mapped file shrank, or /dev/shm is full. Gluon's and GluonCV's batchify "
    "functions need /dev/shm: use gluon_reid's, or enlarge it (docker run --shm-size=2g).",
}


@public()
class WorkerError(RuntimeError):
    """A worker died or could not start, or raised something that cannot be raised as it is."""


@public()
class WorkerTimeout(WorkerError, TimeoutError, multiprocessing.TimeoutError):
    """A batch did not arrive in time. It is also the type that Gluon's loader raises."""


class WorkerTraceback(Exception):
    """The traceback of an exception in a worker process, shown as the cause of its copy."""


class Failure:
    """An exception and the samples that caused it. It pickles even where the exception does not."""

    def __init__(self, error: BaseException, where: str) -> None:
        self.where = where
        self.kind = type(error)
        self.name = self.kind.__name__
        self.message = "(its message cannot be shown)"
        with suppress(Exception):
            self.message = str(error)
        sample, _, source = where.removesuffix(")").partition(" (")
        if source and source in self.message:  # Say the path once.
            self.where = sample
        self.attributes = {k: v for k, v in vars(error).items() if type(v) in _PLAIN_TYPES}
        if isinstance(error, OSError):
            self.attributes["errno"] = error.errno
        self.cause = error

    def __getstate__(self) -> dict[str, Any]:
        trace = "".join(traceback.format_exception(self.cause))
        return {**vars(self), "cause": WorkerTraceback(f"\n{trace.rstrip()}")}

    def __str__(self) -> str:
        return f"{self.where}: {self.name}" + (f": {self.message}" if self.message else "")

    def exception(self) -> Exception:
        """The exception to raise: of the same type if that can carry the message safely."""
        error = self._of_same_type() or WorkerError(str(self))
        error.__cause__ = self.cause
        return error

    def _of_same_type(self) -> Exception | None:
        # StopIteration would end the caller's loop in silence, and SystemExit the program.
        if not issubclass(self.kind, Exception) or issubclass(self.kind, StopIteration):
            return None
        text = f"{self.where}: {self.message or self.name}"
        with suppress(Exception):
            error = self.kind.__new__(self.kind)  # __init__ may want any arguments
            for name, value in self.attributes.items():
                setattr(error, name, value)
            error.args = (text,)
            if str(error) in (text, repr(text)):
                return error
        return None


def name_sample(dataset: Any, key: Any) -> str:
    """A sample's index, and its file if the dataset tells."""
    with suppress(Exception):  # This runs while reporting another error, which matters more.
        if source := _source_of(dataset, key):
            return f"sample {key} ({source})"
    return f"sample {key}"


def name_batch(dataset: Any, keys: Sequence[Any]) -> str:
    """A batch's first indices, and the files of the first few."""
    named = [name_sample(dataset, key).removeprefix("sample ") for key in keys[:_SAMPLES_NAMED]]
    listed = ", ".join([*named, *map(str, keys[_SAMPLES_NAMED:_SAMPLES_LISTED])])
    unlisted = len(keys) - _SAMPLES_LISTED
    return f"the batch of samples {listed}" + (f" and {unlisted} more" if unlisted > 0 else "")


def _source_of(dataset: Any, key: Any) -> Any:
    if hasattr(dataset, "describe"):
        source = dataset.describe(key)
        return None if source == f"sample {key}" else source
    if hasattr(dataset, "paths"):
        return dataset.paths[key]
    if isinstance(getattr(dataset, "items", None), list):  # Gluon's ImageFolderDataset
        return dataset.items[key][0]
    if type(dataset).__name__ == "_LazyTransformDataset":  # Gluon's transform()
        return _source_of(dataset._data, key)
    inner = inner_sample(dataset, key)
    return _source_of(*inner) if inner else None


def describe_exit(status: int | None) -> str:
    """How a process ended, from `Process.exitcode`."""
    if status is None:
        return "stopped answering"
    if status >= 0:
        return f"exited with status {status}"
    name = f"signal {-status}"
    with suppress(ValueError):
        name = signal.Signals(-status).name
    return f"was killed by {name} (exit status {status})"


def death_hint(status: int | None) -> str:
    """The usual cause of that exit status, and its remedy."""
    hints = (hint for name, hint in _DEATH_HINTS.items() if status == -getattr(signal, name))
    return next(hints, "Something ended it from outside, or the dataset's code ended it.")
