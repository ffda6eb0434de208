"""What the networks are given to learn from, and how their weights move."""

import numpy as np
import phantoms
import pytest
import torch

import sparsect
from cascade_bundle import Cascade, Rollout, UnrolledLoss, Windows, unroll
from cascade_bundle.cascade import posed
from cascade_bundle.training import with_slab
from lsaae_bundle import AdversarialLoss
from sparsect_bundles import PatchBatches, StageTrainer, WeightAveraging, reconstruct
from sparsect_transforms import RandProtocol


class Endless(torch.utils.data.Dataset):
    def __getitem__(self, number):
        return {"input": torch.arange(40.0)[None, :, None].expand(1, 40, 40)}


def test_patches_start_on_multiples_of_the_row_step():
    (batch,) = PatchBatches(Endless(), lambda sample: [sample], steps=1, batch_size=200, patch=8, row_step=16)
    assert batch["input"][:, 0, 0, 0].unique().tolist() == [0, 16, 32]


def test_an_epoch_ends_on_the_mean_of_its_last_weights():
    network = torch.nn.Conv2d(1, 1, 1)
    batches, seen = PatchBatches(Endless(), lambda sample: [sample], steps=6, batch_size=1, patch=0, buffer=1), []
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.5)
    optimizer.register_step_post_hook(lambda *_: seen.append(network.weight.item()))
    handlers = {"train_handlers": [WeightAveraging(0.5)]}
    StageTrainer("cpu", 2, batches, network, optimizer, lambda output, batch: {"mean": output.mean()}, **handlers).run()
    assert len(set(seen)) == 12 and network.weight.item() == pytest.approx(np.mean(seen[-3:]), abs=1e-6)


@pytest.mark.parametrize("frozen", [False, True])
def test_frozen_statistics_stay_while_the_weights_learn(frozen):
    network = torch.nn.BatchNorm2d(1)
    batches = PatchBatches(Endless(), lambda sample: [sample], steps=2, batch_size=2, patch=0, buffer=2)
    parts = network, torch.optim.SGD(network.parameters(), 0.1), lambda output, batch: {"mean": output.mean()}
    StageTrainer("cpu", 1, batches, *parts, frozen_statistics=frozen).run()
    assert network.bias.item() < 0 and (network.running_var.item() == 1) == frozen


def test_the_discriminator_judges_its_share_of_a_batch():
    loss, output = AdversarialLoss(judged=0.25), torch.rand(8, 1, 32, 32, requires_grad=True)
    loss(output, {"target": torch.rand(8, 1, 32, 32)})["adversarial"].backward()
    assert output.grad.flatten(1).any(1).tolist() == [True] * 2 + [False] * 6


def test_the_ramp_loss_weighs_errors_as_fbp_does():
    geometry = sparsect.ParallelBeam(angles_deg=range(180), bins=128, bin_mm=1)
    radius = torch.arange(128) - 63.5
    window = torch.exp(-((radius / 25) ** 2))
    errors = [(window * torch.cos(radius * 2 * np.pi / period)).expand(1, 1, 180, 128) for period in (8, 24)]
    fine, coarse = (AdversarialLoss(0, ramp=True)(error, {"target": 0 * error})["mse"] for error in errors)
    in_image = [sparsect.fbp(error, geometry).square().mean() for error in errors]
    assert fine / coarse == pytest.approx(float(in_image[0] / in_image[1]), rel=0.1)


def test_examples_count_by_their_views():
    output = torch.tensor([1.0, 2.0]).reshape(2, 1, 1, 1).expand(2, 1, 4, 4)
    batch = {"target": 0 * output, "views": torch.tensor([30.0, 10.0])}
    assert AdversarialLoss(0, view_power=2)(output, batch)["mse"] == pytest.approx((9 * 1 + 1 * 4) / 10)


def test_limited_scans_leave_angles_out():
    draw = RandProtocol(free=1, limited=1).set_random_state(0)
    assert all(90 <= protocol.views * protocol.step_deg <= 170 for protocol in (draw() for _ in range(20)))


def test_a_rollout_poses_each_input_with_its_target():
    hu = torch.tensor(phantoms.body(1, 32)).float().clamp(max=1500)
    scan = sparsect.simulate(phantoms.volume(hu.numpy()), "sparse45")
    sample = {"image": hu, "sinogram": torch.tensor(scan.sinogram), "geometry": scan.geometry, "photons": None}
    truths = [posed(sparsect.to_attenuation(hu[0], 1), pose) for pose in range(8)]
    found = set()
    for _ in range(8):
        with torch.no_grad():
            examples = list(Rollout(Cascade(widths=[4]), blind=0)(with_slab(sample)))
        for example in examples:
            unit = 0.03 * example["condition"][0].exp()
            rebuilt = example["input"][0].float() + 1 + unit * example["target"][0]
            errors = [phantoms.relative_error(rebuilt, truth) for truth in truths]
            assert min(errors) < 0.01
            found.add(np.argmin(errors))
    assert len(found) > 4


def test_a_later_stage_teaches_the_one_before():
    network = Cascade(widths=[4], stages=2)
    torch.nn.init.normal_(network.unet.tail.weight, std=0.02)
    hu = torch.tensor(phantoms.body(2, 32)).float()
    scan = sparsect.simulate(phantoms.volume(hu.numpy()), "sparse12")
    sample = {"image": hu, "sinogram": torch.tensor(scan.sinogram), "geometry": scan.geometry, "photons": None}
    with torch.no_grad():
        (batch,) = Windows(network, blind=0)(with_slab(sample))
    ((first, second),) = unroll([batch["input"]], network)
    loss = UnrolledLoss(on_the_way=0)([[first, second]], {key: [value] for key, value in batch.items()})["image"]
    assert torch.autograd.grad(loss, first.image)[0].flatten(1).any(1).all()


def test_the_shipped_cascade_stays_stable_around_metal():
    y, x = np.ogrid[:256, :256]
    rods, body = np.hypot(y - 140, abs(x - 128) - 28) < 6, phantoms.body(1, 256)
    scan = sparsect.simulate(phantoms.volume(np.where(rods, 30000, body)), "noisy45")
    errors = [np.median(abs(reconstruct(scan, method).hu - body)[body > -500]) for method in ("cascade", "fbp")]
    assert errors[0] < errors[1] / 2
