"""Each object's size, place and mean intensities, summed over the windows."""

from dataclasses import dataclass

import numpy as np

from pottics_dask.measuring.ground import GroundGrid
from pottics_dask.measuring.numbering import Numbering, Reader, Runs, Window, shifted

_VALUES = 2**24  # intensities that are read at a time
_DIRECTIONS = (0, 1), (1, 1), (1, 0), (1, -1)  # (y, x), by increasing angle


@dataclass(frozen=True)
class Properties:
    """A row for each object, in the order of their numbers. Places count from the plane's corner."""

    classes: np.ndarray  # (objects,) the least class index among its pixels
    pixels: np.ndarray  # (objects,)
    perimeters: np.ndarray  # (objects,) in the unit of the spacing, holes included
    centroids: np.ndarray  # (objects, 2) y and x in pixels; the first pixel's centre is at 0.5
    boxes: np.ndarray  # (objects, 4) top, left, bottom and right in pixels
    means: np.ndarray  # (objects, channels)
    areas: np.ndarray  # (objects,) in the unit of the spacing, squared


def measure(
    objects: Numbering,
    classes: Reader,
    intensities: Reader | None = None,
    channels: int = 0,
    spacing: tuple[float, float] = (1.0, 1.0),
    ground: GroundGrid | None = None,
) -> Properties:
    """Measure the objects of one plane.

    Parameters
    ----------
    objects : Numbering
    classes, intensities : callable
        Give a window's class indices, (h, w), and the image's values in it, (h, w, channels).
    channels : int
    spacing : (float, float)
        A pixel's height and width.
    ground : GroundGrid, optional
        Replaces `spacing` by each pixel's own size in metres.
    """
    size = objects.count + 1  # the first row gathers what is no object
    lows, highs = np.full((3, size), np.iinfo(np.int64).max), np.zeros((2, size), np.int64)
    sums, perimeters, areas = np.zeros((3 + channels, size)), np.zeros(size), np.zeros(size)
    uniform_metric = np.array([spacing[1] ** 2, 0, spacing[0] ** 2])
    for window, frame in objects.frames():
        if not (numbers := shifted(frame, 0, 0)).any():
            continue
        own, rows, columns, lengths = Runs.of(numbers)
        y, x = rows + window[0].start, columns + window[1].start
        starts = rows * numbers.shape[1] + columns
        kinds = np.minimum.reduceat(classes(window).ravel(), starts)
        for low, values in zip(lows, (y, x, kinds.astype(np.int64)), strict=True):
            np.minimum.at(low, own, values)
        for high, values in zip(highs, (y + 1, x + lengths), strict=True):
            np.maximum.at(high, own, values)
        for total, values in zip(sums, (1.0, y + 0.5, x + lengths / 2), strict=False):
            np.add.at(total, own, lengths * values)
        if ground:
            np.add.at(areas, own, np.add.reduceat(ground.compute_areas(window).ravel(), starts))
            _add_ground_perimeters(perimeters, frame, window, ground)
        else:
            for direction, weight in zip(_DIRECTIONS, _compute_crofton_weights(uniform_metric), strict=True):
                np.add.at(perimeters, numbers[numbers != shifted(frame, *direction)], weight)
        if intensities:
            _add_intensities(sums[3:], numbers, window, intensities)
    means = (sums[1:, 1:] / sums[0, 1:]).T
    boxes = np.vstack([lows[:2], highs]).T[1:]
    areas = areas if ground else sums[0] * (spacing[0] * spacing[1])
    return Properties(
        lows[2, 1:],
        sums[0, 1:].astype(np.int64),
        perimeters[1:],
        means[:, :2],
        boxes,
        means[:, 2:],
        areas[1:],
    )


def _add_ground_perimeters(
    perimeters: np.ndarray, frame: np.ndarray, window: Window, ground: GroundGrid
) -> None:
    numbers = shifted(frame, 0, 0)
    is_exit = np.stack([numbers != shifted(frame, *direction) for direction in _DIRECTIONS])
    rows, columns = np.nonzero(is_exit.any(axis=0) & (numbers > 0))
    if len(rows):
        metrics = ground.interpolate_metrics(rows + window[0].start, columns + window[1].start)
        lengths = (_compute_crofton_weights(metrics) * is_exit[:, rows, columns]).sum(axis=0)
        np.add.at(perimeters, numbers[rows, columns], lengths)


def _add_intensities(sums: np.ndarray, numbers: np.ndarray, window: Window, read: Reader) -> None:
    step = max(1, _VALUES // (numbers.shape[1] * len(sums)))
    for top in range(0, len(numbers), step):
        runs, start = Runs.of(band := numbers[top : top + step]), window[0].start + top
        values = read((slice(start, start + len(band)), window[1]))
        starts = runs.rows * band.shape[1] + runs.columns
        with np.errstate(invalid="ignore"):  # infinities where there is no data
            for channel, total in enumerate(sums):
                np.add.at(
                    total, runs.numbers, np.add.reduceat(values[..., channel].ravel(), starts, dtype=float)
                )


def _compute_crofton_weights(metric: np.ndarray) -> np.ndarray:
    """Return the outline length per exit from an object of a pixel line in each of `_DIRECTIONS`, (4, ...).

    By Crofton's formula, it is the distance between adjacent lines times the angle that their direction
    represents. `metric` is (3, ...), as `GroundGrid.compute_metrics` returns it.
    """
    xx, xy, yy = metric
    area = np.sqrt(np.maximum(xx * yy - xy**2, 0))
    lengths = np.sqrt([x * x * xx + 2 * x * y * xy + y * y * yy for y, x in _DIRECTIONS])
    diagonal, vertical, antidiagonal = np.arctan2(area, [xy + xx, xy, xy - xx])  # angles from the x axis
    spans = np.array([np.pi - antidiagonal + diagonal, vertical, antidiagonal - diagonal, np.pi - vertical])
    return area / np.maximum(lengths, np.finfo(float).tiny) * spans / 2
