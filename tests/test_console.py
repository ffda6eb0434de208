"""How a run ends when it is stopped, or runs out of memory."""

import signal
import subprocess
import sys

import pytest
import torch

from sparsect import InputError
from sparsect.files.faults import reading
from sparsect_bundles.console import OUT_OF_MEMORY, explain

STOPPED_WRITER = """
import signal, sys
from sparsect.files.atomic import staged
from sparsect_bundles.console import unwind_on_signals

number = signal.Signals[sys.argv[1]]
signal.signal(number, signal.Handlers[sys.argv[2]])
unwind_on_signals()
with staged("out") as draft:
    draft.write_text("whole")
    try:
        signal.raise_signal(number)
    finally:
        signal.raise_signal(number)
        print("cleaned up")
"""


@pytest.mark.parametrize(
    ("name", "inherited", "status", "left"),
    [
        ("SIGHUP", "SIG_DFL", 128 + signal.SIGHUP, []),
        ("SIGTERM", "SIG_DFL", 143, []),
        ("SIGHUP", "SIG_IGN", 0, ["out"]),
    ],
)
def test_a_signal_leaves_no_draft_and_nohup_goes_on(tmp_path, name, inherited, status, left):
    command = [sys.executable, "-c", STOPPED_WRITER, name, inherited]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, "cleaned up\n", "")
    assert [path.name for path in tmp_path.iterdir()] == left


def test_a_lack_of_memory_is_one_line_however_it_is_wrapped(tmp_path, monkeypatch, cli):
    def allocate(*_, **__):
        torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(InputError) as wrapped, reading("model.pt", "a checkpoint"):
        allocate()
    assert explain(wrapped.value) == explain(torch.OutOfMemoryError("CUDA out of memory.")) == OUT_OF_MEMORY
    assert explain(RuntimeError("shapes cannot be multiplied")) is None
    monkeypatch.setattr("sparsect.read_volume", allocate)
    with pytest.raises(SystemExit, match="Error: Out of memory"):
        cli("simulate", tmp_path, tmp_path / "scan.npz")
