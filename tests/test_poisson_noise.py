import numpy as np
import pytest
import torch

from sparsect import add_poisson_noise


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_gives_an_array_with_the_noise_of_a_tensor(dtype):
    sinogram = np.linspace(0, 4, 600, dtype=dtype).reshape(20, 30)[::-1]
    sinogram.flags.writeable = False
    noisy = add_poisson_noise(sinogram, 1e4, seed=3)
    assert isinstance(noisy, np.ndarray) and noisy.dtype == dtype
    assert np.array_equal(noisy, add_poisson_noise(torch.tensor(sinogram.copy()), 1e4, seed=3).numpy())


@pytest.mark.parametrize("sinogram", [np.full((100, 100), 2), torch.full((100, 100), 2)])
def test_whole_numbers_get_the_variance_of_their_photon_count(sinogram):
    noisy = add_poisson_noise(sinogram, 1e4)
    assert float(noisy.var()) == pytest.approx(np.exp(2) / 1e4, rel=0.05)
