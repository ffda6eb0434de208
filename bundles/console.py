"""What a run shows on its terminal, and how it ends. Text from files is never read as markup."""

import atexit
import errno
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sparsect.errors import InputError

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
# torch and the libraries below it have no exception class for this, only these words.
OUT_OF_MEMORY_WORDS = ("out of memory", "allocate memory", "not enough memory", "bad_alloc", "failed to map segment")
OUT_OF_MEMORY = "Out of memory. Use a smaller image, slab or batch, or a machine with more memory."

_errors = Console(stderr=True)
_subject = ContextVar("subject", default="")


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar, which shows on terminals only."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_errors, transient=True, disable=not _errors.is_terminal) as bar:
        task = bar.add_task(printable(title), total=total)
        yield lambda steps: bar.advance(task, steps)


def printable(text: str) -> str:
    """One line, in which the control characters that a file name can hold are shown and not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(printable(message), flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{'Warning: ' * (record.levelno >= logging.WARNING)}{_subject.get()}{record.getMessage()}")


def show_notes() -> None:
    """Print the library's notes and warnings, once each."""
    notes = logging.getLogger("sparsect")
    notes.setLevel(logging.INFO)
    notes.handlers = [_Notes()]


@contextmanager
def notes_about(subject: str) -> Iterator[None]:
    """Say which of several cases the notes and warnings belong to."""
    before = _subject.set(f"{subject}: ")
    try:
        yield
    finally:
        _subject.reset(before)


def import_quickly(*modules: str) -> None:
    """For a process of our own. Imports make no garbage, yet the collector would search them again and again."""
    if all(name in sys.modules for name in modules):
        return
    gc.disable()
    try:
        for name in modules:
            import_module(name)
    finally:
        _spare_from_collection()
        gc.enable()


def _spare_from_collection() -> None:
    if "triton" not in sys.modules:  # whose bindings would list all that is left as leaks
        gc.freeze()


def exit_quickly() -> None:
    """For a process of our own. Its memory goes with it, so the collector need not search that at the end."""
    atexit.register(_spare_from_collection)


def _exit(number: int, frame: object) -> None:
    # A closing terminal sends its signal twice, and the second must not cut the cleaning short.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)


def unwind_on_signals() -> None:
    """Turn a kill or a closed terminal into `SystemExit`, so that writers remove their drafts.

    A signal that is ignored, as under nohup, or that the program already handles is left as it is.
    """
    for number in STOP_SIGNALS:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _exit)


def _causes(fault: BaseException | None) -> Iterator[BaseException]:
    while fault:
        yield fault
        fault = fault.__cause__


def _is_out_of_memory(fault: BaseException) -> bool:
    if isinstance(fault, RuntimeError | ImportError):
        return any(words in str(fault).lower() for words in OUT_OF_MEMORY_WORDS)
    return isinstance(fault, MemoryError) or (isinstance(fault, OSError) and fault.errno == errno.ENOMEM)


def explain(fault: BaseException) -> str | None:
    """One line for bad input, a refusal by the system or a lack of memory, however it is wrapped. None for a bug."""
    causes = list(_causes(fault))
    if any(map(_is_out_of_memory, causes)):
        return OUT_OF_MEMORY
    return next((printable(str(cause)) for cause in causes if isinstance(cause, InputError | OSError)), None)


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End the program with `explain`'s line in place of a traceback."""
    try:
        yield
    except Exception as fault:
        if line := explain(fault):
            sys.exit(f"Error: {line}")
        raise
