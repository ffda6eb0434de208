"""What all learned methods share: their settings, their weights, and fast inference."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..errors import InputError
from ..files.checkpoint import Checkpoint, read_checkpoint
from ..files.faults import PathName
from ..geometry.angles import fold_angles
from ..scan import Scan
from ..simulation import get_protocol
from .method import Method


@cache
def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


class Network(nn.Module, Method):
    """A learned method. Its constructor takes plain values only, and a checkpoint records them."""

    settings: dict[str, Any]
    reduced_precision = True

    def __new__(cls, *values: Any, **named: Any) -> Self:
        network = super().__new__(cls)
        given = inspect.signature(cls.__init__).bind_partial(network, *values, **named)
        given.apply_defaults()
        network.__dict__["settings"] = dict(list(given.arguments.items())[1:])
        return network

    def checkpoint(self, half: bool = False) -> Checkpoint:
        # Batch-norm statistics can be too small for half precision, and take next to no room.
        state = self.state_dict()
        weights = {name: value.half() if half and value.ndim > 1 else value for name, value in state.items()}
        return Checkpoint(self.name, self.settings, weights)

    @classmethod
    def load(cls, path: PathName) -> Self:
        """Rebuild the network that a checkpoint was saved from."""
        checkpoint = read_checkpoint(path)
        if checkpoint.method != cls.name:
            raise InputError(f"{path} holds weights for {checkpoint.method}, not for {cls.name}.")
        try:
            network = cls(**checkpoint.settings)
        except TypeError as fault:
            raise InputError(f"{path} has settings that {cls.name} does not take: {fault}") from None
        network.load_weights(checkpoint, path)
        return network

    def load_weights(self, checkpoint: Checkpoint, source: PathName) -> None:
        own, theirs = self.state_dict(), checkpoint.weights
        for name in own.keys() | theirs.keys():
            if name not in own or getattr(theirs.get(name), "shape", None) != own[name].shape:
                raise InputError(f"The weights in {source} do not match the {self.name} network, starting at {name}.")
        self.load_state_dict(theirs)

    def for_inference(self) -> Self:
        """Fold each batch norm into its convolution, in place. The network cannot be trained afterwards."""
        for chain in [module for module in self.eval().modules() if isinstance(module, nn.Sequential)]:
            for index in range(1, len(chain)):
                convolution, norm = chain[index - 1], chain[index]
                if isinstance(convolution, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.modules.batchnorm._BatchNorm):
                    chain[index - 1], chain[index] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
        return self.channels_last()

    def channels_last(self) -> Self:
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    def precision(self, device: torch.device) -> AbstractContextManager[Any]:
        """bfloat16 for the convolutions, where the hardware has it."""
        return torch.autocast(device.type, torch.bfloat16, enabled=self.reduced_precision and has_bfloat16(device))

    def slice_by_slice(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """Apply `function` to batches of one, which stay in cache and cannot depend on the slab's size."""
        with self.precision(batches[0].device):
            return torch.cat([function(*items) for items in zip(*(batch.split(1) for batch in batches), strict=True)])

    def require_protocol(self, scan: Scan, protocols: Sequence[Any]) -> None:
        """Refuse all but the parallel scans with the angles of one of `protocols`, as fixed networks must."""
        geometry, angles = scan.geometry, np.sort(fold_angles(scan.geometry.angles_deg))
        known = [np.sort(fold_angles(get_protocol(protocol).angles_deg)) for protocol in protocols]
        if not geometry.mirrors_at_half_turn:
            fault = "a parallel beam with its axis on the middle bin"
        elif not any(len(angles) == len(expected) and np.allclose(angles, expected, atol=0.01) for expected in known):
            fault = f"the angles of {', '.join(map(str, protocols))}, not for these {geometry.views} views"
        elif not scan.mu_water:
            fault = "scans with mu_water (--mu-water)"
        elif not np.allclose(min(geometry.spacing_mm), geometry.bin_mm, rtol=0.25):
            fault = "bins about as wide as a pixel"
        else:
            return
        raise InputError(f"These {self.name} weights were made for {fault}. The methods cascade and tv fit any scan.")


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until both sides divide by `multiple`, and go channels-last."""
    rows, columns = (-side % multiple for side in images.shape[-2:])
    padded = nn.functional.pad(images, (0, columns, 0, rows), "replicate") if rows or columns else images
    return padded.contiguous(memory_format=torch.channels_last)


def zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    """A last layer that starts at zero, so that an untrained network leaves its input as it is."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
