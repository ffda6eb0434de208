"""Memory that begins on a cache line, so that no vector stored in it straddles two."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64  # bytes


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    spare = np.zeros(count + CACHE_LINE // np.dtype(dtype).itemsize, dtype)
    return spare[-spare.ctypes.data % CACHE_LINE // spare.itemsize :][:count]
