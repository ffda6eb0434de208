"""Tells whether two runs would compute the same blocks."""

import hashlib
import io
from typing import Any
from uuid import UUID

import numpy as np
import torch
from cloudpickle import Pickler

DIGEST_LENGTH = 32


class _ByContent(Pickler):
    """A plain pickle names tensors by their address and lists sets in any order, so it differs from run to run."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, UUID):  # a placement draws one, which leaves no trace in a block
            return "UUID"
        if isinstance(value, torch.Tensor):
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            content = np.ravel(value).view(np.uint8)
        else:
            return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None
        return f"{value.dtype} {tuple(value.shape)} {hashlib.sha256(content.data).hexdigest()}"


def fingerprint(*values: Any) -> str:
    _ByContent(pickled := io.BytesIO()).dump(values)
    return hashlib.sha256(pickled.getvalue()).hexdigest()[:DIGEST_LENGTH]
