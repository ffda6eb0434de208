"""The `sparsect` command. Commands import what they need when they run, so that `--help` is instant."""

import logging
import signal
import sys

import typer

from sparsect.errors import InputError

from ..console import printable
from . import ablate, compare, demo, reconstruct, serve, simulate

app = typer.Typer(
    help="CT reconstruction from few or noisy views. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in demo.demo, simulate.simulate, reconstruct.reconstruct, compare.compare, ablate.ablate:
    app.command()(command)
app.add_typer(serve.app, name="serve")


def main() -> None:
    notes = logging.getLogger("sparsect")
    notes.setLevel(logging.INFO)
    notes.handlers = [logging.StreamHandler(sys.stdout)]
    # As an exception, a kill unwinds the writers, which then remove their drafts.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (InputError, OSError, MemoryError) as fault:
        sys.exit(f"Error: {printable(str(fault) or 'Out of memory.')}")
