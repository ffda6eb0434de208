"""The error that stands for a fault in what the user supplied."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file or setting cannot be used. The message is one line and names the cause."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for a name that is not among `known`, pointing to the nearest one."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0)[0]
    listing = f" Choose from {', '.join(choices)}." if len(choices) <= 8 else ""
    return InputError(f"Unknown {kind} {name!r}; the nearest is {nearest!r}.{listing}")
