"""The restore bundle's inference workflow: every image under a folder, to a file each."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from monai.engines import Evaluator
from monai.inferers import Inferer

from sparsect import Volume
from sparsect.restoration import ImageNetwork, Restoration, checked_strength

from .console import progress_bar, say
from .inference import Input, check_format, output_suffix
from .restoration import prepare_restore, restore_to
from .training.run import new_folder


class ImageInferer(Inferer):
    """Sets a network to work on an image. The result yields its slabs when it is iterated over."""

    def __init__(self, device: Any, strength: float = 1.0) -> None:
        self.device, self.strength = device, checked_strength(strength)

    def __call__(self, inputs: Volume | Path, network: ImageNetwork) -> Restoration:  # type: ignore[override]
        return prepare_restore(inputs, self.strength, network, device=self.device)


class RestoreEvaluator(Evaluator):
    """Without an `output_format` the result is NIfTI, or DICOM where slices are unevenly spaced."""

    def __init__(
        self,
        device: Any,
        inputs: list[Input],
        network: ImageNetwork,
        inferer: ImageInferer,
        output_dir: str | None = None,
        output_format: str | None = None,
        overwrite: bool = False,
        uncertainty: bool = False,
    ) -> None:
        super().__init__(device, inputs, decollate=False)
        self.network, self.inferer, self.output_format = network.for_inference(), inferer, check_format(output_format)
        self.folder, self.overwrite, self.uncertainty = new_folder(output_dir, network.name), overwrite, uncertainty
        self.sources = tuple(file for each in inputs for file in each.files())

    def _iteration(self, engine: Any, batchdata: Input) -> dict[str, Any]:  # type: ignore[override]
        name, source = batchdata
        job = self.inferer(source if isinstance(source, Path) else source.open(), self.network)
        # Writers spare a placement's sources, and one image's output may be another's input.
        placement = replace(job.source.placement, sources=self.sources + job.source.placement.sources)
        job.source, suffix = replace(job.source, placement=placement), output_suffix(self.output_format, placement)
        output, error = (self.folder / f"{name}_{job.method.name}{kind}{suffix}" for kind in ("", "_uncertainty"))
        with progress_bar(name, job.shape[0]) as advance:
            restore_to(output, job, error if self.uncertainty else None, advance, overwrite=self.overwrite)
        say(f"{output}: {job.summary()}")
        return {"output": output}
