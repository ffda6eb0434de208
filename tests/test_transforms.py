import phantoms
import pytest
import torch
from dicom_files import write_series
from monai.transforms import Compose
from monai.utils import set_determinism
from phantoms import relative_error

import sparsect
import sparsect_transforms as st

HU = torch.tensor(phantoms.body(3))
FULL = {"views": 180, "step_deg": 1}


def test_dictionary_chain_equals_the_array_chain(tmp_path):
    write_series(tmp_path / "in", HU.numpy())
    chain = Compose(
        [
            *(st.LoadCTd("image"), st.Projectd("image", protocol=FULL), st.SparseSampled("sinogram", views=45)),
            *(st.InterpolateViewsd("sinogram"), st.FBPd("sinogram"), st.SaveCTd("pred", output_dir=tmp_path)),
            st.NeighbourSlicesd("pred"),
        ]
    )
    sample = chain({"image": tmp_path / "in", "name": "case"})
    sparse = st.SparseSample(45)(*st.Project(FULL)(st.LoadCT()(tmp_path / "in"), (4, 4)))
    image = st.FBP()(*st.InterpolateViews()(*sparse))
    assert sparse[1].angles_deg.tolist() == list(range(0, 180, 4))
    assert torch.equal(sample["pred"][:, 1], image) and (image - HU).abs().mean() < 30
    assert torch.equal(st.LoadCT()(tmp_path / "case_pred.nii.gz"), image)


def test_projection_is_in_true_units():
    sinogram, geometry = st.Project("fan64")(
        1000 * phantoms.image(sparsect.ParallelBeam(angles_deg=0, bins=96, bin_mm=1)) - 1000, (2, 2)
    )
    assert relative_error(sinogram, 0.0192 * phantoms.sinogram(geometry)) < 0.01


@pytest.mark.parametrize(
    ("slices", "radius", "step", "first"),
    [(6, 2, 1, [2, 1, 0, 1, 2]), (6, 1, 2, [2, 0, 2]), (2, 2, 1, [0, 1, 0, 1, 0]), (1, 1, 1, [0, 0, 0])],
)
def test_neighbours_reflect(slices, radius, step, first):
    windows = st.NeighbourSlices(radius, step)(torch.arange(slices))
    assert windows[0].tolist() == first and (slices - 1 - windows[-1].flip(0)).tolist() == first


def random_chain():
    return Compose(
        [
            st.RandPosed(sizes=[48, 64]),
            st.RandProtocold(free=1, noisy=1, views=[10, 30]),
            st.Projectd(),
            st.RandPoissonNoised(),
        ]
    )


def test_random_transforms_follow_monai_seeding():
    sample, results = {"image": HU, "spacing_mm": (4, 4)}, []
    for seed in 1, 1, 2:
        set_determinism(seed)
        results += [random_chain()(sample)["sinogram"], random_chain().set_random_state(seed)(sample)["sinogram"]]
    set_determinism(None)
    assert [torch.equal(result, results[n % 2]) for n, result in enumerate(results)] == [True] * 4 + [False] * 2


def test_pose_keeps_mass_and_is_shared_between_keys():
    sample = {"a": HU[:, 8:-8], "b": HU[:, 8:-8], "spacing_mm": (3, 2)}
    posed = st.RandPosed(["a", "b"], sizes=[96], prob=0)(sample)
    assert torch.equal(posed["a"], posed["b"]) and posed["spacing_mm"] == (1.5, 1.5)
    assert (posed["a"] + 1000).sum().item() * 1.5**2 == pytest.approx((sample["a"] + 1000).sum().item() * 6, rel=0.02)
