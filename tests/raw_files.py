"""A small turning object, and ways to save its pictures."""

import imagecodecs
import numpy as np
import tifffile

AIR, DARK = 20_000, 100
# (x, y, z, radius, attenuation) in pixels
BALLS = [(0, 0, 0, 13, 0.02), (6, 3, 4, 4, 0.06), (-5, 5, -5, 3, 0.08)]


def line_integrals(angles_deg, shape=(36, 48), balls=BALLS):
    """(views, rows from the top, columns) of a parallel beam."""
    z, t = (shape[0] - 1) / 2 - np.arange(shape[0])[:, None], np.arange(shape[1]) - (shape[1] - 1) / 2
    theta = np.deg2rad(angles_deg)[:, None, None]
    misses = [(t - x * np.cos(theta) - y * np.sin(theta)) ** 2 + (z - height) ** 2 for x, y, height, *_ in balls]
    return sum(2 * mu * np.sqrt((r * r - miss).clip(min=0)) for miss, (*_, r, mu) in zip(misses, balls, strict=True))


def counts(values, seed=0):
    beam = AIR * np.linspace(0.9, 1.1, values.shape[-1])
    return (np.random.default_rng(seed).poisson(beam * np.exp(-values)) + DARK).astype(np.uint16)


VIEWS = counts(line_integrals(np.arange(24) * 15))
FLATS = counts(np.zeros((3, *VIEWS.shape[1:])), 1)
DARKS = np.random.default_rng(2).poisson(DARK, (2, *VIEWS.shape[1:])).astype(np.uint16)


def save(folder, name, frames, first=0, **saving):
    """A file per frame if `name` has a place for the number, and otherwise one for all."""
    files = {name.format(n): frame for n, frame in enumerate(frames, first)} if "{" in name else {name: frames}
    for file, values in files.items():
        (path := folder / file).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".png":
            path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
        else:
            tifffile.imwrite(path, values, **saving)
    return folder


def as_frames(stack):
    return None if stack is None else stack[:].swapaxes(0, 1)


def holds(recording, views, flats=None, darks=None):
    """Whether it has exactly these frames, which for pictures run from the top down."""
    found = [as_frames(stack) for stack in (recording.stack, recording.flats, recording.darks)]
    found = [frames[:, ::-1] if recording.top_down and frames is not None else frames for frames in found]
    return all(np.array_equal(*pair) for pair in zip(found, (views, flats, darks), strict=True))
