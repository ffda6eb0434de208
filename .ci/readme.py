"""Runs the README's `sparsect` and `python` examples in the working directory, on a small stand-in for real CT."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from pydicom.data import get_testdata_file

import sparsect

assert Path(sparsect.__file__).is_relative_to(sys.prefix), "this must test the installed wheel"
volume = sparsect.read_volume(get_testdata_file("CT_small.dcm"))
for patient in "abc":
    sparsect.write_volume(f"my-ct-collection/{patient}", replace(volume, study={"PatientID": patient}))
shutil.copytree("my-ct-collection/a", "my-ct")
shutil.copytree(Path(sparsect.__file__).parents[1] / "lsaae_bundle/configs", "lsaae_bundle/configs")

subprocess.run(["sparsect", "demo"], check=True)
for language, code in re.findall(r"```(\w+)\n(.*?)```", Path("README.md").read_text(), re.DOTALL):
    if language == "python":
        subprocess.run([sys.executable, "-c", code], check=True)
    for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
        budget = " --epochs 1 --steps_per_epoch 2 --image_sizes [128]" * ("run training" in line)
        if line.startswith(("sparsect ", "python ")):
            subprocess.run(line.split(" #")[0] + budget, shell=True, check=True)
