"""Several processes under `torchrun`. With one process, each function here does nothing."""

import atexit
import os
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_reduce
from torch.nn.parallel import DistributedDataParallel

from sparsect import InputError


def join_group() -> torch.device:
    """Connect to the other processes, and return this one's device."""
    if "RANK" not in os.environ:
        raise InputError("multi_gpu.json needs torchrun, which starts the processes.")
    gpus = torch.cuda.device_count()
    device = torch.device(f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}" if gpus else "cpu")
    if gpus:
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        # NCCL refuses processes that share a GPU.
        distributed.init_process_group("nccl" if gpus >= int(os.environ.get("LOCAL_WORLD_SIZE", 1)) else "gloo")
        atexit.register(distributed.destroy_process_group)
    return device


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def processes() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gather(value: Any) -> list[Any]:
    """Every process's `value`, in order of rank."""
    values = [value] * processes()
    if processes() > 1:
        distributed.all_gather_object(values, value)
    return values


class SharedBatchNorm(nn.BatchNorm2d):
    """Statistics over all processes' batches. torch's own `SyncBatchNorm` runs on GPUs only."""

    def __init__(self, layer: nn.BatchNorm2d) -> None:
        """It holds `layer`'s own tensors, which an optimizer may have already."""
        super().__init__(layer.num_features, layer.eps, layer.momentum)
        for name, tensor in *layer.named_parameters(), *layer.named_buffers():
            setattr(self, name, tensor)

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return super().forward(features)
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        values = features.float()
        mean = all_reduce(values.mean((0, 2, 3))) / processes()
        centred = values - mean[:, None, None]
        variance = all_reduce(centred.square().mean((0, 2, 3))) / processes()
        count = values[:, 0].numel() * processes()
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        gain = self.weight * (variance + self.eps).rsqrt()
        return (centred * gain[:, None, None] + self.bias[:, None, None]).to(features.dtype)


def parallel(module: nn.Module) -> nn.Module:
    """`module` with the first process's weights, and with gradients and batch norm that span all processes."""
    if processes() == 1:
        return module
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.BatchNorm2d and layer.affine and layer.track_running_stats and layer.momentum:
                setattr(parent, name, SharedBatchNorm(layer))
    # A loss may leave a branch out. Looking for it also fixes the order of the sums, which resuming relies on.
    return DistributedDataParallel(module, find_unused_parameters=True)
