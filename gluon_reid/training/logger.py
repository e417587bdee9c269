"""What a run reports as it goes: its log, TensorBoard's scalars, and the progress bar."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gluon_reid.core.errors import import_extra, printable
from gluon_reid.training import run_folder
from gluon_reid.training.history import History

_LOG_SECONDS = 30
_ADVICE_AFTER_SECONDS = 20
_WAITING_ADVICE = (
    "{:.0%} of the time goes to waiting for data. Raise `workers` (and lower `threads` on a small "
    "machine), or store the images decoded with `gluon-reid pack`. If you wrote the transform, its "
    "explain() shows which steps run in Python."
)


class Logger:
    """Writes to the screen, to log.txt and to TensorBoard.

    Files wait for `open`, so that a refused run leaves nothing in `folder`.
    """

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

    def log(self, text: object) -> None:
        """Print a message above the progress bar, and add it to the log."""
        lines = [printable(line) for line in str(text).split("\n")]
        tqdm.write("\n".join(lines))
        sys.stdout.flush()
        self._lines += [f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {line}\n" for line in lines]
        self._write()

    def add_scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        """Record values for TensorBoard, if it is on."""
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


class Progress:
    """Shows images/s and the share of time spent waiting for data, and adds to `history`'s times.

    Without a terminal, the bar becomes an occasional line, so that logs stay readable.
    """

    def __init__(
        self, history: History, steps: int, steps_per_epoch: int, images: int, shown: bool
    ) -> None:
        self._history, self._images = history, images
        self._steps, self._steps_per_epoch = steps, steps_per_epoch
        self._logs = shown and not sys.stderr.isatty()
        self._logged_at = time.perf_counter()
        self._advises = shown
        self._after_first_step: tuple[float, float] | None = None
        self._bar = tqdm(
            total=steps,
            initial=len(history.steps),
            disable=self._logs or not shown,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {remaining} {desc}",
        )
        self.begin_step()

    def begin_step(self) -> None:
        """Start the clocks. The time since the last step, for saving or scoring, is left out."""
        self._began, self._cpu_began = time.perf_counter(), time.process_time()

    def got_batch(self) -> None:
        """Count the time since `begin_step` as waiting for data."""
        self._history.waiting_seconds += time.perf_counter() - self._began

    def end_step(self) -> None:
        """Count the step that is the last in the history."""
        history, now = self._history, time.perf_counter()
        history.seconds += now - self._began
        history.cpu_seconds += time.process_time() - self._cpu_began
        done, steps = len(history.steps), self._steps
        epoch, epochs = (-(-count // self._steps_per_epoch) for count in (done, steps))
        last = history.steps[-1]
        text = (
            f"epoch {epoch}/{epochs}, loss {last.loss:.2f}, "
            f"{done * self._images / history.seconds:,.0f} images/s, "
            f"{history.waiting_seconds / history.seconds:.0%} waiting for data"
        )
        self._bar.set_description_str(text, refresh=False)
        self._bar.update()
        if self._logs and (now - self._logged_at >= _LOG_SECONDS or done == steps):
            print(f"step {done:,}/{steps:,}, {text}", file=sys.stderr, flush=True)
            self._logged_at = now
        self._advise()

    def _advise(self) -> None:
        """Say once if most of the time goes to waiting, after the first step, which compiles."""
        times = self._history.waiting_seconds, self._history.seconds
        start = self._after_first_step = self._after_first_step or times
        waited, spent = times[0] - start[0], times[1] - start[1]
        if self._advises and spent >= _ADVICE_AFTER_SECONDS and waited > spent / 2:
            self._advises = False
            tqdm.write(_WAITING_ADVICE.format(waited / spent), file=sys.stderr)

    def close(self) -> None:
        """Leave the bar as it stands."""
        self._bar.close()
