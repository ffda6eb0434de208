"""Data Exchange, NXtomo and MATLAB files."""

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.sparse
from raw_files import DARKS, FLATS, VIEWS, holds
from scipy.io import savemat

from sparsect.errors import InputError
from sparsect.files.raw import is_scan, open_recording, row_cache

ANGLES = np.arange(24) * 15.0
FRAMES, KEYS = (
    np.concatenate([DARKS, FLATS[:2], VIEWS[:9], FLATS[2:], VIEWS[:1], VIEWS[9:]]),
    np.repeat([2, 1, 0, 1, 3, 0], [2, 2, 9, 1, 1, 15]),
)
ALL_ANGLES = np.r_[np.zeros(4), ANGLES[:9], 0, 0, ANGLES[9:]]


def write(path, members, **storing):
    """A member is a value, or a value and its attributes."""
    with h5py.File(path, "a") as file:
        for name, member in members.items():
            value, attributes = member if isinstance(member, tuple) else (member, {})
            if np.ndim(value) == 3:
                file.create_dataset(name, data=value, **storing)
            else:
                file[name] = value
            for key, attribute in attributes.items():
                file[name].attrs[key] = attribute
    return path


def nxtomo(path, entry="entry", **changes):
    members = {
        "instrument/detector/data": FRAMES,
        "instrument/detector/image_key": KEYS,
        "sample/rotation_angle": ALL_ANGLES,
    }
    members |= {name.replace("__", "/"): value for name, value in changes.items()}
    return write(path, {f"{entry}/{name}": value for name, value in members.items() if value is not None})


@pytest.mark.parametrize(
    "storing",
    [
        {},
        {"chunks": (1, 36, 48)},
        {"chunks": (1, 36, 48), **hdf5plugin.Bitshuffle()},
        {"chunks": (2, 7, 16), "compression": "gzip"},
        {"chunks": (2, 1, 48), **hdf5plugin.Blosc()},
    ],
)
def test_data_exchange_however_it_is_stored(tmp_path, storing):
    members = {"exchange/data": VIEWS, "exchange/data_white": FLATS, "exchange/data_dark": DARKS[0]}
    recording = open_recording(write(tmp_path / "a.h5", members | {"exchange/theta": ANGLES}, **storing))
    assert np.array_equal(recording.stack.read_views(5, 9, np.array([7, 2, 3])), VIEWS[[7, 2, 3], 5:9].swapaxes(0, 1))
    assert holds(recording, VIEWS, FLATS, DARKS[:1]) and not recording.top_down
    assert list(recording.settings) == ["angles_deg"] and np.array_equal(recording.settings["angles_deg"], ANGLES)


def test_data_exchange_by_sinogram(tmp_path):
    members = {
        "exchange/data": (VIEWS.swapaxes(0, 1), {"axes": "y:theta:x"}),
        "exchange/data_white": FLATS.swapaxes(0, 1),
    }
    assert holds(open_recording(write(tmp_path / "a.h5", members, compression="gzip")), VIEWS, FLATS)


def test_each_chunk_is_decompressed_once(tmp_path, monkeypatch):
    path = write(tmp_path / "a.h5", {"exchange/data": VIEWS}, chunks=(1, 36, 48), compression="gzip")
    stack, reads, read = open_recording(path).stack, [], h5py.Dataset.__getitem__
    monkeypatch.setattr(row_cache, "BAND_BYTES", 1)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *asked: reads.append(asked) or read(*asked))
    assert all(np.array_equal(stack[row : row + 1][0], VIEWS[:, row]) for row in range(36)) and len(reads) == 24


@pytest.mark.parametrize(
    ("rotation", "settings"),
    [
        ({"rotation_start": [10.0], "rotation_step": [15.0], "num_angles": [24]}, {"angles_deg": ANGLES + 10}),
        ({"range": [345.0], "num_angles": [24]}, {"angles_deg": ANGLES}),
        ({"start": 0, "end": (np.deg2rad(345), {"units": "rad"})}, {"angles_deg": ANGLES}),
        ({}, {"arc_deg": 180}),
    ],
)
def test_data_exchange_without_theta(tmp_path, rotation, settings):
    members = {f"process/acquisition/rotation/{name}": value for name, value in rotation.items()}
    recording = open_recording(write(tmp_path / "a.h5", members | {"exchange/data": VIEWS}))
    assert recording.notes and recording.settings == {key: pytest.approx(value) for key, value in settings.items()}


@pytest.mark.parametrize("entry", ["entry", "entry0000", "entry1/tomo_entry"])
def test_nxtomo(tmp_path, entry):
    write(tmp_path / "frames.h5", {"frames": FRAMES}, chunks=(1, 36, 48), **hdf5plugin.Bitshuffle())
    path = nxtomo(
        tmp_path / "a.nxs",
        entry,
        instrument__detector__data=h5py.ExternalLink("frames.h5", "frames"),
        sample__rotation_angle=(np.deg2rad(ALL_ANGLES), {"units": np.bytes_("radian")}),
        data__data=h5py.SoftLink(f"/{entry}/instrument/detector/data"),
        data__image_key=KEYS,
    )
    recording = open_recording(path)
    assert is_scan(path) and holds(recording, VIEWS, FLATS, DARKS) and tmp_path / "frames.h5" in recording.files
    assert recording.settings == {"angles_deg": pytest.approx(ANGLES)}


@pytest.mark.parametrize(
    ("pixel", "source", "lengths"),
    [
        ((6.5, {"units": "micron"}), (-145.0, {"units": "m"}), {"bin_mm": 0.0065}),
        (6.5, (-0.1, {"units": "m"}), {}),
        ((np.nan, {"units": "mm"}), None, {}),
        (
            (2e-4, {"units": "m"}),
            (-10, {"units": "cm"}),
            {"bin_mm": 0.2, "row_mm": 0.2, "source_origin_mm": 100, "source_detector_mm": 150},
        ),
    ],
)
def test_nxtomo_lengths_count_only_with_their_units(tmp_path, pixel, source, lengths):
    stated = {"instrument__detector__x_pixel_size": pixel, "instrument__detector__distance": (50, {"units": "mm"})}
    settings = open_recording(nxtomo(tmp_path / "a.nx", instrument__source__distance=source, **stated)).settings
    assert {name: value for name, value in settings.items() if name != "angles_deg"} == pytest.approx(lengths)


def test_nxtomo_over_a_virtual_dataset(tmp_path):
    layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
    layout[:] = h5py.VirtualSource("frames.h5", "frames", FRAMES.shape)
    write(tmp_path / "frames.h5", {"frames": FRAMES})
    with h5py.File(nxtomo(tmp_path / "a.nx", instrument__detector__data=None), "a") as file:
        file.create_virtual_dataset("entry/instrument/detector/data", layout)
    assert holds(open_recording(tmp_path / "a.nx"), VIEWS, FLATS, DARKS)
    (tmp_path / "frames.h5").unlink()
    with pytest.raises(InputError, match=r"frames\.h5, which is missing"):
        open_recording(tmp_path / "a.nx")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda path: nxtomo(path, instrument__detector__data=h5py.ExternalLink("gone.h5", "x")),
            r"gone\.h5, which is missing",
        ),
        (lambda path: nxtomo(path, instrument__detector__image_key=KEYS[1:]), "30 frames but 29"),
        (lambda path: nxtomo(nxtomo(path, "a"), "b"), r"2 scans \(/a, /b\)"),
        (lambda path: write(path, {"x": 1}), "not in the Data Exchange layout"),
        (
            lambda path: write(path, {"exchange/data": VIEWS, "exchange/data_white": FLATS[:, 1:]}),
            "data_white .* has shape",
        ),
        (lambda path: path.write_text("<html>"), "not an HDF5 file"),
    ],
)
def test_faults_are_named(tmp_path, make, message):
    make(tmp_path / "a.h5")
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path / "a.h5")


def test_only_pictures_are_turned(tmp_path):
    with pytest.raises(InputError, match="must be vertical"):
        open_recording(nxtomo(tmp_path / "a.nx"), axis="horizontal")


def test_the_real_nxtomo(real_data):
    recording = open_recording(real_data / "scanner_files/nexus/k11-18014.nxs")
    assert (recording.stack.shape, recording.flats.shape[1], recording.darks.shape[1]) == ((22, 3001, 26), 100, 100)
    assert np.ptp(recording.settings["angles_deg"]) == pytest.approx(180, abs=0.1)


def save_v73(path, variables):
    """As MATLAB does: HDF5 behind a text header, with each array's axes reversed."""

    def add(group, members):
        for name, value in members.items():
            if isinstance(value, dict):
                add(group.create_group(name), value)
            elif isinstance(value, str):
                group.create_dataset(name, data=[[ord(letter)] for letter in value]).attrs["MATLAB_class"] = b"char"
            elif scipy.sparse.issparse(value):
                group.create_group(name).attrs["MATLAB_sparse"] = value.shape[0]
            else:
                group.create_dataset(name, data=np.atleast_2d(value).T, compression="gzip")

    with h5py.File(path, "w", userblock_size=512) as file:
        add(file, variables)


@pytest.fixture(params=[savemat, save_v73])
def mat(request, tmp_path):
    def opened(**variables):
        request.param(tmp_path / "a.mat", variables)
        return open_recording(tmp_path / "a.mat")

    return opened


def test_a_mat_sinogram_among_other_variables(mat):
    sinogram = VIEWS[:, 18]
    assert holds(mat(m=sinogram, A=scipy.sparse.eye(9).tocsc(), normA=3.0, truth=VIEWS[0]), sinogram[:, None])
    recording = mat(R=sinogram.T, theta=np.deg2rad(ANGLES), phantom=np.eye(9))
    assert holds(recording, sinogram[:, None]) and recording.settings == {"angles_deg": pytest.approx(ANGLES)}
    assert holds(mat(projections=VIEWS.transpose(1, 2, 0), angles=ANGLES), VIEWS)
    with pytest.raises(InputError, match=r"a \(24, 48\), b \(36, 48\)"):
        mat(a=sinogram, b=VIEWS[0])


def test_helsinkis_ct_data(mat):
    parameters = {"distanceSourceOrigin": 400.0, "distanceSourceDetector": 550.0, "angles": ANGLES, "scanner": "FIPS"}
    parameters |= {"pixelSize": 0.05, "pixelSizePost": 0.2, "freeRayAtDetector": np.array([1, 9, 1, 9])}
    fan = {"source_origin_mm": 400, "source_detector_mm": 550, "bin_mm": 0.2, "angles_deg": pytest.approx(ANGLES)}
    recording = mat(CtDataFull={"type": "2D", "sinogram": VIEWS[:, 18], "parameters": parameters})
    assert holds(recording, VIEWS[:, 18:19]) and recording.settings == fan
    recording = mat(CtData={"type": "3D", "sinogram": VIEWS.transpose(2, 0, 1), "parameters": parameters})
    assert holds(recording, VIEWS[:, ::-1]) and recording.settings == fan | {"row_mm": 0.2}
