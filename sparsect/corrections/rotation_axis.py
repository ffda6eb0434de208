"""Finds the rotation axis from the data."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates

from ..errors import InputError
from ..geometry import Geometry
from ..geometry.angles import WEDGE_RATIO, angular_coverage, distinct_angles, fold_angles
from ..stack import Slices

COMPARED_VIEWS = 64


def _disagreement(views: Slices, geometry: Geometry, centre_bin: float) -> float:
    """How much rays differ from those that run along the same line the other way, if the axis is there."""
    distinct = distinct_angles(geometry.angles_deg)
    angles, order, ring = distinct.angles_deg, distinct.first, distinct.ring()
    step, bins = np.median(np.diff(angles)), np.arange(geometry.bins)
    mirrored = 2 * centre_bin - bins
    turn = 180 - 2 * np.rad2deg(replace(geometry, centre_bin=centre_bin).rays()[0])
    chosen = np.unique(np.linspace(0, len(angles) - 1, COMPARED_VIEWS).astype(int))
    opposite = fold_angles(angles[chosen, None] + turn)
    place = np.interp(opposite, ring, np.arange(len(ring)))
    nearest = np.rint(place).astype(int)
    # Across a missing wedge only the view at its edge is of use.
    place = np.where(np.diff(ring)[place.astype(int).clip(max=len(angles))] > WEDGE_RATIO * step, nearest, place)
    seen = (np.abs(ring[nearest] - opposite) <= 1.01 * step) & (mirrored >= 0) & (mirrored <= bins[-1])
    if seen.sum() < 8:
        return np.inf
    where = [place[seen], np.broadcast_to(mirrored, seen.shape)[seen]]
    ours, theirs = views[order[chosen]][seen], map_coordinates(views[np.r_[order[-1], order, order[0]]], where, order=1)
    floor = 1e-3 * views.var()  # keeps air from being a perfect match for air
    return float((np.square(ours - theirs).mean() + floor) / (ours.var() + theirs.var() + floor))


def _best_match(views: Slices, geometry: Geometry) -> tuple[float, float]:
    """The least disagreement and its bin, searched from coarse to fine."""
    centre, reach = (geometry.bins - 1) / 2, 0.42 * (geometry.bins - 1)
    for candidates in 65, 17, 17:
        step = 2 * reach / (candidates - 1)
        # Smoothing also keeps interpolation, which averages noise, from favouring half bins.
        smooth = gaussian_filter1d(views, max(step / 2, 1.5), axis=1)
        tried = np.linspace(centre - reach, centre + reach, candidates).clip(0, geometry.bins - 1)
        least, centre = min((_disagreement(smooth, geometry, candidate), float(candidate)) for candidate in tried)
        reach = step
    return least, centre


def find_direction(views: Slices, geometry: Geometry) -> Geometry:
    """`geometry`, or the same turning the other way if that fits the (views, bins) better."""
    return min((geometry, geometry.with_angles(-geometry.angles_deg)), key=lambda option: _best_match(views, option)[0])


def find_centre_bin(views: Slices, geometry: Geometry) -> float:
    """The bin that the rotation axis projects to, from one slice's (views, bins)."""
    rim = max(1, geometry.bins // 50)
    air = np.median(np.concatenate([views[:, :rim], views[:, -rim:]], 1), axis=1, keepdims=True)
    mass = (views - air).sum(1)
    half_turn = not angular_coverage(geometry.angles_deg).complete
    if geometry.conserves_mass and half_turn and geometry.views > 3 and mass.std() < 0.02 * mass.mean():
        # Half a turn has next to no opposite rays. But an object that stays in view has a centre of
        # mass, which circles the axis.
        angles = np.deg2rad(geometry.angles_deg)
        circle = np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)])
        return float(np.linalg.lstsq(circle, (views - air) @ np.arange(geometry.bins) / mass)[0][0])
    least, centre = _best_match(views, geometry) if geometry.views > 1 and views.var() else (np.inf, 0)
    if not least < 0.2:
        raise InputError("The rotation axis cannot be found from this scan; give it with --centre-bin.")
    return centre
