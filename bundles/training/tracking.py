"""MLflow, on SQLite unless MLFLOW_TRACKING_URI says otherwise."""

import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import Mock

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

# Folders are often named after patients.
PRIVATE_SETTINGS = ("dataset_dir",)


def _leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, list) and any(isinstance(item, dict) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _leaves(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], str(node)


def _without(node: Any, secrets: list[str]) -> Any:
    if isinstance(node, dict):
        return {key: _without(value, secrets) for key, value in node.items()}
    return "(withheld)" if node in secrets else node


class Tracker:
    """One MLflow run. It is made by id and never by name, so crashed or parallel runs do not merge."""

    def __init__(
        self, folder: Path, experiment: str, name: str, run_id: str | None = None, parent: str | None = None
    ) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        remote = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = remote or f"sqlite:///{folder.resolve() / 'mlruns.db'}"
        self.client = MlflowClient(self.uri)
        if not run_id:
            known = self.client.get_experiment_by_name(experiment)
            artifacts = None if remote else (folder.resolve() / "mlartifacts").as_uri()
            experiment_id = known.experiment_id if known else self.client.create_experiment(experiment, artifacts)
            tags = {"mlflow.parentRunId": parent} if parent else {}
            run_id = self.client.create_run(experiment_id, run_name=name, tags=tags).info.run_id
        self.run_id = run_id
        self.client.update_run(run_id, "RUNNING")

    def settings(self, settings: dict[str, Any]) -> None:
        shown = _without(settings, [settings[name] for name in PRIVATE_SETTINGS if settings.get(name)])
        self.client.log_batch(self.run_id, params=[Param(key, value[:6000]) for key, value in _leaves(shown)])
        self.client.log_dict(self.run_id, shown, "settings.json")

    def metrics(self, values: dict[str, float], prefix: str, step: int) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(self.run_id, [Metric(prefix + name, value, now, step) for name, value in values.items()])

    def picture(self, figure: Any, name: str) -> None:
        self.client.log_figure(self.run_id, figure, f"pictures/{name}.png")

    def file(self, path: Path) -> None:
        self.client.log_artifact(self.run_id, str(path))

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.client.set_terminated(self.run_id, {None: "FINISHED", KeyboardInterrupt: "KILLED"}.get(kind, "FAILED"))  # type: ignore[arg-type]


class SilentTracker(Tracker):
    """For all processes but the first, which alone keeps the record."""

    def __init__(self, *_: object) -> None:
        self.client, self.uri, self.run_id = Mock(), "", ""
