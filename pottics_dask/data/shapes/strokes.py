"""Lines and points that are one pixel wide. Whole coordinates are the corners of pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pottics_dask.data.shapes.spans import Bounds, ranges


@dataclass(frozen=True, eq=False)
class Stroke:
    """A path through (N, 2) points of x and y. A single point is its pixel."""

    points: np.ndarray

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds.around(self.points)

    def effort(self, image: Bounds) -> float:
        return np.abs(np.diff(self.points, axis=0)).sum()

    def spans(self, window: Bounds) -> np.ndarray:
        starts = np.floor(self.points)
        moves = np.diff(starts, axis=0, append=starts[-1:])
        steps = np.abs(moves).max(axis=1).clip(1).astype(np.int64)
        along = ranges(0 * steps, steps)[:, None] * np.repeat(moves / steps[:, None], steps, axis=0)
        x, y = np.floor(np.repeat(starts, steps, axis=0) + along + 0.5).astype(np.int64).T
        return np.column_stack([x, y, y + 1])[(window.left <= x) & (x < window.right)]
