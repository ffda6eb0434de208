"""Outputs that appear whole or not at all."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import InputError
from .faults import PathName

DRAFT_PREFIX = ".partial-"

IsOurs = Callable[[Path], bool]


def absolute_paths(paths: Iterable[PathName | None]) -> tuple[Path, ...]:
    """Each given path once, in a form that outlasts a change of the working directory."""
    return tuple(dict.fromkeys(Path(path).expanduser().absolute() for path in paths if path))


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name of a file, through symbolic and hard links."""
    status = path.stat()
    return status.st_dev, status.st_ino


def check_target(
    path: PathName, overwrite: bool = False, folder: IsOurs | None = None, inputs: Collection[Path] = ()
) -> Path:
    """Refuse a target that holds something. An input is never replaced.

    An output that is a folder has `folder`, which tells one that holds nothing but an earlier output of its kind.
    """
    target = Path(path).expanduser().resolve()
    contents = list(target.iterdir()) if target.is_dir() else [target] * target.exists()
    doomed = {_identity(item) for item in (target, *contents) if contents and item.exists()}
    if doomed and any(source.exists() and _identity(source) in doomed for source in inputs):
        raise InputError(
            f"{path} {'holds' if target.is_dir() else 'is'} an input, which no output may replace; choose another name."
        )
    if target.exists() and target.is_dir() != bool(folder):
        raise InputError(f"{path} already exists, and is not a {'folder' if folder else 'file'}.")
    if folder and contents and not folder(target):
        raise InputError(f"{path} already holds other files; name a new folder.")
    if contents and not overwrite:
        raise InputError(f"{path} already exists; choose another name, or pass --overwrite.")
    return target


def free_name(path: Path) -> Path:
    """`path`, or else the first of name-2, name-3 and so on that is not taken."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not name.exists())


@contextmanager
def staged(
    path: PathName,
    overwrite: bool = False,
    folder: IsOurs | None = None,
    inputs: Collection[Path] = (),
    drafts_in: Path | None = None,
) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block succeeds.

    It lies in the folder `drafts_in` if that is beside `path` too, since a rename cannot leave its file system.
    """
    target = check_target(path, overwrite, folder, inputs)
    target.parent.mkdir(parents=True, exist_ok=True)
    place = drafts_in if drafts_in and drafts_in.parent == target.parent else target.parent
    with TemporaryDirectory(prefix=DRAFT_PREFIX, dir=place) as scratch:
        draft = Path(scratch, target.name)
        if folder:
            draft.mkdir()
        yield draft
        check_target(path, overwrite, folder, inputs)
        if target.is_dir():
            target.rename(Path(scratch, f"old-{target.name}"))
        draft.replace(target)
