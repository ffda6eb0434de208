"""LS-AAE (arXiv 2101.07613): restore the sinogram, apply FBP, then restore the image from five slices."""

from .losses import AdversarialLoss
from .lsaae import LSAAE
from .training import ImageExamples, RestoreSinogramd, SinogramExamples

__all__ = ["LSAAE", "AdversarialLoss", "ImageExamples", "RestoreSinogramd", "SinogramExamples"]
