"""Turns a library's failure to read a file into a message that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from ..errors import InputError

PathName = str | PathLike[str]


def existing(path: PathName) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{found} does not exist.")
    if found.is_file() and not found.stat().st_size:
        raise InputError(f"{found} is empty.")
    return found


@contextmanager
def reading(path: PathName, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as fault:
        detail = " ".join(str(fault).split())[:160] or type(fault).__name__
        raise InputError(f"{path} is truncated, damaged or not {kind}: {detail}") from fault
