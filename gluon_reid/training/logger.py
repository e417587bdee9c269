"""What a run says as it goes: on the screen, in its log, and to TensorBoard."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gluon_reid.core.errors import import_extra, printable
from gluon_reid.training import run_folder


class Journal:
    """Holds all back from `folder` until `open`, so that a refused run leaves nothing there."""

    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self._folder = folder
        self._library = import_extra("tensorboardX") if tensorboard else None
        self._lines: list[str] = []
        self._scalars: list[tuple[str, float, int]] = []
        self._is_open = False
        self._board: Any = None

    def open(self, first_step: int) -> None:
        """Start to write. TensorBoard forgets what it had from `first_step` on."""
        self._is_open = True
        if self._library:
            folder = str(self._folder / run_folder.TENSORBOARD)
            self._board = self._library.SummaryWriter(folder, purge_step=first_step)
        self._write()

    def say(self, text: object) -> None:
        lines = [printable(line) for line in str(text).split("\n")]
        tqdm.write("\n".join(lines))
        sys.stdout.flush()
        self._lines += [f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {line}\n" for line in lines]
        self._write()

    def plot(self, group: str, values: Mapping[str, float], step: int) -> None:
        if self._library:
            self._scalars += [(f"{group}/{name}", value, step) for name, value in values.items()]
            self._write()

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _write(self) -> None:
        if self._is_open and self._lines:
            with open(self._folder / run_folder.LOG, "a", encoding="utf-8") as log:
                log.writelines(self._lines)
            self._lines.clear()
        if self._board:
            for scalar in self._scalars:
                self._board.add_scalar(*scalar)
            self._scalars.clear()
