"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Output = Annotated[Path, Argument(help="Ends in .nii, .nii.gz, .tif or .zarr; or else a new DICOM folder.")]
Uncertainty = Annotated[Path | None, Option(help="Also write each pixel's estimated error here.")]
PatientFrom = Annotated[Path | None, Option(help="The source DICOM, whose name and dates the output gets.")]
Weights = Annotated[Path | None, Option(help="A checkpoint of your own.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Series = Annotated[str | None, Option(help="Number or UID of the series, if a DICOM folder holds several.")]
Benchmark = Annotated[bool, Option("--benchmark", help="Mask to the inner circle and use a bin per column.")]
Overlay = Annotated[Path | None, Option(help="The overlay that names the class of a network of your own.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. [auto: a GPU if there is one]")]
IMAGE_HELP = "A DICOM file or folder, a NIfTI file, or a .tif or .zarr that sparsect wrote."
PROTOCOL_HELP = "sparse45, sparse23, sparse12, noisy45, lowdose240, fan64, or in 3D cone60 or helix120."
STRENGTH_HELP = "0 changes nothing, 1 suits the dose that the noise shows, and 2 takes out all noise at any dose."
METHOD_HELP = "cascade (the default), lsaae, ddoct, tv, sart-tv or fbp."
