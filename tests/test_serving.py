"""The real MONAI Label server and the real Deploy SDK, each from its own environment."""

import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import phantoms
import pydicom
import pytest
import requests
from dicom_files import NAME, write_series
from doubtful import WARNING

import sparsect
from sparsect_bundles.methods import BUNDLES, DEFAULT_PROTOCOLS

pytestmark = pytest.mark.slow
HU = phantoms.body(3)
NOISY = HU + np.random.default_rng(0).normal(0, 40, HU.shape).astype(np.float32)


def serve_command(app, doubtful=False):
    python = Path(__file__).parents[1] / f".venv-{app}/bin/python"
    if not python.exists():
        pytest.skip("`make test-slow` sets this environment up")
    return [
        python,
        *([Path(__file__).with_name("doubtful.py")] if doubtful else ["-m", "sparsect_bundles.cli"]),
        "serve",
        app,
    ]


def heed_signals():
    for number in signal.SIGHUP, signal.SIGINT:  # the tests themselves may run under nohup, or in the background
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def label_server(studies, doubtful=False, **launch):
    session = requests.Session()
    session.trust_env = False
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def call(verb, path, **options):
        return session.request(verb, f"http://127.0.0.1:{port}/{path}", timeout=200, **options)

    with subprocess.Popen([*serve_command("label", doubtful), studies, "--port", str(port)], **launch) as server:
        try:
            while server.poll() is None:
                try:
                    call("GET", "info/")
                    break
                except requests.ConnectionError:
                    time.sleep(0.3)
            yield call, server
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def label(tmp_path_factory):
    studies = tmp_path_factory.mktemp("studies")
    sparsect.write_volume(studies / "chest.nii.gz", phantoms.volume(HU))
    with label_server(studies) as (call, _):
        yield call, studies


def voxels(response, path):
    assert response.status_code == 200, response.text
    path.write_bytes(response.content)
    return sparsect.read_volume(path).hu


def test_label_gives_the_command_lines_voxels_to_concurrent_requests(label, tmp_path, cli):
    call, studies = label
    assert len(call("GET", "info/").json()["models"]) == 7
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


def test_label_restores_as_the_command_line_does(label, tmp_path, cli):
    call, _ = label
    sparsect.write_volume(tmp_path / "noisy.nii", phantoms.volume(NOISY))
    cli("restore", tmp_path / "noisy.nii", tmp_path / "expected.nii", "--strength", 2)
    upload = {"file": ("noisy.nii", (tmp_path / "noisy.nii").read_bytes())}
    response = call("POST", "infer/restore?output=image", files=upload, data={"params": '{"strength": 2}'})
    assert np.array_equal(voxels(response, tmp_path / "out.nii.gz"), sparsect.read_volume(tmp_path / "expected.nii").hu)
    assert "Noise in soft tissue" in call("POST", "infer/restore?image=chest&output=json").json()["notes"][0]
    for strength in '"high"', "true", "2.5", "NaN":
        refusal = call("POST", "infer/restore?image=chest", data={"params": f'{{"strength": {strength}}}'})
        assert refusal.status_code == 400 and "strength must be a number" in refusal.json()["detail"]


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


@pytest.mark.parametrize(
    ("query", "request_options", "cause"),
    [
        ("", {}, "Upload a `file`"),
        ("image=chest&ouput=image", {}, "nearest is 'output'"),
        ("image=chest&output=dicom_seg", {}, "output: Input should be"),
        ("image=chest&session_id=1", {}, "Unknown query parameter"),
        ("image=chest", {"data": {"parms": "{}"}}, "nearest is 'params'"),
        ("image=chest", {"data": {"file": "text"}}, "file: "),
        ("image=chest", {"json": {"seed": 1}}, "form field `params`"),
        ("image=chest", {"data": {"params": "{seed: 1}"}}, "not JSON"),
        ("image=chest", {"data": {"params": "[1]"}}, "JSON object"),
        ("image=chest", {"data": {"params": '{"protocl": "sparse12"}'}}, "nearest is 'protocol'"),
        ("image=chest", {"data": {"params": '{"protocol": "sparse13"}'}}, "Unknown protocol"),
        ("image=chest", {"data": {"params": '{"protocol": {"views": 3}}'}}, "protocol must be text"),
        ("image=chest", {"data": {"params": '{"seed": true}'}}, "whole number"),
        ("image=chest", {"data": {"params": '{"seed": -1}'}}, "negative"),
        ("image=chest", {"data": {"params": '{"image": "other"}'}}, "Unknown parameter 'image'"),
        ("image=chest", {"data": {"params": '{"result_extension": ".nrrd"}'}}, "Unknown result_extension"),
        ("", {"files": {"file": ("ct." + "x" * 300, b"junk")}}, "The upload is not a DICOM"),
        ("", {"files": {"file": ("ct.v2.nii.gz", b"")}}, "The upload is empty"),
    ],
)
def test_label_answers_bad_and_misspelt_parameters_with_400(label, query, request_options, cause):
    response = label[0]("POST", f"infer/cascade_simulate_from_image?{query}", **request_options)
    assert response.status_code == 400 and cause in response.json()["detail"]


def test_label_only_ever_reads_the_studies(label):
    call, studies = label
    before, upload = (studies / "chest.nii.gz").read_bytes(), ("chest.nii.gz", b"junk")
    for path in "", "image", "image/info", "label", "label/info", "updatelabelinfo":
        for verb in "PUT", "POST", "DELETE":
            response = call(verb, f"datastore/{path}?image=chest&id=chest", files={"file": upload, "label": upload})
            assert response.status_code in (404, 405)
    assert call("GET", "datastore/image?image=chest").content == before
    assert call("GET", "datastore/image/info?image=chest").json()["name"] == "chest.nii.gz"
    assert call("GET", "datastore/image?image=absent").status_code == 404
    assert [path.name for path in studies.iterdir()] == ["chest.nii.gz"]
    (studies / "added.nii.gz").write_bytes(before)
    assert call("GET", "datastore/?output=all").json()["objects"].keys() == {"chest", "added"}
    (studies / "added.nii.gz").unlink()
    assert call("GET", "datastore/").json()["total"] == 1


def test_label_refuses_other_origins(label):
    call, _ = label
    own = call("GET", "info/").url.removesuffix("/info/")
    for origin in "https://elsewhere.example", "null", "http://127.0.0.1", f"{own}.example", "":
        response = call("POST", "infer/cascade_simulate_from_image?image=chest", headers={"Origin": origin})
        assert response.status_code == 403
    assert call("GET", "info/", headers={"Origin": own}).status_code == 200


def test_label_removes_its_scratch_folder_when_the_terminal_closes(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    launch = {"env": os.environ | {"TMPDIR": str(scratch)}, "preexec_fn": heed_signals}
    with label_server(tmp_path, **launch) as (_, server):
        assert list(scratch.glob("sparsect-label-*"))
        server.send_signal(signal.SIGHUP)
        server.wait(60)
    assert not list(scratch.glob("sparsect-label-*"))


def test_label_warns_in_its_json_and_beside_a_bare_image(tmp_path):
    sparsect.write_volume(tmp_path / "chest.nii", phantoms.volume(HU[:1]))
    with label_server(tmp_path, doubtful=True) as (call, _):
        image, facts = (
            call("POST", f"infer/cascade_simulate_from_image?image=chest&output={kind}") for kind in ("image", "json")
        )
    assert voxels(image, tmp_path / "out.nii.gz").shape == HU[:1].shape
    assert json.loads(image.headers["Sparsect-Warnings"])[-1] == facts.json()["warnings"][-1] == WARNING.format(True)


def deploy(*arguments, doubtful=False):
    return subprocess.run([*serve_command("deploy", doubtful), *arguments], capture_output=True, text=True, timeout=300)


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


def test_deploy_restores_a_series_by_default(tmp_path, cli):
    write_series(tmp_path / "study", NOISY)
    cli("restore", tmp_path / "study", tmp_path / "expected")
    done = deploy(tmp_path / "study", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    (output,) = (tmp_path / "out").iterdir()
    assert np.array_equal(sparsect.read_volume(output).hu, sparsect.read_volume(tmp_path / "expected").hu)
    assert output.name == "sparsect-restore" and pydicom.dcmread(min(output.iterdir())).PatientName == NAME


def test_deploy_refuses_its_own_output_and_a_scan_that_does_not_fit(tmp_path, cli):
    sparsect.write_scan(tmp_path / "scan.npz", sparsect.simulate(phantoms.volume(HU)))
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "own", "--method", "fbp")
    for source, cause in ("own", "sparsect's own"), ("scan.npz", "fit any scan"):
        done = deploy(tmp_path / source, tmp_path / "out", "--method", "ddoct")
        assert done.returncode == 1 and cause in done.stderr.splitlines()[-1]


def test_deploy_warns_once_and_names_the_folder(tmp_path):
    write_series(tmp_path / "study", HU)
    done = deploy(tmp_path / "study", tmp_path / "out", "--method", "fbp", doubtful=True)
    assert done.returncode == 0 and "Warning: sparsect-fbp: <Noise>" in done.stdout
    assert (done.stdout + done.stderr).count("<Noise>") == 1


def test_deploy_goes_on_after_a_faulty_series(tmp_path):
    write_series(tmp_path / "study/a", HU, heights=[0, 2, 2])
    write_series(tmp_path / "study/b", HU, SeriesNumber=3)
    done = deploy(tmp_path / "study", tmp_path / "out", "--method", "fbp")
    assert done.returncode == 1 and "same position" in done.stderr.splitlines()[-1]
    assert [sparsect.read_volume(path).shape for path in (tmp_path / "out").iterdir()] == [HU.shape]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_deploy_app_leaves_no_draft(tmp_path, number):
    sparsect.write_scan(tmp_path / "scan.npz", sparsect.simulate(phantoms.volume(HU.repeat(1000, 0)[:, ::2, ::2])))
    command = [*serve_command("deploy"), tmp_path / "scan.npz", tmp_path / "out", "--method", "cascade"]
    with subprocess.Popen(command, preexec_fn=heed_signals) as app:
        try:
            while app.poll() is None and not list(tmp_path.glob("out/.partial-*")):
                time.sleep(0.1)
            app.send_signal(number)
            assert app.wait(60) and not list((tmp_path / "out").iterdir())
        finally:
            app.kill()


def test_label_takes_cone_beams(label, tmp_path, cli):
    call, studies = label
    cli("simulate", studies / "chest.nii.gz", tmp_path / "scan.npz", "--protocol", "cone60")
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "expected.nii")
    upload, expected = {"file": ("scan.npz", (tmp_path / "scan.npz").read_bytes())}, tmp_path / "expected.nii"
    for response in (
        call("POST", "infer/cascade_reconstruct_scan?output=image", files=upload),
        call(
            "POST",
            "infer/cascade_simulate_from_image?output=image&image=chest",
            data={"params": '{"protocol": "cone60"}'},
        ),
    ):
        assert np.array_equal(voxels(response, tmp_path / "out.nii.gz"), sparsect.read_volume(expected).hu)
    refusal = call("POST", "infer/lsaae_reconstruct_scan", files=upload)
    assert refusal.status_code == 400 and "cascade" in refusal.json()["detail"]


def test_deploy_takes_cone_beams(tmp_path, cli):
    write_series((study := tmp_path / "study") / "ct", HU)
    cli("simulate", study / "ct", study / "scan.npz", "--protocol", "helix120")
    cli("reconstruct", study / "scan.npz", tmp_path / "expected", "--method", "fbp")
    done = deploy(study, tmp_path / "out", "--method", "fbp", "--protocol", "helix120")
    assert done.returncode == 0, done.stderr
    from_scan, from_image, expected = map(sparsect.read_volume, (*(tmp_path / "out").iterdir(), tmp_path / "expected"))
    assert np.array_equal(from_scan.hu, expected.hu) and np.array_equal(from_image.hu, expected.hu)
    refusal = deploy(study / "scan.npz", tmp_path / "out", "--method", "ddoct")
    assert refusal.returncode == 1 and "cascade" in refusal.stderr.splitlines()[-1]
