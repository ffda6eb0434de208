"""One training or evaluation run: its folder, its checkpoints and its record in MLflow."""

import inspect
import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from ignite.engine import Events

from sparsect import Network
from sparsect.errors import InputError, unknown_name
from sparsect.files.atomic import free_name, staged
from sparsect.files.checkpoint import read_checkpoint, write_checkpoint

from ..config import resolved_settings
from ..console import progress_bar, say
from .distributed import gather, rank
from .evaluator import ScanEvaluator
from .handlers import LastSaver
from .networks import require_method
from .privacy import without_paths
from .saved_split import SETTINGS_FILE, SPLIT_FILE
from .split import Split
from .tracking import Tracker
from .trainer import StageTrainer


def new_folder(output_dir: str | None, method: str) -> Path:
    return (
        Path(str(output_dir)).expanduser() if output_dir else Path("runs", f"{method}-{datetime.now():%Y%m%d-%H%M%S}")
    )


def write_json(path: Path, content: Any) -> None:
    if rank():
        return
    with staged(path, overwrite=True) as draft:
        draft.write_text(json.dumps(content, indent=1, default=str))


class Run:
    """Runs the stages in turn, and holds what their handlers share: the folder, the progress and the tracker."""

    def __init__(
        self,
        network: Network,
        split: Split,
        experiment: str,
        output_dir: str | None = None,
        seed: int = 0,
        resume: bool = False,
        tracking_dir: str | None = None,
        parent_run: str | None = None,
        run_name: str | None = None,
    ) -> None:
        self.network, self.split, self.seed = require_method(network), split, seed
        self.folder = gather(new_folder(output_dir, network.name))[0]
        self.model_path, self.last_path = self.folder / "model.pt", self.folder / "last.pt"
        self.resuming = resume and self.last_path.exists()
        self.experiment, self.tracking_dir, self.parent_run = experiment, Path(tracking_dir or self.folder), parent_run
        # Not the folder's name, which may be a patient's.
        self.run_name = str(run_name or f"{network.name} {datetime.now():%Y-%m-%d %H:%M}")
        self.tracker: Tracker | None = None  # only the first process keeps the record
        self.trainer: StageTrainer | None = None
        self.stage, self.stage_started = "", 0.0
        self.progress: dict[str, Any] = {"epochs": {}, "stopped": [], "steps": 0, "best": -math.inf, "run_id": None}

    def save_model(self) -> None:
        if not rank():
            write_checkpoint(self.model_path, self.network.checkpoint(half=True), overwrite=True)

    def save_last(self) -> None:
        if not rank():
            write_checkpoint(self.last_path, self.network.checkpoint()._replace(training=self.progress), overwrite=True)

    def log(self, values: dict[str, float], prefix: str) -> None:
        if self.tracker:
            self.tracker.metrics(values, f"{prefix}_", self.progress["steps"])

    @contextmanager
    def _tracking(self, name: str) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        if rank():
            yield
            return
        with Tracker(self.tracking_dir, self.experiment, name, self.progress["run_id"], self.parent_run) as tracker:
            self.tracker, self.progress["run_id"] = tracker, tracker.run_id
            if tracker.is_new:
                tracker.settings(resolved_settings() | {"trained_network": self.network.settings})
            yield

    def _check(self, stage: str, trainer: StageTrainer) -> None:
        if not isinstance(trainer, StageTrainer):
            raise InputError(f"The trainer of {stage} must be a sparsect_bundles.StageTrainer, which can be resumed.")
        trainer.check(self.network)
        if not any(isinstance(handler, LastSaver) for handler in trainer.handlers):
            raise InputError(
                f"The handlers of {stage} lack the LastSaver, so it could not be resumed. To add to the shipped ones, "
                "write +train#handlers in an overlay file; on the command line that replaces them."
            )

    def _restore(self) -> None:
        if (self.folder / SPLIT_FILE).exists() and not self.split.followed:
            raise InputError(f"The run in {self.folder} was on another data set; start a new one with --weights.")
        saved = read_checkpoint(self.last_path)
        # A setting that the checkpoint does not name was at its default.
        accepted = inspect.signature(type(self.network).__init__).parameters.values()
        earlier = {each.name: each.default for each in accepted if each.default is not each.empty} | saved.settings
        if json.dumps(earlier, sort_keys=True) != json.dumps(self.network.settings, sort_keys=True):
            raise InputError(f"The run in {self.folder} had other network settings: {saved.settings}.")
        self.network.load_weights(saved, self.last_path)
        self.progress |= saved.training or {}
        # The stage that the saved states are of. Release 0.2 did not name it.
        self.progress.setdefault("stage", next(reversed(self.progress["epochs"]), None))

    def train(self, trainers: dict[str, StageTrainer], stages: str | Sequence[str]) -> None:
        """Run the named `stages` in turn."""
        names = [stages] if isinstance(stages, str) else list(stages)
        for name in names:
            if name not in trainers:
                raise unknown_name("stage", name, trainers)
            self._check(name, trainers[name])
        self.split.entries("train")
        if self.resuming:
            self._restore()
        elif any(self.folder.glob("*.pt")):
            raise InputError(f"{self.folder} holds an earlier run; name another --output_dir, or pass --resume true.")
        self.split.announce()
        with self._tracking(self.run_name), self.split.unpacking():
            if not (self.resuming and self.split.followed):
                write_json(self.folder / SPLIT_FILE, self.split.as_json())
            write_json(self.folder / SETTINGS_FILE, resolved_settings())
            for name in names:
                trainers[name].seed = self.seed * len(trainers) + list(trainers).index(name)
                self._train_stage(name, trainers[name])
            if math.isfinite(best := self.progress["best"]):
                say(f"Best weights, at {best:.2f} dB on validation: {self.model_path}")
            else:
                self.save_model()
                say(f"The last weights, since validation chose none: {self.model_path}")
            if self.tracker and without_paths(self.network.settings) == self.network.settings:
                self.tracker.file(self.model_path)
        if self.tracker:
            say(f"To see the run: mlflow ui --backend-store-uri {self.tracker.uri}")

    def _train_stage(self, name: str, trainer: StageTrainer) -> None:
        state, done = trainer.state, self.progress["epochs"].get(name, 0)
        if done >= state.max_epochs or name in self.progress["stopped"]:
            return
        if done:
            trainer.go_on_from(done, self.progress["states"] if self.progress["stage"] == name else {})
        self.stage, self.trainer, self.stage_started = name, trainer, time.monotonic()

        def count_step() -> None:
            self.progress["steps"] += 1
            advance(1)

        trainer.add_event_handler(Events.ITERATION_STARTED, count_step)
        with progress_bar(f"Training {name}", (state.max_epochs - done) * state.epoch_length) as advance:
            trainer.run()
        if trainer.should_terminate:
            say(f"{name} stopped early, in epoch {state.epoch}.")

    def evaluate(self, evaluator: ScanEvaluator) -> None:
        split, part = self.split, evaluator.part
        split.announce()
        if seen := split.trained_on.intersection(split.entries(part)):
            say(f"Warning: this run trained on {len(seen)} of the volumes that it is scored on.")
        if self.resuming:
            # The scores join the MLflow run that trained these weights.
            self.progress |= read_checkpoint(self.last_path).training or {}
        with (
            self._tracking(f"{self.run_name} {part}"),
            progress_bar("Scoring", evaluator.state.epoch_length) as advance,
        ):
            evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: advance(1))
            evaluator.run()
        path = free_name(self.folder / "metrics.json")
        volumes = [str(entry.path.relative_to(split.root)) for entry in split.entries(part)]
        write_json(
            path, {"part": part, "metrics": evaluator.state.metrics, "volumes": volumes, "slices": evaluator.rows}
        )
        say(f"{part}: {evaluator.summary()}. All metrics: {path}")
