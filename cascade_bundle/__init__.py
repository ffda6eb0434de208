"""The cascade: one small network, alternating with corrections towards the measurements."""

from .cascade import Cascade
from .training import CascadeLoss, Rollout

__all__ = ["Cascade", "CascadeLoss", "Rollout"]
