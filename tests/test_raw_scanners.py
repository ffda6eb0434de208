"""Nikon and SkyScan folders."""

import numpy as np
import pytest
from raw_files import VIEWS, holds, save

from sparsect.errors import InputError
from sparsect.files.raw import is_scan, open_recording

NIKON = """[XTekCT]
Name=white part 2
InputSeparator=_
SrcToObject=100.5
SrcToDetector=402
DetectorPixelsX=48
DetectorPixelsY=36
DetectorPixelSizeX=0.2
DetectorPixelSizeY=0.25
CentreOfRotationTop=0.3
CentreOfRotationBottom=0.5
WhiteLevel=60000.0
Projections=24
InitialAngle=5
AngularStep=15
"""
SKYSCAN = """[System]
Scanner=SkyScan1272
[Acquisition]
Filename Prefix=bone_1
Number Of Files=   24
Number of Rows=   36
Number of Columns=   48
Optical Axis (line)=   20
Camera to Source (mm)=200.0
Object to Source (mm)=80.0
Image Pixel Size (um)=10.0
Reference Intensity=57000
Rotation Step (deg)=15.000
Scanning Trajectory=ROUND
"""
ANGLES = np.arange(24) * 15.0


def nikon(folder, text=NIKON, encoding="utf-8", views=VIEWS):
    save(folder, "white part 2_{:04}.tif", views, 1)
    (folder / "white part 2.xtekct").write_text(text, encoding, newline="\r\n")
    return folder


def skyscan(folder, text=SKYSCAN):
    save(folder, "bone_1{:08}.tif", VIEWS)
    (folder / "bone_1.log").write_text(text)
    return folder


@pytest.mark.parametrize(("text", "encoding"), [(NIKON, "utf-8"), (NIKON.replace(".", ","), "utf-16")])
def test_a_nikon_folder_needs_no_options(tmp_path, text, encoding):
    nikon(tmp_path, text, encoding, np.r_[VIEWS, VIEWS[:1]])
    save(tmp_path, "CentreSlice/white part 2_{:04}.tif", VIEWS[:, 18:19], 1)
    (tmp_path / "white part 2_recon.xtekct").write_text(NIKON)
    for path in tmp_path, tmp_path / "white part 2.xtekct":
        recording = open_recording(path)
        assert is_scan(path) and holds(recording, VIEWS) and recording.either_direction
        assert (recording.white_level, recording.axis_hint) == (60000, 25.5)
        assert recording.settings == {
            **{"source_origin_mm": 100.5, "source_detector_mm": 402, "bin_mm": 0.2, "row_mm": 0.25, "centre_row": 17.5},
            "angles_deg": pytest.approx(ANGLES + 5),
        }


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        (
            "_ctdata.txt",
            "Projections\tFrames\tExposure(ms)\n24\t1\t500\nProjection\tAngle(deg)\tTime(s)\n",
            "{}\t{}\t{}\n",
        ),
        ("white part 2.ang", "Proj\tAngle(deg)\n", "{}:\t{}\n"),
    ],
)
def test_nikons_lists_of_angles_and_a_missing_view(tmp_path, name, head, line):
    angles = np.arange(25) * 15 + np.arange(25) % 3 * 0.4
    (nikon(tmp_path) / name).write_text(
        head + "".join(line.format(n + 1, a % 360, 2.5 * n) for n, a in enumerate(angles))
    )
    (tmp_path / "white part 2_0008.tif").unlink()
    recording = open_recording(tmp_path)
    assert holds(recording, np.delete(VIEWS, 7, 0)) and tmp_path / name in recording.files
    assert recording.settings["angles_deg"] == pytest.approx(np.delete(angles[:24], 7) + 5)


def test_binned_and_renamed_pictures(tmp_path):
    (save(tmp_path, "small{}.png", VIEWS[:, ::2, ::2]) / "a.xtekct").write_text(NIKON)
    recording = open_recording(tmp_path)
    assert (
        holds(recording, VIEWS[:, ::2, ::2]) and recording.settings["bin_mm"] == 0.4 and "binned" in recording.notes[0]
    )


def test_a_skyscan_folder_needs_no_options(tmp_path):
    save(skyscan(tmp_path), "bone_1_arc.tif", VIEWS[0]), save(tmp_path, "bone_1_spr.png", VIEWS[0, ::2])
    for folder in tmp_path, tmp_path / "bone_1_Rec":
        save(folder, "bone_1_rec{:08}.png", np.zeros((30, 48, 48), np.uint8))
        (folder / "bone_1_rec.log").write_text(SKYSCAN + "[Reconstruction]\nImage Pixel Size (um)=20\n")
    for path in tmp_path, tmp_path / "bone_1.log", tmp_path / "bone_1_rec.log":
        recording = open_recording(path)
        assert is_scan(path) and holds(recording, VIEWS) and recording.white_level == 57000
        assert recording.settings == {
            **{"source_origin_mm": 80, "source_detector_mm": 200, "bin_mm": 0.025, "row_mm": 0.025, "centre_row": 15.5},
            "angles_deg": pytest.approx(ANGLES),
        }


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: nikon(folder, NIKON.replace("SrcToDetector=402", "")), "does not state SrcToDetector"),
        (lambda folder: nikon(folder, NIKON.replace("=402", "=far")), "SrcToDetector .* not 'far'"),
        (lambda folder: nikon(folder, NIKON.replace("Projections=24", "Projections=12")), "states 12 projections"),
        (lambda folder: nikon(folder, views=[]), "no projections beside it"),
        (lambda folder: skyscan(folder, SKYSCAN.replace("ROUND", "SPIRAL")), "spiral scan"),
        (lambda folder: nikon(skyscan(folder)), r"more than one scan \(bone_1\.log, white part 2\.xtekct\)"),
    ],
)
def test_faults_are_named(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        open_recording(make(tmp_path))


@pytest.mark.parametrize(
    ("name", "pictures", "first", "voxel_mm", "step"),
    [
        ("nikon.xtekct", "SNO20160707_R02_01_Cu025_{:04}.tif", 1, 0.01360917, 0.1145767),
        ("skyscan.log", "17_01_2024_P2_B2_CONTROL{:08}.tif", 0, 0.005, 16),
    ],
)
def test_real_settings(real_data, tmp_path, name, pictures, first, voxel_mm, step):
    (save(tmp_path, pictures, VIEWS[:22], first) / name).write_bytes((real_data / "scanner_files" / name).read_bytes())
    settings = open_recording(tmp_path).settings
    assert settings["bin_mm"] * settings["source_origin_mm"] / settings["source_detector_mm"] == pytest.approx(voxel_mm)
    assert np.diff(settings["angles_deg"]) == pytest.approx(step) and settings["centre_row"] == 17.5
