"""Running a bundle in this process, on the smallest budget."""

import monai.bundle

from sparsect import InputError
from sparsect_bundles.methods import packaged_bundle

TINY = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "image_sizes": [64], "val_slices": 1}
PER_BUNDLE = {
    "lsaae": {"patch": 32, "val_protocols": ["sparse45"]},
    "restore": {"network_def#widths": [8, 8]},
    "ddoct": {"pretrain_image#trainer#max_epochs": 1, "network_def#sinogram_blocks": 1},
    "cascade": {"network_def#widths": [8, 8], "network_def#stages": 2, "val_protocols": ["sparse12"]},
}


def run(bundle, run_id, *configs, **overrides):
    files = [
        str(packaged_bundle(bundle) / f"configs/{name}.json" if isinstance(name, str) else name) for name in configs
    ]
    plain = {key: str(value) if hasattr(value, "exists") else value for key, value in overrides.items()}
    try:
        monai.bundle.run(run_id, config_file=files, **plain)
    except RuntimeError as wrapped:
        while wrapped.__cause__ and not isinstance(wrapped, InputError):
            wrapped = wrapped.__cause__
        raise wrapped from None


def train(bundle, dataset, output, *overlays, **overrides):
    if bundle == "ddoct" and "perceptual_source" not in overrides:
        overrides["train#loss#perceptual"] = 0
    run(
        bundle,
        "training",
        "train",
        *overlays,
        **{"dataset_dir": dataset, "output_dir": output, **TINY, **PER_BUNDLE[bundle], **overrides},
    )
