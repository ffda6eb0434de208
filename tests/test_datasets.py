import sys

import numpy as np
import phantoms
import pytest
from dicom_files import write_series

import sparsect
from sparsect import InputError
from sparsect_bundles import JoinedSlabs, PatchBatches, SlabDraws, Split
from sparsect_transforms import LoadCTd

HU = phantoms.body(2, 16)


def patients(split):
    return {part: sorted({split.patients[entry] for entry in entries}) for part, entries in split.parts.items()}


def test_folders_decide_and_a_patient_in_two_is_refused(tmp_path, dataset):
    assert patients(Split(dataset)) == {"train": ["P0", "P1"], "val": ["P2"], "test": ["P3"]}
    for part, name in ("train", "A"), ("train", "B"), ("test", "A"):
        write_series(tmp_path / part / name, HU, PatientID=name)
    with pytest.raises(InputError, match="also in"):
        Split(tmp_path)


def test_lidc_follows_the_papers_cases_and_lists_what_it_skips(tmp_path):
    for case in 1, 100, 101, 200, 201, 1012:
        write_series(tmp_path / f"LIDC-IDRI-{case:04}/01-01-2000-NA/3000-NA", HU, PatientID=f"LIDC-IDRI-{case:04}")
    write_series(tmp_path / "LIDC-IDRI-0001/radiograph", HU, Modality="DX")
    write_series(tmp_path / "LIDC-IDRI-0001/coronal", HU[:1], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    (tmp_path / "LIDC-IDRI-0001/01-01-2000-NA/3000-NA/069.xml").write_text("<xml/>")
    split = Split(tmp_path)
    assert {part: [name[-4:] for name in names] for part, names in patients(split).items()} == {
        "test": ["0001", "0100"],
        "val": ["0101", "0200"],
        "train": ["0201", "1012"],
    }
    assert len(split.skipped) == 2 and "not axial" in split.skipped[0] and "DX" in split.skipped[1]


@pytest.mark.parametrize("layout", ["case{}/series{}", "imagesTr/case{}_{}.nii.gz", "case{}/ct{}.nii"])
def test_other_trees_get_a_seeded_draw_of_patients(tmp_path, layout):
    series = 1 if "imagesTr" in layout else 2
    for case, number in np.ndindex(10, series):
        sparsect.write_volume(tmp_path / layout.format(case, number), phantoms.volume(HU))
    splits = [Split(tmp_path, seed) for seed in (0, 0, 1)]
    assert [len(entries) // series for entries in splits[0].parts.values()] == [8, 1, 1]
    assert patients(splits[0]) == patients(splits[1]) != patients(splits[2])
    assert np.array_equal(SlabDraws(splits[0], LoadCTd(), slices=5)[3]["image"], HU)


def test_the_index_is_cached_until_a_folder_changes(tmp_path, monkeypatch):
    paths = [write_series(tmp_path / name, HU, PatientID=name) for name in "AB"]
    Split(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("pydicom.dcmread", None)
        assert Split(tmp_path).entries("all")[0].slices == 2
    paths[0][0].unlink()
    assert sorted(entry.slices for entry in Split(tmp_path).entries("all")) == [1, 2]


@pytest.mark.parametrize(
    ("low", "full"), [("quarter_1mm", "full_1mm"), ("1.000000-Low Dose Images-123", "2.000000-full dose images-456")]
)
def test_doses_are_paired_by_position(tmp_path, low, full):
    for case in "L067", "L096", "L506":
        write_series(tmp_path / case / full, HU, name="{}.IMA", PatientID="Anonymous")
        lone, _ = write_series(
            tmp_path / case / low, HU[::-1] + 7, heights=[2, 0], name="{}.IMA", PatientID="Anonymous"
        )
    split = Split(tmp_path, paired=True)
    assert patients(split)["test"] == ["L506"] and [len(entries) for entries in split.parts.values()] == [1, 1, 1]
    sample = SlabDraws(split, LoadCTd(["image", "low_dose"]), slices=2)[0]
    assert (sample["low_dose"] - sample["image"] == 7).all()
    lone.unlink()
    with pytest.raises(InputError, match=f"{full}/1.IMA"):
        Split(tmp_path, paired=True)


def test_missing_and_empty_data_are_named(tmp_path):
    for folder, cause in (None, "--dataset_dir"), (tmp_path / "none", "does not exist"), (tmp_path, "no axial CT"):
        with pytest.raises(InputError, match=cause):
            Split(folder)


def test_joined_slabs_fill_a_stack_and_repeat(dataset):
    draws = SlabDraws(Split(dataset), LoadCTd(), slices=3, alone=0.5)
    samples = [JoinedSlabs(draws, dict, 7)[number] for number in (0, 1, 2, 3, 0)]
    assert all(len(sample["image"]) == sum(sample["slabs"]) == 7 and max(sample["slabs"]) <= 3 for sample in samples)
    assert np.array_equal(samples[0]["image"], samples[-1]["image"]) and samples[0]["slabs"] == samples[-1]["slabs"]
    assert len({tuple(sample["slabs"]) for sample in samples}) > 1


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_take_a_transform_that_cannot_be_pickled(dataset):
    draws = SlabDraws(Split(dataset), lambda sample: {"input": LoadCTd()(sample)["image"]})
    alone, shared = (next(iter(PatchBatches(draws, lambda sample: [sample], 1, 1, 0, workers=n))) for n in (0, 1))
    assert np.array_equal(alone["input"], shared["input"])
