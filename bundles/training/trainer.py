"""The engine that trains one stage of a method."""

import inspect
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.handlers import EarlyStopHandler, LrScheduleHandler, ValidationHandler
from torch import Tensor, nn
from torch.optim import Optimizer

from sparsect import InputError
from sparsect.methods.network import has_bfloat16

from .batches import Example, PatchBatches
from .distributed import parallel

MOST_EPOCHS, MOST_PROCESSES = 4096, 1024  # that get samples of their own


class StepOutput(list[dict[str, float]]):
    """A step's `loss` and its terms. Handlers are written for MONAI's decollated list or its dict, and this is both."""

    def __getitem__(self, key: Any) -> Any:
        return self[0][key] if isinstance(key, str) else super().__getitem__(key)


class _Inference(nn.Module):
    """Inferers call any method of a network, and `DistributedDataParallel` sees only what passes `forward`."""

    def __init__(self, network: nn.Module, inferer: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.infer = network, lambda inputs, *extras: inferer(inputs, network, *extras)

    def forward(self, inputs: Any, *extras: Any) -> Any:
        return self.infer(inputs, *extras)


def _weights(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class StageTrainer(SupervisedTrainer):
    """MONAI's trainer, with bfloat16 on CPUs too, clipped gradients, a discriminator, and epochs that repeat exactly.

    `loss_function(prediction, target)` is any stock loss. One whose second argument is named `batch` gets the
    whole batch, and returns named terms that are summed. If it has a `discriminator`, the term of that name
    trains the discriminator instead. With `frozen_statistics` batch norm works as it does at inference, which suits
    fine-tuning on small batches.
    """

    def __init__(
        self,
        device: Any,
        max_epochs: int,
        train_data_loader: PatchBatches,
        network: nn.Module,
        optimizer: Optimizer,
        loss_function: Any,
        inferer: Any = None,
        train_handlers: Sequence[Any] = (),
        mixed_precision: bool = True,
        max_gradient_norm: float = 1.0,
        discriminator_rate: float = 1e-4,
        frozen_statistics: bool = False,
    ) -> None:
        if min(max_epochs, len(train_data_loader)) < 1:
            raise InputError("Training needs at least one epoch of one step.")
        parts = {"inferer": inferer, "train_handlers": train_handlers, "decollate": False}
        super().__init__(device, max_epochs, train_data_loader, network, optimizer, loss_function, **parts)
        self.handlers, self.max_gradient_norm, self.seed = list(train_handlers), max_gradient_norm, 0
        self.frozen_statistics = frozen_statistics
        self.mixed_precision = mixed_precision and has_bfloat16(self.state.device)
        loss = loss_function.to(device).forward if isinstance(loss_function, nn.Module) else loss_function
        self.takes_batch = list(inspect.signature(loss).parameters)[1:2] == ["batch"]
        schedulers = [handler.lr_scheduler for handler in self.handlers if isinstance(handler, LrScheduleHandler)]
        self.schedulers = {f"lr_scheduler_{number}": scheduler for number, scheduler in enumerate(schedulers)}
        self.stateful: dict[str, Any] = {"optimizer": optimizer, **self.schedulers}
        self.discriminator: nn.Module | None = getattr(loss_function, "discriminator", None)
        if self.discriminator is not None:
            adam = torch.optim.Adam(self.discriminator.parameters(), discriminator_rate, foreach=True)
            self.stateful |= {"discriminator": self.discriminator, "discriminator_optimizer": adam}
        self.add_event_handler(Events.EPOCH_STARTED, self._seed_epoch)

    def check(self, method: nn.Module) -> None:
        """Refuse a stage whose work would be lost without a sign. `method` is what gets validated and saved."""
        if not set(self.network.parameters()) <= set(method.parameters()):
            raise InputError(
                "A trainer's network is no part of @network, so it would be neither validated nor saved. "
                "Put it into network_def, such as network_def#image_network."
            )
        if set(self.network.parameters()).isdisjoint(_weights(self.optimizer)):
            raise InputError("An optimizer holds no weight of its trainer's network; give it $@network.parameters().")
        for handler in (handler for handler in self.handlers if isinstance(handler, LrScheduleHandler)):
            if handler.lr_scheduler.optimizer is not self.optimizer:
                raise InputError("An lr_scheduler drives another optimizer than its trainer's.")
            if isinstance(handler.lr_scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau) and not handler.epoch_level:
                raise InputError("ReduceLROnPlateau needs epoch_level and a step_transform in its LrScheduleHandler.")

    def go_on_from(self, epoch: int, states: dict[str, Any]) -> None:
        """A part that `states` lacks starts afresh, a schedule at the right step."""
        self.state.epoch, self.state.iteration = epoch, epoch * self.state.epoch_length
        states = {name: {"last_epoch": self.state.iteration} for name in self.schedulers} | states
        for name, part in self.stateful.items():
            try:
                if name in states:
                    part.load_state_dict(states[name])
            except (KeyError, ValueError, RuntimeError) as fault:
                raise InputError(f"The run had another {name}; start a new one with --weights.") from fault

    def run(self) -> None:  # type: ignore[override]
        validators = [handler.validator for handler in self.handlers if isinstance(handler, ValidationHandler)]
        # A config cannot name the trainer within its own handlers, and the stages share one evaluator.
        for handler in chain(self.handlers, *(getattr(validator, "handlers", ()) for validator in validators)):
            if isinstance(handler, EarlyStopHandler):
                handler.set_trainer(self)
        self.inference = parallel(_Inference(self.network, self.inferer))
        if self.discriminator is not None:
            self.loss_function.discriminator = parallel(self.discriminator)  # type: ignore[attr-defined]
        self.weights = list(dict.fromkeys([*self.network.parameters(), *_weights(self.optimizer)]))
        try:
            super().run()
        finally:
            del self.inference  # its hooks must not outlive it on weights that the next stage trains too

    def _seed_epoch(self) -> None:
        """Seed each epoch afresh, which makes a resumed run exact."""
        number = (self.seed * MOST_EPOCHS + self.state.epoch) * MOST_PROCESSES + self.state.rank
        torch.manual_seed(hash((number, 0)))
        self.data_loader.first_sample = number << 32  # type: ignore[union-attr]
        self.set_data(self.data_loader)

    def _stock_loss(self, prediction: Any, target: Tensor) -> Tensor:
        image = getattr(prediction, "image", prediction)
        if getattr(image, "shape", None) != target.shape:
            raise InputError(
                f"{type(self.loss_function).__name__} compares one output with its target, but this stage puts out "
                "more than that. It needs a loss that takes the `batch`, as the shipped one does."
            )
        with torch.autocast(target.device.type, enabled=False):
            return self.loss_function(image.float(), target).mean()

    def _differentiate(self, loss: Tensor, weights: list[Any], keep_graph: bool = False) -> None:
        trained = [weight for weight in weights if weight.requires_grad]
        for weight in trained:
            weight.grad = None
        loss.backward(inputs=trained, retain_graph=keep_graph)
        if not (loss + nn.utils.clip_grad_norm_(trained, self.max_gradient_norm, foreach=True)).isfinite():
            raise InputError(
                f"The loss is not finite at step {self.state.iteration}, so training stopped. "
                "The last good checkpoint is kept; lower the learning rate."
            )

    def _iteration(self, engine: Any, batchdata: Example) -> StepOutput:  # type: ignore[override]
        self.network.train(not self.frozen_statistics)
        extras = [batchdata["condition"]] if "condition" in batchdata else []
        with torch.autocast(self.state.device.type, torch.bfloat16, enabled=self.mixed_precision):
            prediction = self.inference(batchdata["input"], *extras)
            self.fire_event(IterationEvents.FORWARD_COMPLETED)
            if self.takes_batch:
                terms = self.loss_function(prediction, batchdata)
            else:
                terms = {"loss": self._stock_loss(prediction, batchdata["target"])}
        loss = torch.stack([term for name, term in terms.items() if name != "discriminator"]).sum()
        self.state.output = StepOutput([{name: term.item() for name, term in (terms | {"loss": loss}).items()}])
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        if self.discriminator is not None:
            self._differentiate(terms["discriminator"], list(self.discriminator.parameters()), keep_graph=True)
        self._differentiate(loss, self.weights)
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self.optimizer.step()
        if self.discriminator is not None:
            self.stateful["discriminator_optimizer"].step()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output
