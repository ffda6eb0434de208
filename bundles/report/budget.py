"""Which pictures go into a page of limited size."""

from collections.abc import Iterator
from itertools import chain

from .comparison import Case
from .gallery import Place
from .metrics import HEADLINES, worst

MARKUP_BYTES = 64  # around a place's pictures, and its entry in the list of them
CROSS_PLANE_DELAY = 2  # the slices fill in twice as fast as each plane across them

Choice = tuple[int, Place]  # with the case's index


def _coarse_to_fine(positions: list[int]) -> Iterator[int]:
    """The middle, then the quarters and so on, so that any first few are spread out."""
    stretches = [positions]
    for stretch in stretches:
        middle = len(stretch) // 2
        yield stretch[middle]
        stretches += filter(None, [stretch[:middle], stretch[middle + 1 :]])


def _worst_of_all(cases: list[Case]) -> Iterator[Choice]:
    for metric in HEADLINES:
        scored = [(index, case) for index, case in enumerate(cases) if case.worst_slices and case.headline == metric]
        for label in cases[0].scores if scored else ():
            lows = [case.scores[label][metric][case.worst_slices[label]] for _, case in scored]
            index, case = scored[worst(metric, lows)]
            yield index, Place(0, case.worst_slices[label])


def _own_worst(case: Case) -> list[Place]:
    """The last method's comes first, as it is usually the one under test."""
    return [Place(0, number) for number in reversed(case.worst_slices.values())] or [Place(0, len(case.scored) // 2)]


def _spread(cases: list[Case]) -> list[Choice]:
    turns = [
        (turn * (CROSS_PLANE_DELAY if plane else 1), index, Place(plane, position))
        for index, case in enumerate(cases)
        for plane, positions in enumerate(case.gallery.positions)
        for turn, position in enumerate(_coarse_to_fine(positions))
    ]
    return [(index, place) for _, index, place in sorted(turns)]


def choose_pictures(cases: list[Case], room_bytes: float) -> list[list[Place]]:
    """By case. Each method's worst slice of all goes in whatever the room.

    Then come a slice of each other case, each method's worst slice in each case, and an even spread in every plane.
    """
    chosen = set(_worst_of_all(cases)) or {(0, _own_worst(cases[0])[0])}
    shown = {index for index, _ in chosen}
    firsts = [(index, _own_worst(case)[0]) for index, case in enumerate(cases) if index not in shown]
    own_worst = [(index, place) for index, case in enumerate(cases) for place in _own_worst(case)]

    def cost(choice: Choice) -> int:
        return cases[choice[0]].gallery.size(choice[1]) + MARKUP_BYTES

    room_bytes -= sum(map(cost, chosen))
    for choice in chain(firsts, own_worst, _spread(cases)):
        if choice not in chosen and cost(choice) <= room_bytes:
            chosen.add(choice)
            room_bytes -= cost(choice)
    return [sorted(place for owner, place in chosen if owner == index) for index in range(len(cases))]
