"""MLflow, on SQLite unless MLFLOW_TRACKING_URI says otherwise."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from sparsect import InputError

from .privacy import without_paths

LONGEST_PARAMETER = 6000  # characters that MLflow takes


def _leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, list) and any(isinstance(item, dict) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _leaves(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], str(node)


def _relocate(database: Path, old: str, new: str) -> None:
    """MLflow records where artifacts lie as absolute addresses, and has no call that changes them."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?", (new, old))
        connection.execute(
            "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' "
            "WHERE artifact_uri = ? || '/' || run_uuid || '/artifacts'",
            (new, old),
        )


class Tracker:
    """One MLflow run. It is found by id and never by name, so crashed or parallel runs do not merge.

    A `run_id` that the store does not hold, as after a change of store, gives a new run.
    """

    def __init__(
        self, folder: Path, experiment: str, name: str, run_id: str | None = None, parent: str | None = None
    ) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        remote, database = os.environ.get("MLFLOW_TRACKING_URI"), folder.resolve() / "mlruns.db"
        self.uri = remote or f"sqlite:///{database}"
        artifacts = None if remote else database.with_name("mlartifacts").as_uri()
        try:
            self.client = MlflowClient(self.uri)
            known = self.client.get_experiment_by_name(experiment)
            if known and artifacts and known.artifact_location != artifacts:
                _relocate(database, known.artifact_location, artifacts)
            experiment_id = known.experiment_id if known else self.client.create_experiment(experiment, artifacts)
            earlier = self.client.search_runs([experiment_id], f"attributes.run_id = '{run_id}'") if run_id else []
            tags = {"mlflow.parentRunId": parent} if parent else {}
            run = earlier[0] if earlier else self.client.create_run(experiment_id, run_name=name, tags=tags)
        except MlflowException as fault:
            raise InputError(f"MLflow cannot record this run: {fault.message}") from fault
        self.run_id, self.is_new = run.info.run_id, not earlier
        # The client would keep to the first address that it saw for this run.
        self.artifacts = get_artifact_repository(run.info.artifact_uri, self.uri)
        self.client.update_run(self.run_id, "RUNNING")

    @contextmanager
    def _artifact(self, name: str, folder: str | None = None) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            yield Path(scratch, name)
            self.artifacts.log_artifact(str(Path(scratch, name)), folder)

    def settings(self, settings: dict[str, Any]) -> None:
        shown = without_paths(settings)
        self.client.log_batch(
            self.run_id, params=[Param(key, text[:LONGEST_PARAMETER]) for key, text in _leaves(shown)]
        )
        with self._artifact("settings.json") as path:
            path.write_text(json.dumps(shown, indent=1, default=str))

    def metrics(self, values: dict[str, float], prefix: str, step: int) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(self.run_id, [Metric(prefix + name, value, now, step) for name, value in values.items()])

    def picture(self, figure: Any, name: str) -> None:
        with self._artifact(f"{name}.png", "pictures") as path:
            figure.savefig(path)

    def file(self, path: Path) -> None:
        self.artifacts.log_artifact(str(path))

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        status = "FINISHED" if not kind else "FAILED" if issubclass(kind, Exception) else "KILLED"
        self.client.set_terminated(self.run_id, status)
