"""The choice of a device, and the batches that networks take on a GPU."""

import numpy as np
import phantoms
import pytest
import torch

import sparsect
from sparsect import InputError, Network
from sparsect.devices import choose_device
from sparsect_bundles import load_method, reconstruct
from sparsect_bundles.methods import DEFAULT_PROTOCOLS
from sparsect_transforms import RandPose

ABSENT = f"cuda:{torch.cuda.device_count()}"


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:x", "cuda:-1", "cuda:01", ""])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(InputError, match="Unknown device"):
        choose_device(name)


def test_gpus_are_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(choose_device(name)) for name in (None, "auto", "cpu", "cuda:1")] == ["cuda", "cuda", "cpu", "cuda:1"]
    with pytest.raises(InputError, match="the last GPU here is cuda:1"):
        choose_device("cuda:2")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sparsect.write_volume("image.nii", volume := phantoms.volume(phantoms.body(1, 32)))
    sparsect.write_scan("scan.npz", sparsect.simulate(volume))
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "reconstruct scan.npz out.nii",
        "reconstruct scan.npz out.nii --method fbp --workers 2",
        "simulate image.nii out.npz",
        "inspect scan.npz",
        "compare image.nii --output out --method fbp",
        "assess --output out --method fbp",
        "demo",
        "ablate cascade --dataset-dir . --output out",
    ],
)
def test_a_command_refuses_an_absent_device_and_writes_nothing(files, cli, command):
    with pytest.raises(SystemExit, match=f"The device {ABSENT} is absent"):
        cli(*command.split(), "--device", ABSENT)
    assert sorted(path.name for path in files.iterdir()) == ["image.nii", "scan.npz"]


@pytest.mark.parametrize(
    "command",
    [
        "reconstruct scan.npz out.nii --method fbp",
        "simulate image.nii out.npz",
        "inspect scan.npz",
        "compare scan.npz --views 20 --output out --method fbp",
    ],
)
def test_a_command_keeps_to_the_cpu_beside_a_gpu(files, cli, command, monkeypatch):
    """Any part that chose its own device would take this GPU, which does not work."""
    if torch.cuda.is_available():
        pytest.skip("the GPU is real")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    cli(*command.split(), "--device", "cpu")
    assert len(list(files.iterdir())) == 3


@pytest.mark.parametrize("name", DEFAULT_PROTOCOLS)
def test_batches_give_the_images_of_single_slices(name, monkeypatch):
    scan = sparsect.simulate(phantoms.volume(phantoms.body(5, 32)), DEFAULT_PROTOCOLS[name])
    network, sizes = load_method(name), []
    network.reduced_precision = False
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    single = reconstruct(scan, network, device="cpu", fall_back=False).hu
    assert set(sizes) == {1}
    sizes.clear()
    monkeypatch.setattr(Network, "batch_size", lambda self, images: 3)
    batched = reconstruct(scan, network, device="cpu", fall_back=False).hu
    assert max(sizes) == 3 and 1 not in sizes[:1] and np.abs(batched - single).max() < 0.1


def test_only_a_cpu_takes_single_slices():
    network = load_method("ddoct")
    sides = {"cpu": [64], "meta": [512, 4096]}
    images = [torch.empty(1, side, side, device=device) for device in sides for side in sides[device]]
    assert list(map(network.batch_size, images)) == [1, 16, 1]


def test_a_pose_stays_on_its_images_device(monkeypatch):
    sample, grids = torch.nn.functional.grid_sample, []

    def noting(images, grid, *others, **named):
        grids.append((grid.device, grid.dtype))
        return sample(images, grid, *others, **named)

    monkeypatch.setattr(torch.nn.functional, "grid_sample", noting)
    hu = torch.empty(2, 16, 16, device="meta", dtype=torch.float64)
    assert RandPose([16], prob=1)(hu).is_meta and grids == [(hu.device, hu.dtype)]
