"""Where a training step's time goes, for each stage of each bundle with its default settings."""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from ignite.engine import Events
from monai.bundle import ConfigParser

from sparsect_bundles import StageTrainer
from sparsect_bundles.methods import BUNDLES, packaged_bundle


def shares(trainer: StageTrainer) -> str:
    """Loading is reading, posing, projecting, cutting and batching. `prepare` may run the network, and stands apart."""
    spent: Counter[str] = Counter()

    def clock(name: str, sign: int) -> Callable[[], None]:
        return lambda: spent.update({name: sign * time.perf_counter()})

    def prepare(sample: dict[str, Any], untimed: Any = trainer.data_loader.prepare) -> list[Any]:
        clock("prepare", -1)()
        examples = list(untimed(sample))
        clock("prepare", 1)()
        return examples

    trainer.data_loader.prepare = prepare
    for name, start, end in (
        ("batch", Events.GET_BATCH_STARTED, Events.GET_BATCH_COMPLETED),
        ("all", Events.EPOCH_STARTED, Events.EPOCH_COMPLETED),
    ):
        trainer.add_event_handler(start, clock(name, -1))
        trainer.add_event_handler(end, clock(name, 1))
    trainer.run()
    loading, preparing = (spent["batch"] - spent["prepare"]) / spent["all"], spent["prepare"] / spent["all"]
    return f"{spent['all'] / trainer.state.iteration:.2f} | {loading:.0%} | {preparing:.0%}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a training set")
parser.add_argument("--bundles", nargs="+", default=BUNDLES)
parser.add_argument("--steps-per-epoch", type=int, default=50)
options = parser.parse_args()

print("| Bundle | Stage | Seconds per step | Loading | Preparing |\n" + "|---" * 5 + "|")
for bundle in options.bundles:
    config = ConfigParser()
    config.read_config(packaged_bundle(bundle) / "configs/train.json")
    config.update({"dataset_dir": options.data, "epochs": 1, "steps_per_epoch": options.steps_per_epoch})
    for section in config["trainers"].values():
        config[f"{section[1:]}#train_handlers"] = []  # they would validate and save
    for stage, trainer in config.get_parsed_content("trainers").items():
        trainer.data_loader.dataset[0]  # indexes the folder and loads the kernels
        print(f"| {bundle} | {stage} | {shares(trainer)} |", flush=True)
