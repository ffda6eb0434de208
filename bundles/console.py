"""Messages and progress bars. Text from files is never read as markup."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_errors = Console(stderr=True)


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
