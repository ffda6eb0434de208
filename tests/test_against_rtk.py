"""The cone beam against RTK, which is in the `benchmarks` extra."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import phantoms
import pytest
from cone_geometries import GEOMETRIES, TURN, VARIANTS, circle, finer
from phantoms import relative_error
from scipy.ndimage import gaussian_filter

from sparsect import ConeBeam, fbp, project
from sparsect.geometry.coverage import covered_mask

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:builtin type")]


@pytest.fixture(scope="module")
def rtk():
    if not hasattr(pytest.importorskip("itk"), "RTK"):
        pytest.skip("itk-rtk is not installed")
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/rtk.py")))


@pytest.mark.parametrize("name", GEOMETRIES)
def test_projections(rtk, name):
    geometry = finer(GEOMETRIES[name], 2)
    volume = phantoms.solid(geometry, fine=1)
    # RTK sends one ray through each detector element, however many voxels wide that is.
    tolerance = {"oblong": 0.01, "coarse detector": 0.03}.get(name, 1e-5)
    assert relative_error(project(volume, geometry), rtk.run(rtk.projection(volume.numpy(), geometry))) < tolerance


@pytest.mark.parametrize("name", ["flat", "off-centre", "oblong"])
def test_fdk(rtk, name):
    geometry = circle(TURN, **VARIANTS[name])
    views = phantoms.cone_views(geometry)
    theirs = rtk.run(rtk.fdk(views.numpy(), geometry)) * covered_mask(geometry)
    assert relative_error(fbp(views, geometry), theirs) < 0.01


def test_fdk_of_the_walnut(real_data, rtk):
    with np.load(real_data / "measured/walnut.npz") as file:
        views = file["sinogram"].astype(np.float32)
        settings = {name: file[name] for name in file if name.endswith(("_mm", "_deg"))}
    geometry = ConeBeam(detector_rows=len(views), bins=views.shape[2], **settings)
    ours, theirs = fbp(views, geometry).numpy(), rtk.run(rtk.fdk(views, geometry)) * covered_mask(geometry)
    assert relative_error(gaussian_filter(ours, 1), gaussian_filter(theirs, 1)) < 0.03
