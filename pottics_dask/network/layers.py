"""The layers of a convolutional network and their gradients, as kernels.

A *map* is float32 (blocks, height + 2, width + 2, 16): its channels in blocks of 16, so that each pixel of a
block fills a vector register, and a frame of zeros that stands for what lies beyond the image. It is at
least 4 pixels high and wide. In a band of a larger map, the frame's top and bottom are the neighbouring rows.

Filters are (output blocks, input channels, 3, 3, 16).
"""

import math
from collections.abc import Callable

import numpy as np

from pottics_dask.jit import inlined, kernel
from pottics_dask.simd import load, maximum, repeat, store, total, where_greater
from pottics_dask.simd.tiles import HAS_WIDE_REGISTERS, add_scaled, tile

BLOCK = 16
# As many sums as fit the registers. The results do not depend on them.
_PIXELS = 12 if HAS_WIDE_REGISTERS else 4
_CHANNELS = 4
_RUN = 256  # pixels whose inputs stay in the nearest cache


def new_map(channels: int, height: int, width: int, new: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    return aligned((-(-channels // BLOCK), height + 2, width + 2, BLOCK), new)


def aligned(shape: tuple[int, ...], new: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """An array that starts on a cache line, since a load across two lines takes twice as long."""
    size = math.prod(shape)
    memory = new(size + BLOCK, np.float32)
    start = -memory.ctypes.data // memory.itemsize % BLOCK
    return memory[start : start + size].reshape(shape)


@kernel
def convolve(
    source: np.ndarray, filters: np.ndarray, bias: np.ndarray, gate: np.ndarray, out: np.ndarray
) -> None:
    """out = bias + the 3 x 3 correlation of `source` with `filters`, where `gate` is positive, and else 0.

    With `out` as its own gate this is a rectified layer. With a rectified layer's output, it is that
    layer's gradient.
    """
    blocks, height, width, _ = out.shape
    values = source.reshape(-1)
    results = out.reshape(-1)
    gates = gate.reshape(-1)
    factors = filters.reshape(-1)
    plane, channels, zero = height * width, filters.shape[1], repeat(0, BLOCK)
    # The rows are taken as one line of pixels, and the frame is mended afterwards.
    first, stop = width + 1, plane - width - 1
    for run in range(first, stop, 8 * _PIXELS):
        for block in range(blocks):
            for start in range(run, min(run + 8 * _PIXELS, stop), _PIXELS):
                pixel = min(start, stop - _PIXELS)
                sums = tile(load(bias, (block * BLOCK,), BLOCK), _PIXELS)
                for group in range(len(source)):
                    for row in range(3):
                        at = (group * plane + pixel + (row - 1) * width - 1) * BLOCK
                        tap = ((block * channels + group * BLOCK) * 3 + row) * 3 * BLOCK
                        for k in range(min(BLOCK, channels - group * BLOCK)):
                            for column in range(3):
                                weights = load(factors, (tap + (9 * k + column) * BLOCK,), BLOCK)
                                sums = add_scaled(values, (at + k + column * BLOCK,), BLOCK, weights, sums)
                at = (block * plane + pixel) * BLOCK
                for i in range(_PIXELS):
                    place = (at + i * BLOCK,)
                    store(results, place, sums[i])
                    store(results, place, where_greater(load(gates, place, BLOCK), zero, sums[i], zero))
    for block in range(blocks):
        for row in range(1, height - 1):
            store(out, (block, row, 0, 0), zero)
            store(out, (block, row, width - 1, 0), zero)


@kernel
def add_filter_gradient(
    source: np.ndarray, errors: np.ndarray, filters: np.ndarray, bias: np.ndarray
) -> None:
    """Add the gradients of `convolve` to `filters` and `bias`, given those of its result."""
    blocks, height, width, _ = errors.shape
    values, slopes = source.reshape(-1), errors.reshape(-1)
    plane, channels, zero = height * width, filters.shape[1], repeat(0, BLOCK)
    first, stop = width, plane - width
    for run in range(first, stop, _RUN):
        count = min(_RUN, stop - run)
        for block in range(blocks):
            own, summed = (block * plane + run) * BLOCK, load(bias, (block * BLOCK,), BLOCK)
            for pixel in range(count):
                summed += load(slopes, (own + pixel * BLOCK,), BLOCK)
            store(bias, (block * BLOCK,), summed)
            for channel in range(0, channels, _CHANNELS):
                for row in range(3):
                    at = (channel // BLOCK * plane + run + (row - 1) * width) * BLOCK + channel % BLOCK
                    # Wide registers hold the sums of all three columns at once, and others of one.
                    for column in range(1 if HAS_WIDE_REGISTERS else 3):
                        left = middle = right = tile(zero, _CHANNELS)
                        for pixel in range(count):
                            x, error = (at + pixel * BLOCK,), own + (pixel - column) * BLOCK
                            left = add_scaled(values, x, 1, load(slopes, (error + BLOCK,), BLOCK), left)
                            if HAS_WIDE_REGISTERS:
                                middle = add_scaled(values, x, 1, load(slopes, (error,), BLOCK), middle)
                                right = add_scaled(values, x, 1, load(slopes, (error - BLOCK,), BLOCK), right)
                        for i in range(_CHANNELS):
                            if channel + i < channels:
                                _add(filters, (block, channel + i, row, column, 0), left[i])
                                if HAS_WIDE_REGISTERS:
                                    _add(filters, (block, channel + i, row, 1, 0), middle[i])
                                    _add(filters, (block, channel + i, row, 2, 0), right[i])


@inlined
def _add(array: np.ndarray, index: tuple[int, ...], lanes: np.ndarray) -> None:
    store(array, index, load(array, index, BLOCK) + lanes)


@kernel
def pool(fine: np.ndarray, coarse: np.ndarray) -> None:
    """coarse = the greatest of each 2 x 2 pixels of `fine`."""
    for block in range(len(coarse)):
        for y in range(1, coarse.shape[1] - 1):
            for x in range(1, coarse.shape[2] - 1):
                most = load(fine, (block, 2 * y, 2 * x, 0), BLOCK)
                for i in range(1, 4):
                    most = maximum(most, load(fine, (block, 2 * y - i // 2, 2 * x - i % 2, 0), BLOCK))
                store(coarse, (block, y, x, 0), most)


@kernel
def pool_gradient(
    fine: np.ndarray, coarse: np.ndarray, coarse_errors: np.ndarray, errors: np.ndarray
) -> None:
    """Add the gradient of `pool` to the `errors` of `fine`, and take them back through its rectifier."""
    zero = repeat(0, BLOCK)
    for block in range(len(coarse)):
        for y in range(1, coarse.shape[1] - 1):
            for x in range(1, coarse.shape[2] - 1):
                most = load(coarse, (block, y, x, 0), BLOCK)
                slope = load(coarse_errors, (block, y, x, 0), BLOCK)
                for i in range(4):
                    place = block, 2 * y - 1 + i // 2, 2 * x - 1 + i % 2, 0
                    value = load(fine, place, BLOCK)
                    error = load(errors, place, BLOCK) + where_greater(most, value, zero, slope)
                    slope = where_greater(most, value, slope, zero)  # of equal pixels, the first takes it
                    store(errors, place, where_greater(value, zero, error, zero))


@kernel
def add_enlarged(coarse: np.ndarray, fine: np.ndarray, out: np.ndarray) -> None:
    """out = fine + each pixel of `coarse` repeated 2 x 2 times."""
    for block in range(len(fine)):
        for y in range(1, fine.shape[1] - 1):
            for x in range(1, fine.shape[2] - 1):
                lanes = load(coarse, (block, (y + 1) // 2, (x + 1) // 2, 0), BLOCK)
                store(out, (block, y, x, 0), load(fine, (block, y, x, 0), BLOCK) + lanes)


@kernel
def enlarged_gradient(coarse: np.ndarray, errors: np.ndarray, coarse_errors: np.ndarray) -> None:
    """The gradient of `add_enlarged` for `coarse`, taken back through its rectifier."""
    zero = repeat(0, BLOCK)
    for block in range(len(coarse)):
        for y in range(1, coarse.shape[1] - 1):
            for x in range(1, coarse.shape[2] - 1):
                place, summed = (block, y, x, 0), zero
                for i in range(4):
                    summed += load(errors, (block, 2 * y - i // 2, 2 * x - i % 2, 0), BLOCK)
                store(coarse_errors, place, where_greater(load(coarse, place, BLOCK), zero, summed, zero))


@kernel
def fill(inputs: np.ndarray, gains: np.ndarray, top: int, out: np.ndarray) -> None:
    """Put `inputs` (h, w, channels) times `gains` in a map, from its row `top` on. The rest stays."""
    height, width, channels = inputs.shape
    values, factors = inputs.reshape(-1), np.zeros(len(out) * BLOCK, np.float32)
    for k in range(channels):
        factors[k] = gains[k]
    for block in range(len(out)):
        lanes = load(factors, (block * BLOCK,), BLOCK)
        for y in range(height):
            row = top + y + 1
            for x in range(width):
                at = (y * width + x) * channels + block * BLOCK
                if at + BLOCK <= len(values):  # what it takes of the next pixels is multiplied by 0
                    store(out, (block, row, x + 1, 0), lanes * load(values, (at,), BLOCK))
                else:
                    for k in range(min(BLOCK, channels - block * BLOCK)):
                        out[block, row, x + 1, k] = factors[block * BLOCK + k] * values[at + k]


@kernel
def add_head(last: np.ndarray, head: np.ndarray, scores: np.ndarray) -> None:
    """Add `head` (classes, 16) times each pixel of a map to `scores`, (h, w, classes), as far as they go."""
    for y in range(len(scores)):
        for k in range(len(head)):
            factors = load(head, (k, 0), BLOCK)
            for x in range(scores.shape[1]):
                scores[y, x, k] += total(factors * load(last, (0, y + 1, x + 1, 0), BLOCK))


@kernel
def head_gradient(
    last: np.ndarray, head: np.ndarray, errors: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """From `errors` (classes, pixels), add the head's gradient to `sums`, and put the map's in `out`."""
    pixels, results, zero = last.reshape(-1, BLOCK), out.reshape(-1, BLOCK), repeat(0, BLOCK)
    for pixel in range(len(pixels)):
        values, back = load(pixels, (pixel, 0), BLOCK), zero
        for k in range(len(head)):
            error = repeat(errors[k, pixel], BLOCK)
            back += error * load(head, (k, 0), BLOCK)
            _add(sums, (k, 0), error * values)
        store(results, (pixel, 0), where_greater(values, zero, back, zero))
