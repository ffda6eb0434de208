"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Series = Annotated[str | None, Option(help="Number or UID of the series, if a DICOM folder holds several.")]
Benchmark = Annotated[bool, Option("--benchmark", help="Mask to the inner circle and use a bin per column.")]
Overlay = Annotated[Path | None, Option(help="The overlay that names the class of a network of your own.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. [auto: a GPU if there is one]")]
IMAGE_HELP = "A DICOM file or folder, a NIfTI file, or a .tif or .zarr that sparsect wrote."
PROTOCOL_HELP = "sparse45, sparse23, sparse12, noisy45, lowdose240, fan64, or in 3D cone60 or helix120."
METHOD_HELP = "cascade (the default), lsaae, ddoct, tv, sart-tv or fbp."
