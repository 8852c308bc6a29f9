"""What every kind of shape is drawn as: spans of pixels down the image's columns.

Spans are int64 (N, 3): a column, the first row, and the row after the last. Time and memory follow the
length of a shape's outline, not the size of the image.
"""

from typing import NamedTuple, Protocol

import numpy as np


class Bounds(NamedTuple):
    """A rectangle of whole pixels. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, points: np.ndarray, margin: int = 1) -> "Bounds":
        """The pixels that (N, 2) points of x and y can touch."""
        if not len(points):
            return cls(0, 0, 0, 0)
        low, high = np.floor(points.min(axis=0)) - margin, np.ceil(points.max(axis=0)) + margin
        return cls(*map(int, (*low, *high)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def within(self, other: "Bounds") -> "Bounds":
        left, top = max(self.left, other.left), max(self.top, other.top)
        right, bottom = min(self.right, other.right), min(self.bottom, other.bottom)
        return Bounds(left, top, max(left, right), max(top, bottom))


class Geometry(Protocol):
    @property
    def bounds(self) -> Bounds: ...

    def effort(self, image: Bounds) -> float:
        """About the length of the outline, in pixels, which is what drawing it costs."""

    def spans(self, window: Bounds) -> np.ndarray:
        """Its spans in the window's columns. They may overlap, and reach above or below the window."""


def as_points(coordinates: object) -> np.ndarray:
    """Float (N, 2) from pairs of x and y, or from x and y in turn."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if not (np.abs(points) < 1e8).all():
        raise ValueError("a shape has a coordinate that is no usable number")
    return points


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, one after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def bitmap_spans(inside: np.ndarray, left: int, top: int) -> np.ndarray:
    """The spans of a bool (H, W) array that lies at this place."""
    columns, rows = np.nonzero(np.diff(inside.T, prepend=False, append=False))
    return np.column_stack([columns[::2] + left, rows[::2] + top, rows[1::2] + top])
