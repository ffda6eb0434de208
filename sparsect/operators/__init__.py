"""Forward projection, backprojection and FBP."""

from .projector import Projector
from .radon import backproject, fbp, project

__all__ = ["Projector", "backproject", "fbp", "project"]
