"""Low-level descriptors of square patches on a regular grid: RootSIFT and colour statistics.

A patch is 4 x 4 cells. Every scale shares one grid, so that a grid point has one descriptor per kind and
scale. Cells are summed from blocks of 2 x 2 pixels, which is why steps and cell sizes are even.
"""

import numpy as np

from pottics_dask.jit import inlined, kernel
from pottics_dask.simd import absolute, load, maximum, repeat, root, store, total, weighted_sum

ORIENTATIONS = 8
SIDE = 4  # cells along a patch's side
_MOMENTS = 6
_BINS = np.arange(ORIENTATIONS, dtype=np.float32)
_FLAT = 0.5  # mean gradient, in grey levels, below which a patch is noise and is not amplified


def grid(length: int, step: int) -> np.ndarray:
    """Patch centres along an axis of `length` pixels, as even pixel-corner coordinates, centred on it."""
    count = max(1, round(length / step))
    first = (length - (count - 1) * step) // 4 * 2
    return first + step * np.arange(count)


def nearest_points(y: np.ndarray, x: np.ndarray, shape: tuple[int, ...], step: int) -> np.ndarray:
    """The index of the grid point nearest to each place."""
    rows, columns = (grid(length, step) for length in shape)
    row, column = (np.digitize(at, centres[1:] - step // 2) for at, centres in ((y, rows), (x, columns)))
    return row * len(columns) + column


def describe(image: np.ndarray, step: int, cells: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """SIFT (scales, points, 128) and colour (scales, points, 96) descriptors, points in row-major order."""
    return describe_gradients(image, step, cells), _describe_colours(image, step, cells)


def describe_gradients(image: np.ndarray, step: int, cells: tuple[int, ...]) -> np.ndarray:
    """The SIFT half of `describe`."""
    grey = _pad(_grey(np.array(image, order="C")), cells)
    rows, columns = _corners(image, step, cells)
    sift = np.empty((len(cells), len(rows) * len(columns), SIDE * SIDE * ORIENTATIONS), np.float32)
    for scale, cell in enumerate(cells):
        gradients = _orientation_blocks(_blur(grey, cell / 8))
        _gather_cells(gradients, rows, columns, cell // 2, sift[scale])
    return sift


def _describe_colours(image: np.ndarray, step: int, cells: tuple[int, ...]) -> np.ndarray:
    moments = _colour_moments(_pad(image, cells))
    rows, columns = _corners(image, step, cells)
    colour = np.empty((len(cells), len(rows) * len(columns), SIDE * SIDE * _MOMENTS), np.float32)
    for scale, cell in enumerate(cells):
        _gather_cells(moments, rows, columns, cell // 2, colour[scale])
    return colour


def _margin(cells: tuple[int, ...]) -> int:
    return SIDE // 2 * max(cells)


def _pad(image: np.ndarray, cells: tuple[int, ...]) -> np.ndarray:
    """Mirrored outwards until every patch fits, and to whole blocks."""
    sides = [(_margin(cells), _margin(cells) + length % 2) for length in image.shape[:2]]
    return np.ascontiguousarray(np.pad(image, sides + [(0, 0)] * (image.ndim - 2), "symmetric"))


def _corners(image: np.ndarray, step: int, cells: tuple[int, ...]) -> list[np.ndarray]:
    """The grid's rows and columns, in blocks of the padded image."""
    return [(grid(length, step) + _margin(cells)) // 2 for length in image.shape[:2]]


@inlined
def _luma(red: np.float32, green: np.float32, blue: np.float32) -> np.float32:
    return np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue


@kernel
def _grey(image: np.ndarray) -> np.ndarray:
    values, grey = image.ravel(), np.empty(image.shape[:2], np.float32)
    flat = grey.ravel()
    for i in range(len(flat)):
        flat[i] = _luma(
            np.float32(values[3 * i]), np.float32(values[3 * i + 1]), np.float32(values[3 * i + 2])
        )
    return grey


@kernel
def _colour_moments(image: np.ndarray) -> np.ndarray:
    """Sums of brightness and two opponent colours, then of their squares, per 2 x 2 block."""
    height, width, _ = image.shape
    moments = np.empty((height // 2, width // 2, _MOMENTS), np.float32)
    pairs, opponents = image.reshape(height // 2, 6 * width), np.empty((3, 2 * width), np.float32)
    for y in range(height // 2):
        values = pairs[y]
        for x in range(2 * width):
            red, green = np.float32(values[3 * x]), np.float32(values[3 * x + 1])
            blue = np.float32(values[3 * x + 2])
            gain = np.float32(256) / (red + green + blue + np.float32(128))
            opponents[0, x] = (_luma(red, green, blue) - np.float32(128)) * np.float32(0.25)
            opponents[1, x] = (red - green) * gain
            opponents[2, x] = ((red + green) * np.float32(0.5) - blue) * gain
        for channel in range(3):
            upper, lower = opponents[channel, :width], opponents[channel, width:]
            for x in range(width // 2):
                a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
                moments[y, x, channel] = a + b + c + d
                moments[y, x, 3 + channel] = a * a + b * b + c * c + d * d
    return moments


def _blur(grey: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter, cut at 2.5 deviations, with the frame mirrored."""
    reach = int(2.5 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    rows, columns = (np.pad(np.arange(length, dtype=np.uint32), reach, "symmetric") for length in grey.shape)
    return _convolve(grey, (taps / taps.sum()).astype(np.float32), rows, columns)


@kernel
def _convolve(grey: np.ndarray, taps: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Down, then across. `rows` and `columns` list the pixels of each axis with its margins."""
    height, width = grey.shape
    reach, count = len(taps) // 2, len(taps)
    out = np.empty((height, width), np.float32)
    line = np.zeros(len(columns) + 8, np.float32)
    middle = line[reach : reach + width].reshape(1, width)
    for y in range(height):
        weighted_sum(grey, rows[y:], taps, np.int64(0), count, middle, np.int64(0))
        for x in range(reach):
            line[x], line[reach + width + x] = middle[0, columns[x]], middle[0, columns[reach + width + x]]
        for start in range(0, width, 8):  # the margin makes the image eight pixels wide at least
            x, sums = min(start, width - 8), repeat(0, 8)
            for tap in range(count):
                sums += repeat(taps[tap], 8) * load(line, (x + tap,), 8)
            store(out, (y, x), sums)
    return out


@kernel
def _orientation_blocks(grey: np.ndarray) -> np.ndarray:
    """Gradient magnitude per 2 x 2 block, shared linearly between the two nearest orientations."""
    height, width = grey.shape
    blocks = np.zeros((height // 2, width // 2, ORIENTATIONS), np.float32)
    magnitudes, angles = np.zeros(width, np.float32), np.zeros(width, np.float32)
    bins = load(_BINS, (0,), ORIENTATIONS)
    for y in range(1, height - 1):
        above, here, below = grey[y - 1], grey[y], grey[y + 1]
        for x in range(width - 2):
            dx, dy = here[x + 2] - here[x], below[x + 1] - above[x + 1]
            magnitudes[x + 1] = np.float32(0.5) * np.sqrt(dx * dx + dy * dy)
            angles[x + 1] = _eighths_of_turn(dy, dx)
        for x in range(width // 2):
            votes = load(blocks, (y // 2, x, 0), ORIENTATIONS)
            for pixel in (2 * x, 2 * x + 1):
                # How far the angle is from each bin's opposite: 4 at the bin, 3 at its neighbours.
                away = absolute(absolute(repeat(angles[pixel], 8) - bins) - repeat(4, 8))
                votes += repeat(magnitudes[pixel], 8) * maximum(away - repeat(3, 8), repeat(0, 8))
            store(blocks, (y // 2, x, 0), votes)
    return blocks


@inlined
def _eighths_of_turn(dy: np.float32, dx: np.float32) -> np.float32:
    """atan2 in [0, 8], within 0.01, without a call that would stop the loop from vectorising."""
    ratio = (abs(dy) - abs(dx)) / (abs(dy) + abs(dx) + np.float32(1e-12))
    angle = np.float32(1) + ratio * (np.float32(1.2467) - np.float32(0.2467) * ratio * ratio)
    angle = np.float32(4) - angle if dx < 0 else angle
    return np.float32(8) - angle if dy < 0 else angle


@kernel
def _gather_cells(
    blocks: np.ndarray, rows: np.ndarray, columns: np.ndarray, cell: int, out: np.ndarray
) -> None:
    """Write each grid point's descriptor, from the sums over its cells, which are `cell` blocks wide."""
    height, width, channels = blocks.shape
    flat, length = blocks.reshape(height, width * channels), out.shape[1]
    every, ones = np.arange(height).astype(np.uint32), np.ones(height, np.float32)
    # Eight lanes are more than a cell's moments, so the last cell spills into a spare row.
    tall = np.zeros((SIDE + 1, width * channels), np.float32)
    sums = np.empty((len(columns) + 1, length), np.float32)
    for i in range(len(rows)):
        for down in range(SIDE):
            top = rows[i] + (down - SIDE // 2) * cell
            weighted_sum(flat, every, ones, top, top + cell, tall, down)
        for j in range(len(columns)):
            for place in range(SIDE * SIDE):
                down, left = place // SIDE, columns[j] + (place % SIDE - SIDE // 2) * cell
                lanes = load(tall, (down, left * channels), 8)
                for block in range(left + 1, left + cell):
                    lanes += load(tall, (down, block * channels), 8)
                store(sums, (j, place * channels), lanes)
        finished = out[i * len(columns) : (i + 1) * len(columns)]
        if channels == ORIENTATIONS:
            _root_normalise(sums, _FLAT * (2 * SIDE * cell) ** 2, finished)
        else:
            _means_and_deviations(sums, 4 * cell * cell, finished)


@inlined
def _root_normalise(sums: np.ndarray, floor: float, out: np.ndarray) -> None:
    for point in range(len(out)):
        mass = repeat(0, 16)
        for i in range(0, SIDE * SIDE * ORIENTATIONS, 16):
            mass += load(sums, (point, i), 16)
        gain = repeat(np.float32(1) / (total(mass) + np.float32(floor)), 16)
        for i in range(0, SIDE * SIDE * ORIENTATIONS, 16):
            store(out, (point, i), root(load(sums, (point, i), 16) * gain))


@kernel
def _means_and_deviations(sums: np.ndarray, pixels: int, out: np.ndarray) -> None:
    share, source, target = repeat(1 / pixels, 4), sums.ravel(), out.ravel()
    finished = np.empty(len(target) + 1, np.float32)  # four lanes hold three values and a spare
    for first in range(0, len(target), _MOMENTS):
        means, squares = load(source, (first,), 4) * share, load(source, (first + 3,), 4) * share
        store(finished, (first,), means)
        store(finished, (first + 3,), root(maximum(squares - means * means, repeat(0, 4))))
    # sign(x) (sqrt(|x| + 1) - 1), or a few vivid patches would take most of the words.
    for i in range(len(target)):
        target[i] = finished[i] / (np.sqrt(abs(finished[i]) + np.float32(1)) + np.float32(1))
