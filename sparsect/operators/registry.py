"""Finds a geometry's operators from its key, since torch's dispatcher passes text but no objects.

Equal geometries share one set of tables. It lives for as long as a `Projector` holds it, and beyond that while it
is among the most recently used, so that `project(image, geometry)` in a loop does not build it again.
"""

from weakref import WeakValueDictionary

from ..geometry import ConeBeam, geometry_from_key
from .cone import ConeOperators
from .planar import PlanarOperators

Operators = PlanarOperators | ConeOperators

ALWAYS_KEPT, MOST_KEPT = 4, 64  # geometries
KEPT_RAYS = 2**22  # limits all but those that are always kept

# No lock, which a forked worker could inherit closed. At worst, racing threads build the same tables twice.
_alive: WeakValueDictionary[str, Operators] = WeakValueDictionary()
_recent: dict[str, Operators] = {}  # the latest is last


def operators_for(key: str) -> Operators:
    if operators := _recent.pop(key, None):
        _recent[key] = operators
        return operators
    operators = _alive.get(key) or _build(key)
    _alive[key] = _recent[key] = operators
    _release_oldest()
    return operators


def _build(key: str) -> Operators:
    geometry = geometry_from_key(key)
    return ConeOperators(geometry) if isinstance(geometry, ConeBeam) else PlanarOperators(geometry)


def _release_oldest() -> None:
    rays = 0
    for count, (key, operators) in enumerate(reversed(_recent.copy().items()), 1):
        rays += operators.rays
        if count > MOST_KEPT or (count > ALWAYS_KEPT and rays > KEPT_RAYS):
            _recent.pop(key, None)
