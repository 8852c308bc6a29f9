"""Shapes that are given as pixels, or that Pillow draws."""

import io
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw

from pottics_dask.data.shapes.spans import Bounds, bitmap_spans, ranges


@dataclass(frozen=True, eq=False)
class RunLengths:
    """Runs outside and inside by turns. COCO counts down the columns of `frame`, CVAT along its rows."""

    lengths: np.ndarray
    frame: Bounds
    by_columns: bool

    def __post_init__(self) -> None:
        height, width = self.frame.shape
        if self.lengths.sum() != height * width or min(self.lengths.min(), height, width) < 0:
            raise ValueError(f"an RLE does not cover height {height} by width {width}")

    @property
    def bounds(self) -> Bounds:
        return self.frame

    @property
    def area(self) -> float:
        return float(self.lengths[1::2].sum())

    def effort(self, image: Bounds) -> float:
        return len(self.lengths) + (
            self.area / self.frame.shape[0] if self.by_columns else sum(self.frame.shape)
        )

    def spans(self, window: Bounds) -> np.ndarray:
        left, top, (height, width) = self.frame.left, self.frame.top, self.frame.shape
        ends = np.cumsum(self.lengths)
        if not self.by_columns:
            ends = ends.clip((window.top - top) * width, (window.bottom - top) * width)
            lengths = np.diff(ends, prepend=(window.top - top) * width)
            inside = np.repeat(np.arange(len(ends)) % 2 == 1, lengths).reshape(-1, width)
            return bitmap_spans(inside[:, window.left - left : window.right - left], window.left, window.top)
        runs = ends[: len(ends) // 2 * 2].reshape(-1, 2)
        start, stop = runs.clip((window.left - left) * height, (window.right - left) * height).T
        counts = np.where(stop > start, (stop - 1) // height - start // height + 1, 0)
        columns = ranges(start // height, counts)
        rows = np.repeat(np.column_stack([start, stop]), counts, axis=0) - (columns * height)[:, None]
        return np.column_stack([columns + left, rows.clip(0, height) + top])


@dataclass(frozen=True, eq=False)
class Patch:
    """A small image file, of which the pixels above zero are inside."""

    data: bytes
    left: int
    top: int

    @cached_property
    def bounds(self) -> Bounds:
        try:
            width, height = Image.open(io.BytesIO(self.data)).size
        except Image.DecompressionBombError as error:
            raise ValueError(error) from None
        return Bounds(self.left, self.top, self.left + width, self.top + height)

    def effort(self, image: Bounds) -> float:
        return math.prod(self.bounds.shape) / 100

    def spans(self, window: Bounds) -> np.ndarray:
        left, top, right, bottom = np.subtract(window, [self.left, self.top] * 2)
        inside = np.asarray(Image.open(io.BytesIO(self.data)))[top:bottom, left:right] > 0
        return bitmap_spans(inside, window.left, window.top)


@dataclass(frozen=True, eq=False)
class Sketch:
    """A figure as Pillow draws it, which is how LabelMe does. Whole coordinates are the centres of pixels.

    A rectangle or an ellipse is given by two corners.
    """

    figure: Literal["polygon", "rectangle", "ellipse", "line"]
    points: np.ndarray
    width: int = 1  # of a line

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds.around(self.points, self.width + 1)

    def effort(self, image: Bounds) -> float:
        return np.abs(self.points - np.roll(self.points, 1, axis=0)).sum()

    def spans(self, window: Bounds) -> np.ndarray:
        canvas = Image.new("1", window.shape[::-1])
        points = (np.trunc(self.points) - window[:2]).ravel().tolist()  # Pillow truncates, so do that first
        options = {"width": self.width} if self.figure == "line" else {}
        getattr(ImageDraw.Draw(canvas), self.figure)(points, fill=1, **options)
        return bitmap_spans(np.asarray(canvas), window.left, window.top)
