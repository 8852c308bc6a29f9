"""Labels found at the working size, carried to the photo's own with outlines that follow it."""

import numpy as np

from pottics_dask.jit import inlined, kernel
from pottics_dask.simd import load, repeat, store, where_greater

_REACH = 2  # working pixels on each side that may lend their label
_COLOUR_SCALE = 12.0  # grey levels of difference that count as much as one working pixel of distance


def enlarge(labels: np.ndarray, working: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """Give each pixel of `photo` the label of the nearby pixel of `working` nearest in colour and place."""
    if labels.shape == photo.shape[:2]:
        return labels
    rows, columns = (
        (2 * np.arange(full) + 1) * small // (2 * full)
        for small, full in zip(labels.shape, photo.shape, strict=False)
    )
    out = labels.take(columns, axis=1).take(rows, axis=0)
    tops, lefts = (
        np.searchsorted(axis, np.arange(n + 1)) for axis, n in zip((rows, columns), labels.shape, strict=True)
    )
    most = int(np.diff(tops).max() * np.diff(lefts).max())
    _refine(labels.astype(np.int32), working, photo, tops, lefts, np.zeros((6, most + 16), np.float32), out)
    return out


@kernel
def _refine(
    labels: np.ndarray,
    working: np.ndarray,
    photo: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
    pixels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Search for the photo's pixels under each working pixel, where the nearby labels differ at all."""
    height, width = labels.shape
    down, across = height / photo.shape[0], width / photo.shape[1]
    for row in range(height):
        for column in range(width):
            window = (
                max(row - _REACH, 0),
                min(row + _REACH + 1, height),
                max(column - _REACH, 0),
                min(column + _REACH + 1, width),
            )
            if not _is_mixed(labels, window):
                continue
            count = 0
            for y in range(tops[row], tops[row + 1]):
                for x in range(lefts[column], lefts[column + 1]):
                    pixels[0, count] = (y + 0.5) * down - 0.5 - window[0]
                    pixels[1, count] = (x + 0.5) * across - 0.5 - window[2]
                    for channel in range(3):
                        pixels[2 + channel, count] = photo[y, x, channel]
                    count += 1
            for first in range(0, count, 16):
                _search(working, window, pixels, first)
            count = 0
            for y in range(tops[row], tops[row + 1]):
                for x in range(lefts[column], lefts[column + 1]):
                    place = np.int64(pixels[5, count])
                    out[y, x] = labels[window[0] + (place >> 4), window[2] + (place & 15)]
                    count += 1


@inlined
def _is_mixed(labels: np.ndarray, window: tuple[int, ...]) -> bool:
    top, bottom, left, right = window
    differences = 0
    for i in range(np.uint64(top), np.uint64(bottom)):
        for j in range(np.uint64(left), np.uint64(right)):
            differences |= labels[i, j] ^ labels[top, left]
    return differences != 0


@inlined
def _search(working: np.ndarray, window: tuple[int, ...], pixels: np.ndarray, first: int) -> None:
    """Below 16 columns of (y, x, red, green, blue), write the window's nearest pixel as 16 i + j."""
    top, bottom, left, right = window
    least, nearest = repeat(np.inf, 16), repeat(0, 16)
    for i in range(bottom - top):
        for j in range(right - left):
            dy = load(pixels, (0, first), 16) - repeat(i, 16)
            dx = load(pixels, (1, first), 16) - repeat(j, 16)
            colour = repeat(0, 16)
            for channel in range(3):
                apart = load(pixels, (2 + channel, first), 16) - repeat(
                    working[top + i, left + j, channel], 16
                )
                colour += apart * apart
            cost = dy * dy + dx * dx + colour * repeat(_COLOUR_SCALE**-2, 16)
            nearest = where_greater(least, cost, repeat(16 * i + j, 16), nearest)
            least = where_greater(least, cost, cost, least)
    store(pixels, (5, first), nearest)
