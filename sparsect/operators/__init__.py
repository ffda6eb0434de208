"""Forward projection, backprojection and FBP."""

from .radon import backproject, fbp, project

__all__ = ["backproject", "fbp", "project"]
