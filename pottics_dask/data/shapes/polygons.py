"""Filled polygons. Whole coordinates are the corners of pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pottics_dask.data.shapes.spans import Bounds, as_points, ranges

_GRID = 5  # the COCO API snaps vertices to fifths of a pixel
_BATCH = 1 << 18  # crossings that are worked out at once


@dataclass(frozen=True, eq=False)
class Polygons:
    """The union of `parts`. Each part is its outline and then its holes, as (N, 2) points of x and y.

    With `snapped`, the pixels are those of the COCO API. Otherwise they are those whose centres are inside,
    as in GDAL.
    """

    parts: Sequence[Sequence[np.ndarray]]
    snapped: bool = True

    @classmethod
    def of(cls, *outlines: object) -> "Polygons":
        return cls([[as_points(outline)] for outline in outlines])

    @classmethod
    def rectangle(cls, left: float, top: float, right: float, bottom: float) -> "Polygons":
        return cls.of([left, top, right, top, right, bottom, left, bottom])

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds.around(np.concatenate([np.empty((0, 2)), *self._rings]))

    @property
    def area(self) -> float:
        return sum(_area(outline) - sum(map(_area, holes)) for outline, *holes in self.parts)

    @property
    def _rings(self) -> list[np.ndarray]:
        return [ring for part in self.parts for ring in part]

    def effort(self, image: Bounds) -> float:
        return sum(np.abs(np.diff(_closed(ring)[:, 0].clip(0, image.right))).sum() for ring in self._rings)

    def spans(self, window: Bounds) -> np.ndarray:
        return np.concatenate(
            [np.empty((0, 3), np.int64), *(self._fill(part, window) for part in self.parts)]
        )

    def _fill(self, rings: Sequence[np.ndarray], window: Bounds) -> np.ndarray:
        """Each edge switches the fill on or off where it crosses the middle of a pixel column."""
        edges = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in map(_closed, rings)])
        if self.snapped:  # column c has its middle between the grid lines 5c + 2 and 5c + 3
            edges = np.trunc(_GRID * edges + 0.5).astype(np.int64)
            ends = (np.sort(edges[..., 0]) + 2) // _GRID
        else:
            ends = np.floor(np.sort(edges[..., 0]) + 0.5).astype(np.int64)
        first, stop = ends.clip(window.left, window.right).T
        counts, stride = stop - first, window.bottom + 1
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _BATCH)) + 1
        places = []
        for batch in map(slice, [0, *cuts], [*cuts, None]):
            columns = ranges(first[batch], counts[batch])
            crossing = np.repeat(edges[batch], counts[batch], axis=0)
            rows = (_snapped_rows if self.snapped else _exact_rows)(crossing, columns)
            places.append(columns * stride + rows.clip(window.top, window.bottom).astype(np.int64))
        columns, rows = np.divmod(np.sort(np.concatenate(places)).reshape(-1, 2), stride)
        return np.column_stack([columns[:, 0], rows])


def _closed(ring: np.ndarray) -> np.ndarray:
    return np.concatenate([ring, ring[:1]])


def _area(ring: np.ndarray) -> float:
    x, y = (ring - ring[:1]).T
    return abs(float(x[:-1] @ y[1:] - y[:-1] @ x[1:])) / 2


def _exact_rows(edges: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The first row whose centre is below each edge."""
    (x0, y0), (x1, y1) = edges.transpose(1, 2, 0)
    return np.ceil(y0 + (columns + 0.5 - x0) * (y1 - y0) / (x1 - x0) - 0.5)


def _snapped_rows(edges: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The same, for edges that are digitised on the finer grid: from where each steps over the middle."""
    left = _GRID * columns + 2
    across, down = np.abs(edges[:, 1] - edges[:, 0]).T
    steep = down > across
    # An edge is walked along its longer axis, in the rising direction.
    backwards = np.where(steep, edges[:, 0, 1] > edges[:, 1, 1], edges[:, 0, 0] > edges[:, 1, 0])
    (x0, y0), (x1, y1) = np.where(backwards[:, None, None], edges[:, ::-1], edges).transpose(1, 2, 0)
    rise = (y1 - y0) / (x1 - x0)
    shallow = np.trunc(y0 + rise * (left + (rise < 0) - x0) + 0.5)
    run = (x1 - x0) / np.where(steep, y1 - y0, 1)
    step = np.rint((left + 0.5 - x0) / run)
    has_crossed = (x0 + run * step + 0.5 >= left + 1) == (run > 0)
    return (np.where(steep, y0 + step - has_crossed, shallow) + 2) // _GRID
