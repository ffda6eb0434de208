"""A job in the form that another process can open, since a scan's open files cannot be sent."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sparsect import Reconstruction, Scan
from sparsect.devices import Device

Stamps = list[tuple[str, int, int, int]]


def stamps_of(files: Iterable[Path]) -> Stamps:
    """They change with any write. A copy can keep a file's modification time, but not its change time."""
    states = ((file, file.stat()) for file in files if file.exists())
    return [(str(file), state.st_size, state.st_mtime_ns, state.st_ctime_ns) for file, state in states]


class Recipe(NamedTuple):
    """How `prepare` came by its scan."""

    open_scan: Callable[[], Scan]  # it pickles
    stamps: Stamps  # of the files that it read
    device: Device  # as it was asked for, so that None leaves the choice to each worker
    overlay: Path | None  # beside which the method's class is found


@dataclass
class Job(Reconstruction):
    """What `prepare` returns. It has no `recipe` if it was given an open scan whose rays are not in memory."""

    recipe: Recipe | None = field(default=None, init=False, repr=False)
