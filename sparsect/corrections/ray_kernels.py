"""The loops over every ray of one sinogram (views, bins). Its views are in order of angle."""

import math
from typing import Any

from ..operators.kernels.compilation import helper, kernel

WIDEST_ZINGER = 3
WIDEST_RUN = 32  # bins; a detector's module gaps and dead clusters are narrower
WALL = 4.0  # a spike's height over the largest bend beside it
NOISY_BEND = 0.2  # of a spike's height. If most bends around are larger, it is within 8 standard deviations.
NOISE_VIEWS, NOISE_BINS = 2, 6  # to each side
PATTERN_BINS, PATTERN_BENDS = 12, 4  # more large bends than one other spike makes are a pattern, such as line pairs
STRETCH, CANDIDATE = 32, 2.2  # bins that are passed over at once, unless a jump is this many times their mean bend
SUPPORT = 0.25  # of a spike's height, which a real detail keeps in the views before and after


@helper
def _at(view: Any, place: int) -> Any:
    """Mirrored at the detector's ends."""
    last = len(view) - 1
    return view[max(last - abs(last - abs(place)), 0)]


@helper
def _bend(view: Any, place: int, step: int) -> Any:
    return 2 * _at(view, place) - _at(view, place - step) - _at(view, place + step)


@helper
def _height(view: Any, first: int, end: int) -> float:
    """Of these bins over the line between their neighbours, or zero unless they stand out with steep walls."""
    slope = (_at(view, end) - _at(view, first - 1)) / (end - first + 1)
    wall = 0.0
    for place in (first - 2, first - 1, end + 1, end + 2):
        if 0 < place < len(view):
            wall = max(wall, abs(view[place] - view[place - 1] - slope))
    opening, closing = _at(view, first) - _at(view, first - 1) - slope, _at(view, end - 1) - _at(view, end) + slope
    sign = 1.0 if opening > 0 else -1.0
    lowest = highest = sign * opening
    for place in range(first + 1, end):
        height = sign * (_at(view, place) - _at(view, first - 1) - slope * (place - first + 1))
        lowest, highest = min(lowest, height), max(highest, height)
    # A zinger may have a halo. Anything wider is an object unless it begins and ends at once.
    sudden = end - first <= WIDEST_ZINGER or min(sign * opening, sign * closing) > max(highest / 2, 2 * WALL * wall)
    return sign * highest if sudden and lowest > wall and highest > WALL * wall else 0.0


@helper
def _stands_alone(views: Any, number: int, first: int, end: int, height: float) -> bool:
    large, rough, counted, pattern = NOISY_BEND * abs(height), 0, 0, 0
    for away in range(2, PATTERN_BINS):
        for place in (first - away, end - 1 + away):
            pattern += 0 <= place < views.shape[1] and abs(_bend(views[number], place, 1)) > 2 * large
    for other in range(max(number - NOISE_VIEWS, 0), min(number + NOISE_VIEWS + 1, len(views))):
        for away in range(2, NOISE_BINS + 2):
            for place in (first - away, end - 1 + away):
                if 0 <= place < views.shape[1]:
                    counted += 1
                    rough += abs(_bend(views[other], place, 1)) > large
    return pattern <= PATTERN_BENDS and 2 * rough < counted


@helper
def _shows(view: Any, first: int, end: int, reach: int, height: float) -> bool:
    found = False
    for place in range(max(first - reach, 0), min(end + reach, len(view))):
        found |= _bend(view, place, end - first + 1) / (2 * height) > SUPPORT
    return found


@helper
def _least_jump(view: Any, start: int, least: float) -> float:
    """That begins a spike in the stretch from `start`, or infinity if the stretch has none so large."""
    stretch = view[max(start - 1, 0) : start + STRETCH + 1]
    bends, largest = 0.0, abs(stretch[1] - stretch[0])
    for place in range(len(stretch) - 2):
        jump = stretch[place + 2] - stretch[place + 1]
        bends += abs(jump - stretch[place + 1] + stretch[place])
        largest = max(largest, abs(jump))
    needed = max(least / 2, CANDIDATE * bends / STRETCH)
    return needed if largest > needed else math.inf


@helper
def _spike_from(views: Any, number: int, first: int, least: float) -> tuple[int, float]:
    """The end and the height of the spike that begins at `first`. The height is zero if there is none."""
    view = views[number]
    jump = _at(view, first) - _at(view, first - 1)
    for end in range(max(first, 0) + 1, min(first + WIDEST_RUN, len(view) + 1) + 1):
        height = _height(view, first, end) if (_at(view, end - 1) - _at(view, end)) / jump > SUPPORT else 0.0
        if abs(height) > least and _stands_alone(views, number, first, end, height):
            return end, height
        if not (_at(view, end) - _at(view, first - 1)) / jump > SUPPORT:
            break
    return first, 0.0


@kernel
def find_spikes(views: Any, least: float, reach: int, spikes: Any) -> int:
    """Fill `spikes` with (view, first bin, end, height, neighbouring views that show it), and count them.

    A spike is over `least` high. A real detail moves by up to `reach` bins from view to view.
    """
    count, bins = 0, views.shape[1]
    for number in range(len(views)):
        view, done = views[number], -2
        before, after = number - 1 if number else 2, number + 1 if number + 1 < len(views) else number - 2
        for start in range(0, bins, STRETCH):
            needed = _least_jump(view, start, least)
            for first in range(start - 1, min(start + STRETCH, bins) if needed < math.inf else start - 1):
                # The steep part of a zinger may come after its halo.
                jump = max(abs(_at(view, first + 1) - _at(view, first)), abs(_at(view, first) - _at(view, first - 1)))
                if jump <= needed or first <= done or count == len(spikes):
                    continue
                end, height = _spike_from(views, number, first, least)
                if height:
                    shown = 0 + _shows(views[before], first, end, reach * abs(before - number), height)
                    shown += _shows(views[after], first, end, reach * abs(after - number), height)
                    spikes[count, 0], spikes[count, 1], spikes[count, 2] = number, max(first, 0), min(end, bins)
                    spikes[count, 3], spikes[count, 4] = height, shown
                    count, done = count + 1, end
    return count


@helper
def _across_gap(values: Any, bad: Any, place: int) -> tuple[float, int]:
    """The linear interpolation at `place`, and the gap's length. At an end, the nearest value counts as far off."""
    low, high = place, place
    while low >= 0 and bad[low]:
        low -= 1
    while high < len(bad) and bad[high]:
        high += 1
    if low >= 0 and high < len(bad):
        return values[low] + (values[high] - values[low]) * (place - low) / (high - low), high - low
    if low < 0 and high == len(bad):
        return 0.0, 0
    return (values[high], 2 * (high + 1)) if low < 0 else (values[low], 2 * (high - low))


@kernel
def fill_gaps(views: Any, bad: Any, numbers: Any, places: Any, view_step: float) -> None:
    """Interpolate these rays along the detector or across views `view_step` bins apart, whichever is nearer."""
    for index in range(len(numbers)):
        number, place = numbers[index], places[index]
        along, bins = _across_gap(views[number], bad[number], place)
        if bins == 0 or bins > 2 * view_step:
            across, steps = _across_gap(views[:, place], bad[:, place], number)
            along = across if steps and (bins == 0 or steps * view_step < bins) else along
        views[number, place] = along


@kernel
def add_resampled(target: Any, source: Any, first: int, places: Any, weights: Any) -> None:
    """To each view's bins from `first` on, add the `source`'s at `places` (bins, taps) times their `weights`."""
    for number in range(len(target)):
        into, view = target[number, first:], source[number]
        for place in range(len(places)):
            total = into[place]
            for tap in range(places.shape[1]):
                total += weights[place, tap] * view[places[place, tap]]
            into[place] = total
