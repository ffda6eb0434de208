"""The real MONAI Label server and the real Deploy SDK, each from its own environment."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import phantoms
import pydicom
import pytest
import requests
from dicom_files import NAME, write_series

import sparsect
from sparsect_bundles.methods import BUNDLES, DEFAULT_PROTOCOLS

pytestmark = pytest.mark.slow
HU = phantoms.body(3)


def serve_command(app):
    python = Path(__file__).parents[1] / f".venv-{app}/bin/python"
    if not python.exists():
        pytest.skip("`make test-slow` sets this environment up")
    return [python, "-m", "sparsect_bundles.cli", "serve", app]


@pytest.fixture(scope="module")
def label(tmp_path_factory):
    studies, session = tmp_path_factory.mktemp("studies"), requests.Session()
    session.trust_env = False
    sparsect.write_volume(studies / "chest.nii.gz", phantoms.volume(HU))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def call(verb, path, **options):
        return session.request(verb, f"http://127.0.0.1:{port}/{path}", timeout=200, **options)

    with subprocess.Popen([*serve_command("label"), studies, "--port", str(port)]) as server:
        try:
            while server.poll() is None:
                try:
                    call("GET", "info/")
                    break
                except requests.ConnectionError:
                    time.sleep(0.3)
            yield call, studies
        finally:
            server.terminate()


def voxels(response, path):
    assert response.status_code == 200, response.text
    path.write_bytes(response.content)
    return sparsect.read_volume(path).hu


def test_label_gives_the_command_lines_voxels_to_concurrent_requests(label, tmp_path, cli):
    call, studies = label
    assert len(call("GET", "info/").json()["models"]) == 6
    for method in BUNDLES:
        cli("simulate", studies / "chest.nii.gz", tmp_path / f"{method}.npz", "--protocol", DEFAULT_PROTOCOLS[method])
        cli("reconstruct", tmp_path / f"{method}.npz", tmp_path / f"{method}.nii", "--method", method)
    viewer = {"params": json.dumps({"result_dtype": "uint8"})}

    def both(method):
        upload = {"file": ("scan.npz", (tmp_path / f"{method}.npz").read_bytes())}
        return (
            call("POST", f"infer/{method}_reconstruct_scan?output=image", files=upload, data=viewer),
            call("POST", f"infer/{method}_simulate_from_image?output=image&image=chest", data=viewer),
        )

    with ThreadPoolExecutor(3) as pool:
        for method, responses in zip(BUNDLES, pool.map(both, BUNDLES), strict=True):
            for number, response in enumerate(responses):
                expected = sparsect.read_volume(tmp_path / f"{method}.nii").hu
                assert np.array_equal(voxels(response, tmp_path / f"{method}{number}.nii.gz"), expected)


def test_label_names_bad_requests_and_goes_on(label):
    call, studies = label
    faults = {
        "not a scan file": call("POST", "infer/cascade_reconstruct_scan", files={"file": ("scan.npz", b"junk")}),
        "simulate_from_image": call("POST", "infer/cascade_reconstruct_scan?image=chest"),
        "Unknown model": call("POST", "infer/cascade?image=chest"),
        "no image": call("POST", f"infer/cascade_simulate_from_image?image={studies / 'chest.nii.gz'}"),
        "fit any scan": call(
            "POST", "infer/lsaae_simulate_from_image?image=chest", data={"params": '{"protocol": "fan64"}'}
        ),
        "Invalid host": call("GET", "info/", headers={"Host": "elsewhere.example"}),
    }
    assert all(response.status_code == 400 and cause in response.text for cause, response in faults.items())
    assert call("POST", "infer/cascade_simulate_from_image?image=chest&output=json").json()["unit"] == "HU"


def deploy(*arguments):
    return subprocess.run([*serve_command("deploy"), *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("method", BUNDLES)
def test_deploy_gives_the_command_lines_voxels(tmp_path, cli, method):
    study = tmp_path / "study"
    write_series(study / "ct", HU)
    cli("simulate", study / "ct", study / "scan.npz", "--protocol", DEFAULT_PROTOCOLS[method])
    cli("reconstruct", study / "scan.npz", study / "from-scan", "--method", method)
    cli("reconstruct", study / ("ct" if method == "ddoct" else "scan.npz"), study / "from-image", "--method", method)
    done = deploy(study, tmp_path / "out", "--method", method)
    assert done.returncode == 0, done.stderr
    outputs = sorted((tmp_path / "out").iterdir())
    for output, expected in zip(outputs, ("from-scan", "from-image"), strict=True):
        assert np.array_equal(sparsect.read_volume(output).hu, sparsect.read_volume(study / expected).hu)
    header = pydicom.dcmread(min(outputs[1].iterdir()))
    assert header.PatientName == NAME and f"{method}, simulated" in header.SeriesDescription
    assert "ller" not in done.stdout + done.stderr


def test_deploy_refuses_its_own_output_and_a_scan_that_does_not_fit(tmp_path, cli):
    sparsect.write_scan(tmp_path / "scan.npz", sparsect.simulate(phantoms.volume(HU)))
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "own", "--method", "fbp")
    for source, cause in ("own", "sparsect's own"), ("scan.npz", "fit any scan"):
        done = deploy(tmp_path / source, tmp_path / "out", "--method", "ddoct")
        assert done.returncode == 1 and cause in done.stderr.splitlines()[-1]
