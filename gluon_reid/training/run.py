"""What surrounds the training loop: resuming, checkpoints, stopping, scores and reports."""

import shlex
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.backend.base import Arrays
from gluon_reid.core.errors import DataError, complaint, import_extra, printable
from gluon_reid.core.files import PathLike, expand, write_json
from gluon_reid.core.public import public
from gluon_reid.loader import DataLoader
from gluon_reid.metrics import Scores
from gluon_reid.models.checkpoints import open_checkpoint, read_header
from gluon_reid.models.config import Config
from gluon_reid.models.frameworks import choose_framework, framework_named
from gluon_reid.models.pretrained import inherited_digests, resolve_backbone
from gluon_reid.models.published import hub
from gluon_reid.training import checkpoints, held_out, run_folder
from gluon_reid.training.cluster import Cluster, abort
from gluon_reid.training.config_files import differences, save_config
from gluon_reid.training.history import History, StepMetrics
from gluon_reid.training.logger import Logger, Progress
from gluon_reid.training.scoring import Scorer
from gluon_reid.training.trainer import Trainer

# What a resumed run may change. The loader itself notices other images or labels.
_FREE_KEYS = (
    *("contexts", "threads", "workers", "checkpoint_seconds", "cluster_timeout", "tensorboard"),
    *("framework", "mixed_precision", "data.kind", "data.pattern", "data.columns", "data.encoding"),
    *("evaluate.", "data.roots", "train.epochs", "train.steps", "train.min_epoch_steps"),
)


class Stopped(SystemExit):
    """A signal ended the run. The exit status is the shell's: 128 plus the signal's number."""


class StopSignals:
    """Handles Ctrl-C and SIGTERM, by raising `Stopped`.

    While `hold` is set there is unsaved work, and a first signal is only noted in `received`.
    """

    def __init__(self) -> None:
        self.hold = False
        self.received = 0

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Handle the signals within this block. Only the main thread can."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def release(self) -> None:
        """All is saved: stop holding, and act on a signal that was held."""
        self.hold = False
        if self.received:
            raise Stopped(128 + self.received)

    def _handle(self, number: int, _frame: object) -> None:
        # Only a second Ctrl-C means "now": SIGTERM often comes twice, from a group and a parent.
        insists = self.received == number == signal.SIGINT
        self.received = number
        if insists or not self.hold:
            raise Stopped(128 + number)


@public()
class Run:
    """A training run in `folder`, as a context manager. `train_reid.py` shows its use.

    Of several workers, only rank 0 prints and writes.

    Args:
        config: The run's settings.
        folder: Where its files go.
        resume: Carry on from the checkpoint in `folder`, if there is one.
        overwrite: Replace the run in `folder`.

    Attributes:
        config: The settings, with the network that `model.backbone: auto` stood for.
        resuming: Whether there is a checkpoint to carry on from.
        synthetic_root: Where a synthetic set may be drawn.
        trained_on: The digests of the images that the weights have been trained on, also by the
            run that they come from. `begin` adds those of the loader's dataset.

    Example::

        with Run(config, "runs/mine") as job:
            job.begin(trainer, loader, scorer)
            for images, labels, cameras in job.batches():
                job.record(trainer.step(images, labels))
            job.finish()
    """

    def __init__(
        self, config: Config, folder: PathLike, *, resume: bool = False, overwrite: bool = False
    ) -> None:
        self.config = replace(config, model=resolve_backbone(config.model))
        self.folder = expand(folder)
        self.cluster = Cluster(config.cluster_timeout)
        self.history = History()
        self.resuming = False
        self.trained_on = held_out.NO_DIGESTS
        self.synthetic_root = self.folder / run_folder.SYNTHETIC
        self._resume, self._overwrite = resume, overwrite
        self._is_main = self.cluster.rank == 0
        self._checkpoint = self.folder / run_folder.CHECKPOINT
        self._owns_files = False
        self._logger = Logger(self.folder, config.tensorboard)
        self._signals = StopSignals()
        self._label = "" if config.data.roots else " (synthetic data)"

    def __enter__(self) -> "Run":
        with ExitStack() as stack:
            stack.callback(self._logger.close)
            stack.enter_context(self._ending_cleanly())
            stack.enter_context(self._signals.installed())
            _ = self.contexts  # a missing framework or device is refused before any folder is made
            if self._is_main:
                claim = run_folder.claim(
                    self.folder, resume=self._resume, overwrite=self._overwrite
                )
                stack.enter_context(claim)
                if self._overwrite and not self.config.data.roots:
                    run_folder.remove_synthetic(self.folder)
            else:
                self.synthetic_root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.resuming = self._resume and self._checkpoint.exists()
            if self.resuming:
                with open_checkpoint(self._checkpoint) as file:
                    self._require_same_config(read_header(file)[1])
                    self.trained_on = file.trained_on()
            else:
                self.trained_on = inherited_digests(self.config.model)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @cached_property
    def framework(self) -> Arrays:
        """The framework that the config, the launcher, or else the machine calls for."""
        config, launched = self.config, self.cluster.framework
        if launched and config.framework not in (None, launched):
            raise DataError(
                f"framework: is {config.framework}, but the job was started for {launched}; start "
                "it with `gluon-reid launch`, or leave out the key"
            )
        named = config.framework or launched
        return choose_framework(named, config.contexts, config.model.backbone).name

    @cached_property
    def contexts(self) -> list[Any]:
        """This process's devices, in that framework."""
        names = self.cluster.own_contexts(self.config.contexts)
        contexts = framework_named(self.framework).parse_contexts(names)
        if self.framework == "torch" and contexts[0].type == "cuda":  # NCCL uses the current one
            import_extra("torch").cuda.set_device(contexts[0])
        return contexts

    def say(self, text: object) -> None:
        """Print a line above the progress bar, and log it, on rank 0 only."""
        if self._is_main:
            self._logger.log(text)

    def begin(self, trainer: Trainer, loader: DataLoader, scorer: Scorer) -> None:
        """Restore the checkpoint if resuming, and otherwise score the untrained model."""
        self._trainer, self._loader, self._scorer = trainer, loader, scorer
        self._stack.callback(loader.close)
        if self.resuming:
            position, self.history = checkpoints.restore_checkpoint(self._checkpoint, trainer)
            loader.load_state_dict(position)
        self._require_same_start()
        self.trained_on = np.union1d(self.trained_on, held_out.digests_of(loader.dataset))
        for side in scorer.query, scorer.gallery:
            held_out.refuse_trained_images(side, self.trained_on)
        done, steps = trainer.steps_done, trainer.schedule.steps
        self._first_step = done + 1 if done else 0
        if done > steps:
            raise DataError(
                f"{self.folder}: the run has made {done:,} steps, and the config asks for "
                f"{steps:,}; raise train.epochs or train.steps"
            )
        # A resumed run's folder stays as it is until there is something newer to put there.
        if self._is_main and not self.resuming:
            self._replace_earlier_run(run_folder.FILES)
        framework = {"mxnet": "MXNet", "torch": "PyTorch"}[trainer.model.framework.name]
        if self.resuming:
            self.say(f"Resuming {self.folder} at step {done:,} of {steps:,}, on {framework}")
        else:
            reason = "No checkpoint to resume from. " if self._resume else ""
            self.say(f"{reason}Training for {steps:,} steps in {self.folder}, on {framework}")
        if self._is_main and self.config.evaluate.before and done == 0:
            self._score("Before training")

    def batches(self) -> Iterator[Any]:
        """The batches that remain. The loop's body makes one step with each, and `record`s it.

        Between steps this saves, scores, and acts on Ctrl-C and SIGTERM by raising `SystemExit`.
        """
        trainer, train = self._trainer, self.config.train
        identities = min(train.identities, trainer.model.classes)
        images = identities * train.instances * self.cluster.size
        steps, epoch = trainer.schedule.steps, trainer.schedule.steps_per_epoch
        progress = Progress(self.history, steps, epoch, images, shown=self._is_main)
        self._saved_at = time.monotonic()
        with closing(progress):
            while trainer.steps_done < steps:
                for batch in self._loader:
                    progress.got_batch()
                    self._signals.hold = True
                    yield batch
                    progress.end_step()
                    self._after_step()
                    if trainer.steps_done >= steps:
                        break
                    progress.begin_step()

    def record(self, step: StepMetrics) -> None:
        """Keep the figures of the step just made."""
        self.history.steps.append(step)
        if self._is_main:
            self._logger.add_scalars("train", step._asdict(), len(self.history.steps))

    def finish(self) -> Scores | None:
        """Score the model and write the results. Ranks other than 0 get None."""
        if not self._is_main:
            return None
        scores = self._score("After training")
        if intervals := scores.describe_intervals():
            self.say(f"95% intervals: {intervals}")
        self._scorer.draw_ranking(self.folder / run_folder.RANKING)
        self._report()
        # Last, so that this file marks a finished run.
        metrics = {**scores.as_dict(), "synthetic": not self.config.data.roots}
        write_json(self.folder / run_folder.METRICS, metrics)
        self.say(f"Wrote {', '.join(run_folder.FILES)} in {self.folder}")
        return scores

    def _after_step(self) -> None:
        done, schedule = self._trainer.steps_done, self._trainer.schedule
        epochs, into_epoch = divmod(done, schedule.steps_per_epoch)
        every = self.config.evaluate.every
        to_score = every and not into_epoch and epochs % every == 0 and done < schedule.steps
        # All workers must stop after the same step, whichever of them got the signal.
        stop = int(self.cluster.gather("stop", [self._signals.received]).max())
        is_due = time.monotonic() - self._saved_at >= self.config.checkpoint_seconds
        pauses = stop or to_score or done == schedule.steps
        if self._is_main and (pauses or is_due):
            state = self._trainer, self._loader.state_dict(), self.history, self.trained_on
            checkpoints.save_checkpoint(self._checkpoint, self.config, *state)
            self._replace_earlier_run(run_folder.RESULTS)
            self._saved_at = time.monotonic()
        if pauses:
            self.cluster.gather("saved", [0])
            if stop:
                raise Stopped(128 + stop)
            self._signals.release()
        if to_score and self._is_main:
            self._score(f"Epoch {epochs}", f"loss {self._epoch_loss():.3f}, ")
            self._report()
        elif not into_epoch:
            self.say(f"Epoch {epochs}{self._label}: loss {self._epoch_loss():.3f}")

    def _epoch_loss(self) -> float:
        steps = self.history.steps[-self._trainer.schedule.steps_per_epoch :]
        return float(np.mean([step.loss for step in steps]))

    def _replace_earlier_run(self, outdated: Sequence[str]) -> None:
        """On the first call, delete these files of the earlier run, and record the settings."""
        if not self._owns_files:
            for name in outdated:
                (self.folder / name).unlink(missing_ok=True)
            save_config(self.config, self.folder / run_folder.CONFIG)
            self._logger.open(self._first_step)
            self._owns_files = True

    def _score(self, title: str, loss: str = "") -> Scores:
        scores = self._scorer()
        figures = replace(scores, closed_set=False).as_dict()
        self.history.scores[self._trainer.steps_done] = figures
        self.say(f"{title}{self._label}: {loss}{scores}")
        self._logger.add_scalars("scores", figures, self._trainer.steps_done)
        self._replace_earlier_run(run_folder.PICTURES)
        used = self.trained_on
        if self.config.data.validation_identities:  # They choose it, so they cannot test it.
            sides = map(held_out.digests_of, (self._scorer.query, self._scorer.gallery))
            used = np.unique(np.concatenate([used, *sides]))
        best = self.folder / run_folder.BEST
        checkpoints.save_if_best(best, self.config, self._trainer, self.history, used)
        return scores

    def _report(self) -> None:
        history, epoch = self.history, self._trainer.schedule.steps_per_epoch
        backbone = "" if self._trainer.model.has_own_backbone else f": {self.config.model.backbone}"
        title = f"{printable(self.folder.name)}{backbone}{self._label}"
        history.plot(epoch, title, self.folder / run_folder.CURVES)
        write_json(self.folder / run_folder.HISTORY, history.summary(epoch))

    def _require_same_config(self, saved: Config) -> None:
        imagenet = {"imagenet", *hub.IMAGENET.get(self.config.model.backbone, ())[:1]}
        changed = differences(saved, self.config)
        # The first weights may be the same under another name: a checkpoint keeps no folders.
        weights = {str(each) for each in changed.get("model.weights", ())}
        if weights == imagenet or len({Path(each).name for each in weights}) == 1:
            del changed["model.weights"]
        changes = [
            f"{key} was {old} and is now {new}"
            for key, (old, new) in changed.items()
            if not key.startswith(_FREE_KEYS)
        ]
        if changes:
            raise DataError(
                f"{self.folder}: cannot resume with other settings: {'; '.join(changes)}. Leave "
                "out --config and the overrides to use the run's own, or choose another --out"
            )

    def _require_same_start(self) -> None:
        settings = [asdict(self.config)[part] for part in ("model", "loss", "train", "seed")]
        start = (settings, self._trainer.steps_done, self._loader.state_dict())
        if not self.cluster.agree("start", repr(start)):
            raise DataError(
                f"{self.folder}: the workers differ in their settings, data or checkpoint; give "
                "all of them the same arguments, the same images and, to resume, the same folder"
            )

    @contextmanager
    def _ending_cleanly(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            if (self.folder / run_folder.CONFIG).exists():
                self.say(f"Stopped. Carry on with: --resume --out {shlex.quote(str(self.folder))}")
            if self.cluster.distributed:
                abort("", stop.args[0])
            raise
        except Exception as error:
            if self.cluster.distributed:
                is_plain = isinstance(error, DataError | OSError)
                abort(complaint("error", error) if is_plain else traceback.format_exc(), 1)
            raise
        self.cluster.gather("end", [0])
