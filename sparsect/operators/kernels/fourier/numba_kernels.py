"""The gridding kernels. They work on one tile of the Fourier plane at a time, which stays in cache.

A tile takes every sample that reaches it, and what falls on its apron is dropped. So no two tiles share a cell.
Numba's cache notices changes to this file only: touch it after editing `patches.py` or `tables.py`.
"""

from typing import Any

from ..compilation import helper, kernel
from ..lanes import prefetch
from ..memory import CACHE_LINE
from .patches import gather_sample, spread_sample
from .tables import APRON, FRACTION_BITS, TABLE_BITS, TILE

# Neighbouring patches overlap, and a load that overlaps a recent store has to wait. So each pass skips samples.
PASSES = 4
TILE_SHAPE = (TILE + 2 * APRON,) * 2
SAMPLES_PER_LINE = CACHE_LINE // 8


@helper
def _patch(row: int, column: int) -> Any:
    """A position's offset in a tile, the tile's stride, and the two rows of the table that hold its weights."""
    shift, mask = FRACTION_BITS - TABLE_BITS, (1 << TABLE_BITS) - 1
    offset = (row >> FRACTION_BITS) * TILE_SHAPE[1] + (column >> FRACTION_BITS)
    return offset, TILE_SHAPE[1], row >> shift & mask, column >> shift & mask


@helper
def _open_run(runs: Any, number: int, spectra: Any, weights: Any) -> Any:
    """A run's part of `spectra` and `weights`. Runs are too short for the CPU to fetch the next one unasked."""
    ahead, run = runs[min(number + 1, len(runs) - 1)], runs[number]
    for frequency in range(ahead.first, ahead.first + ahead.length + SAMPLES_PER_LINE, SAMPLES_PER_LINE):
        prefetch(spectra, ahead["view"] * spectra.shape[1] + frequency)
        prefetch(weights, ahead.band * weights.shape[1] + frequency)
    return spectra[run["view"], run.first :], weights[run.band, run.first :]


@kernel
def spread(
    spectra: Any,
    plane: Any,
    top: int,
    left: int,
    down: Any,
    across: Any,
    runs: Any,
    weights: Any,
    table: Any,
    cells: Any,
    samples: Any,
) -> None:
    """Fill the tile of `plane` at (`top`, `left`) with its `runs` of `spectra`, times the phases `down` and `across`.

    `cells` and `samples` are scratch.
    """
    cells[:] = 0
    for index in range(len(runs)):
        run, (source, factors) = runs[index], _open_run(runs, index, spectra, weights)
        length, real, imaginary = run.length, run.real_sign, run.imaginary_sign
        for number in range(length):
            sample = source[number] * factors[number]
            samples[number] = complex(sample.real * real, sample.imag * imaginary)
        row_step, column_step = run.row_step * PASSES, run.column_step * PASSES
        for first in range(PASSES):
            row, column = run.row + first * run.row_step, run.column + first * run.column_step
            for number in range(first, length, PASSES):
                offset, stride, above, beside = _patch(row, column)
                spread_sample(cells, offset, stride, table, above, beside, samples, number)
                row, column = row + row_step, column + column_step
    for line in range(len(down)):
        target, held, phase = plane[top + line, left:], cells[APRON + line, APRON:], down[line]
        for column in range(len(across)):
            target[column] = held[column] * (across[column] * phase)


@kernel
def gather(
    spectra: Any,
    plane: Any,
    top: int,
    left: int,
    down: Any,
    across: Any,
    runs: Any,
    weights: Any,
    table: Any,
    cells: Any,
    samples: Any,
) -> None:
    """The adjoint of `spread`, added to `spectra`."""
    cells[:] = 0
    for line in range(len(down)):
        source, held, phase = plane[top + line, left:], cells[APRON + line, APRON:], down[line]
        for column in range(len(across)):
            held[column] = source[column] * (across[column] * phase).conjugate()
    for index in range(len(runs)):
        run, (target, factors) = runs[index], _open_run(runs, index, spectra, weights)
        length, real, imaginary = run.length, run.real_sign, run.imaginary_sign
        row, column, row_step, column_step = run.row, run.column, run.row_step, run.column_step
        for number in range(length):
            offset, stride, above, beside = _patch(row, column)
            gather_sample(cells, offset, stride, table, above, beside, samples, number)
            row, column = row + row_step, column + column_step
        for number in range(length):
            sample = complex(samples[number].real * real, samples[number].imag * imaginary)
            target[number] += sample * factors[number].conjugate()
