"""Handlers for what MONAI's own cannot do.

Its `CheckpointSaver` writes in place and records no settings. Its `MLFlowHandler` joins any unfinished run, and
counts each stage's steps from zero.
"""

import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from ignite.engine import Engine, Events
from torch.optim.swa_utils import AveragedModel

from ..console import say
from ..pictures import side_by_side

if TYPE_CHECKING:
    from .run import Run


class WeightAveraging:
    """Ends each epoch on the mean of the weights over its last `share` of steps.

    A network that makes its own examples then starts the next epoch's from steady weights, not from one step's jitter.
    """

    def __init__(self, share: float = 0.2) -> None:
        self.share = share

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, trainer: Any) -> None:
        steps = int(self.share * trainer.state.epoch_length)
        steps_left = -trainer.state.iteration % trainer.state.epoch_length
        if steps_left >= steps:
            return
        if steps_left == steps - 1:
            self.mean = AveragedModel(trainer.network)
        self.mean.update_parameters(trainer.network)
        if not steps_left:
            trainer.network.load_state_dict(self.mean.module.state_dict())


class LossLogger:
    """Sends MLflow the learning rate, and the mean of the loss and of its terms over each `interval` of steps."""

    def __init__(self, run: "Run", interval: int = 25) -> None:
        self.run, self.interval, self.steps = run, interval, 0
        self.sums: Counter[str] = Counter()

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, trainer: Any) -> None:
        self.sums.update(trainer.state.output[0])
        self.steps += 1
        if self.steps == self.interval or trainer.state.iteration % trainer.state.epoch_length == 0:
            means = {
                term if term == "loss" else f"loss_{term}": total / self.steps for term, total in self.sums.items()
            }
            self.run.log(means | {"learning_rate": float(trainer.optimizer.param_groups[0]["lr"])}, self.run.stage)
            self.sums, self.steps = Counter(), 0


class ScoreLogger:
    """Sends MLflow the evaluator's scores and a picture. In training it also prints them."""

    def __init__(self, run: "Run") -> None:
        self.run = run

    def attach(self, evaluator: Engine) -> None:
        evaluator.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, evaluator: Any) -> None:
        run, epoch = self.run, evaluator.state.epoch
        run.log(evaluator.state.metrics, evaluator.part)
        if run.tracker:
            name = f"{run.stage}-{epoch:03}" if run.trainer else evaluator.part
            run.tracker.picture(side_by_side(evaluator.pictures), name)
        if run.trainer:
            seconds = time.monotonic() - run.stage_started
            say(f"{run.stage} epoch {epoch}/{run.trainer.state.max_epochs}, {seconds:.0f} s: {evaluator.summary()}")


class BestSaver:
    """Keeps the weights with the best PSNR of all stages as `model.pt`."""

    def __init__(self, run: "Run") -> None:
        self.run = run

    def attach(self, evaluator: Engine) -> None:
        evaluator.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, evaluator: Engine) -> None:
        # A run may be resumed from a copy of last.pt alone.
        psnr, kept = evaluator.state.metrics["psnr"], (self.run.folder / "model.pt").exists()
        if psnr > self.run.progress["best"] or not kept:
            self.run.progress["best"] = psnr
            self.run.save_model()


class LastSaver:
    """Keeps all that resuming needs as `last.pt`, after each epoch and when a handler ends the stage early."""

    def __init__(self, run: "Run") -> None:
        self.run = run

    def attach(self, trainer: Engine) -> None:
        # Only once the trainer starts, so as to come after every handler that changes its state.
        trainer.add_event_handler(Events.STARTED, lambda: trainer.add_event_handler(Events.EPOCH_COMPLETED, self))
        trainer.add_event_handler(Events.TERMINATE, self)

    def __call__(self, trainer: Any) -> None:
        progress, stage = self.run.progress, self.run.stage
        progress["epochs"][stage] = trainer.state.epoch
        progress |= {"stage": stage, "states": {name: part.state_dict() for name, part in trainer.stateful.items()}}
        if trainer.should_terminate:
            progress["stopped"] = sorted({*progress["stopped"], stage})
        self.run.save_last()
