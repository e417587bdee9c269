import errno
import os
import signal
import subprocess
import sys

import pytest

from gluon_reid import DataError
from gluon_reid.core.files import atomic_write


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("error", "named"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "kept"),
        (OSError("encoder error"), "kept"),
        (OSError(errno.ENOENT, "No such file", "an input"), "an input"),
        (RuntimeError("a bug"), "a bug"),
    ],
)
def test_a_failed_write_names_its_cause_and_leaves_the_earlier_file(tmp_path, error, named):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(type(error), match=named), atomic_write(tmp_path / "kept") as file:
        file.write(b"new")
        raise error
    assert contents(tmp_path) == {"kept": "old"}


@pytest.mark.parametrize("name", ["file/out", "file/folder/out", "n" * 300], ids=len)
def test_a_path_that_cannot_be_written_is_named_as_given(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot write") as caught, atomic_write(tmp_path / name):
        pass
    assert caught.value.filename == str(tmp_path / name)
    assert contents(tmp_path) == {"file": ""}


@pytest.mark.posix
def test_neither_a_folder_nor_a_device_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(DataError, match="found a folder or device"), atomic_write(path):
            pass


TERMINATED = """
import os, signal
from gluon_reid.core.files import atomic_write

with atomic_write("whole") as file:
    if not (child := os.fork()):
        os.kill(os.getpid(), signal.SIGTERM)
    assert os.waitpid(child, 0)[1] == signal.SIGTERM
    file.write(b"a child's end spoils nothing")
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
with atomic_write("whole"), atomic_write("other"):
    os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_partial_file(tmp_path, name):
    code = f"import signal; signal.signal(signal.{name}, signal.SIG_DFL)"  # nohup ignores it
    code += TERMINATED.replace("SIGTERM", name)
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, timeout=60)
    assert done.returncode == -getattr(signal, name)
    assert contents(tmp_path) == {"whole": "a child's end spoils nothing"}


KILLED = """
import os, signal
from gluon_reid.core.files import atomic_folder

with atomic_folder("out") as folder:
    (folder / "half").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.posix
def test_the_next_writer_removes_what_a_killed_one_left_but_not_a_live_ones(tmp_path):
    def write(name):
        with atomic_write(tmp_path / name) as file:
            file.write(b"x")

    (tmp_path / ".mine.partial").write_text("x")
    with atomic_write(tmp_path / "slow") as file:
        write("quick")
        file.write(b"x")
    subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, timeout=60)
    assert len(list(tmp_path.glob(".out.*.partial/half"))) == 1
    write("later")
    assert contents(tmp_path) == dict.fromkeys([".mine.partial", "slow", "quick", "later"], "x")
