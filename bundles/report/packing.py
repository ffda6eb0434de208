"""Packs an image's values for the page, which templates/unpack.js reads.

Each value is predicted from its neighbours, with weights fitted to the image, and the misses are deflated.
On CT that is about as small as lossless JPEG-LS, which no browser reads, while all of them can inflate.
"""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

# (rows, columns) from a pixel to those that predict it. The first is the base, and the others count relative to it.
NEIGHBOURS = ((0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (-1, -2), (-2, -1), (-2, 1), (-1, 2), (-2, -2))
MARGIN = 2
CONTEXT_NEIGHBOURS, CONTEXTS = 6, 14
WEIGHT_UNIT = 256
FITTED_PIXELS = 8000
REWEIGHTINGS = 3
LARGEST = 2**22  # in steps, so that every miss fits 32 bits
LEVELS = 2000  # the least that an image without HU is resolved into
DIGITS = np.setdiff1d(np.arange(ord("("), ord("~"), dtype=np.uint8), ord("<")).astype(np.uint8)  # plain text to HTML


def fine_step(values: NDArray) -> float:
    """A power of ten, so that values without HU still read as round numbers."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return 10.0 ** np.floor(np.log10(largest / LEVELS)) if largest else 1.0


def _weights(offsets: NDArray, target: NDArray) -> NDArray[np.int16]:
    """For the least absolute miss. Least squares would serve the few edges at the cost of all the rest."""
    offsets, target = offsets.astype(float), target.astype(float)
    weights = np.zeros(offsets.shape[1])
    for _ in range(REWEIGHTINGS):
        trusted = offsets.T / (1 + np.abs(target - offsets @ weights))
        weights = np.linalg.lstsq(trusted @ offsets, trusted @ target)[0]
    return np.rint(weights.clip(-4, 4) * WEIGHT_UNIT).astype("<i2")


def _neighbours(image: NDArray) -> list[NDArray]:
    (height, width), padded = image.shape, np.pad(image, MARGIN)
    return [padded[MARGIN + down :, MARGIN + right :][:height, :width] for down, right in NEIGHBOURS]


def _base85(content: bytes) -> bytes:
    """Its length, then itself. The standard library's alphabets have characters that HTML would need escaped."""
    words = np.frombuffer(struct.pack("<I", len(content)) + content + bytes(-len(content) % 4), "<u4")
    return DIGITS[words[:, None] // len(DIGITS) ** np.arange(4, -1, -1) % len(DIGITS)].tobytes()


def pack(image: NDArray, step: float) -> bytes:
    """`image`, rounded to multiples of `step`, as ASCII."""
    counts = np.rint(np.nan_to_num(image) / step).clip(-LARGEST, LARGEST).astype(np.int64)
    base, *others = _neighbours(counts)
    sample = (slice(None, None, 1 + int((counts.size / FITTED_PIXELS) ** 0.5)),) * 2
    offsets = np.stack([(other[sample] - base[sample]).ravel() for other in others], 1)
    weights = _weights(offsets, (counts[sample] - base[sample]).ravel())
    total = sum(int(weight) * (other - base) for weight, other in zip(weights, others, strict=True))
    misses = counts - base - (total + WEIGHT_UNIT // 2) // WEIGHT_UNIT
    folded = np.where(misses < 0, -2 * misses - 1, 2 * misses)
    # Misses are grouped by the bit length of those around them, and each group gets a Huffman code of its own.
    contexts = np.frexp(sum(_neighbours(folded)[:CONTEXT_NEIGHBOURS]))[1].clip(max=CONTEXTS - 1)
    groups = [folded[contexts == context].astype("<u4") for context in range(CONTEXTS)]
    parts = [struct.pack(f"<d{CONTEXTS}I", step, *map(len, groups)) + weights.tobytes()]
    # A group's lowest bytes come first, then the next, so that the high ones form runs of zeros.
    parts += [part.tobytes() for group in groups for part in group.view(np.uint8).reshape(-1, 4).T if len(group)]
    deflater = zlib.compressobj(memLevel=9, strategy=zlib.Z_RLE)
    blocks = [deflater.compress(part) + deflater.flush(zlib.Z_BLOCK) for part in parts]
    return _base85(b"".join([*blocks, deflater.flush()]))
