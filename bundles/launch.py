"""How a config's workflow starts and ends."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparsect.errors import InputError

from .config import running_parser
from .config_checks import check_keys
from .console import STOP_SIGNALS, exit_quickly, explain, one_line_errors, unwind_on_signals

# The command line hands these over as text, and "false" would count as true.
JSON_WORDS = {"true": True, "false": False, "null": None}
SIGNAL_STATUS = 128  # a shell's exit status for a signal, less its number


@contextmanager
def _as_a_command() -> Iterator[None]:
    """End `python -m monai.bundle` with one line. A program that calls MONAI keeps its exceptions and signals."""
    if getattr(sys.modules["__main__"].__spec__, "name", None) != "monai.bundle.__main__":
        yield
        return
    unwind_on_signals()
    exit_quickly()
    try:
        with one_line_errors():
            yield
    except KeyboardInterrupt:
        print("Stopped by SIGINT.", file=sys.stderr)
        sys.exit(SIGNAL_STATUS + signal.SIGINT)
    except SystemExit as ending:
        for number in STOP_SIGNALS:
            if ending.code == SIGNAL_STATUS + number:
                print(f"Stopped by {number.name}.", file=sys.stderr)
        raise


def _json_words(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _json_words(child, f"{path}#{key}")
    elif isinstance(node, str) and node in JSON_WORDS:
        yield path[1:], JSON_WORDS[node]


def start(method: str) -> None:
    """The first step of every workflow."""
    parser = running_parser()
    parser.update(dict(_json_words(parser.config)))
    with _as_a_command():
        check_keys(parser, method)


def _in_one_line(fault: Any) -> InputError:
    """MONAI's account of where it failed, and the error that it wrapped."""
    cause: BaseException = fault
    while cause.__cause__ and isinstance(cause, RuntimeError):
        cause = cause.__cause__
    place = "" if cause is fault else f"{str(fault).split(' with keywords')[0]}: "
    return InputError(" ".join(f"{place}{type(cause).__name__}: {cause}".split()))


def _evaluate(parser: Any, config_id: str, building: bool) -> Any:
    """What fails while the parts are being built, or within a transform, is a fault of the config."""
    try:
        return parser.get_parsed_content(config_id)
    except Exception as fault:
        in_transform = str(fault.__cause__).startswith("applying transform")
        if explain(fault) or not (building or in_transform):
            raise
        raise _in_one_line(fault.__cause__ if in_transform else fault) from fault


def launch(config_id: str) -> Any:
    """Evaluate `config_id`. Written as `@config_id`, MONAI would build it before anything could catch its errors."""
    parser = running_parser()
    with _as_a_command():
        for reference in parser.ref_resolver.find_refs_in_config(parser[config_id], config_id):
            _evaluate(parser, reference, building=True)
        result = _evaluate(parser, config_id, building=False)
    parser.ref_resolver.remove_resolved_content(config_id)  # or a second run would do nothing
    return result
