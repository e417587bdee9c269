"""Starts a contestant's process, and measures it and its workers from outside."""

import json
import os
import select
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.loaders.inputs import Inputs


class Round(NamedTuple):
    """The time for each image."""

    ms: float
    cpu_ms: float


class NotInstalledError(Exception):
    """Its message is the module that a contestant lacks."""


class Contestant:
    def __init__(
        self, python: str, target: str, inputs: Inputs, one_thread: bool, checkout: Path | None
    ) -> None:
        self._command = [python, "-m", "benchmarks.loaders.contestant", target, str(inputs.folder)]
        self._environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._log = inputs.folder / f"{target}{'.baseline' if checkout else ''}.log"
        self._one_thread = one_thread
        if checkout:  # which is left as it is
            self._command += ["--checkout", str(checkout.absolute())]
            self._environment.setdefault("NUMBA_CACHE_DIR", str(inputs.folder / "kernels"))
            self._environment["PYTHONDONTWRITEBYTECODE"] = "1"
        self._start(*["--one-thread"] * one_thread)
        self.label = self._reply()["label"]
        if not one_thread:  # start afresh, without the workers and memory of other configurations
            self.close()
            self._start("--label", self.label)
            self._reply()
            self.peak_mb = self._warm_up()

    def _start(self, *options: str) -> None:
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*self._command, *options],
                cwd=Path(__file__).parents[2],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def _reply(self) -> dict[str, Any]:
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self._command[3]} failed:\n{self._log.read_text()[-3000:]}")
        if "missing" in (reply := json.loads(line)):
            self.close()
            raise NotInstalledError(reply["missing"])
        return reply

    def _family(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    def _warm_up(self) -> float:
        """An untimed epoch, in which memory is sampled: shared pages count once (PSS)."""
        print(1, file=self._process.stdin, flush=True)
        peak = 0
        while not select.select([self._process.stdout], [], [], 0.1)[0]:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(member.memory_full_info().pss for member in self._family()))
        self._reply()
        return peak / 1e6

    def _cpu_seconds(self) -> float:
        return sum(sum(member.cpu_times()[:4]) for member in self._family())

    def measure(self, seconds: float) -> Round:
        before = self._cpu_seconds()
        print(seconds, file=self._process.stdin, flush=True)
        result = self._reply()
        cpu_ms = 1000 * (result["seconds"] if self._one_thread else self._cpu_seconds() - before)
        return Round(1000 * result["seconds"] / result["images"], cpu_ms / result["images"])

    def close(self) -> None:
        family = self._family()
        self._process.stdin.close()
        psutil.wait_procs(family[:1], timeout=5)
        for member in family:  # some peers leave workers behind
            with suppress(psutil.NoSuchProcess):
                member.kill()
