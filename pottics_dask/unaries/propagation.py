"""Pixel posteriors as a Gaussian-weighted mean of the patches' (Csurka and Perronnin, equation 5)."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pottics_dask.features.descriptors import grid
from pottics_dask.jit import kernel
from pottics_dask.simd import add_row, load, maximum, repeat, store, weighted_sum, where_greater
from pottics_dask.unaries.protocol import Unary

_BAND = 32  # rows
_STRIP = 32  # columns
_REACH = 3.0  # standard deviations


@dataclass(frozen=True)
class PatchUnary(Unary):
    """Class posteriors of every pixel, held as those of the patches and expanded a band at a time.

    A rejected class's are zero. Those of one-against-the-rest classifiers need not sum to one.
    """

    posteriors: np.ndarray  # (sizes of patch, grid rows, grid columns, classes that passed) float32
    passed: np.ndarray  # (classes,) bool
    shape: tuple[int, int]
    step: int
    sigmas: tuple[float, ...]  # of each size of patch

    @property
    def classes(self) -> int:
        return len(self.passed)

    def bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        down, across = (_weights(length, self.step, self.sigmas) for length in self.shape)
        sizes, grid_rows, _, classes = self.posteriors.shape
        wide = (across[:, None] @ self.posteriors).reshape(sizes, grid_rows, -1)
        heights, widths = down.sum(2), across.sum(2)
        for top in range(0, self.shape[0], _BAND):
            rows = slice(top, top + _BAND)
            reached = down[:, rows].any(1)
            band = (down[:, rows].swapaxes(0, 1)[:, reached] @ wide[reached]).reshape(
                -1, self.shape[1], classes
            )
            if sizes > 1:
                band *= 1 / (heights[:, rows].T @ widths)[:, :, None]
            if not self.passed.all():
                band, passed = np.zeros((*band.shape[:2], self.classes), np.float32), band
                band[:, :, self.passed] = passed
            yield rows, band

    def pool(self, regions: np.ndarray) -> np.ndarray:
        if len(self.sigmas) > 1:  # then a pixel's weights are not a row's times a column's
            return super().pool(regions)
        down, across = (_weights(length, self.step, self.sigmas)[0] for length in self.shape)
        before = np.vstack([np.zeros_like(across[0]), across.cumsum(0, dtype=float)]).astype(np.float32)
        means = np.zeros((int(regions.max()) + 1, self.classes), np.float32)
        means[:, self.passed] = _pool_runs(
            regions.astype(np.int32, order="C"),
            len(means),
            np.ascontiguousarray(self.posteriors[0], np.float32),
            (down, _spans(down)),
            (before, _spans(across)),
        )
        return means

    def labels(self) -> np.ndarray:
        down, across = (_weights(length, self.step, self.sigmas) for length in self.shape)
        strips = np.pad(across.swapaxes(1, 2), ((0, 0), (0, 0), (0, -self.shape[1] % _STRIP)))
        posteriors = np.ascontiguousarray(self.posteriors, np.float32)
        best = _likeliest(posteriors, down, _spans(down), np.ascontiguousarray(strips), _spans(across))
        return np.flatnonzero(self.passed).astype(np.int16).take(best[:, : self.shape[1]].astype(np.intp))


def _spans(weights: np.ndarray) -> np.ndarray:
    """(..., pixels, 2): the first grid point that counts for each pixel, and the one after its last."""
    first = (weights > 0).argmax(-1)
    return np.stack([first, first + (weights > 0).sum(-1)], axis=-1)


@kernel
def _likeliest(
    posteriors: np.ndarray, down: np.ndarray, rows: np.ndarray, across: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The best class of each pixel, as a float. A strip of columns at a time stays in the nearest cache."""
    sizes, grid_rows, _, classes = posteriors.shape
    best = np.empty((down.shape[1], across.shape[2]), np.float32)
    wide = np.empty((sizes, grid_rows, classes, _STRIP), np.float32)
    for left in range(0, best.shape[1], _STRIP):
        for size in range(sizes):
            first, stop = across.shape[1], 0
            for x in range(left, min(left + _STRIP, columns.shape[1])):
                first, stop = min(first, columns[size, x, 0]), max(stop, columns[size, x, 1])
            for row in range(grid_rows):
                for k in range(classes):
                    sums = repeat(0, _STRIP)
                    for point in range(np.uint64(first), np.uint64(stop)):
                        weights = load(across, (size, point, left), _STRIP)
                        sums += repeat(posteriors[size, row, point, k], _STRIP) * weights
                    store(wide, (size, row, k, 0), sums)
        for y in range(len(best)):
            top, label = repeat(-np.inf, _STRIP), repeat(0, _STRIP)
            for k in range(classes):
                sums = repeat(0, _STRIP)
                for size in range(sizes):
                    for point in range(np.uint64(rows[size, y, 0]), np.uint64(rows[size, y, 1])):
                        sums += repeat(down[size, y, point], _STRIP) * load(wide, (size, point, k, 0), _STRIP)
                top, label = maximum(sums, top), where_greater(sums, top, repeat(k, _STRIP), label)
            store(best, (y, left), label)
    return best


@kernel
def _pool_runs(
    regions: np.ndarray,
    count: int,
    posteriors: np.ndarray,
    vertical: tuple[np.ndarray, np.ndarray],
    horizontal: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Pool without each pixel's posteriors, by summing the weights of each run of pixels in a region."""
    (down, rows), (before, columns) = vertical, horizontal
    (height, width), (_, points, classes) = regions.shape, posteriors.shape
    sums, areas = np.zeros((count, classes), np.float32), np.zeros(count, np.float32)
    flat, line = posteriors.reshape(-1, points * classes), np.empty((1, points * classes), np.float32)
    by_point, run = line.reshape(points, classes), np.empty((1, classes), np.float32)
    every, weights = np.arange(max(len(flat), points)).astype(np.uint32), np.empty(points, np.float32)
    only = np.int64(0)
    for y in range(height):
        weighted_sum(flat, every, down[y], rows[y, 0], rows[y, 1], line, only)
        left = 0
        for x in range(width):
            if x + 1 == width or regions[y, x + 1] != regions[y, x]:
                first, stop = columns[left, 0], columns[x, 1]
                for point in range(np.uint64(first), np.uint64(stop)):
                    weights[point] = before[x + 1, point] - before[left, point]
                weighted_sum(by_point, every, weights, first, stop, run, only)
                add_row(sums, np.int64(regions[y, x]), run, only)
                areas[regions[y, x]] += x + 1 - left
                left = x + 1
    for region in range(count):
        for k in range(classes):
            sums[region, k] /= areas[region]
    return sums


@functools.lru_cache(maxsize=32)
def _weights(length: int, step: int, sigmas: tuple[float, ...]) -> np.ndarray:
    """Normal densities along one axis, (sizes, pixels, grid points), scaled to sum to one for each pixel."""
    deviations = np.array(sigmas)[:, None, None]
    squares = ((np.arange(length)[:, None] + 0.5 - grid(length, step)) / deviations) ** 2
    squares -= squares.min((0, 2), keepdims=True)  # the nearest point always counts
    weights = np.exp(-0.5 * squares) * (squares <= _REACH**2) / deviations
    return (weights / weights.sum((0, 2), keepdims=True)).astype(np.float32)
