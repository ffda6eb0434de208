import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from cone_geometries import TURN, circle, helix

import sparsect
from sparsect import FanBeam, ParallelBeam, backproject, fbp, project

SMALL = FanBeam(angles_deg=[3, 100, 222], bins=9, bin_mm=2, image_size=6, source_origin_mm=20, source_detector_mm=40)
LARGE = ParallelBeam(angles_deg=np.arange(90) * 2, bins=160, bin_mm=1)
TINY = {"image_size": 3, "slices": 3, "bins": 4, "detector_rows": 3, "source_origin_mm": 9, "source_detector_mm": 15}
SMALL_SCANS = {"fan": SMALL, "circle": circle([3, 100, 222], **TINY), "helix": helix(1, 5, **TINY)}
LARGE_SCANS = {"parallel": LARGE, "circle": circle(TURN[::2]), "helix": helix(1, 40)}


@pytest.fixture(params=SMALL_SCANS)
def small(request):
    return SMALL_SCANS[request.param]


@pytest.fixture(params=LARGE_SCANS)
def large(request):
    return LARGE_SCANS[request.param]


def given(operator, geometry, *batch, **options):
    return torch.rand(*batch, *(geometry.shape if operator is project else geometry.data_shape), **options)


@pytest.mark.parametrize("operator", [project, backproject, fbp])
def test_first_and_second_derivatives_in_float64(operator, small):
    values = given(operator, small, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: operator(x, small), values)
    assert torch.autograd.gradgradcheck(lambda x: operator(x, small).square(), values)


@pytest.mark.parametrize(("window", "operator"), [("", project), ("", backproject), ("hann", fbp)])
def test_registration(window, operator, small):
    arguments = given(operator, small, 2, requires_grad=True), small.key, window, operator is not project
    assert set(torch.library.opcheck(torch.ops.sparsect.radon.default, arguments).values()) == {"SUCCESS"}


def test_compiles_to_one_graph(large):
    def round_trip(image):
        return fbp(project(image, large).sin(), large).square().sum()

    image = given(project, large, 2, requires_grad=True)
    results = [
        function(image) for function in (round_trip, torch.compile(round_trip, fullgraph=True, backend="aot_eager"))
    ]
    torch.testing.assert_close(*(torch.autograd.grad(result, image)[0] for result in results))


def test_autocast_keeps_float32(large):
    image = given(project, large).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        result = fbp(project(image, large), large)
    assert torch.equal(result, fbp(project(image.float(), large), large))


@pytest.mark.parametrize("operator", [project, backproject, fbp])
def test_any_layout_and_leading_axes(operator, large):
    values = given(operator, large, 2, 3).transpose(0, -1).contiguous().transpose(0, -1)
    expected = operator(values.contiguous().flatten(0, 1), large).unflatten(0, (2, 3))
    assert torch.equal(operator(values, large), expected)
    assert torch.equal(torch.vmap(lambda x: operator(x, large))(values), expected)
    assert operator(values[:0], large).shape == (0, *expected.shape[1:])


def test_result_can_be_changed_in_place():
    image = given(project, SMALL, requires_grad=True)
    project(image, SMALL).mul_(2).sum().backward()
    torch.testing.assert_close(image.grad, backproject(torch.full((3, 9), 2.0), SMALL))


def all_operators(geometry, images):
    images = torch.stack(list(images))
    views = project(images, geometry).requires_grad_()
    filtered = fbp(views, geometry)
    (gradient,) = torch.autograd.grad(filtered, views, images)
    return torch.stack([backproject(gradient, geometry), filtered.detach()])


@pytest.fixture
def three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


def test_threads_work_in_inference_mode(large, three_threads):
    image = given(project, large)
    expected = fbp(project(image, large), large)
    with torch.inference_mode():
        assert torch.equal(fbp(project(image.clone(), large), large), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_and_jacobians_agree(small):
    views, change = given(fbp, small, 2, dtype=torch.float64)
    matrix = torch.func.jacrev(partial(fbp, geometry=small))(views)
    tangent = torch.func.jvp(partial(fbp, geometry=small), (views,), (change,))[1]
    torch.testing.assert_close(tangent, torch.tensordot(matrix, change, change.ndim), rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_workers_agree(large, three_threads):
    images, round_trip = given(project, large, 4, 3), partial(all_operators, large)
    torch.set_num_threads(1)
    expected = torch.stack([round_trip(batch) for batch in images])
    torch.set_num_threads(3)
    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack(list(pool.map(round_trip, images))), expected)
    assert torch.equal(round_trip(images[0]), expected[0])
    loader = torch.utils.data.DataLoader(images, None, num_workers=2, collate_fn=round_trip, timeout=120)
    assert torch.equal(torch.stack(list(loader)), expected)


def run_python(code, cwd=None, **environment):
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | environment
    done = subprocess.run([sys.executable, "-c", code], env=variables, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


CHECKSUMS = """
import torch, sparsect
torch.manual_seed(0)
g = sparsect.FanBeam(angles_deg=range(0, 360, 17), bins=90, bin_mm=2, image_size=70,
    source_origin_mm=110, source_detector_mm=200)
y = sparsect.project(torch.rand(70, 70), g)
for result in y, sparsect.backproject(y, g), sparsect.fbp(y, g):
    print((result.double() * torch.rand(result.shape)).sum().item())
"""
CONE_CHECKSUMS = """
for heights in 0, torch.linspace(-20, 20, g.views):
    cone = sparsect.ConeBeam(**g.settings(), detector_rows=37, row_mm=2, slices=21, source_z_mm=heights)
    y = sparsect.project(torch.rand(cone.shape), cone)
    for result in y, sparsect.backproject(y, cone), sparsect.fbp(y, cone):
        print((result.double() * torch.rand(result.shape)).sum().item())
"""


@pytest.mark.slow
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", ""])
def test_narrower_cpus_agree(features, tmp_path):
    if features and not torch.cpu.get_capabilities().get("avx2"):
        pytest.skip("this CPU has no AVX2")
    code = CHECKSUMS + CONE_CHECKSUMS
    narrow = run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path))
    assert np.loadtxt(narrow.split()) == pytest.approx(np.loadtxt(run_python(code).split()), rel=1e-5)


@pytest.mark.slow
def test_kernels_are_cached_when_the_install_cannot_be_written(tmp_path):
    shutil.copytree(Path(sparsect.__file__).parent, tmp_path / "sparsect", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "sparsect/operators/kernels/planar/__pycache__").touch()  # blocks root too, which permissions would not
    code = CHECKSUMS + "print(len(sparsect.operators.kernels.planar.numba_kernels.project.stats.cache_hits))"
    code = code.replace("import torch, sparsect", "import torch, sparsect.operators.kernels.planar.numba_kernels")
    hits = [run_python(code, tmp_path, XDG_CACHE_HOME=str(tmp_path / "cache")).split()[-1] for _ in range(2)]
    assert hits == ["0", "1"]


@pytest.mark.slow
def test_triton_kernels_compile_for_sm_90_without_atomics(tmp_path):
    pytest.importorskip("triton")
    code = (Path(__file__).parent / "compile_for_gpu.py").read_text()
    assert run_python(code, TRITON_CACHE_DIR=str(tmp_path)).split() == ["compiled"] * (16 + 18)
