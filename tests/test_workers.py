"""Runs on Dask workers, against the same run in one process."""

import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import dask
import h5py
import numpy as np
import phantoms
import psutil
import pytest
import raw_files
import torch
from distributed import LocalCluster
from test_cone_methods import scan_of

import sparsect
from sparsect import InputError
from sparsect_bundles import load_method, prepare, reconstruct, reconstruct_to
from sparsect_bundles.distributed import worker
from sparsect_bundles.distributed.blocks import private_folder
from sparsect_bundles.distributed.cluster import LOOPBACK, local_cluster
from sparsect_bundles.distributed.fingerprint import fingerprint
from sparsect_bundles.distributed.sharing import SharedJob
from sparsect_bundles.methods import DEFAULT_PROTOCOLS

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, 1) as client:
        yield client.cluster


@pytest.fixture(autouse=True)
def one_thread():
    """As the workers have, since the order of a sum depends on the threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def planar_scan(path, protocol="sparse45", slices=4, seed=0):
    scan = sparsect.simulate(phantoms.volume(phantoms.body(slices, 32, seed)), protocol)
    sparsect.write_scan(path, scan, overwrite=True)
    return path


def raw_scan(path):
    """With an axis off the middle, zingers, a dead pixel and rings."""
    angles = np.arange(90) * 2.0
    views = raw_files.counts(raw_files.line_integrals(angles))[:, 12:24, 3:]
    views[:, 5, 20], views[[7, 30], [2, 9], [11, 25]] = 0, 60_000
    views[:, :, 15] = views[:, :, 15] * 0.9
    with h5py.File(path, "w") as file:
        file["exchange/data"], file["exchange/theta"] = views, angles
        file["exchange/data_white"] = raw_files.FLATS[:, 12:24, 3:]
    return path


def assert_same(folder, cluster, scan, method, name="out.zarr", **options):
    """Returns the job that ran on workers."""
    alone, shared, counts = prepare(scan, method, **options), prepare(scan, method, **options), []
    error = alone.method.estimates_error
    reconstruct_to(folder / f"alone-{name}", alone, error and folder / "alone-error.zarr")
    reconstruct_to(folder / name, shared, error and folder / "error.tif", counts.append, scheduler=cluster)
    for pair in [(f"alone-{name}", name), *[("alone-error.zarr", "error.tif")] * error]:
        one, other = (sparsect.read_volume(folder / each) for each in pair)
        assert np.array_equal(one.values, other.values) and one.notes == other.notes
        assert np.array_equal(one.placement.centres_mm, other.placement.centres_mm)
    assert (alone.residual, alone.unmeasured, alone.warnings) == (shared.residual, shared.unmeasured, shared.warnings)
    assert len(counts) > 1 and sum(counts) == shared.shape[0] and not list(folder.glob(".*"))
    return shared


def interrupt(output, job, cluster):
    def stop(slices):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reconstruct_to(output, job, progress=stop, scheduler=cluster)


@slow
@pytest.mark.parametrize("method", ["fbp", "tv", "sart-tv", *DEFAULT_PROTOCOLS])
def test_each_method_gives_the_same_in_2d(tmp_path, cluster, method):
    scan = planar_scan(tmp_path / "scan.npz", DEFAULT_PROTOCOLS.get(method, "sparse45"))
    assert_same(tmp_path, cluster, scan, method, slab_size=2, iterations=5 if "tv" in method else None)


@slow
@pytest.mark.parametrize(
    ("method", "path"), [("fbp", "helix"), ("tv", "helix"), ("sart-tv", "circle"), ("cascade", "circle")]
)
def test_each_method_gives_the_same_in_3d_from_a_scan_in_memory(tmp_path, cluster, method, path):
    options = {"iterations": 3} if "tv" in method else {}
    if method == "cascade":
        method = load_method(method)
        method.stages = 2
    scan = replace(scan_of(path)[0], mu_water=None)
    assert_same(tmp_path, cluster, scan, method, slab_size=2, slices="10:14", **options)


@slow
@pytest.mark.parametrize("name", ["out.nii.gz", "out.tif", "series"])
def test_raw_data_get_the_same_corrections_in_each_format(tmp_path, cluster, monkeypatch, name):
    monkeypatch.chdir(tmp_path)  # which the workers do not share
    job = assert_same(tmp_path, cluster, raw_scan("raw.h5"), "fbp", name, slab_size=5, bin_mm=1, mu_water=0.02)
    assert job.unmeasured and any("rotation axis" in note for note in job.scan.notes)


@slow
def test_warnings_and_the_preview_cover_all_blocks(tmp_path, cluster):
    scan = planar_scan(tmp_path / "scan.npz")
    job = assert_same(tmp_path, cluster, scan, "tv", slab_size=1, iterations=5, centre_bin=16, corrections=False)
    assert any("In 4 of 4 slices" in warning for warning in job.warnings)
    for name, way in ("one", {}), ("many", {"scheduler": cluster}):
        reconstruct_to(tmp_path / f"{name}.zarr", job, preview=tmp_path / f"{name}.png", **way)
    assert (tmp_path / "one.png").read_bytes() == (tmp_path / "many.png").read_bytes()


@slow
def test_the_same_command_goes_on_from_finished_blocks(tmp_path, cluster, caplog):
    caplog.set_level("INFO", "sparsect")
    scan, output = planar_scan(tmp_path / "scan.npz"), tmp_path / "out.zarr"
    interrupt(output, prepare(scan, "fbp", slab_size=1), cluster)
    (folder,) = set(tmp_path.iterdir()) - {scan}
    assert f"kept in {folder}" in caplog.text and stat.S_IMODE(folder.stat().st_mode) == 0o700
    finished = {int(file.stem) for file in folder.glob("*/tallies/*.json")}
    written = {number: next(folder.glob(f"*/0.zarr/0/{number}/0/0")).stat().st_mtime_ns for number in finished}
    reconstruct_to(output, job := prepare(scan, "fbp", slab_size=1), scheduler=cluster)
    assert "Going on from" in caplog.text and not folder.exists()
    assert written == {number: (output / f"0/{number}/0/0").stat().st_mtime_ns for number in finished}
    whole = reconstruct(scan, "fbp", slab_size=1)
    assert np.array_equal(sparsect.read_volume(output).hu, whole.hu) and job.residual == whole.residual


@slow
def test_a_block_whose_chunks_are_gone_is_made_again(tmp_path, cluster):
    scan, output = planar_scan(tmp_path / "scan.npz"), tmp_path / "out.zarr"
    interrupt(output, prepare(scan, "fbp"), cluster)
    next(tmp_path.glob(".*/*/0.zarr/0/2/0/0")).unlink()
    reconstruct_to(output, prepare(scan, "fbp"), scheduler=cluster)
    assert np.array_equal(sparsect.read_volume(output).hu, reconstruct(scan, "fbp").hu)


@slow
def test_a_workers_error_ends_the_run_and_leaves_nothing(tmp_path, cluster):
    class Refusing(sparsect.Fbp):
        def reconstruct(self, slab):
            raise InputError("Not this slab.")

    job = prepare(scan := planar_scan(tmp_path / "scan.npz"), Refusing())
    with pytest.raises(InputError, match="Not this slab"):
        reconstruct_to(tmp_path / "out.tif", job, scheduler=cluster)
    assert list(tmp_path.iterdir()) == [scan]


@slow
def test_our_cluster_listens_on_loopback_alone(cluster):
    processes = [psutil.Process(), *(psutil.Process(nanny.pid) for nanny in cluster.workers.values())]
    sockets = [one for process in processes for one in process.net_connections("inet")]
    assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} == {LOOPBACK}
    assert cluster.scheduler_address.startswith("tls://")


@slow
def test_a_killed_worker_costs_only_its_block(tmp_path, cluster):
    notes = tmp_path / "blocks.txt"

    class Dying(sparsect.Fbp):
        def reconstruct(self, slab):
            with notes.open("a") as file:
                print(os.getpid(), file=file)
            if len(notes.read_text().split()) >= 5:
                with suppress(FileExistsError):
                    (tmp_path / "killed").mkdir()
                    os.kill(os.getpid(), signal.SIGKILL)
            return super().reconstruct(slab)

    scan = planar_scan(tmp_path / "scan.npz", slices=12)
    reconstruct_to(tmp_path / "out.zarr", prepare(scan, Dying(), slab_size=1), scheduler=cluster)
    assert (tmp_path / "killed").exists() and len(notes.read_text().split()) == 12 + 1
    assert np.array_equal(sparsect.read_volume(tmp_path / "out.zarr").hu, reconstruct(scan, "fbp", slab_size=1).hu)


@slow
def test_the_command_starts_its_own_workers(tmp_path, cli):
    scan, environment = planar_scan(tmp_path / "scan.npz"), dict(os.environ)
    said = [
        cli("reconstruct", scan, tmp_path / "out.tif", "--method", "fbp", "--overwrite", *way)
        for way in ([], ["--workers", 2])
    ]
    assert said[0] == said[1] and dict(os.environ) == environment
    assert np.array_equal(sparsect.read_volume(tmp_path / "out.tif").hu, reconstruct(scan, "fbp").hu)


@slow
def test_the_command_joins_a_scheduler_whose_worker_has_several_threads(tmp_path, cli):
    scan, ports = raw_scan(tmp_path / "raw.h5"), {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, protocol="tcp", **ports) as theirs:
        options = f"--method fbp --slab-size 1 --scheduler {theirs.scheduler_address}"
        cli("reconstruct", scan, tmp_path / "out.zarr", *options.split())
    assert np.allclose(sparsect.read_volume(tmp_path / "out.zarr").values, reconstruct(scan, "fbp").values, atol=1e-7)


@slow
def test_a_scheduler_that_does_not_answer_is_named(tmp_path):
    job = prepare(scan := planar_scan(tmp_path / "scan.npz"), "fbp")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind((LOOPBACK, 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            reconstruct_to(tmp_path / "out.zarr", job, scheduler="tcp://{}:{}".format(*deaf.getsockname()))
    assert list(tmp_path.iterdir()) == [scan]


@slow
def test_reconstruct_collects_the_workers_blocks(tmp_path, cluster, monkeypatch):
    monkeypatch.setattr("sparsect_bundles.distributed.sharing.local_cluster", lambda *_: cluster.get_client())
    options = {"scan": planar_scan(tmp_path / "scan.npz"), "uncertainty": True, "slab_size": 1, "slices": "2:"}
    alone, shared = reconstruct(**options), reconstruct(**options, workers=2)
    assert np.array_equal(alone.hu, shared.hu) and np.array_equal(alone.uncertainty.values, shared.uncertainty.values)


@slow
def test_another_process_knows_a_network_by_the_same_fingerprint():
    code = (
        "from sparsect_bundles import load_method\nfrom sparsect_bundles.distributed.fingerprint import fingerprint\n"
    )
    code += "print(fingerprint(load_method(), set('abcdef')))"
    theirs = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert theirs.strip() == fingerprint(load_method(), set("abcdef"))


def test_only_the_same_command_on_the_same_files_finds_the_same_blocks(tmp_path):
    def store(method="fbp", workers=1, **options):
        job = prepare(scan, method, **options)
        return SharedJob(job, workers).store_in(tmp_path / "blocks", [job.volume()], [False]).folder

    scan, network = planar_scan(tmp_path / "scan.npz"), load_method()
    assert store() == store(workers=3)
    changes = [{"filter": "hann"}, {"views": 20}, {"slices": "1:"}, {"slab_size": 1}, {"corrections": False}]
    changes += [{"mu_water": 0.02}, {"method": "tv"}, {"method": network}, {"method": network, "fall_back": False}]
    stores = [store(), *(store(**change) for change in changes)]
    network.unet.tail.bias.data[0] += 1e-3
    stores.append(store(network))
    before = scan.stat()
    planar_scan(scan, seed=1)
    os.utime(scan, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scan.stat().st_size == before.st_size
    assert len({*stores, store()}) == len(stores) + 1


def test_a_scan_in_memory_is_known_by_its_values():
    first, again, other = (scan_of("circle")[0] for _ in range(3))
    again.stack[:] = other.stack[:] = first.stack
    other.stack[3, 2, 1] += 1e-3
    assert fingerprint(first) == fingerprint(again) != fingerprint(other)


def test_the_private_folder_has_one_run_and_no_link(tmp_path):
    output = tmp_path / "out.tif"
    (tmp_path / ".out.tif.blocks/.partial-of-a-killed-run").mkdir(parents=True)
    with private_folder(output) as folder:
        assert [path.name for path in folder.iterdir()] == ["lock"]
        with pytest.raises(InputError, match="Another run"), private_folder(output):
            pass
        assert folder.exists()
    folder.symlink_to(tmp_path)
    with pytest.raises(InputError, match="is a link"), private_folder(output):
        pass


def test_what_workers_cannot_do_is_refused_before_they_start(tmp_path):
    scan, output = planar_scan(tmp_path / "scan.npz"), tmp_path / "out.zarr"
    job = prepare(scan, "fbp")
    for way, words in [
        ({"workers": 0}, "whole number"),
        ({"workers": 2, "scheduler": "unused"}, "either"),
        ({"worker_device": "cpu"}, "needs workers"),
        ({"workers": 2, "uncertainty": tmp_path / "error.zarr"}, "no error estimate"),
    ]:
        with pytest.raises(InputError, match=words):
            reconstruct_to(output, job, **way)
    with pytest.raises(InputError, match="Give `prepare` the path"):
        reconstruct_to(output, prepare(sparsect.read_scan(scan), "fbp"), workers=2)
    planar_scan(scan, seed=1)
    with pytest.raises(InputError, match="have changed"):
        reconstruct_to(output, job, workers=2)
    assert list(tmp_path.iterdir()) == [scan]


@pytest.mark.parametrize("beam", ["planar", "cone"])
def test_a_block_is_the_same_in_any_order(tmp_path, beam):
    scan = planar_scan(tmp_path / "scan.npz", slices=7) if beam == "planar" else scan_of("helix")[0]
    method = sparsect.Fbp()
    method.context = 2
    stream = prepare(scan, method, slab_size=2).stream()
    blocks = stream.blocks(range(7))
    in_order = [stream.part(block).slab.sinogram for block in blocks]
    for number in 1, 3, 0, 0, 2, 1:
        assert torch.equal(stream.part(blocks[number]).slab.sinogram, in_order[number])


def test_our_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    asked = [(None, 0), ("cuda", 1), ("cuda", 2), ("cuda:0", 1), ("cuda", "slurm-1"), ("cpu", 1)]
    chosen = ["cuda:0", "cuda:1", "cuda:0", "cuda:0", "cuda", "cpu"]
    assert [str(worker._own_device(*pair)) for pair in asked] == chosen
