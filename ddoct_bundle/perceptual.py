"""The distance between two images' ImageNet features."""

from pathlib import Path

import torch
from torch import Tensor, nn

from sparsect import InputError

IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WEIGHTS_FILE = "model.safetensors"


class PerceptualDistance(nn.Module):
    """Mean squared difference after a ResNet-18's first two stages. `source` is a Hugging Face name, or a folder."""

    def __init__(self, source: str) -> None:
        # Imported here, since inference needs none of them.
        from huggingface_hub import hf_hub_download
        from monai.networks.nets import resnet18
        from safetensors.torch import load_file

        super().__init__()
        resnet = resnet18(
            spatial_dims=2,
            n_input_channels=3,
            conv1_t_stride=2,
            shortcut_type="B",
            bias_downsample=False,
            num_classes=1000,
        )
        try:
            folder = Path(source).expanduser()
            resnet.load_state_dict(
                load_file(folder / WEIGHTS_FILE if folder.is_dir() else hf_hub_download(source, WEIGHTS_FILE))
            )
        except Exception as fault:
            raise InputError(
                f"Cannot load ResNet-18 weights from {source} ({type(fault).__name__}). "
                f"Set --perceptual_source to a folder that holds timm's {WEIGHTS_FILE}."
            ) from fault
        layers = resnet.conv1, resnet.bn1, nn.ReLU(), resnet.maxpool, resnet.layer1, resnet.layer2
        self.features = nn.Sequential(*layers).eval().requires_grad_(False)

    def _of(self, water: Tensor) -> Tensor:
        mean, spread = (water.new_tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_SPREAD))
        # -1000 to 1000 HU spans black to white.
        return self.features.eval()(((water / 2 - mean) / spread).contiguous(memory_format=torch.channels_last)).float()

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return nn.functional.mse_loss(self._of(image), self._of(target))
