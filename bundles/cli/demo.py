from pathlib import Path
from typing import Annotated

from typer import Option

import sparsect

from ..console import import_quickly, progress_bar, say
from .options import Device

SLICE = "J2K_pixelrep_mismatch.dcm"  # a real head CT that comes with pydicom


def demo(
    output: Annotated[Path, Option(help="The folder for the picture.")] = Path("sparsect-demo"), device: Device = None
) -> None:
    """Simulate a 45-view scan of a real slice, reconstruct it, and save a picture."""
    import_quickly("sparsect_bundles.methods")
    import torch
    from pydicom.data import get_testdata_file

    from sparsect.files.atomic import free_name, staged
    from sparsect.quality.metrics import score
    from sparsect.simulation import benchmark_truth

    from ..methods import DEFAULT_METHOD, reconstruct
    from ..pictures import side_by_side

    volume = sparsect.read_volume(str(get_testdata_file(SLICE, download=False)))
    scan = sparsect.simulate(volume, "sparse45", benchmark=True, device=device)
    truth = benchmark_truth(torch.tensor(volume.hu))
    panels, lines, methods = {"Scanner's image": truth[0]}, [], ("fbp", DEFAULT_METHOD)
    with progress_bar("Reconstructing", len(methods)) as advance:
        for method in methods:
            image = torch.tensor(reconstruct(scan, method, device=device).hu)
            scores = {name: value.item() for name, value in score(image, truth).items()}
            lines.append(
                f"{method:8} PSNR {scores['psnr']:.1f} dB   SSIM {scores['ssim']:.3f}   RMSE {scores['rmse']:.0f} HU"
            )
            panels[f"{method}, 45 views: {scores['psnr']:.1f} dB"] = image[0]
            advance(1)
    picture = free_name(output / "demo.png")
    with staged(picture) as draft:
        side_by_side(panels, (-600, 900)).savefig(draft)
    for line in (*lines, f"Picture: {picture}"):
        say(line)
