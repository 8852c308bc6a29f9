"""Mean-shift regions in CIELAB and position (Comaniciu and Meer), with flat kernels.

Every pixel climbs to a mode, neighbours with like modes form a region, and small regions join the neighbour
nearest in colour.
"""

import numpy as np

from pottics_dask.jit import kernel
from pottics_dask.proposals.colour import to_lab

VERSION = 1  # in store keys: raise it when the regions change

_LANES = 16  # pixels of a window's row that are tested at once
_STEPS = 20
_SETTLED = 0.01  # squared length of a step, in bandwidths
_NEAR = 0.25  # squared distance in colour, in bandwidths, within which two points share a mode
_LINK = 0.1  # and within which the modes of two neighbours make one region
_FAR = 1e6  # the colour of the margin, which no window then takes in


def mean_shift(image: np.ndarray, spatial: float, colour: float, smallest: int) -> np.ndarray:
    """Connected regions of at least `smallest` pixels, numbered from 0, (H, W) int32.

    `spatial` and `colour` are the bandwidths, in pixels and in units of CIELAB.
    """
    modes = find_modes(to_lab(image), spatial, colour)
    height, width, _ = modes.shape
    return _regions(modes.reshape(-1, 3) / np.float32(colour), width, smallest).reshape(height, width)


def find_modes(lab: np.ndarray, spatial: float, colour: float, *, shortcut: bool = True) -> np.ndarray:
    """The colour of each pixel's mode, (H, W, 3), from (3, H, W) planes.

    With `shortcut`, a path and the pixels of like colour that it passes share one mode, which is found once.
    """
    reach = int(spatial)
    padding = (0, 0), (reach, reach), (reach, reach + _LANES)
    planes = np.pad(lab / np.float32(colour), padding, constant_values=_FAR)
    return _climb(
        planes, lab.shape[1], lab.shape[2], float(spatial), _NEAR if shortcut else -1.0
    ) * np.float32(colour)


@kernel
def _window_mean(planes: np.ndarray, point: np.ndarray, spatial: float, out: np.ndarray) -> None:
    """The mean of the pixels within a bandwidth of `point`, which is (y, x, L, a, b), in place and colour."""
    reach, zero, one = int(spatial), np.float32(0), np.float32(1)
    top, left, limit = int(point[0] + 0.5), int(point[1] + 0.5), np.float32(spatial * spatial)
    light, green_red, blue_yellow = point[2], point[3], point[4]
    count = sum_y = sum_x = sum_l = sum_a = sum_b = zero
    lanes = np.uint64((2 * reach + _LANES) // _LANES * _LANES)
    first, first_dx = np.uint64(left), np.float32(-reach)
    for row in range(2 * reach + 1):
        y, dy = np.uint64(top + row), np.float32(row - reach)
        room = limit - dy * dy
        for lane in range(lanes):
            dx = first_dx + np.float32(np.int32(lane))
            dl = planes[0, y, first + lane] - light
            da = planes[1, y, first + lane] - green_red
            db = planes[2, y, first + lane] - blue_yellow
            inside = one if (dl * dl + da * da + db * db <= one) & (dx * dx <= room) else zero
            count += inside
            sum_y += inside * dy
            sum_x += inside * dx
            sum_l += inside * dl
            sum_a += inside * da
            sum_b += inside * db
    share = one / max(count, one)
    out[0], out[1] = top + sum_y * share, left + sum_x * share
    out[2], out[3], out[4] = light + sum_l * share, green_red + sum_a * share, blue_yellow + sum_b * share


@kernel
def _climb(planes: np.ndarray, height: int, width: int, spatial: float, near: float) -> np.ndarray:
    reach = int(spatial)
    modes, known = np.empty((height, width, 3), np.float32), np.zeros((height, width), np.bool_)
    point, mean, path = np.empty(5, np.float32), np.empty(5, np.float32), np.empty((_STEPS + 1, 2), np.int64)
    for y in range(height):
        for x in range(width):
            if known[y, x]:
                continue
            point[0], point[1], path[0, 0], path[0, 1], passed = y, x, y, x, 1
            for channel in range(3):
                point[2 + channel] = planes[channel, y + reach, x + reach]
            for _ in range(_STEPS):
                _window_mean(planes, point, spatial, mean)
                shift = ((mean[0] - point[0]) ** 2 + (mean[1] - point[1]) ** 2) / spatial**2
                row, column, apart = int(mean[0] + 0.5), int(mean[1] + 0.5), 0.0
                point[0], point[1] = mean[0], mean[1]
                for channel in range(3):
                    shift += (mean[2 + channel] - point[2 + channel]) ** 2
                    apart += (mean[2 + channel] - planes[channel, row + reach, column + reach]) ** 2
                    point[2 + channel] = mean[2 + channel]
                if apart < near and known[row, column]:
                    for channel in range(3):
                        point[2 + channel] = modes[row, column, channel]
                    break
                if apart < near:
                    path[passed, 0], path[passed, 1], passed = row, column, passed + 1
                if shift < _SETTLED:
                    break
            for stop in range(passed):
                known[path[stop, 0], path[stop, 1]] = True
                for channel in range(3):
                    modes[path[stop, 0], path[stop, 1], channel] = point[2 + channel]
    return modes


@kernel
def _regions(modes: np.ndarray, width: int, smallest: int) -> np.ndarray:
    """Link like neighbours, then let each small region join its likest neighbour until none is left."""
    count = len(modes)
    parents, borders, edges = np.arange(count).astype(np.int32), np.empty((2 * count, 2), np.int32), 0
    sizes, means = np.ones(count, np.int32), modes.copy()
    for pixel in range(count):
        for other in (pixel - 1 if pixel % width else -1, pixel - width):
            if other >= 0 and _squared_distance(modes, pixel, other) < _LINK:
                _unite(parents, sizes, means, pixel, other)
            elif other >= 0:
                borders[edges, 0], borders[edges, 1], edges = pixel, other, edges + 1
    likest, gaps = np.empty(count, np.int32), np.full(count, np.inf, np.float32)
    while edges:
        kept = 0
        for edge in range(edges):
            a, b = _find(parents, borders[edge, 0]), _find(parents, borders[edge, 1])
            if a != b and min(sizes[a], sizes[b]) < smallest:
                borders[kept, 0], borders[kept, 1], kept = a, b, kept + 1
                gap = _squared_distance(means, a, b)
                for region, neighbour in ((a, b), (b, a)):
                    if gap < gaps[region]:
                        gaps[region], likest[region] = gap, neighbour
        edges = kept
        for end in range(2 * edges):
            region = borders[end // 2, end % 2]
            if gaps[region] < np.inf and sizes[_find(parents, region)] < smallest:
                _unite(parents, sizes, means, region, likest[region])
            gaps[region] = np.inf
    numbers, found = np.empty(count, np.int32), 0
    for pixel in range(count):  # a region's root is its first pixel
        root = _find(parents, pixel)
        numbers[pixel] = found if root == pixel else numbers[root]
        found += root == pixel
    return numbers


@kernel
def _squared_distance(colours: np.ndarray, a: int, b: int) -> float:
    return (
        (colours[a, 0] - colours[b, 0]) ** 2
        + (colours[a, 1] - colours[b, 1]) ** 2
        + (colours[a, 2] - colours[b, 2]) ** 2
    )


@kernel
def _unite(parents: np.ndarray, sizes: np.ndarray, means: np.ndarray, a: int, b: int) -> None:
    a, b = _find(parents, a), _find(parents, b)
    root, other = min(a, b), max(a, b)
    if root != other:
        parents[other] = root
        sizes[root] += sizes[other]
        for channel in range(3):
            means[root, channel] += (
                (means[other, channel] - means[root, channel]) * sizes[other] / sizes[root]
            )


@kernel
def _find(parents: np.ndarray, pixel: int) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = pixel = parents[parents[pixel]]
    return pixel
