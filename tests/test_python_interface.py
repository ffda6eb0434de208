"""Python reaches all that `sparsect reconstruct` does, under the same names."""

import inspect

import nibabel
import numpy as np
import phantoms
import pytest

import sparsect
from sparsect import InputError
from sparsect_bundles import prepare, reconstruct, reconstruct_to
from sparsect_bundles.cli.reconstruct import reconstruct as command
from sparsect_bundles.methods import SCAN_OPTIONS

VOLUME = phantoms.volume(phantoms.body(2, 32))


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scan = sparsect.simulate(VOLUME)
    sparsect.write_scan("scan.npz", scan), sparsect.write_volume("low.nii", VOLUME)
    np.save("views.npy", scan.sinogram), np.savetxt("angles.txt", scan.geometry.angles_deg)
    return scan


def voxels(path):
    return nibabel.load(path).get_fdata().T


def test_every_option_of_the_command_has_its_keyword():
    writing = {"output", "uncertainty", "patient_from", "overwrite"}
    assert inspect.signature(command).parameters.keys() <= {
        *inspect.signature(prepare).parameters,
        *inspect.signature(reconstruct_to).parameters,
        *SCAN_OPTIONS,
        *writing,
    }


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("scan.npz", {"method": "fbp", "filter": "hann", "views": 12}),
        ("scan.npz", {"method": "tv", "tv_weight": 3, "iterations": 4, "photons": 1e5}),
        ("views.npy", {"method": "fbp", "arc": 180, "bin_mm": 4, "mu_water": 0.02, "image_size": 20}),
        ("views.npy", {"method": "fbp", "angles": "angles.txt", "centre_bin": 22.5}),
        ("low.nii", {"method": "ddoct"}),
    ],
)
def test_same_options_give_the_same_voxels(cli, source, options):
    cli("reconstruct", source, "out.nii", *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()))
    assert np.array_equal(reconstruct(source, **options).values, voxels("out.nii"))


@pytest.mark.parametrize("option", [{"tv_weight": 30}, {"iterations": 1}, {"views": 12}, {"mu_water": 0.03}])
def test_options_act_on_an_open_scan(scan, option):
    plain, changed = (reconstruct(scan, "tv", **{"iterations": 10} | given).hu for given in ({}, option))
    assert np.abs(plain - changed).max() > 1


def test_uncertainty_and_residual_come_with_the_result(cli, scan):
    printed = cli("reconstruct", "scan.npz", "out.nii", "--uncertainty", "error.nii")
    result = reconstruct(scan, uncertainty=True)
    assert np.array_equal(result.part(1, 2).uncertainty.values, voxels("error.nii")[1:])
    assert result.uncertainty.unit == "error in HU" and f"{result.residual:.3%}" in printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tv_wieght": 2}, "nearest is 'tv_weight'"),
        ({"method": "fbp", "iterations": 2}, "no iterations"),
        ({"method": "fbp", "uncertainty": True}, "no error estimate"),
        ({"uncertainty": "error.nii"}, "uncertainty=True"),
        ({"method": sparsect.Fbp(), "filter": "hann"}, "built already"),
        ({"method": "fbp", "bin_mm": 2}, "pass the scan's path"),
    ],
)
def test_no_option_is_ignored(scan, options, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(scan, **options)
