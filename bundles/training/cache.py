"""The cache folder. It is for its owner's eyes alone, and holds pixels only while a run needs them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock
from platformdirs import user_cache_path

PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
DIGEST_LENGTH = 32
# The folder may be one that the user keeps other things in, so only names of these exact forms are touched.
DIGEST = "[0-9a-f]" * DIGEST_LENGTH
UNPACKED_BY_0_2 = f"{DIGEST}.[0-9]*.nii"


def _tidy(cache: Path) -> None:
    """Remove the volumes that killed runs and release 0.2 left, and close the latter's records to others."""
    # `suppress` passes over what is another user's, or a living run's.
    for volume in *cache.glob(UNPACKED_BY_0_2), *cache.glob(f".partial-*/{UNPACKED_BY_0_2}"):
        with suppress(OSError):
            volume.unlink()
    for record in cache.glob(f"{DIGEST}.json"):
        with suppress(OSError):
            record.chmod(PRIVATE_FILE)
    for lock in cache.glob(f"unpacked-{DIGEST}.lock"):
        with suppress(OSError), FileLock(lock, blocking=False):
            _remove(lock)


def _remove(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)


def open_cache(cache_dir: Path | str | None) -> Path:
    cache = Path(str(cache_dir)).expanduser().absolute() if cache_dir else user_cache_path("sparsect") / "index"
    cache.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    _tidy(cache)
    return cache


@contextmanager
def scratch_folder(cache: Path) -> Iterator[Path]:
    """A private folder for the block. Its lock dies with the process, which tells the next run to remove it."""
    lock = cache / f"unpacked-{uuid4().hex}.lock"
    with FileLock(lock, mode=PRIVATE_FILE):
        try:
            lock.with_suffix("").mkdir(PRIVATE_FOLDER)
            yield lock.with_suffix("")
        finally:
            _remove(lock)
