"""How the bundles run: the Python interface, the command line and the shared workflows."""

import os

import lazy_loader

# MLflow reads this when it is imported, which some MONAI modules do.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
