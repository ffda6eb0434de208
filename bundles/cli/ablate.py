from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sparsect.errors import InputError

from .options import Device


def _value(text: str) -> Any:
    from fire.parser import DefaultParseValue  # the same reading as `python -m monai.bundle` gives it

    return DefaultParseValue(text)


def ablate(
    bundle: Annotated[str, Argument(help="lsaae, ddoct or cascade.")],
    dataset_dir: Annotated[Path, Option(help="A tree of CT images.")],
    output: Annotated[Path, Option(help="The folder for all runs. The same command goes on where it stopped.")],
    variant: Annotated[
        list[str] | None, Option(help="An ablation's name or an overlay file, repeatable. [all]")
    ] = None,
    overlay: Annotated[list[Path] | None, Option(help="An overlay for every run, the full model's too.")] = None,
    seeds: Annotated[int, Option(help="How many seeds the full model is trained with.", min=1)] = 2,
    epochs: Annotated[int | None, Option(min=1)] = None,
    steps_per_epoch: Annotated[int | None, Option(min=1)] = None,
    test_slices: Annotated[
        int | None, Option(help="Score only this many from the middle of each volume.", min=1)
    ] = None,
    set: Annotated[list[str] | None, Option(help="KEY=VALUE for every run's config, repeatable.")] = None,
    device: Device = None,
) -> None:
    """Train and score a bundle's variants with equal budgets, and write their table."""
    from sparsect.devices import choose_device

    from ..ablation import Ablation

    settings: dict[str, Any] = {"epochs": epochs, "steps_per_epoch": steps_per_epoch}
    settings = {name: value for name, value in settings.items() if value}
    if device is not None:
        settings["device"] = str(choose_device(device))
    for item in set or ():
        key, sign, text = item.partition("=")
        if not sign:
            raise InputError(f"{item!r} should be KEY=VALUE.")
        settings[key] = _value(text)
    Ablation(bundle, dataset_dir, output, overlay or [], settings, test_slices).run(variant, seeds)
