"""The Ignite engine that scores a method on simulated scans of held-out patients."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from ignite.engine import Events
from monai.engines import Evaluator

from sparsect import Network, Reconstruction, Volume, simulate
from sparsect.simulation import get_protocol
from sparsect.simulation.noise_free import noise_free_scan

from ..scoring import benchmark_slices, scored_slices, unlogged_warnings
from .distributed import gather, processes, rank
from .index import Entry
from .split import Split

KEY_METRIC = "psnr"


class Case(NamedTuple):
    entry: Entry
    protocol: Any


def _middle(volume: Volume, slices: int | None) -> Volume:
    start = max(0, (volume.shape[0] - (slices or volume.shape[0])) // 2)
    return volume.part(start, min(start + (slices or volume.shape[0]), volume.shape[0]))


def protocol_name(protocol: Any) -> str:
    return protocol if isinstance(protocol, str) else f"custom{get_protocol(protocol).views}"


class ScanEvaluator(Evaluator):
    """Scores the middle `slices` (or all) of each volume in `part`, under the benchmark's rules.

    `state.metrics` gets the mean over slices per protocol, such as `sparse45_psnr`, and overall, such as `psnr`.
    """

    def __init__(
        self,
        device: Any,
        network: Network,
        split: Split,
        protocols: Sequence[Any],
        part: str = "val",
        slices: int | None = None,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        protocols = [protocols] if isinstance(protocols, str) else protocols
        cases = [Case(entry, protocol) for protocol in protocols for entry in split.entries(part)]
        super().__init__(device, cases, decollate=False)
        self.network, self.split, self.part, self.slices = network, split, part, slices
        self.rows: list[dict[str, Any]] = []
        self.pictures: dict[str, Any] = {}
        self.add_event_handler(Events.EPOCH_STARTED, self._start)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarise)
        self.handlers, self.state.key_metric_name = list(val_handlers), KEY_METRIC
        for handler in self.handlers:  # after the summary, which they read
            handler.attach(self)

    def _start(self) -> None:
        self.method, self.rows, self.pictures = deepcopy(self.network).for_inference(), [], {}

    def _iteration(self, engine: Any, batchdata: Case) -> dict[str, Any]:  # type: ignore[override]
        if (self.state.iteration - 1) % processes() != rank():
            return {}
        entry, name = batchdata.entry, protocol_name(batchdata.protocol)
        volume = _middle(entry.open(), self.slices)
        if low_dose := self.split.low_dose.get(entry):
            scan = noise_free_scan(_middle(low_dose.open(), self.slices), batchdata.protocol, benchmark=True)
        else:
            scan = simulate(volume, batchdata.protocol, benchmark=True)
        place = {"protocol": name, "volume": self.split.entries(self.part).index(entry)}
        scored = benchmark_slices(scan)
        truths = volume.part(scored.start, scored.stop)
        with unlogged_warnings():
            job = Reconstruction(scan, self.method, self.state.device, fall_back=False, slices=scored)
            slabs = (piece.values for piece in job)
            for number, (image, truth, metrics) in enumerate(scored_slices(slabs, truths, True), scored.start):
                self.rows.append(place | {"slice": number} | metrics)
                if not place["volume"] and number == scored.start:
                    self.pictures |= {"truth": truth.clone(), name: image.clone()}
        return {}

    def _summarise(self) -> None:
        self.pictures = {name: image for pictures in gather(self.pictures) for name, image in pictures.items()}
        order = [protocol_name(case.protocol) for case in self.data_loader]
        rows = [row for rows in gather(self.rows) for row in rows]
        self.rows = sorted(rows, key=lambda row: (order.index(row["protocol"]), row["volume"], row["slice"]))
        metrics = [name for name in self.rows[0] if name not in ("protocol", "volume", "slice")]
        groups = {"": self.rows} | {
            f"{row['protocol']}_": [other for other in self.rows if other["protocol"] == row["protocol"]]
            for row in {row["protocol"]: row for row in self.rows}.values()
        }
        for prefix, rows in groups.items():
            self.state.metrics |= {
                prefix + name: float(np.mean([row[name] for row in rows if name in row])) for name in metrics
            }
        if (score := self.state.metrics[KEY_METRIC]) > self.state.best_metric:
            self.state.best_metric, self.state.best_metric_epoch = score, self.state.epoch

    def summary(self) -> str:
        metrics = self.state.metrics
        names = dict.fromkeys(row["protocol"] for row in self.rows)
        return "; ".join(
            f"{name} {metrics[f'{name}_psnr']:.2f} dB, SSIM {metrics[f'{name}_ssim']:.3f}" for name in names
        )
