"""The Ignite engine that trains one stage of a method."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import Trainer
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from sparsect import InputError
from sparsect.methods.network import has_bfloat16

from .batches import Example, PatchBatches
from .distributed import average_gradients, processes, share

WARM_UP = 0.02  # of all steps; the learning rate then falls linearly to zero


class StageTrainer(Trainer):
    """`loss(prediction, batch)` returns named terms, which are summed.

    If the loss has a `discriminator`, the term of that name trains it instead.
    With n processes the batch is n times as large, and the learning rate √n times.
    Each epoch ends on the mean of the weights over its last `averaged` share of steps. A network that makes its
    own examples then starts the next epoch's from steady weights, and not from one step's jitter.
    """

    def __init__(
        self,
        device: Any,
        max_epochs: int,
        train_data_loader: PatchBatches,
        network: nn.Module,
        inferer: Callable[..., Any],
        loss: Any,
        optimizer: Any,
        discriminator_rate: float = 1e-4,
        mixed_precision: bool = True,
        train_handlers: Sequence[Any] = (),
        averaged: float = 0.0,
    ) -> None:
        if min(max_epochs, len(train_data_loader)) < 1:
            raise InputError("Training needs at least one epoch of one step.")
        super().__init__(device, max_epochs, train_data_loader, handlers=train_handlers, decollate=False)
        self.network, self.inferer, self.loss, self.optimizer = network, inferer, loss.to(device), optimizer
        self.mixed_precision = mixed_precision and has_bfloat16(self.state.device)
        self.peak_rates = [group["lr"] * processes() ** 0.5 for group in optimizer.param_groups]
        self.discriminator: nn.Module | None = getattr(loss, "discriminator", None)
        self.stateful = {"optimizer": optimizer}
        if self.discriminator is not None:
            self.discriminator_optimizer = torch.optim.Adam(
                self.discriminator.parameters(), discriminator_rate, foreach=True
            )
            self.stateful |= {
                "discriminator": self.discriminator,
                "discriminator_optimizer": self.discriminator_optimizer,
            }
        for module in network, self.discriminator:
            if module is not None:
                share(module)
        self.seed = 0
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.averaged_steps = int(averaged * len(train_data_loader))
        self.add_event_handler(Events.ITERATION_COMPLETED, self._average)

    def _start_epoch(self) -> None:
        """Seed each epoch afresh, which makes a resumed run exact."""
        number = (self.seed * 4096 + self.state.epoch) * 1024 + self.state.rank
        torch.manual_seed(hash((number, 0)))
        self.data_loader.first_sample = number << 32  # type: ignore[union-attr]
        self.set_data(self.data_loader)

    def _average(self) -> None:
        steps_left = -self.state.iteration % self.state.epoch_length
        if steps_left >= self.averaged_steps:
            return
        if steps_left == self.averaged_steps - 1:
            self.mean = AveragedModel(self.network)
        self.mean.update_parameters(self.network)
        if not steps_left:
            self.network.load_state_dict(self.mean.module.state_dict())

    def _differentiate(self, loss: Tensor, module: nn.Module, keep_graph: bool = False) -> None:
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        module.zero_grad()
        loss.backward(inputs=parameters, retain_graph=keep_graph)
        average_gradients(parameters)
        if not (loss + nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)).isfinite():
            raise InputError(
                f"The loss is not finite at step {self.state.iteration}, so training stopped. "
                "The last good checkpoint is kept; lower the learning rate."
            )

    def _iteration(self, engine: Any, batchdata: Example) -> dict[str, float]:  # type: ignore[override]
        done = (self.state.iteration - 0.5) / (self.state.max_epochs * self.state.epoch_length)
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        self.network.train()
        extras = [batchdata["condition"]] if "condition" in batchdata else []
        with torch.autocast(self.state.device.type, torch.bfloat16, enabled=self.mixed_precision):
            prediction = self.inferer(batchdata["input"], self.network, *extras)
            terms = self.loss(prediction, batchdata)
        if self.discriminator is not None:
            self._differentiate(terms["discriminator"], self.discriminator, keep_graph=True)
        own = [term for name, term in terms.items() if name != "discriminator"]
        self._differentiate(torch.stack(own).sum(), self.network)
        self.optimizer.step()
        if self.discriminator is not None:
            self.discriminator_optimizer.step()
        return {name: term.item() for name, term in terms.items()}
