"""One training or evaluation run: its folder, its checkpoints and its record in MLflow."""

import inspect
import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from ignite.engine import Events

from sparsect import Network
from sparsect.errors import InputError, unknown_name
from sparsect.files.atomic import free_name, staged
from sparsect.files.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

from ..config import resolved_settings
from ..console import progress_bar, say
from ..pictures import side_by_side
from .distributed import gather, rank
from .evaluator import ScanEvaluator
from .privacy import without_paths
from .saved_split import SETTINGS_FILE, SPLIT_FILE
from .tracking import Tracker
from .trainer import StageTrainer

LOG_EVERY = 25  # steps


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
    """Writes `model.pt` (the best weights on validation), `last.pt` (to resume from), settings and split."""

    def __init__(
        self,
        network: Network,
        evaluator: ScanEvaluator,
        experiment: str,
        output_dir: str | None = None,
        seed: int = 0,
        resume: bool = False,
        tracking_dir: str | None = None,
        parent_run: str | None = None,
        run_name: str | None = None,
    ) -> None:
        self.network, self.evaluator, self.seed, self.resume = network, evaluator, seed, resume
        self.folder = gather(new_folder(output_dir, network.name))[0]
        self.experiment, self.tracking_dir, self.parent_run = experiment, Path(tracking_dir or self.folder), parent_run
        # Not the folder's name, which may be a patient's.
        self.run_name = str(run_name or f"{network.name} {datetime.now():%Y-%m-%d %H:%M}")
        self.tracker: Tracker | None = None  # only the first process keeps the record
        self.progress: dict[str, Any] = {"epochs": {}, "steps": 0, "best": -math.inf, "run_id": None, "states": {}}

    def _save(self, name: str, checkpoint: Checkpoint) -> None:
        if not rank():
            write_checkpoint(self.folder / name, checkpoint, overwrite=True)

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

    def train(self, trainers: dict[str, StageTrainer], stages: str | Sequence[str]) -> None:
        """Run the named `stages` in turn."""
        names = [stages] if isinstance(stages, str) else list(stages)
        for name in set(names) - trainers.keys():
            raise unknown_name("stage", name, trainers)
        split = self.evaluator.split
        split.entries("train")
        if self.resume and (self.folder / "last.pt").exists():
            if (self.folder / SPLIT_FILE).exists() and not split.followed:
                raise InputError(f"The run in {self.folder} was on another data set; start a new one with --weights.")
            saved = read_checkpoint(self.folder / "last.pt")
            # A setting that the checkpoint does not name was at its default.
            accepted = inspect.signature(type(self.network).__init__).parameters.values()
            earlier = {each.name: each.default for each in accepted if each.default is not each.empty} | saved.settings
            if json.dumps(earlier, sort_keys=True) != json.dumps(self.network.settings, sort_keys=True):
                raise InputError(f"The run in {self.folder} had other network settings: {saved.settings}.")
            self.network.load_weights(saved, self.folder / "last.pt")
            self.progress = saved.training or self.progress
        elif any(self.folder.glob("*.pt")):
            raise InputError(f"{self.folder} holds an earlier run; name another --output_dir, or pass --resume true.")
        split.announce()
        with self._tracking(self.run_name), split.unpacking():
            if not (self.progress["epochs"] and split.followed):
                write_json(self.folder / SPLIT_FILE, split.as_json())
            write_json(self.folder / SETTINGS_FILE, resolved_settings())
            for name in names:
                trainers[name].seed = self.seed * len(trainers) + list(trainers).index(name)
                self._train_stage(name, trainers[name])
            if self.tracker and without_paths(self.network.settings) == self.network.settings:
                self.tracker.file(self.folder / "model.pt")
        say(f"Best weights, at {self.progress['best']:.2f} dB on validation: {self.folder / 'model.pt'}")
        if self.tracker:
            say(f"To see the run: mlflow ui --backend-store-uri {self.tracker.uri}")

    def _train_stage(self, name: str, trainer: StageTrainer) -> None:
        state, done = trainer.state, self.progress["epochs"].get(name, 0)
        if done >= state.max_epochs:
            return
        if done:
            state.epoch, state.iteration = done, done * state.epoch_length
            for part, saved in self.progress["states"].items():
                trainer.stateful[part].load_state_dict(saved)
        sums: Counter[str] = Counter()
        started = time.monotonic()

        def finish_step() -> None:
            sums.update(state.output | {"steps": 1})
            self.progress["steps"] += 1
            advance(1)
            if sums["steps"] == LOG_EVERY or state.iteration % state.epoch_length == 0:
                steps = sums.pop("steps")
                means = {term: total / steps for term, total in sums.items()}
                if self.tracker:
                    self.tracker.metrics(means, f"{name}_loss_", self.progress["steps"])
                sums.clear()

        def finish_epoch() -> None:
            self._validate(f"{name}-{state.epoch:03}")
            self.progress["epochs"][name] = state.epoch
            self.progress["states"] = {part: item.state_dict() for part, item in trainer.stateful.items()}
            self._save("last.pt", self.network.checkpoint()._replace(training=self.progress))
            seconds = time.monotonic() - started
            say(f"{name} epoch {state.epoch}/{state.max_epochs}, {seconds:.0f} s: {self.evaluator.summary()}")

        trainer.add_event_handler(Events.ITERATION_COMPLETED, finish_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, finish_epoch)
        with progress_bar(f"Training {name}", (state.max_epochs - done) * state.epoch_length) as advance:
            trainer.run()

    def _score(self, picture: str) -> dict[str, float]:
        self.evaluator.run()
        metrics = dict(self.evaluator.state.metrics)
        if self.tracker:
            self.tracker.metrics(metrics, f"{self.evaluator.part}_", self.progress["steps"])
            self.tracker.picture(side_by_side(self.evaluator.pictures), picture)
        return metrics

    def _validate(self, picture: str) -> None:
        psnr = self._score(picture)["psnr"]
        if psnr > self.progress["best"]:
            self.progress["best"] = psnr
            self._save("model.pt", self.network.checkpoint(half=True))

    def evaluate(self) -> None:
        split, part = self.evaluator.split, self.evaluator.part
        split.announce()
        if seen := split.trained_on.intersection(split.entries(part)):
            say(f"Warning: this run trained on {len(seen)} of the volumes that it is scored on.")
        if self.resume and (self.folder / "last.pt").exists():
            # The scores join the MLflow run that trained these weights.
            self.progress = read_checkpoint(self.folder / "last.pt").training or self.progress
        with (
            self._tracking(f"{self.run_name} {part}"),
            progress_bar("Scoring", self.evaluator.state.epoch_length) as advance,
        ):
            self.evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: advance(1))
            metrics = self._score(part)
        path = free_name(self.folder / "metrics.json")
        volumes = [str(entry.path.relative_to(split.root)) for entry in split.entries(part)]
        write_json(path, {"part": part, "metrics": metrics, "volumes": volumes, "slices": self.evaluator.rows})
        say(f"{part}: {self.evaluator.summary()}. All metrics: {path}")
