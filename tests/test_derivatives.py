"""Every way of differentiating the operators, against the same function written with their dense matrices."""

from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

from sparsect import FanBeam, Projector, backproject, fbp, project

# Forward mode loads its rules through a part of torch that warns about itself.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

SMALL = FanBeam(angles_deg=[3, 100, 222], bins=5, bin_mm=2, image_size=4, source_origin_mm=20, source_detector_mm=40)


def energy(function):
    return lambda x: function(x).square().sum()


def tangent(function, x):
    return func.jvp(function, (x,), (x.cos(),))[1]


def dual_tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def gradient_of_tangent(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(dual_tangent(function, x).square().sum(), x)[0]


def batch(x):
    return torch.stack([x, x.square(), 1 - x], -1)


DERIVATIVES = {
    "jvp": tangent,
    "grad": lambda f, x: func.grad(energy(f))(x),
    "vjp": lambda f, x: func.vjp(f, x)[1](f(x))[0],
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(energy(f))(x),
    "jacfwd of jacfwd": lambda f, x: func.jacfwd(func.jacfwd(energy(f)))(x),
    "jacrev of jacfwd": lambda f, x: func.jacrev(func.jacfwd(energy(f)))(x),
    "jacrev of jacrev": lambda f, x: func.jacrev(func.jacrev(energy(f)))(x),
    "third order": lambda f, x: tangent(partial(tangent, func.grad(energy(f))), x),
    "vmap of grad": lambda f, x: func.vmap(func.grad(energy(f)), -1)(batch(x)),
    "vmap of jvp": lambda f, x: func.vmap(partial(tangent, f), -1)(batch(x)),
    "vmap of hessian": lambda f, x: func.vmap(func.hessian(energy(f)), -1)(batch(x)),
    "grad of vmap": lambda f, x: func.grad(energy(func.vmap(f, -1)))(batch(x)),
    "outer variable only": lambda f, x: func.grad(lambda a: func.grad(lambda b: (f(a) * b).sum() ** 2)(a.sum()))(x),
    "outer tangent only": lambda f, x: tangent(lambda a: tangent(lambda b: f(a) * b, a.sum()), x),
    "under no_grad": lambda f, x: torch.no_grad()(func.hessian(energy(f)))(x),
    "no_grad inside": lambda f, x: func.hessian(energy(lambda a: f(a) * torch.no_grad()(f)(a)))(x),
    "no_grad inside, reverse": lambda f, x: func.jacrev(func.grad(energy(lambda a: f(a) * torch.no_grad()(f)(a))))(x),
    "functionalize": lambda f, x: func.functionalize(func.grad(energy(f)))(x),
    "dual tensors": dual_tangent,
    "backward through dual tensors": gradient_of_tangent,
    "vectorized jacobian": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
}


def assert_same(found, expected):
    """To the precision of the weights, which is float32's."""
    assert found.shape == expected.shape and (found - expected).norm() < 1e-5 * expected.norm()


def ours_and_dense(operator):
    """The operator between two curved functions, the same with its matrix, and an input."""
    x = torch.rand(SMALL.shape if operator is project else SMALL.data_shape, dtype=torch.float64)
    matrix = operator(torch.eye(x.numel(), dtype=x.dtype).view(-1, *x.shape), SMALL).view(*x.shape, -1)
    return (
        lambda x: operator(x.sin(), SMALL).flatten().tanh(),
        lambda x: torch.einsum("ij,ijk->k", x.sin(), matrix).tanh(),
        x,
    )


@pytest.mark.parametrize("operator", [project, backproject, fbp])
@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_are_those_of_the_matrix(name, operator):
    ours, dense, x = ours_and_dense(operator)
    assert_same(DERIVATIVES[name](ours, x), DERIVATIVES[name](dense, x))


@pytest.mark.parametrize("name", ["jvp", "vmap of grad", "dual tensors"])
def test_derivatives_compile_to_one_graph(name):
    ours, dense, x = ours_and_dense(fbp)
    compiled = torch.compile(DERIVATIVES[name], fullgraph=True, backend="aot_eager")
    assert_same(compiled(ours, x), DERIVATIVES[name](dense, x))


def test_a_projector_compiles_whether_built_inside_or_outside():
    outside, image = Projector(SMALL), torch.rand(SMALL.shape)
    compiled = torch.compile(lambda x: Projector(SMALL).adjoint(outside(x)), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(image), backproject(project(image, SMALL), SMALL))
