"""What is taken to hold for any object, whatever the network says."""

from torch import Tensor

from sparsect.solvers.finite_differences import TvDenoiser

from .estimate import Estimate

POLISH, POLISH_STEPS = 0.12, 8  # the strength of total variation, in usual spreads
DOUBTED = 2.0  # spreads below zero, within which a pixel is taken for air


def floored(images: Tensor, spread: Tensor) -> Tensor:
    """Nothing attenuates less than air, but phase contrast measures so beside an edge.

    Forcing such a fringe to zero would send ripples through the object, so only what may be an error is taken off.
    """
    return images - images.clamp(max=0).maximum(spread.detach() * -DOUBTED)


def polished(images: Tensor, estimate: Estimate) -> Tensor:
    """The network leaves a little grain, since its targets had some. A uniform material has none."""
    negative, strength = images.clamp(max=0), POLISH * estimate.usual_spread()
    return TvDenoiser(images, (1, 1), strength, images > 0, POLISH_STEPS)(images).add_(negative)
