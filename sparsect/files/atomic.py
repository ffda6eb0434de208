"""Outputs that appear whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import InputError
from .faults import PathName

FOLDER_MARK = "sparsect-*.dcm"


def check_target(path: PathName, overwrite: bool = False, folder: bool = False) -> Path:
    """Refuse a target that holds something. A folder is only ever replaced if it holds our own series alone."""
    target = Path(path).expanduser().resolve()
    if target.exists() and target.is_dir() != folder:
        raise InputError(f"{path} already exists, and is not a {'folder' if folder else 'file'}.")
    contents = list(target.iterdir()) if target.is_dir() else [target] * target.exists()
    if folder and not all(item.match(FOLDER_MARK) for item in contents):
        raise InputError(f"{path} already holds other files; name a new folder.")
    if contents and not overwrite:
        raise InputError(f"{path} already exists; choose another name, or pass --overwrite.")
    return target


def free_name(path: Path) -> Path:
    """`path`, or else the first of name-2, name-3 and so on that is not taken."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not name.exists())


@contextmanager
def staged(path: PathName, overwrite: bool = False, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block succeeds."""
    target = check_target(path, overwrite, folder)
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        if folder:
            draft.mkdir()
        yield draft
        check_target(path, overwrite, folder)
        if target.is_dir():
            target.rename(Path(scratch, f"old-{target.name}"))
        draft.replace(target)
