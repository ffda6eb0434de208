"""MONAI transforms that all bundles share, each in array and dictionary form.

A dictionary sample holds `image` (slices, rows, columns, in HU) and `spacing_mm`. Projection adds
`sinogram` (slices, views, bins) and its `geometry`, and noise adds `photons`.
A cone beam's sinogram is (detector rows, views, bins).
"""

from .corrections import (
    AlignAxis,
    AlignAxisd,
    CorrectBeamHardening,
    CorrectBeamHardeningd,
    ExtendViews,
    ExtendViewsd,
    MendBadRays,
    MendBadRaysd,
    RemoveRings,
    RemoveRingsd,
)
from .degradation import RandDegrade, RandDegraded
from .images import LoadCT, LoadCTd, NeighbourSlices, NeighbourSlicesd, RandPose, RandPosed, SaveCT, SaveCTd
from .random_scans import RandScan, RandScand
from .scans import (
    FBP,
    FBPd,
    InterpolateViews,
    InterpolateViewsd,
    Project,
    Projectd,
    RandPoissonNoise,
    RandPoissonNoised,
    RandProtocol,
    RandProtocold,
    SparseSample,
    SparseSampled,
)

__all__ = [
    "FBP",
    "AlignAxis",
    "AlignAxisd",
    "CorrectBeamHardening",
    "CorrectBeamHardeningd",
    "ExtendViews",
    "ExtendViewsd",
    "FBPd",
    "InterpolateViews",
    "InterpolateViewsd",
    "LoadCT",
    "LoadCTd",
    "MendBadRays",
    "MendBadRaysd",
    "NeighbourSlices",
    "NeighbourSlicesd",
    "Project",
    "Projectd",
    "RandDegrade",
    "RandDegraded",
    "RandPoissonNoise",
    "RandPoissonNoised",
    "RandPose",
    "RandPosed",
    "RandProtocol",
    "RandProtocold",
    "RandScan",
    "RandScand",
    "RemoveRings",
    "RemoveRingsd",
    "SaveCT",
    "SaveCTd",
    "SparseSample",
    "SparseSampled",
]
