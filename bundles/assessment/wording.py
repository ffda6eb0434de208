"""Figures as text, for the terminal and the page. None is a figure beyond what was measured."""

from collections.abc import Sequence

from .phantom import Row

UNMEASURED = "?"


def number(value: float | None, form: str) -> str:
    return UNMEASURED if value is None else format(value, form).replace("-", "−")


def with_interval(value: float | None, interval: Sequence[float | None], form: str) -> str:
    low, high = (number(end, form) for end in interval)
    return UNMEASURED if value is None else f"{number(value, form)} ({low} to {high})"


def saving(found: Row) -> str:
    if found["beyond_reference"]:
        return f"no claim ({found['beyond_reference']} FBP's range)"
    return with_interval(found["dose_saved"], found["dose_saved_interval"], "z.0%")


def _verdict(label: str, row: Row) -> str:
    found, unknown = row["known_background"], row["unknown_background"]
    return (
        f"{label}: d′ {with_interval(found['d_prime'], found['interval'], '.2f')}, dose saved {saving(found)}; "
        f"on an unknown background d′ {number(unknown['d_prime'], '.2f')}; "
        f"contrast kept {number(row['contrast_kept'], 'z.0%')}; "
        f"false lesions {number(row['false_lesions']['rate'], '.1%')}"
    )


def verdicts(metrics: Row) -> dict[str, list[str]]:
    """For each task, a heading and a line per method."""
    lines = {}
    for key, place in ("detectability", "the phantom"), ("background", "the background"):
        if task := metrics.get(key):
            lesion = f"{task['lesion']['diameter_mm']:g} mm and {number(task['lesion']['contrast_hu'], '+g')} HU"
            heading = (
                f"A lesion of {lesion} in {place}, at {metrics['setup']['photons']:,.0f} photons per ray, "
                "against FBP with its best filter (95% intervals):"
            )
            lines[heading] = [_verdict(label, rows[-1]) for label, rows in task["methods"].items()]
    return lines
