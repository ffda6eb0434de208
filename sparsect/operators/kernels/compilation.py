"""How Numba compiles the kernels and their parts."""

from typing import Any

from numba import njit

# Without Numba's runtime nothing can be allocated, and no reference counting slows the inner loops.
kernel: Any = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
helper: Any = njit(forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined: Any = njit(inline="always")  # before typing, so that its literal arguments stay literal
