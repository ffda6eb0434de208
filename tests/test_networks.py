import numpy as np
import phantoms
import pytest
import pywt
import torch
from monai.networks.nets import resnet18
from phantoms import relative_error
from safetensors.torch import save_file
from torch.nn import functional

import sparsect
from cascade_bundle import Cascade
from ddoct_bundle import DDoCT, JointLoss
from ddoct_bundle.ddoct import Restored
from ddoct_bundle.perceptual import PerceptualDistance
from ddoct_bundle.sinogram_network import Rfdn, RfdnSino, as_channels, fold, resample_views
from ddoct_bundle.wavelets import Wavelet
from lsaae_bundle import LSAAE, AdversarialLoss
from lsaae_bundle.autoencoder import SliceConv
from sparsect import InputError, ParallelBeam, Slab
from sparsect.files.checkpoint import write_checkpoint
from sparsect_bundles import Muon, load_method


def awake(network):
    """With random values in the layers that start at zero, and in the batch statistics."""
    for name, values in network.state_dict().items():
        if values.is_floating_point() and (not values.any() or "running_var" in name):
            values.add_(torch.rand_like(values) / 20)
    return network.eval()


def test_lae_has_the_size_that_the_papers_table_gives():
    assert sum(p.numel() for p in LSAAE().sinogram_stage.parameters()) == pytest.approx(1.14e6, rel=0.01)


@pytest.mark.parametrize(("slices", "stride", "padding"), [(3, 1, 1), (5, 2, 1), (3, 2, 0)])
def test_slice_convolution_is_a_3d_convolution(slices, stride, padding):
    layer, volume = SliceConv(2, 4, 2, stride, padding), torch.randn(1, 2, slices, 8, 8)
    kernel = layer.weight.unflatten(1, (3, 2)).transpose(1, 2)
    expected = functional.conv3d(volume, kernel, layer.bias, (stride, 2, 2), (padding, 1, 1))
    torch.testing.assert_close(layer(volume.transpose(1, 2).flatten(1, 2)), expected.transpose(1, 2).flatten(1, 2))


@pytest.mark.parametrize("interval", [1, 2])
def test_fast_lsaae_equals_the_plain_network_on_every_window(interval):
    network, scan = awake(LSAAE(interval=interval)), sparsect.simulate(phantoms.volume(phantoms.body(6, 32)))
    network.reduced_precision, sinogram = False, torch.tensor(scan.sinogram)
    with torch.no_grad():
        images = network.first_images(sinogram, scan.geometry, 0.0192)
        windows = np.pad(np.arange(6), 2 * interval, "reflect")[np.arange(6)[:, None] + np.arange(5) * interval]
        plain = network(images[windows])[:, 0].clamp(min=0) * 0.0192 * 4.096
        fast = network.for_inference().reconstruct(Slab(sinogram, scan.geometry, range(6), None, 0.0192)).attenuation
    assert relative_error(fast, plain) < 1e-5 < relative_error(plain, images * 0.0192 * 4.096)


def test_lsaae_loss_terms():
    loss, ramp = AdversarialLoss(), (3 * torch.arange(16.0) + 4 * torch.arange(16.0)[:, None])[None, None]
    loss.discriminator.forward = lambda batch: torch.tensor([0.25, 0.9])
    terms = {name: term.item() for name, term in loss(ramp, {"target": ramp + 2}).items()}
    assert terms == pytest.approx(
        {"mse": 4, "tv": 5 * 2e-8, "adversarial": 0.75e-3, "discriminator": 0.1 + 0.25}, rel=1e-5, abs=0
    )


@pytest.mark.parametrize("name", ["haar", "db2", "sym4", "bior2.2"])
@pytest.mark.parametrize("shape", [(16, 12), (15, 9), (3, 4)])
def test_wavelet_is_pywavelets_and_inverts(name, shape):
    image, wavelet = torch.randn(1, 1, *shape), Wavelet(name)
    low, high = pywt.dwt2(image[0, 0].numpy(), name, "periodization")
    assert wavelet(image)[0].numpy() == pytest.approx(np.stack([low, *high]), abs=1e-5)
    torch.testing.assert_close(wavelet.inverse(wavelet(image), shape), image)


def turn(views, arc=180, bins=32):
    return ParallelBeam(angles_deg=np.arange(views) * arc / views, bins=bins, bin_mm=1)


def test_sparse_view_i_is_dense_view_3i():
    sparse, dense = phantoms.sinogram(turn(60, 360))[None, None], phantoms.sinogram(turn(90))
    result = RfdnSino(Rfdn(8, 1))(fold(sparse))[0, 0].detach()
    assert relative_error(result[::3], sparse[0, 0, :30]) < 1e-6
    assert relative_error(result, dense) < min(0.005, relative_error(result[1:], dense[:-1]) / 2)

    network = RfdnSino(Rfdn(8, 1))
    network.residual.tail.bias.data[1] = 100
    added = as_channels(network(fold(sparse)) - result)
    assert added.mean((0, 2, 3)).tolist() == pytest.approx([0, 1, 0], abs=1e-4)


def test_the_image_loss_alone_trains_the_sinogram_network():
    network = awake(DDoCT(sinogram_width=8, sinogram_blocks=1, image_width=4))
    before = [weight.clone() for weight in network.sinogram_network.parameters()]
    batch = {"dense": torch.rand(1, 1, 360, 32), "target": torch.rand(1, 1, 32, 32)}
    terms = JointLoss(0, 1, 0, 0, 0)(network.restore(torch.rand(1, 1, 240, 32), turn(240, 360)), batch)
    terms["image"].backward()
    torch.optim.Adam(network.parameters()).step()
    changed = [not torch.equal(*pair) for pair in zip(before, network.sinogram_network.parameters(), strict=True)]
    assert list(terms) == ["image"] and changed[0] and np.mean(changed) > 0.8


def test_each_ddoct_loss_term(tmp_path):
    resnet = resnet18(
        spatial_dims=2, n_input_channels=3, conv1_t_stride=2, shortcut_type="B", bias_downsample=False, num_classes=1000
    ).eval()
    save_file(resnet.state_dict(), tmp_path / "model.safetensors")
    geometry = turn(12, bins=96)
    dense, image = phantoms.sinogram(geometry)[None, None] / 512, phantoms.image(geometry)[None, None]
    offsets = torch.tensor([0.1, 0.2, 0.3]).repeat(4)[:, None]
    output = Restored(dense + offsets, 2 * image, geometry)
    terms = JointLoss(perceptual_source=str(tmp_path))(output, {"dense": dense, "target": image + 0.5})

    def features(water):
        grey = (water / 2 - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
            :, None, None
        ]
        return resnet.layer2(resnet.layer1(resnet.maxpool(resnet.bn1(resnet.conv1(grey)).relu())))

    expected = {
        "sinogram": 512 * (0.01 + 0.04 + 0.09) / 3,
        "image": (image - 0.5).square().mean().item(),
        "projection": 0.1 * 512 * dense.square().mean().item(),
        "bicubic": 0.1 * 512 * 0.01,
        "perceptual": 0.01 * 0.1 * (features(2 * image) - features(image + 0.5)).square().mean().item(),
    }
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, rel=2e-3)


def test_cubic_resampling_is_exact_for_a_parabola():
    views = (torch.arange(12.0) - 4).square()[:, None]
    assert resample_views(views, 36)[3:-6, 0] == pytest.approx((torch.arange(3, 30) / 3 - 4).square(), abs=1e-4)


def test_a_folder_without_perceptual_weights_is_named(tmp_path):
    with pytest.raises(InputError, match="perceptual_source"):
        PerceptualDistance(str(tmp_path))


@pytest.mark.parametrize(
    "network",
    [
        Cascade(widths=[4, 8], stages=2),
        DDoCT(sinogram_width=0, wavelet="db2"),
        LSAAE(sinogram_network="none", stem="2d"),
    ],
)
def test_a_checkpoint_rebuilds_its_variant(tmp_path, network):
    write_checkpoint(tmp_path / "model.pt", awake(network).checkpoint())
    again = type(network).load(tmp_path / "model.pt")
    assert again.settings == network.settings and load_method(weights=tmp_path / "model.pt").name == network.name
    torch.testing.assert_close(again.state_dict(), network.state_dict())


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_wrong_checkpoints_are_errors_and_run_no_code(tmp_path):
    good, path = Cascade(widths=[4]).checkpoint(), tmp_path / "model.pt"
    cases = {
        "weights for ddoct": good._replace(method="ddoct"),
        "do not match": good._replace(weights=dict(list(good.weights.items())[1:])),
        "does not take": good._replace(settings={"_target_": "os.getcwd"}),
        "not a checkpoint of plain weights": good._replace(settings={"widths": Trap(tmp_path / "ran")}),
    }
    for cause, checkpoint in cases.items():
        write_checkpoint(path, checkpoint, overwrite=True)
        with pytest.raises(InputError, match=cause):
            load_method("cascade", path)
    torch.save(good.weights, path)
    with pytest.raises(InputError, match="not a sparsect checkpoint"):
        load_method("cascade", path)
    assert not (tmp_path / "ran").exists()


def test_muon_steps_a_kernel_as_torch_steps_its_matrix():
    kernel = torch.randn(6, 4, 3, 3, requires_grad=True)
    matrix = kernel.detach().flatten(1).clone().requires_grad_()
    optimizers = Muon([kernel], 0.1, 0.01), torch.optim.Muon([matrix], 0.1, 0.01, adjust_lr_fn="match_rms_adamw")
    for _ in range(2):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=2e-3, rtol=0)
