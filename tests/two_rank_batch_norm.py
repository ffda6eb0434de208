"""Under torchrun: half a batch on each of two processes must train like all of it on one."""

from copy import deepcopy
from pathlib import Path

import torch
from torch import nn

from sparsect_bundles.training.distributed import join_group, parallel, rank

join_group()
torch.manual_seed(0)
alone, batch, target = (
    nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3)),
    torch.randn(4, 1, 8, 8),
    torch.randn(4, 3, 6, 6),
)
shared = parallel(deepcopy(alone))
(alone(batch) - target).square().mean().backward()
(shared(batch[rank() :: 2]) - target[rank() :: 2]).square().mean().backward()
torch.testing.assert_close(*([weight.grad for weight in network.parameters()] for network in (shared, alone)))
torch.testing.assert_close(shared.module[1].running_var, alone[1].running_var)
Path(f"agreed{rank()}").touch()
