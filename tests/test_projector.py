"""How long ray tables live: they are built once while in use, and freed afterwards."""

import copy
import pickle
import weakref

import numpy as np
import pytest
import torch

from sparsect import ParallelBeam, Projector, backproject, fbp, project
from sparsect.operators import planar, registry

IMAGE = torch.ones(16, 16)


def scan(first_deg=0.0):
    return ParallelBeam(angles_deg=first_deg + np.arange(24) * 7.5, bins=16, bin_mm=1)


@pytest.fixture
def built(monkeypatch):
    """A weak reference to each set of ray tables that is built during the test."""
    references, build = [], planar.RayTables

    def record(*arguments):
        references.append(weakref.ref(tables := build(*arguments)))
        return tables

    monkeypatch.setattr(planar, "RayTables", record)
    monkeypatch.setattr(registry, "_recent", {})
    monkeypatch.setattr(registry, "_alive", weakref.WeakValueDictionary())
    return references


def test_a_projector_keeps_its_tables_until_it_goes(built, monkeypatch):
    monkeypatch.setattr(registry, "MOST_KEPT", 1)
    subsets = [Projector(scan()).take(slice(first, None, 12)) for first in range(12)]
    for _ in range(3):
        assert all(subset.adjoint(subset(IMAGE)).any() for subset in subsets)
    assert len(built) == 12
    del subsets
    assert sum(tables() is not None for tables in built) == 1


def test_equal_geometries_share_their_tables(built):
    for _ in range(3):
        fbp(project(IMAGE, scan()), scan())
        Projector(scan()).fbp(Projector(scan())(IMAGE), "hann")
    assert len(built) == 2  # Joseph's and FBP's


def test_the_functions_keep_the_tables_of_ordered_subsets(built):
    for first in list(range(12)) * 3:
        subset = scan().take(slice(first, None, 12))
        backproject(project(IMAGE, subset), subset)
    assert len(built) == 12


@pytest.mark.parametrize(("room_for", "kept"), [(0, registry.ALWAYS_KEPT), (10, 10), (1000, registry.MOST_KEPT)])
def test_only_the_latest_tables_outlive_their_use(built, monkeypatch, room_for, kept):
    monkeypatch.setattr(registry, "KEPT_RAYS", room_for * 24 * 16)
    for number in range(80):
        project(IMAGE, scan(number))
    assert [tables() is not None for tables in built] == [False] * (80 - kept) + [True] * kept


def test_copies_carry_no_tables():
    projector = Projector(scan(0.123))
    unused = pickle.dumps(projector)
    views = projector(IMAGE)
    assert pickle.dumps(projector) == unused
    assert torch.equal(pickle.loads(unused)(IMAGE), views) and torch.equal(copy.deepcopy(projector)(IMAGE), views)
