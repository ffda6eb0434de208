"""Scores LS-AAE's first stage where its paper does: on the sinogram that it restores from 45 views to 180."""

import torch
from scoring import arguments, case, volumes

from lsaae_bundle import LSAAE
from lsaae_bundle.lsaae import EXTRA_VIEWS, interpolated
from sparsect import Protocol
from sparsect_bundles import load_method

options = arguments(__doc__).parse_args()
network = load_method("lsaae", options.weights)
assert isinstance(network, LSAAE)
scores: dict[str, list[torch.Tensor]] = {"interpolated": [], "restored": []}
for _, volume in volumes(options):
    scan, full_scan = (case(volume, protocol)[0] for protocol in ("sparse45", Protocol(180, 1)))
    full, (sparse, geometry) = (
        torch.tensor(full_scan.sinogram),
        interpolated(torch.tensor(scan.sinogram), scan.geometry),
    )
    with torch.no_grad():
        restored = network.restore_views(sparse, geometry, scan.mu_water)[0]
    for name, result in zip(scores, (sparse[:, EXTRA_VIEWS:-EXTRA_VIEWS], restored), strict=True):
        error = (result - full).square().mean((1, 2))
        scores[name].append(10 * (full.amax((1, 2)).square() / error).log10())
print("; ".join(f"{name} {torch.cat(values).mean():.2f} dB" for name, values in scores.items()))
