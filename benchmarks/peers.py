"""Other projectors, each as a function of one float32 batch, on unit pixels and bins."""

from collections.abc import Callable
from typing import Any

import astra
import numpy as np
import torch
import torchtomo
from algotom.rec.reconstruction import fbp_reconstruction
from skimage.transform import iradon, radon

from sparsect import FanBeam, Geometry

Peer = Callable[[Any], Any]
TORCHTOMO_FAN_LIMIT = 2**26  # pixel-views, above which its sampling grid takes many GB


def _each(function: Peer) -> Peer:
    return lambda batch: [function(item) for item in batch.cpu().numpy()]


def astra_operator(geometry: Geometry, gpu: bool = False) -> Any:
    angles, grid = np.deg2rad(geometry.angles_deg), astra.create_vol_geom(*geometry.shape)
    if isinstance(geometry, FanBeam):
        distances = geometry.source_origin_mm, geometry.source_detector_mm - geometry.source_origin_mm
        model, rays = (
            "line_fanflat",
            astra.create_proj_geom("fanflat", geometry.bin_mm, geometry.bins, angles, *distances),
        )
    else:
        model, rays = "linear", astra.create_proj_geom("parallel", geometry.bin_mm, geometry.bins, angles)
    return astra.OpTomo(astra.create_projector("cuda" if gpu else model, rays, grid))


def peers(geometry: Geometry, device: str) -> dict[str, dict[str, Peer]]:
    """For each operation, the peers that offer it on this geometry and device."""
    gpu, size, degrees = device == "cuda", geometry.bins, geometry.angles_deg.copy()
    angles, operator = np.deg2rad(degrees), astra_operator(geometry, gpu)
    common = {"angles": torch.tensor(angles).float(), "backend": "triton" if gpu else "torch"}
    if isinstance(geometry, FanBeam):
        tomo = torchtomo.FanBeam(size, geometry.views, size, **common).to(device)
    else:
        tomo = torchtomo.ParallelBeam(size, geometry.views, size, **common).to(device)
    found = {
        "project": {"ASTRA": _each(operator.FP), "torchtomo": lambda batch: tomo(batch[:, None])},
        "backproject": {"ASTRA": _each(operator.BP), "torchtomo": lambda batch: tomo.backproject(batch[:, None])},
        "fbp": {"torchtomo": lambda batch: tomo.fbp(batch[:, None])},
    }
    if isinstance(geometry, FanBeam) and geometry.views * size**2 > TORCHTOMO_FAN_LIMIT and not gpu:
        return {name: {"ASTRA": found[name]["ASTRA"]} for name in ("project", "backproject")} | {
            "fbp": {"ASTRA (backprojection alone)": found["backproject"]["ASTRA"]}
        }
    if not isinstance(geometry, FanBeam):
        options = {
            "angles": angles,
            "filter_name": None,
            "apply_log": False,
            "gpu": gpu,
            "ncore": torch.get_num_threads(),
        }
        # It compiles on its first call, which must not be taken for a long one.
        fbp_reconstruction(np.ones((geometry.views, 8), np.float32), 3.5, **options)
        found["fbp"]["algotom"] = _each(lambda views: fbp_reconstruction(views, (size - 1) / 2, **options))
        found["fbp"]["ASTRA"] = _each(lambda views: operator.reconstruct("FBP_CUDA" if gpu else "FBP", views))
        if not gpu:
            found["project"]["scikit-image"] = _each(lambda image: radon(image, degrees))
            found["fbp"]["scikit-image"] = _each(lambda views: iradon(views.T, degrees))
    return found
