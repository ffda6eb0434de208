"""What a run keeps safe: its split, its patients' details, its inputs and its folder."""

import json
import logging
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import phantoms
import pytest
from bundle_runs import PER_BUNDLE, TINY, run, train
from dicom_files import write_series
from mlflow import MlflowClient

import sparsect
from sparsect import InputError
from sparsect_bundles import SlabDraws, Split
from sparsect_bundles.methods import packaged_bundle
from sparsect_bundles.training.privacy import WITHHELD, without_paths
from sparsect_transforms import LoadCTd

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
QUICK = {"stages": "cascade", "steps_per_epoch": 1}
SCORING = {"val_protocols": ["sparse12"], "val_slices": 1}


def write_patients(root, numbers, kind="nii.gz", brighter=0):
    for number in numbers:
        hu = phantoms.body(2, 32) + number + brighter
        if kind == "dicom":
            write_series(root / f"case{number}", hu, PatientID=f"P{number}")
        else:
            sparsect.write_volume(root / f"case{number}.{kind}", phantoms.volume(hu))
    return root


def paths(split):
    return {part: [entry.path.name for entry in entries] for part, entries in split.parts.items()}


def save(split, folder, released=False):
    saved = split.as_json()
    for volume in (volume for part in split.parts for volume in saved[part]) if released else ():
        del volume["fingerprint"]
    folder.mkdir()
    (folder / "split.json").write_text(json.dumps(saved))
    (folder / "settings.json").write_text(json.dumps({"dataset_dir": str(split.root)}))
    return folder


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("kind", ["nii.gz", "dicom"])
def test_a_saved_split_rules_on_its_own_data_set(tmp_path, kind, released):
    first = Split(write_patients(tmp_path / "data", range(5), kind), seed=3)
    folder = save(first, tmp_path / "run", released)
    assert paths(Split(first.root)) != paths(first) == paths(Split(first.root, follow=folder))

    other = write_patients(tmp_path / "other", range(3), kind, brighter=50)
    assert paths(Split(other, follow=folder)) == paths(Split(other))

    moved = write_patients(first.root.rename(tmp_path / "moved"), [7, 8], kind)
    again = Split(moved, follow=folder)
    assert paths(again) == paths(first) and again.left_out == 2

    again.parts["test"][0].path.rename(tmp_path / "gone")
    with pytest.raises(InputError, match=f"lists {paths(first)['test'][0]}, which"):
        Split(moved, follow=folder)


def test_renamed_volumes_keep_their_parts(tmp_path):
    first = Split(write_patients(tmp_path / "data/all", range(5)), seed=3)
    folder = save(first, tmp_path / "run")
    assert paths(Split(tmp_path / "data", follow=folder)) == paths(first)

    trained, tested = (first.parts[part][0].path for part in ("train", "test"))
    trained.rename(tmp_path / "spare")
    tested.rename(trained)
    (tmp_path / "spare").rename(tested)
    assert paths(Split(first.root, follow=folder))["test"] == [trained.name]

    (tmp_path / "few").mkdir()
    shutil.copy(tested, tmp_path / "few/copy.nii.gz")
    assert [entry.path.name for entry in Split(tmp_path / "few", follow=folder).trained_on] == ["copy.nii.gz"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run in which every path holds a patient's name."""
    home = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        write_patients(Path("Doe_data"), range(5))
        weights = shutil.copy(Path(__file__).parent / "stored/checkpoint-v1.pt", "Doe_weights")
        settings = {"split_seed": 3, "cache_dir": "Doe_cache", "finalize": [f"$len('{weights}')", weights]}
        train("cascade", "Doe_data", "Doe_run", **QUICK, **settings)
    return home


def records(folder):
    client = MlflowClient(f"sqlite:///{folder}/mlruns.db")
    return client.search_runs([client.get_experiment_by_name("cascade").experiment_id])


def test_mlflow_gets_no_path(finished):
    (record,) = records(finished / "Doe_run")
    assert record.data.params["split_seed"] == "3" and record.data.params["split.cache_dir"] == WITHHELD
    told = str([record.data.params, record.data.tags, record.info.run_name])
    assert "Doe" not in told and str(packaged_bundle("cascade")) not in told
    files = [path for path in (finished / "Doe_run/mlartifacts").rglob("*") if path.is_file()]
    assert len(files) == 3 and not any(b"Doe_" in path.read_bytes() for path in files)


def test_paths_are_known_by_key_by_form_and_by_repeat():
    settings = {"log_dir": 19610203, "a": [{"b": 19610203}, "C:\\Doe", "~doe", "Doe.nii"], "kept": ["haar", 8, None]}
    assert without_paths(settings) == {
        "log_dir": WITHHELD,
        "a": [{"b": WITHHELD}, *[WITHHELD] * 3],
        "kept": ["haar", 8, None],
    }


def test_evaluation_and_resuming_keep_the_split_after_a_move(tmp_path, finished):
    data = write_patients(shutil.copytree(finished / "Doe_data", tmp_path / "data"), [7, 8, 9])
    folder = shutil.copytree(finished / "Doe_run", tmp_path / "run")
    saved, before = (folder / "split.json").read_text(), set((finished / "Doe_run").rglob("*"))
    train("cascade", data, folder, **QUICK, epochs=2, resume="true")
    assert (folder / "split.json").read_text() == saved and set((finished / "Doe_run").rglob("*")) == before
    (record,) = records(folder)
    assert record.info.artifact_uri.startswith(folder.as_uri()) and any(folder.rglob("cascade-002.png"))

    run("cascade", "evaluation", "train", "evaluate", dataset_dir=data, output_dir=folder, **SCORING)
    assert json.loads((folder / "metrics.json").read_text())["volumes"] == [json.loads(saved)["test"][0]["path"]]

    with pytest.raises(InputError, match="another data set"):
        train("cascade", write_patients(tmp_path / "other", range(3), brighter=50), folder, **QUICK, resume=True)


def test_a_run_resumes_into_another_store(tmp_path, monkeypatch, finished):
    folder = shutil.copytree(finished / "Doe_run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlruns.db")
    train("cascade", finished / "Doe_data", folder, **QUICK, epochs=2, resume=True)
    (record,) = records(tmp_path)
    assert record.data.params["epochs"] == "2" and "val_psnr" in record.data.metrics


def test_unpacked_volumes_are_private_and_last_for_the_run_alone(tmp_path, finished):
    assert {path.suffix for path in (finished / "Doe_cache").iterdir()} == {".json"}
    cache, digest = tmp_path / "cache", "0123456789abcdef" * 2
    left = [f"{digest}.0.nii", f".partial-x/{digest}.1.nii", f"unpacked-{digest}/a.nii", f"unpacked-{digest}.lock"]
    for name in *left, f"{digest}.json", "mine.nii":
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).touch(0o644)
    split = Split(finished / "Doe_data", cache_dir=cache)
    assert not any((cache / name).exists() for name in left)
    with split.unpacking():
        SlabDraws(split, LoadCTd())[0]
        Split(finished / "Doe_data", cache_dir=cache)  # another run starts meanwhile
        (unpacked,) = cache.glob("*/*.nii")
        assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (unpacked, *cache.glob("*.json")))
    assert list(cache.rglob("*.nii")) == [cache / "mine.nii"]


@pytest.mark.parametrize("linked", [False, True])
def test_inference_replaces_no_input(tmp_path, finished, linked):
    data, weights = write_patients(tmp_path / "data", [1]), finished / "Doe_run/model.pt"
    victim = data / "case1.nii.gz" if linked else shutil.copy(data / "case1.nii.gz", data / "case1_cascade.nii.gz")
    if linked:
        (tmp_path / "case1_cascade.nii.gz").symlink_to(victim)
    before, where = victim.read_bytes(), {"dataset_dir": data, "output_dir": tmp_path if linked else data}
    with pytest.raises(InputError, match="input"):
        run("cascade", "inference", "inference", **where, weights=weights, overwrite=True)
    assert victim.read_bytes() == before


def test_false_on_the_command_line_is_false(tmp_path, finished):
    (tmp_path / "case1_cascade.nii.gz").write_text("mine")
    where = {"dataset_dir": finished / "Doe_data/case1.nii.gz", "output_dir": tmp_path}
    with pytest.raises(InputError, match="already exists"):
        run("cascade", "inference", "inference", **where, overwrite="false")


def test_inference_shows_a_warning_once_and_scoring_never(tmp_path, monkeypatch, capsys, finished, tracking):
    iterate, fall_backs = sparsect.Reconstruction.__iter__, []

    def doubtful(job):
        yield from iterate(job)
        fall_backs.append(job.fall_back)
        job.warnings.append("Doubtful.")
        logging.getLogger("sparsect.reconstruction").warning("Doubtful.")

    monkeypatch.setattr(sparsect.Reconstruction, "__iter__", doubtful)
    where = {"output_dir": tmp_path, "weights": finished / "Doe_run/model.pt"}
    run("cascade", "evaluation", "train", "evaluate", dataset_dir=finished / "Doe_data", **where, **SCORING, **tracking)
    printed = "".join(capsys.readouterr())
    assert "Doubtful" not in printed and "as saved in" in printed
    run("cascade", "inference", "inference", dataset_dir=finished / "Doe_data/case1.nii.gz", **where)
    assert "".join(capsys.readouterr()).count("Doubtful") == 1 and fall_backs == [False, True]


def command(finished, tmp_path, **settings):
    where = {"dataset_dir": finished / "Doe_data", "output_dir": tmp_path / "run", "cache_dir": tmp_path / "cache"}
    options = [f"--{key}={value}" for key, value in (TINY | PER_BUNDLE["cascade"] | where | settings).items()]
    config = packaged_bundle("cascade") / "configs/train.json"
    return [sys.executable, "-W", "ignore", "-m", "monai.bundle", "run", "training", "--config_file", config, *options]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_ends_training_with_one_line_and_leaves_nothing(tmp_path, finished, number):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    default = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}  # the tests may run under nohup
    with subprocess.Popen(command(finished, tmp_path, steps_per_epoch=10**5), **pipes, **default) as process:
        while process.poll() is None and not any(tmp_path.glob("cache/unpacked-*/*.nii")):
            time.sleep(0.1)
        process.send_signal(number)
        assert process.communicate(timeout=120)[1] == f"Stopped by {number.name}.\n"
    assert process.returncode == 128 + number and records(tmp_path / "run")[0].info.status == "KILLED"
    assert not [*tmp_path.rglob("*.nii"), *tmp_path.rglob(".partial-*")]


@pytest.mark.slow
def test_a_lack_of_memory_ends_training_with_one_line(tmp_path, finished):
    done = subprocess.run(command(finished, tmp_path, image_sizes=[2**22]), capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Error: Out of memory") and done.stderr.count("\n") == 1
    assert not list(tmp_path.rglob("*.nii"))
