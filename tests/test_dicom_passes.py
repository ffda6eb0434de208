"""Series that hold more than one plain stack of slices."""

import shutil

import numpy as np
import pytest
from dicom_files import ct_slice, write_series

from sparsect import InputError, read_volume

SIX = [0, 5, 10, 15, 20, 25]
SHIFTED, HALFWAY = ([height + shift for height in SIX] for shift in (2, 2.5))
AIR = np.full((3, 4, 4), -1000)


def write(folder, heights, acquisitions, instances=None, values=None):
    """One series, in which each image holds its place in `heights`."""
    folder.mkdir(exist_ok=True)
    for number, height in enumerate(heights):
        numbers = {
            "AcquisitionNumber": acquisitions[number],
            "InstanceNumber": instances[number] if instances else number,
        }
        image = ct_slice(AIR[0] + (values[number] if values else number), (0, 0, height), "1.2.3", **numbers)
        image.save_as(folder / f"{number * 37 % 101}.dcm", enforce_file_format=True)


def places(folder, series=None):
    return (read_volume(folder, series).hu[:, 0, 0] + 1000).tolist()


@pytest.mark.parametrize(
    ("heights", "acquisitions", "passes"),
    [
        (SIX + SHIFTED, [1] * 6 + [2] * 6, {"2.1": range(6), "2.2": range(6, 12)}),
        (SIX + HALFWAY, [9] * 6 + [10] * 6, {"2.9": range(6), "2.10": range(6, 12)}),
        (SIX + SIX[::-1], [3] * 6 + [5] * 6, {"2.3": range(6), "2.5": range(11, 5, -1)}),
        ([*SIX, 11, 13, 15.5], [1] * 6 + [2] * 3, {"2.1": range(6), "2.2": range(6, 9)}),
        (SIX + SHIFTED, [1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6], {"2.1": range(6), "2.4": range(6, 12)}),
        (SIX + SIX, range(1, 13), {"2.1": range(6), "2.7": range(6, 12)}),
        (SIX + SHIFTED, range(1, 13), {"2.1": range(6), "2.7": range(6, 12)}),
        (sorted(SIX * 3), range(1, 19), {f"2.{phase + 1}": range(phase, 18, 3) for phase in range(3)}),
        (SIX + SHIFTED, [None] * 12, {"2.1": range(6), "2.2": range(6, 12)}),
        (SIX + SIX, [1] * 12, {"2.1": range(6), "2.2": range(6, 12)}),
    ],
)
def test_passes_are_listed_and_can_be_picked(tmp_path, heights, acquisitions, passes):
    write(tmp_path, heights, acquisitions)
    with pytest.raises(InputError, match=f"holds {len(passes)} CT series; pick one with --series.*passes"):
        read_volume(tmp_path)
    assert all(places(tmp_path, name) == list(numbers) for name, numbers in passes.items())


def test_passes_keep_a_slice_that_they_share_and_drop_copies(tmp_path):
    write(tmp_path / "a", SIX + SIX, [1] * 6 + [2] * 6, values=[0, 1, 2, 3, 4, 5, 0, 7, 8, 9, 10, 11])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert places(tmp_path, "2.1") == [0, 1, 2, 3, 4, 5] and places(tmp_path, "2.2") == [0, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("heights", "acquisitions", "kept"),
    [
        (SIX, range(1, 7), range(6)),
        (SIX, [1, 1, 2, 2, 3, 3], range(6)),
        (SIX, [1, 1, 2, 2, 1, 1], range(6)),
        (SIX, [4, 1, 5, 2, 6, 3], range(6)),
        ([0, 4, 8, 9, 16, 23], [12, 13, 14, 15, 15, 16], range(6)),
        ([*SIX, 10], range(1, 8), range(6)),
        ([*SIX, 10], [4, 1, 5, 2, 6, 3, 7], range(6)),
        ([*SIX, 12], [1] * 6 + [2], range(6)),
        ([0, 5, 10, 10, 15, 20], range(1, 7), [0, 1, 2, 4, 5]),
        ([0, 5, 10, 10, 15, 20], [1, 1, 1, 2, 2, 2], [0, 1, 2, 4, 5]),
        ([*SIX, 24, 29, 34, 39], [1] * 6 + [2] * 4, [*range(6), 7, 8, 9]),
    ],
)
def test_one_pass_in_many_acquisitions_stays_one_volume(tmp_path, caplog, heights, acquisitions, kept):
    write(tmp_path, heights, acquisitions)
    assert places(tmp_path) == list(kept)
    assert ("Left out 1 slice" in caplog.text) == (len(kept) < len(heights))


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_numbers_do_not_split_an_uneven_stack(tmp_path, seed):
    random, heights = np.random.default_rng(seed), [0, 2, 4, 6, 8, 13, 18, 23, 28, 50, 52, 54]
    write(tmp_path, heights, random.permutation(12).tolist() if seed % 2 else [1] * 12, random.permutation(12).tolist())
    assert places(tmp_path) == list(range(12))


@pytest.mark.parametrize("fault", ["same position", "truncated"])
def test_a_fault_in_one_series_spares_the_others(tmp_path, fault):
    paths = write_series(
        tmp_path / "bad", AIR + np.arange(3)[:, None, None], [0, 2, 2 if fault == "same position" else 4]
    )
    if fault == "truncated":
        paths[0].write_bytes(paths[0].read_bytes()[:-60])
    write_series(tmp_path / "good", AIR + 7, SeriesNumber=3)
    assert places(tmp_path, 3) == [7, 7, 7]
    with pytest.raises(InputError, match=fault):
        read_volume(tmp_path, 2)


def test_a_file_too_damaged_to_tell_its_series_stops_them_all(tmp_path):
    path = write_series(tmp_path / "a", AIR)[0]
    path.write_bytes(path.read_bytes()[:300])
    write_series(tmp_path / "b", AIR, SeriesNumber=3)
    with pytest.raises(InputError, match="truncated"):
        read_volume(tmp_path, 3)
