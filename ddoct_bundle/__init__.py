"""DDoCT (Medical Image Analysis, 2025): a sinogram network and an image network, trained jointly through FBP."""

from .ddoct import DDoCT
from .losses import JointLoss, PatchLoss
from .training import ImageExamples, JointExamples, JointInferer, SinogramExamples

__all__ = ["DDoCT", "ImageExamples", "JointExamples", "JointInferer", "JointLoss", "PatchLoss", "SinogramExamples"]
