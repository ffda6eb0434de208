import subprocess
import sys
from dataclasses import replace

import numpy as np
import phantoms
import pytest
import torch
from phantoms import relative_error
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import sparsect
from sparsect import InputError, Placement, add_poisson_noise, simulate
from sparsect.geometry.views import interpolate_views, spread_views
from sparsect.quality.metrics import psnr, score
from sparsect.quality.noise import ray_variance
from sparsect.simulation import benchmark_circle
from sparsect.stack import LazyStack
from sparsect_bundles import load_method, prepare, reconstruct

HU = phantoms.body(5)
QUICK = {"fbp": {}, "tv": {"iterations": 20}, "sart-tv": {"iterations": 5}, "cascade": {}, "lsaae": {}, "ddoct": {}}


def quality(volume, truth=HU):
    return psnr(torch.tensor(volume.hu), torch.tensor(truth)).mean().item()


@pytest.mark.parametrize("name", QUICK)
def test_slab_size_never_shows(name):
    scan = simulate(phantoms.volume(phantoms.body(7, 32)), "lowdose240" if name == "ddoct" else "noisy45")
    method = load_method(name, **QUICK[name])
    whole, *cut = (reconstruct(replace(scan, photons=None), method, slab_size=size).hu for size in (7, 1, 3))
    assert all(np.abs(part - whole).max() < 0.01 for part in cut)


@pytest.mark.parametrize("name", ["cascade", "lsaae"])
def test_no_neighbours_across_a_gap(name):
    scan = simulate(phantoms.volume(HU))
    apart = replace(scan, placement=Placement(np.array([0, 2, 4, 30, 32])[:, None] * [0, 0, 1.0], np.eye(3)[:2], 2))
    assert np.array_equal(reconstruct(apart, name).hu[:3], reconstruct(simulate(phantoms.volume(HU[:3])), name).hu)


def test_after_a_survey_each_slice_is_read_once_and_slabs_stay_small():
    class Wide(sparsect.Fbp):
        context = 2

        def reconstruct(self, slab):
            sizes.append(len(slab.sinogram))
            return sparsect.Images(super().reconstruct(slab).attenuation[slab.wanted.start : slab.wanted.stop])

    scan, reads, sizes = simulate(phantoms.volume(phantoms.body(1, 16).repeat(50, 0))), [], []
    counted = LazyStack(scan.stack.shape, lambda low, high: reads.extend(range(low, high)) or scan.stack[low:high])
    reconstruct(replace(scan, stack=counted), Wide(), slab_size=4)
    assert reads == [0, 8, 16, 24, 33, 41, 49, *range(50)] and max(sizes) == 8


@pytest.mark.parametrize("name", ["tv", "sart-tv", "cascade"])
@pytest.mark.parametrize("protocol", ["sparse12", {"views": 20, "step_deg": 18, "source_ratio": 1.5, "photons": 2e4}])
def test_general_methods_beat_fbp_and_fit_the_data(name, protocol):
    scan = simulate(phantoms.volume(HU[:1]), protocol)
    job = prepare(scan, name)
    assert quality(job.volume(job.collect().values), HU[:1]) > quality(reconstruct(scan, "fbp"), HU[:1]) + 5
    assert 0 < job.residual < 0.03


@pytest.mark.parametrize("name", ["tv", "sart-tv", "cascade"])
@pytest.mark.parametrize("mu_water", [0.0192, None])
def test_units_do_not_matter(name, mu_water):
    scan, method = (
        replace(simulate(phantoms.volume(HU[:1]), "noisy45"), mu_water=mu_water),
        load_method(name, **QUICK[name]),
    )
    small = replace(scan, geometry=replace(scan.geometry, bin_mm=0.004, pixel_mm=0.004), mu_water=mu_water and 19.2)
    assert (
        relative_error(reconstruct(small, method).values / (1 if mu_water else 1000), reconstruct(scan, method).values)
        < 3e-3
    )


@pytest.mark.parametrize("name", ["fbp", "tv", "sart-tv", "cascade"])
@pytest.mark.parametrize("mu_water", [0.02, None])
def test_an_empty_slice_is_air(name, mu_water):
    scan = replace(simulate(phantoms.volume(np.full((1, 32, 32), -1000.0))), mu_water=mu_water)
    result = reconstruct(scan, load_method(name, **QUICK[name])).values
    assert result == pytest.approx(-1000, abs=3) if mu_water else result == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "protocol"), [("lsaae", "fan64"), ("lsaae", "lowdose240"), ("ddoct", "sparse45"), ("ddoct", "fan64")]
)
def test_fixed_networks_refuse_other_scans_and_name_a_method_that_fits(name, protocol):
    with pytest.raises(InputError, match="cascade"):
        reconstruct(simulate(phantoms.volume(HU), protocol), name)


@pytest.mark.parametrize(
    ("name", "protocol"), [("lsaae", "sparse23"), ("ddoct", "lowdose240"), ("cascade", "lowdose240")]
)
def test_the_order_of_views_does_not_matter(name, protocol):
    scan = simulate(phantoms.volume(HU[:1]), protocol)
    order = np.random.default_rng(0).permutation(scan.geometry.views)
    shuffled = replace(
        scan, stack=scan.sinogram[:, order], geometry=scan.geometry.with_angles(scan.geometry.angles_deg[order])
    )
    assert np.abs(reconstruct(shuffled, name).hu - reconstruct(scan, name).hu).mean() < 1


def test_a_grid_smaller_than_the_object_shows_its_middle():
    scan = simulate(phantoms.volume(HU[:1]), benchmark=True)
    zoomed = replace(scan, geometry=replace(scan.geometry, image_size=(24, 32)))
    assert np.abs(reconstruct(zoomed, "tv").hu - HU[:1, 20:44, 16:48]).mean() < 10


@pytest.mark.parametrize("name", ["tv", "cascade"])
def test_a_truncated_scan_is_close_inside_its_field(name):
    scan = simulate(phantoms.volume(HU[:1]), benchmark=True)
    cut = replace(scan, stack=scan.sinogram[..., 12:-12], geometry=replace(scan.geometry, bins=40, centre_bin=None))
    assert np.abs(reconstruct(cut, name).hu - HU[:1])[:, 20:44, 20:44].mean() < 150


def test_poisson_noise_has_its_variance_is_seeded_and_survives_starvation():
    clean = torch.full((200, 200), 3.0)
    noisy = add_poisson_noise(clean, 1e4, seed=1)
    assert noisy.var().item() == pytest.approx(np.exp(3) / 1e4, rel=0.03)
    assert torch.equal(noisy, add_poisson_noise(clean, 1e4, seed=1)) and not torch.equal(
        noisy, add_poisson_noise(clean, 1e4, seed=2)
    )
    assert add_poisson_noise(clean * 20, 100).max().item() == pytest.approx(np.log(200))


@pytest.mark.parametrize("protocol", ["sparse45", "fan64"])
def test_noise_is_estimated_from_the_data(protocol):
    scan = simulate(phantoms.volume(phantoms.body(1, 256), 1), sparsect.PROTOCOLS[protocol].changed(photons=3e4))
    known, estimated = (ray_variance(torch.tensor(scan.sinogram), scan.geometry, photons) for photons in (3e4, None))
    assert 0.75 < (estimated / known).median() < 1.3


@pytest.mark.parametrize(
    ("total", "count", "step"), [(180, 45, 4), (45, 23, 2), (45, 12, 4), (180, 23, 8), (180, 12, 15), (720, 60, 12)]
)
def test_every_kth_view_is_kept(total, count, step):
    assert spread_views(np.arange(total), count).tolist() == list(range(0, total, step))


def test_interpolation_continues_past_half_a_turn():
    sparse = sparsect.ParallelBeam(angles_deg=np.arange(0, 180, 4), bins=64, bin_mm=1)
    wanted = np.array([-6, -1, 177, 179, 185.0])
    assert (
        relative_error(
            interpolate_views(phantoms.sinogram(sparse), sparse, wanted), phantoms.sinogram(sparse.with_angles(wanted))
        )
        < 0.01
    )


def test_metrics_agree_with_scikit_image():
    inside, truth = benchmark_circle(HU.shape).numpy(), HU[0]
    image = truth + np.random.default_rng(0).normal(0, 40, truth.shape).astype(np.float32)
    scores = score(torch.tensor(image[None]), torch.tensor(truth[None]))
    pair = [(hu.clip(-1000, 2000) + 1000) * inside for hu in (truth, image)]
    assert scores["psnr"].item() == pytest.approx(
        peak_signal_noise_ratio(*(hu[inside] for hu in pair), data_range=3000), abs=1e-3
    )
    _, similarity = structural_similarity(
        *pair, data_range=3000, gaussian_weights=True, use_sample_covariance=False, full=True
    )
    assert scores["ssim"].item() == pytest.approx(similarity[inside].mean(), abs=2e-3)
    assert benchmark_circle((512, 512))[255].sum() == 510


def test_uncertainty_is_written_beside_the_image(tmp_path, cli):
    sparsect.write_scan(tmp_path / "scan.npz", simulate(phantoms.volume(HU[:2]), "sparse12"))
    printed = cli("reconstruct", tmp_path / "scan.npz", tmp_path / "out.nii", "--uncertainty", tmp_path / "error.nii")
    import nibabel

    image, spread = (nibabel.load(tmp_path / name).get_fdata().T for name in ("out.nii", "error.nii"))
    assert "cascade" in printed and "residual" in printed
    assert np.corrcoef(np.abs(image - HU[:2]).ravel(), spread.ravel())[0, 1] > 0.3
    with pytest.raises(SystemExit, match="no error estimate"):
        cli(
            "reconstruct",
            tmp_path / "scan.npz",
            tmp_path / "fbp.nii",
            "--method",
            "fbp",
            "--uncertainty",
            tmp_path / "e.nii",
        )


def test_ddoct_restores_an_image_series(tmp_path, cli):
    sparsect.write_volume(tmp_path / "low", phantoms.volume(HU[:2]))
    cli("reconstruct", tmp_path / "low", tmp_path / "out", "--method", "ddoct")
    assert quality(sparsect.read_volume(tmp_path / "out"), HU[:2]) > 30


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("simulate missing scan2.npz", "does not exist"),
        ("simulate empty scan2.npz", "no DICOM images"),
        ("simulate text.nii scan2.npz", "not a NIfTI"),
        ("simulate image.nii scan.npz", "already exists"),
        ("simulate image.nii scan2.npz --protocol sparse46", "nearest is 'sparse45'"),
        ("simulate image.nii scan2.npz --views 0", "views must be"),
        ("reconstruct image.nii out.nii", "is an image"),
        ("reconstruct scan.npz out.nii --method fpb", "nearest is 'fbp'"),
        ("reconstruct scan.npz out.nii --views 99", "has 45"),
        ("reconstruct scan.npz out.nii --method lsaae --weights missing.pt", "does not exist"),
        ("reconstruct scan.npz out.nii --method lsaae --weights text.nii", "checkpoint"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(tmp_path, monkeypatch, cli, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir(), (tmp_path / "text.nii").write_text("hello")
    sparsect.write_volume("image.nii", phantoms.volume(HU)), cli("simulate", "image.nii", "scan.npz")
    before = set(tmp_path.iterdir())
    with pytest.raises(SystemExit, match=cause) as ending:
        cli(*arguments.split())
    assert "\n" not in ending.value.code and set(tmp_path.iterdir()) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "spared"), [("--help", "torch"), ("reconstruct scan.npz out.nii --method fbp", "monai")]
)
def test_commands_import_only_what_they_need(tmp_path, arguments, spared):
    sparsect.write_scan(tmp_path / "scan.npz", simulate(phantoms.volume(HU)))
    command = [sys.executable, "-X", "importtime", "-m", "sparsect_bundles.cli", *arguments.split()]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert " typer" in imports and f" {spared}" not in imports
