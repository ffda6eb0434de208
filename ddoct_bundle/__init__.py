"""DDoCT (Medical Image Analysis, 2025): a sinogram network and an image network, trained jointly through FBP."""

from .ddoct import DDoCT, dense_protocol
from .losses import JointLoss, PatchLoss
from .training import ImageExamples, JointExamples, JointInferer, RestoreSinogramd, SinogramExamples

__all__ = [
    "DDoCT",
    "ImageExamples",
    "JointExamples",
    "JointInferer",
    "JointLoss",
    "PatchLoss",
    "RestoreSinogramd",
    "SinogramExamples",
    "dense_protocol",
]
