"""The `sparsect` command. Commands import what they need when they run, so that `--help` is instant."""

import typer

from ..console import exit_quickly, one_line_errors, show_notes, unwind_on_signals
from . import ablate, assess, compare, demo, inspect, reconstruct, restore, serve, simulate

app = typer.Typer(
    help="CT reconstruction from few or noisy views. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    simulate.simulate,
    inspect.inspect,
    reconstruct.reconstruct,
    restore.restore,
    compare.compare,
    assess.assess,
    ablate.ablate,
):
    app.command()(command)
app.add_typer(serve.app, name="serve")


def main() -> None:
    show_notes()
    unwind_on_signals()
    exit_quickly()
    with one_line_errors():
        app()
