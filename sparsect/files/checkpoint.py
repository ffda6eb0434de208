"""Checkpoints: a state dict, plus one entry with the plain settings that rebuild its network.

The state dict is flat, so MONAI's own loaders find the weights too.
"""

import pickle
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from .atomic import staged
from .faults import PathName, existing, reading

FORMAT_VERSION = 1
HEADER_KEY = "sparsect"
MONAI_KEY = "model"  # under which bundles save a network beside its optimizer


class Checkpoint(NamedTuple):
    method: str
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    training: dict[str, Any] | None = None  # what a run needs in order to go on


def write_checkpoint(path: PathName, checkpoint: Checkpoint, overwrite: bool = False) -> None:
    header = {"format_version": FORMAT_VERSION, **checkpoint._asdict()}
    weights = {name: value.detach().cpu().contiguous() for name, value in header.pop("weights").items()}
    with staged(path, overwrite) as draft:
        torch.save({HEADER_KEY: header, **weights}, draft)


def read_checkpoint(path: PathName, bare: Checkpoint | None = None) -> Checkpoint:
    """With `bare`, a state dict that does not say which network it is for counts as that one's."""
    found = existing(path)
    with reading(found, "a checkpoint"):
        try:
            content = torch.load(found, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise InputError(f"{found} is not a checkpoint of plain weights, so it was not opened.") from None
        if bare and isinstance(content, dict) and HEADER_KEY not in content:
            return bare._replace(weights=content.get(MONAI_KEY, content))
        if not isinstance(content, dict) or HEADER_KEY not in content:
            raise InputError(f"{found} is not a sparsect checkpoint: it does not say which network it is for.")
        header = content.pop(HEADER_KEY)
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(f"{found} has format version {header['format_version']}; upgrade sparsect to read it.")
        return Checkpoint(header["method"], header["settings"], content, header["training"])
