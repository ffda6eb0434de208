"""The solvers against dense linear algebra and SciPy, on problems small enough for those."""

from itertools import count, islice

import numpy as np
import phantoms
import pytest
import torch
from phantoms import relative_error
from scipy.optimize import minimize
from torch.utils._python_dispatch import TorchDispatchMode

from sparsect import FanBeam, ParallelBeam, Projector
from sparsect.solvers.finite_differences import TvDenoiser, add_divergence_, add_gradient_
from sparsect.solvers.least_squares import in_data_domain, in_image_domain
from sparsect.solvers.preconditioners import data_preconditioner, image_preconditioner
from sparsect.solvers.primal_dual import primal_dual
from sparsect.solvers.sart import sart
from sparsect.solvers.stopping import StoppingRule, converge


def projector_of(views, side, fan=False):
    source = {"source_origin_mm": 2 * side, "source_detector_mm": 2 * side} if fan else {}
    angles = np.arange(views) * (360 if fan else 180) / views
    return Projector((FanBeam if fan else ParallelBeam)(angles_deg=angles, bins=side, bin_mm=1, **source))


def matrix_of(projector):
    side = projector.geometry.shape[0]
    return projector(torch.eye(side**2).double().reshape(-1, side, side)).flatten(1).T


class Problem:
    """The rays' variances differ by a factor of a thousand, as they do behind a patient."""

    def __init__(self, views, side, fan=False):
        self.projector = projector_of(views, side, fan)
        self.chords = self.projector(torch.ones(side, side).double())
        thickness = phantoms.sinogram(self.projector.geometry)[None].double()
        self.variance = 1e-2 * 1000 ** (thickness / thickness.max())
        self.prior = torch.rand(1, side, side).double() * 0.1 + 0.02
        self.residual = self.projector(self.prior.sqrt() * torch.randn_like(self.prior))
        self.residual += self.variance.sqrt() * torch.randn_like(self.variance)
        matrix = matrix_of(self.projector)
        weighted = matrix.T / self.variance.flatten()
        self.gain = torch.linalg.solve(weighted @ matrix + (1 / self.prior.flatten()).diag(), weighted)

    def iterates(self, domain):
        parts = self.projector, self.residual, self.variance, self.prior
        return in_data_domain(*parts, self.chords) if domain == "data" else in_image_domain(*parts)


@pytest.mark.parametrize("fan", [False, True])
@pytest.mark.parametrize(("domain", "views"), [("data", 5), ("data", 40), ("image", 40)])
def test_both_domains_solve_the_same_least_squares_problem(domain, views, fan):
    problem = Problem(views, 20, fan)
    exact = problem.gain @ problem.residual.flatten()
    assert relative_error(converge(problem.iterates(domain), StoppingRule.after(150)).flatten(), exact) < 1e-3
    assert relative_error(converge(problem.iterates(domain), StoppingRule(1e-3)).flatten(), exact) < 0.05


@pytest.mark.parametrize(("domain", "views", "steps"), [("data", 5, 3), ("image", 48, 12)])
def test_the_gradient_is_close_to_the_linear_systems(domain, views, steps):
    problem = Problem(views, 24)
    problem.residual.requires_grad_()
    change = converge(problem.iterates(domain), StoppingRule.after(steps))
    pull = torch.rand_like(change) + 0.1
    (gradient,) = torch.autograd.grad(change, problem.residual, pull)
    assert relative_error(gradient.flatten(), problem.gain.T @ pull.flatten()) < 0.3


def test_preconditioners_are_symmetric_and_positive():
    problem = Problem(9, 10, fan=True)
    parts = problem.projector, problem.prior, problem.variance
    pairs = (data_preconditioner(*parts, problem.chords), (9, 10)), (image_preconditioner(*parts), (10, 10))
    for precondition, shape in pairs:
        matrix = precondition(torch.eye(np.prod(shape)).double().reshape(-1, *shape)).flatten(1)
        assert torch.allclose(matrix, matrix.T) and torch.linalg.eigvalsh(matrix).min() > 0


@pytest.mark.parametrize("shape", [(2, 5, 7), (1, 3, 4, 5)])
def test_divergence_is_the_gradients_negative_adjoint(shape):
    image, like = torch.rand(shape).double(), torch.zeros(len(shape) - 1, *shape).double()
    weights = [0.4, 2, 1][1 - len(shape) :]
    gradient, field = (
        add_gradient_(like.clone(), image, weights),
        add_gradient_(like, torch.rand(shape).double(), weights),
    )
    assert torch.allclose(gradient[-1, ..., :-1], image.diff())
    assert (gradient * field).sum() == pytest.approx(-(image * add_divergence_(0 * image, field, weights)).sum())


@pytest.mark.parametrize("views", [4, 30])
def test_primal_dual_reaches_the_minimum_that_scipy_finds(views):
    problem, side = Problem(views, 12), 12
    truth = torch.tensor(phantoms.body(1, side)).double() / 1000 + 1
    data = problem.projector(truth) + problem.variance.sqrt() * torch.randn_like(problem.variance)
    matrix = matrix_of(problem.projector)

    def objective(pixels):
        pixels = torch.tensor(pixels, requires_grad=True)
        image = pixels.reshape(side, side)
        squares = image.diff(dim=0, append=image[-1:]) ** 2 + image.diff(dim=1, append=image[:, -1:]) ** 2
        value = ((matrix @ pixels - data.flatten()) ** 2 / problem.variance.flatten()).sum() / 2
        value = value + (squares + 1e-8).sqrt().sum()
        return value.item(), torch.autograd.grad(value, pixels)[0].numpy()

    best = minimize(objective, truth.flatten().numpy(), jac=True, bounds=[(0, None)] * side**2)
    iterates = primal_dual(problem.projector, data, problem.variance, 0 * truth, 1 + 0 * truth[0], problem.chords, 0.03)
    found = converge(iterates, StoppingRule(1e-4, interval=5))
    assert objective(found.flatten().numpy())[0] < 1.002 * best.fun


def test_each_problem_stops_at_its_own_step():
    def halving():
        return (torch.tensor([[1.0], [64.0], [torch.nan]]) / 2**step for step in count())

    assert converge(halving(), StoppingRule(0.3))[:2].tolist() == [[0.25], [0.25]]
    assert converge(halving(), StoppingRule(0.3, fewest=4, most=6))[:2].tolist() == [[1 / 16], [1]]
    assert converge(halving(), StoppingRule.after(3))[:2].tolist() == [[1 / 8], [8]]


class Waits(TorchDispatchMode):
    """Counts the reads of a tensor's value, each of which would wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments, options=None):
        self.count += function in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.is_nonzero.default)
        return function(*arguments, **options or {})


class Remote(torch.Tensor):
    """Stands in for a tensor on a GPU."""

    is_cpu = False


@pytest.mark.parametrize("solver", ["data", "image", "primal-dual", "sart"])
def test_no_step_waits_for_a_value(solver):
    problem = Problem(9, 10)
    projector, data, start, support = problem.projector, problem.residual, problem.prior, torch.ones(10, 10).double()
    if solver == "primal-dual":
        iterates = primal_dual(projector, data, problem.variance, start, support, problem.chords, 0.03)
    elif solver == "sart":
        iterates = sart(projector, data, start, support, 3, TvDenoiser(start, (1, 1), torch.tensor(0.1), support, 2))
    else:
        iterates = problem.iterates(solver)
    next(iterates)
    with Waits() as waits:
        assert len(list(islice(iterates, 3))) == 3
    assert waits.count == 0


def test_a_gpu_waits_every_few_steps_and_gets_the_same_result():
    def solve(kind):
        start = torch.tensor([[1.0, 3.0], [2.0**12, 0.0]]).as_subclass(kind)
        with Waits() as waits:
            result = converge((start / 2**step for step in count()), StoppingRule(0.3, region=torch.tensor([1.0, 0])))
        return result.tolist(), waits.count

    # The last is solved at step 14, and counting the region is one more wait.
    assert solve(torch.Tensor) == ([[0.25, 0.75], [0.25, 0]], 1 + 14)
    assert solve(Remote) == ([[0.25, 0.75], [0.25, 0]], 1 + len([1, 5, 9, 13, 17]))
