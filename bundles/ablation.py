"""Trains and scores a bundle's variants, as child runs of one MLflow run."""

import csv
import json
import logging
import statistics
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import monai.bundle
from natsort import natsorted

from sparsect.errors import InputError, unknown_name
from sparsect.files.atomic import staged
from sparsect.files.faults import existing

from .console import say
from .methods import import_beside, packaged_bundle
from .report.page import render
from .report.patients import numbered
from .report.ranking import Scored, Standings
from .report.summary import summaries
from .report.tables import as_text
from .training.run import write_json
from .training.saved_split import SETTINGS_FILE
from .training.split import Split
from .training.tracking import Tracker

FULL = "full"
METRICS = {"psnr": 2, "ssim": 4, "vif": 3, "rmse": 1}

Evaluation = dict[str, Any]  # a run's metrics.json


def _not_about_folders(record: logging.LogRecord) -> bool:
    return "Not all config files" not in record.getMessage()  # overlays are meant to lie elsewhere


def run_bundle(run_id: str, configs: list[Path], **overrides: Any) -> None:
    """`python -m monai.bundle run` in this process, without its chatter."""
    logging.disable(logging.INFO)
    logging.getLogger("monai.bundle.workflows").addFilter(_not_about_folders)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "parsing config_file")
            plain = {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
            monai.bundle.run(run_id, config_file=list(map(str, configs)), **plain)
    finally:
        logging.disable(logging.NOTSET)


@dataclass
class Ablation:
    bundle: str
    dataset_dir: Path
    folder: Path
    overlays: list[Path]
    settings: dict[str, Any]
    test_slices: int | None = None

    @property
    def configs(self) -> Path:
        return packaged_bundle(self.bundle) / "configs"

    def _variants(self, names: list[str] | None) -> dict[str, Path]:
        shipped = {path.stem: path for path in natsorted((self.configs / "ablations").glob("*.json"))}
        for name in names or ():
            if name not in shipped and not name.endswith(".json"):
                raise unknown_name("ablation", name, shipped)
        chosen = [shipped.get(name) or existing(name) for name in names or shipped]
        if len({FULL, *(path.stem for path in chosen)}) <= len(chosen):
            raise InputError(f"Each variant needs a file name of its own, other than {FULL}.json.")
        return {path.stem: path for path in chosen}

    def _state(self, variants: dict[str, Path]) -> dict[str, Any]:
        """What an interrupted ablation left, provided that it had the same budget and overlays."""
        plan = {"bundle": self.bundle, "dataset_dir": str(existing(self.dataset_dir).resolve()), **self.settings}
        plan |= {"test_slices": self.test_slices, "overlays": [existing(path).read_text() for path in self.overlays]}
        plan, texts = json.loads(json.dumps(plan)), {name: path.read_text() for name, path in variants.items()}
        path = self.folder / "ablation.json"
        state = json.loads(path.read_text()) if path.exists() else {"plan": plan, "variants": {}, "run_id": None}
        started = {
            name: text for name, text in state["variants"].items() if any(self.folder.glob(f"{name}-seed0/*.pt"))
        }
        if (state["plan"] != plan and any(self.folder.glob("*/*.pt"))) or started | texts != texts | started:
            raise InputError(f"{self.folder} holds an ablation with other settings; name another --output.")
        return state | {"plan": plan, "variants": started | texts}

    def _score(self, name: str, variant: list[Path], seed: int, parent: str) -> Evaluation:
        folder = self.folder / f"{name}-seed{seed}"
        if not (folder / "metrics.json").exists():
            say(f"Training {name} with seed {seed}.")
            files = [self.configs / "train.json", *self.overlays, *variant]
            for path in files[1:]:
                import_beside(path)
            where = {"dataset_dir": self.dataset_dir, "output_dir": folder, "session#tracking_dir": self.folder}
            shared = self.settings | where | {"session#parent_run": parent, "resume": True}
            shared["session#run_name"] = folder.name
            if (first := self.folder / f"{FULL}-seed0") != folder:
                shared["split#follow"] = first  # even if the data set has grown since
            run_bundle("training", files, **shared | {"seed": self.settings.get("seed", 0) + seed})
            # The last weights, so that every variant has had the same number of steps.
            scoring = {
                "weights": folder / "last.pt",
                "val_protocols": "%ablation_protocols",
                "val_slices": self.test_slices,
            }
            run_bundle("evaluation", [*files, self.configs / "evaluate.json"], **shared | scoring)
        return json.loads((folder / "metrics.json").read_text())

    def run(self, names: list[str] | None = None, seeds: int = 2) -> None:
        variants = self._variants(names)
        state = self._state(variants)
        self.folder.mkdir(parents=True, exist_ok=True)
        with Tracker(self.folder, self.bundle, "ablation", state["run_id"]) as parent:
            write_json(self.folder / "ablation.json", state | {"run_id": parent.run_id})
            results = {FULL: [self._score(FULL, [], seed, parent.run_id) for seed in range(seeds)]}
            results |= {name: [self._score(name, [path], 0, parent.run_id)] for name, path in variants.items()}
            self._write_table({name: [run["metrics"] for run in runs] for name, runs in results.items()})
            parent.file(self.folder / "table.md")
            self._write_report(results)
            parent.file(self.folder / "report.html")

    def _patients(self, volumes: list[str]) -> list[int]:
        """Those of the test volumes, as training told them apart."""
        first = self.folder / f"{FULL}-seed0"
        used = json.loads((first / SETTINGS_FILE).read_text())
        split = Split(
            str(self.dataset_dir), paired=used.get("paired", False), cache_dir=used["cache_dir"], follow=first
        )
        names = {str(entry.path.relative_to(split.root)): name for entry, name in split.patients.items()}
        return numbered([names.get(volume, volume) for volume in volumes])

    def _write_report(self, results: dict[str, list[Evaluation]]) -> None:
        volumes = results[FULL][0]["volumes"]
        cases = [Scored(patient, {name: {} for name in results}) for patient in self._patients(volumes)]
        for name, (first_seed, *_) in results.items():
            for row in first_seed["slices"]:
                for metric in METRICS.keys() & row.keys():
                    cases[row["volume"]].scores[name].setdefault(metric, []).append(row[metric])
        found = summaries(Standings(cases))
        seeds = [run["metrics"]["psnr"] for run in results[FULL]]
        with staged(self.folder / "report.html", True) as draft:
            page = render("ablation.html", bundle=self.bundle, summaries=found, seeds=seeds)
            draft.write_text(page, "utf-8", "backslashreplace")
        for summary in found:
            say(f"{summary.claim} {summary.evidence}")
        say(f"Report: {self.folder / 'report.html'}")

    def _write_table(self, results: dict[str, list[dict[str, float]]]) -> None:
        paper = json.loads((self.configs / "metadata.json").read_text()).get("published_ablations", {})
        rows = [
            ["Variant", "PSNR", "SSIM", "VIF", "RMSE", "PSNR against full", "PSNR over seeds", "Paper's PSNR / SSIM"]
        ]
        for name, runs in results.items():
            # Seed 0 throughout, which all variants share.
            figures = [
                f"{runs[0][metric]:.{digits}f}" if metric in runs[0] else "" for metric, digits in METRICS.items()
            ]
            psnrs = [run["psnr"] for run in runs]
            spread = (
                f"{statistics.mean(psnrs):.2f} ± {statistics.stdev(psnrs):.2f} (n = {len(runs)})" if runs[1:] else ""
            )
            rows.append([name, *figures, f"{psnrs[0] - results[FULL][0]['psnr']:.2f}", spread, paper.get(name, "")])
        names = ("".join(f"\\{char}" if char in "|<>[]*`&\\" else char for char in row[0]) for row in rows)
        lines = [f"| {' | '.join([name, *row[1:]])} |" for name, row in zip(names, rows, strict=True)]
        lines.insert(1, "|---" * len(rows[0]) + "|")
        with staged(self.folder / "table.md", True) as table, staged(self.folder / "table.csv", True) as sheet:
            table.write_text("\n".join([*lines, ""]), "utf-8")
            with sheet.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([as_text(row[0]), *row[1:]] for row in rows)
        for line in lines:
            say(line)
