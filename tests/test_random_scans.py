"""Random objects, scanners and scans, on which the cascade is trained and benchmarked."""

import numpy as np
import phantoms
import pytest
import torch
from bundle_runs import train

import sparsect
from cascade_bundle import Cascade, UnrolledLoss, Windows, unroll
from cascade_bundle.training import with_slab
from sparsect.simulation import measure
from sparsect.simulation.canvas import Canvas
from sparsect.simulation.flaws import Detector, hardened, scattered
from sparsect.simulation.objects import GENERATORS, METAL, generated, with_implants
from sparsect.simulation.random_scans import CONE_SLICES, Mix, random_scan
from sparsect_transforms import RandScand

PATIENT = torch.tensor(phantoms.body(3, 96) / 1000 + 1).float()
BEAM = sparsect.ParallelBeam(angles_deg=np.arange(40) * 4.5, bins=64, bin_mm=1)
RAYS = phantoms.sinogram(BEAM).double().numpy()[None] / 20


def test_a_finer_object_is_measured_more_exactly_than_its_pixels():
    fine = phantoms.image(sparsect.ParallelBeam(angles_deg=[0], bins=256, bin_mm=0.25))
    exact = phantoms.sinogram(BEAM, fine=16)
    errors = [
        phantoms.relative_error(rays, exact) for rays in (measure(fine, BEAM, 4), measure(phantoms.image(BEAM), BEAM))
    ]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("kind", GENERATORS)
def test_objects_differ_by_seed_and_change_little_from_slice_to_slice(kind):
    one, again, other = (generated(Canvas(np.random.default_rng(seed), 2, 128, 0.002), kind) for seed in (1, 1, 2))
    assert torch.equal(one, again) and one.min() >= 0 and 0.03 < (one > 0).float().mean() < 0.8
    assert (one[0] - one[1]).abs().mean() < (one[0] - other[0]).abs().mean() / 5


def test_implants_lie_in_the_body():
    for seed in range(5):
        metal = with_implants(Canvas(np.random.default_rng(seed), 1, 96, 0.01), PATIENT[:1]) >= METAL[0]
        assert not metal.any() or (PATIENT[:1][metal] > 0.5).any()


def test_hardening_and_scatter_lower_the_thickest_rays_most():
    for flawed in hardened(RAYS, 0.1), scattered(RAYS, 0.2):
        loss = RAYS - flawed
        assert loss.min() > -1e-9 and loss[0.9 * RAYS.max() < RAYS].mean() > 3 * loss[0.3 * RAYS.max() > RAYS].mean()
    assert hardened(RAYS, 0.1).max() == pytest.approx(0.9 * RAYS.max())


def test_each_flaw_of_the_detector_has_its_own_statistics():
    def air(**flaws):
        return Detector(**flaws)(np.zeros((1, 200, 300)), np.random.default_rng(0))[0]

    assert air(photons=1e4).std() == pytest.approx(0.01, rel=0.03)
    assert air(photons=1e4, electronic_noise=100).std() == pytest.approx(0.01 * 2**0.5, rel=0.03)
    assert air(photons=1e4, blur=1).std() > 1.5 * air(photons=1e4, glare=1).std()
    assert air(gain_error=0.01).mean(0).std() == pytest.approx(0.01, rel=0.15)
    assert air(flicker=0.01).mean(1).std() == pytest.approx(0.01, rel=0.15)
    assert np.mean(air(outliers=0.01) != 0) == pytest.approx(0.01, rel=0.15)


def test_a_wobbling_axis_shifts_each_view():
    shifted = Detector(wobble=0.3)(RAYS, np.random.default_rng(0))[0]
    shifts = [views @ np.arange(64) / views.sum(1) for views in (shifted, RAYS[0])]
    assert 0.02 < np.std(shifts[0] - shifts[1]) < 0.4 and shifted.sum(1) == pytest.approx(RAYS[0].sum(1), rel=1e-3)


@pytest.mark.parametrize("seed", range(16))
def test_a_scan_shows_its_truth(seed):
    drawn = random_scan(np.random.default_rng(seed), Mix(sizes=[48], cones=0.2), PATIENT, slabs=[1, 2])
    measured, predicted = drawn.scan.sinogram, sparsect.project(drawn.truth, drawn.scan.geometry).numpy()
    assert len(drawn.truth) == (CONE_SLICES if drawn.scan.is_cone_beam else 3) and np.isfinite(measured).all()
    assert measured.mean() == pytest.approx(predicted.mean(), rel=0.1), drawn.label
    assert np.corrcoef(measured.flat, predicted.flat)[0, 1] > 0.5, drawn.label


def test_an_unknown_kind_is_named():
    with pytest.raises(sparsect.InputError, match="foam"):
        Mix(kinds=["foams"])


@pytest.mark.parametrize("mix", [{"limited": 0, "truncated": 1}, {"limited": 1, "truncated": 0}, {"cones": 1}])
def test_the_cascade_learns_from_any_geometry(mix):
    network, sample = Cascade(widths=[4], stages=2), {"image": PATIENT[:1] * 1000 - 1000}
    draw = RandScand(mix=mix | {"sizes": [48], "most_views": 30}).set_random_state(1)
    with torch.no_grad():
        (example,) = Windows(network)(with_slab(draw(sample)))
    losses = UnrolledLoss()(unroll([example["input"]], network), {key: [value] for key, value in example.items()})
    sum(losses.values()).backward()
    assert network.unet.tail.weight.grad.isfinite().all() and network.unet.tail.weight.grad.flatten(1).any(1).all()


def test_the_gpu_overlay_trains_on_stacks_of_objects(dataset, tmp_path):
    small = {f"unrolled#{name}_scan#mix": {"sizes": [32], "most_views": 20} for name in ("small", "large")}
    small |= {
        "unrolled#cone_scan#mix#cone_side": 24,
        "unrolled#dataset#slices": 3,
        "workers": 0,
        "stages": ["unrolled"],
    }
    train("cascade", dataset, tmp_path, "gpu", steps_per_epoch=30, **small)
    assert Cascade.load(tmp_path / "last.pt").unet.tail.weight.any()
