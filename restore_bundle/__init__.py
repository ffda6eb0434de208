"""The restorer: takes noise and streaks out of CT images whose projections are not at hand."""

from .restorer import Restorer
from .training import Pairs, RestorerLoss, with_cascade_body

__all__ = ["Pairs", "Restorer", "RestorerLoss", "with_cascade_body"]
