"""What all learned methods share: their settings, their weights, and fast inference."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..errors import InputError
from ..files.checkpoint import HEADER_KEY, Checkpoint, read_checkpoint
from ..files.faults import PathName
from ..geometry import Geometry
from ..geometry.angles import fold_angles
from ..scan import Scan
from ..simulation import Protocol, get_protocol
from .method import Method

FROM_CONFIG = "(built by the config)"  # a checkpoint's word for a setting that is a module, since it cannot name code
STOCK_MULTIPLE = 32  # a stock network may halve its input five times
GPU_BATCH_PIXELS = 2**22  # 16 slices of 512²
TOLERANCE = 0.25  # by which a scan's proportions may differ from those that fixed networks were trained on


@cache
def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


class Network(nn.Module, Method):
    """A learned method. Its constructor takes plain values, which a checkpoint records, and modules."""

    settings: dict[str, Any]
    reduced_precision = True
    # The settings that change what `forward` computes, yet leave no trace in the shapes of the weights.
    unweighted_settings: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *values: Any, **named: Any) -> Self:
        network = super().__new__(cls)
        given = inspect.signature(cls.__init__).bind_partial(network, *values, **named)
        given.apply_defaults()
        network.__dict__["settings"] = {
            name: FROM_CONFIG if isinstance(value, nn.Module) else value
            for name, value in list(given.arguments.items())[1:]
        }
        return network

    def checkpoint(self, half: bool = False) -> Checkpoint:
        # Batch-norm statistics can be too small for half precision, and take next to no room.
        state = self.state_dict()
        weights = {name: value.half() if half and value.ndim > 1 else value for name, value in state.items()}
        return Checkpoint(self.name, self.settings, weights)

    @classmethod
    def load(cls, path: PathName, /, **changes: Any) -> Self:
        """Rebuild the network that a checkpoint was saved from, with `changes` to its settings."""
        return cls.from_checkpoint(read_checkpoint(path), path, **changes)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, source: PathName, /, **changes: Any) -> Self:
        if checkpoint.method != cls.name:
            raise InputError(f"{source} holds weights for {checkpoint.method}, not for {cls.name}.")
        for name, value in checkpoint.settings.items():
            if value == FROM_CONFIG and name not in changes:
                raise InputError(f"{source} has a network of your choice as {name}; give the overlay that builds it.")
        try:
            network = cls(**checkpoint.settings | changes)
        except TypeError as fault:
            raise InputError(f"{source} has settings that {cls.name} does not take: {fault}") from None
        if changes:
            # A stage that was switched off needs no weights.
            off = tuple(f"{name}." for name, part in vars(network).items() if part is None)
            weights = {name: value for name, value in checkpoint.weights.items() if not name.startswith(off)}
            checkpoint = checkpoint._replace(weights=weights)
        network.load_weights(checkpoint, source)
        return network

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """MONAI's loaders and exporters hand over a whole checkpoint, with its header."""
        if header := state_dict.get(HEADER_KEY):
            for name in self.unweighted_settings:
                if (theirs := header["settings"].get(name, self.settings[name])) != self.settings[name]:
                    raise InputError(f"These weights need network_def#{name} to be {theirs}.")
            state_dict = {name: value for name, value in state_dict.items() if name != HEADER_KEY}
        return super().load_state_dict(state_dict, strict, assign)

    def load_weights(self, checkpoint: Checkpoint, source: PathName) -> None:
        own, theirs = self.state_dict(), checkpoint.weights
        for name in {**own, **theirs}:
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

    def batch_size(self, images: Tensor) -> int:
        """How many of these to take at once. One stays in a CPU's cache, but would leave a GPU mostly idle."""
        return 1 if images.device.type == "cpu" else max(1, GPU_BATCH_PIXELS // math.prod(images.shape[-2:]))

    def slice_by_slice(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """Apply `function`, which treats each slice on its own, to batches of `batch_size`."""
        parts = (batch.split(self.batch_size(batches[0])) for batch in batches)
        with self.precision(batches[0].device):
            return torch.cat([function(*items) for items in zip(*parts, strict=True)])

    def require_protocol(self, scan: Scan, protocols: Sequence[Any]) -> None:
        """Refuse all but the scans with the beam and the angles of one of `protocols`, as fixed networks must."""
        geometry, angles = scan.geometry, np.sort(fold_angles(scan.geometry.angles_deg))
        chosen = [get_protocol(protocol) for protocol in protocols]
        known = [np.sort(fold_angles(protocol.angles_deg)) for protocol in chosen if _has_beam(geometry, protocol)]
        if not known:
            fault = " or ".join(dict.fromkeys(map(_describe_beam, chosen)))
        elif not any(len(angles) == len(expected) and np.allclose(angles, expected, atol=0.01) for expected in known):
            fault = f"the angles of {', '.join(map(str, protocols))}, not for these {geometry.views} views"
        elif not scan.mu_water:
            fault = "scans with mu_water (--mu-water)"
        elif not np.allclose(min(geometry.spacing_mm), geometry.axis_bin_mm, rtol=TOLERANCE):
            fault = "bins about as wide as a pixel"
        else:
            return
        raise InputError(f"These {self.name} weights were made for {fault}. The methods cascade and tv fit any scan.")


def _has_beam(geometry: Geometry, protocol: Protocol) -> bool:
    if not protocol.source_ratio:
        return geometry.mirrors_at_half_turn
    ratio = geometry.source_radius_mm / max(np.multiply(geometry.shape, geometry.spacing_mm))
    return abs(ratio / protocol.source_ratio - 1) <= TOLERANCE and bool(geometry.arc_step) == (
        protocol.detector == "arc"
    )


def _describe_beam(protocol: Protocol) -> str:
    if not protocol.source_ratio:
        return "a parallel beam with its axis on the middle bin"
    return f"a fan beam with its source {protocol.source_ratio:g} image widths out, and detector {protocol.detector}"


class StockNetwork(nn.Module):
    """Any 2D network as a stage's `setting`, on images of any size. It is tried at once, for a clear error."""

    def __init__(self, network: nn.Module, setting: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.network, side = network, 2 * STOCK_MULTIPLE
        need = f"{setting} must be a 2D network from {inputs} channels to {outputs} of the same size"
        try:
            with torch.no_grad():
                result = network.eval()(torch.zeros(1, inputs, side, side))
        except (RuntimeError, ValueError, TypeError) as fault:
            raise InputError(f"{need}: {' '.join(str(fault).split())}") from None
        if getattr(result, "shape", None) != (1, outputs, side, side):
            raise InputError(f"{need}, but gives {getattr(result, 'shape', type(result).__name__)}.")
        network.train()

    def forward(self, images: Tensor) -> Tensor:
        return self.network(pad_to_multiple(images, STOCK_MULTIPLE))[
            ..., : images.shape[-2], : images.shape[-1]
        ].float()


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until both sides divide by `multiple`, and go channels-last."""
    rows, columns = (-side % multiple for side in images.shape[-2:])
    # A trace must hold the padding, whatever the size that it was taken at.
    needed = torch.jit.is_tracing() or rows or columns
    padded = nn.functional.pad(images, (0, columns, 0, rows), "replicate") if needed else images
    return padded.contiguous(memory_format=torch.channels_last)


def grown(values: Tensor, shape: Sequence[int]) -> Tensor:
    """With zeros added at the end of each axis that is shorter than `shape`, for a layer's new inputs and outputs."""
    lacking = [max(0, side - own) for side, own in zip(shape, values.shape, strict=False)]
    return nn.functional.pad(values, [count for more in reversed(lacking) for count in (0, more)])


def zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    """A last layer that starts at zero, so that an untrained network leaves its input as it is."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
