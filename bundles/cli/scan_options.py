"""The options that say how a scan is read."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ScanPath = Annotated[Path, Argument(help="A scan file (.npz), a sinogram, HDF5, or a folder of projections.")]
Corrections = Annotated[bool, Option(help="Correct bad rays, rings, a tilted axis and truncation.")]
BeamHardening = Annotated[str | None, Option(help="Correct it: auto, or X for p + X p².", metavar="auto|X")]
MuWater = Annotated[float | None, Option(help="Attenuation of water per mm, which gives HU.")]
Arc = Annotated[float | None, Option(help="Degrees that evenly spaced views span, the end excluded.")]
Angles = Annotated[Path | None, Option(help="A text or .npy file with each view's angle in degrees.")]
BinMm = Annotated[float | None, Option(help="Bin spacing at the detector.")]
CentreBin = Annotated[str | None, Option(help="The bin that the rotation axis projects to, auto or middle.")]
Axis = Annotated[str | None, Option(help="How the axis lies in pictures: vertical or horizontal.")]
SourceOriginMm = Annotated[float | None, Option(help="From the source to the axis.")]
SourceDetectorMm = Annotated[float | None, Option(help="From the source to the detector.")]
Detector = Annotated[str | None, Option(help="Fan or cone beam: flat or arc.")]
RowMm = Annotated[float | None, Option(help="Row spacing at the detector, which makes it a cone beam.")]
CentreRow = Annotated[float | None, Option(help="Cone beam: the detector row level with the source.")]
ImageSize = Annotated[int | None, Option(help="Pixels along a side of the image.")]
PixelMm = Annotated[float | None, Option(help="Pixel spacing of the image.")]
SliceMm = Annotated[float | None, Option(help="Slice spacing.")]
