"""Forward projection, backprojection and FBP."""

from .projector import Projector, backproject, fbp, project

__all__ = ["Projector", "backproject", "fbp", "project"]
