import tracemalloc
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import phantoms
import pytest
from PIL import Image

import sparsect
from sparsect.stack import LazyStack
from sparsect_bundles.preview import Preview, preview_writer

# In DICOM's usual axes: superior, posterior and left.
BODY = np.random.default_rng(0).normal(0, 100, (5, 7, 9)).astype(np.float32)
MM = np.array([3.0, 1.0, 2.0])


def stored(order, senses):
    """The same body, in a file whose axes run in another order and sense."""
    values = BODY.transpose(order)[tuple(slice(None, None, sense) for sense in senses)]
    directions, mm = np.eye(3)[::-1][list(order)] * np.array(senses)[:, None], MM[list(order)]
    centres = np.arange(len(values))[:, None] * mm[0] * directions[0]
    return sparsect.Volume(values, tuple(mm[1:]), sparsect.Placement(centres, directions[:0:-1], mm[0]))


def drawn(volume, slab_size=2):
    preview = Preview(volume)
    for start in range(0, volume.shape[0], slab_size):
        preview.add(volume.stack[start : start + slab_size])
    return {axes.get_title().split(",")[0]: axes.images[0] for axes in preview.figure().axes if axes.images}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_planes_are_the_usual_way_up_however_the_volume_is_stored(order):
    expected = {"Axial": (BODY[2], 18 / 7), "Coronal": (BODY[::-1, 3], 18 / 15), "Sagittal": (BODY[::-1, :, 4], 7 / 15)}
    for senses in product((1, -1), repeat=3):
        images = drawn(stored(order, senses))
        for name, (picture, aspect) in expected.items():
            left, right, bottom, top = images[name].get_extent()
            assert np.array_equal(images[name].get_array(), picture)
            assert (right - left) / (top - bottom) == pytest.approx(aspect)


def test_uneven_slices_keep_their_heights():
    placement = sparsect.Placement(np.array([0, 1, 2, 3, 6])[:, None] * [0.0, 0, 1], np.eye(3)[:2], 1)
    coronal = drawn(sparsect.Volume(BODY, (1, 1), placement))["Coronal"].get_array()
    assert np.array_equal(coronal, BODY[[4, 4, 3, 3, 2, 1, 0], 3])


def test_the_window_fits_a_small_object_without_hu_and_ignores_a_speck():
    values = np.random.default_rng(0).normal(0, 2e-4, (1, 128, 128)).astype(np.float32)
    values[0, 50:80, 50:80], values[0, 60, 60] = 0.03, 1
    (image,) = drawn(replace(phantoms.volume(values), unit="attenuation per mm")).values()
    assert image.get_clim()[0] == 0 and 0.03 < image.get_clim()[1] < 0.05


def test_memory_does_not_hold_the_volume():
    shape = 2000, 128, 128
    preview = Preview(phantoms.volume(LazyStack(shape, None)))
    tracemalloc.start()
    for _ in range(0, shape[0], 10):
        preview.add(np.ones((10, *shape[1:]), np.float32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * np.prod(shape) / 50


def test_it_is_written_like_any_other_output(tmp_path):
    volume, path = phantoms.volume(BODY), tmp_path / "look.png"

    def write(path, fails=False, **options):
        with preview_writer(path, volume, **options) as add:
            add(BODY)
            if fails:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(path, fails=True)
    assert not list(tmp_path.iterdir())
    write(path)
    write(path, overwrite=True)
    with Image.open(path) as picture:
        assert picture.format == "PNG" and picture.width > 2 * picture.height
    for target, options, cause in [
        (path, {}, "already exists"),
        (path, {"overwrite": True, "inputs": [path]}, "is an input"),
        (tmp_path / "look.jpg", {}, "end in .png"),
    ]:
        with pytest.raises(sparsect.InputError, match=cause):
            write(target, **options)
