"""Where the work is done."""

import re

import torch

from .errors import InputError

Device = torch.device | str | None
AUTO = "auto"


def check_device_name(device: Device) -> None:
    """Refuse all but those that there are kernels for, on this machine or another."""
    if device not in (None, AUTO) and not re.fullmatch(r"cpu(:0)?|cuda(:(0|[1-9]\d?))?", str(device)):
        raise InputError(
            f"Unknown device {str(device)!r}; give auto, cpu, cuda, or cuda:N for the GPU with that number."
        )


def choose_device(device: Device = None) -> torch.device:
    """`device`, which must be present. `AUTO`, like None, is a GPU if there is one."""
    if device in (None, AUTO):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    check_device_name(device)
    chosen = torch.device(str(device))
    if chosen.type == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "torch finds no GPU" if torch.backends.cuda.is_built() else "this build of torch has no CUDA"
        raise InputError(f"The device {chosen} is absent, since {cause}. Use the device cpu.")
    if (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"The device {chosen} is absent: the last GPU here is cuda:{count - 1}.")
    return chosen
