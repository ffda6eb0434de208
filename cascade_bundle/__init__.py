"""The cascade: one small network, alternating with corrections towards the measurements."""

from .cascade import Cascade
from .training import CascadeLoss, Rollout
from .unrolled import UnrolledLoss, Windows, unroll

__all__ = ["Cascade", "CascadeLoss", "Rollout", "UnrolledLoss", "Windows", "unroll"]
