"""Changes of scale in which each new pixel depends only on its place, so that windows join exactly."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Taps:
    """Along one axis: the old pixels that each new one is made of, counted from `span.start`."""

    span: slice
    indices: np.ndarray  # (taps, new pixels)
    weights: np.ndarray  # likewise, float32


def area_taps(new: slice, old_length: int, new_length: int) -> Taps:
    """The mean over each new pixel's area. When enlarging, that is widened to linear interpolation."""
    unit = 2 * new_length  # an old pixel's length, in a measure that makes all edges whole numbers
    centres, half = (2 * np.arange(new.start, new.stop) + 1) * old_length, max(old_length, new_length)
    low, high = np.maximum(centres - half, 0), np.minimum(centres + half, old_length * unit)
    first, last = low // unit, (high - 1) // unit
    old = first + np.arange((last - first).max() + 1)[:, None]
    shares = np.maximum(np.minimum((old + 1) * unit, high) - np.maximum(old * unit, low), 0) / (high - low)
    return _taps(np.minimum(old, last), shares)


def centre_taps(new: slice, old_length: int, new_length: int) -> Taps:
    """The one old pixel under each new pixel's centre."""
    old = (2 * np.arange(new.start, new.stop) + 1) * old_length // (2 * new_length)
    return _taps(old[None], np.ones((1, len(old))))


def _taps(indices: np.ndarray, weights: np.ndarray) -> Taps:
    start = int(indices.min())
    return Taps(slice(start, int(indices.max()) + 1), indices - start, weights.astype(np.float32))


def averaged(
    values: np.ndarray, valid: np.ndarray | None, rows: Taps, columns: Taps
) -> tuple[np.ndarray, np.ndarray | None]:
    """The means of the valid pixels of (h, w, channels), as floats, and where there were any."""
    if valid is None:
        return _summed(values, rows, columns), None
    # Computed as if all were valid where all are, or a window's values would depend on its other pixels.
    sums = _summed(np.where(valid[..., None], values, 0), rows, columns)
    present, absent = (_summed(part[..., None], rows, columns) for part in (valid, ~valid))
    np.divide(sums, present, out=sums, where=(present > 0) & (absent > 0))
    return sums, present[..., 0] > 0


def _summed(values: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    # NumPy is slow along a short last axis, so the columns' weights are spelled out for each channel.
    weights = rows.weights[..., None, None], columns.weights[..., None].repeat(values.shape[2], axis=2)
    for axis, taps in enumerate((rows, columns)):
        total = values.take(taps.indices[0], axis) * weights[axis][0]
        for indices, own in zip(taps.indices[1:], weights[axis][1:], strict=True):
            total += values.take(indices, axis) * own
        values = total
    return values
