"""The shapes of one image, and their mask."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from pottics_dask.data.labels.encoding import Label
from pottics_dask.data.labels.masks import Mask, Supervision, named_mask
from pottics_dask.data.labels.weak import Box, paint_boxes
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.shapes.spans import Bounds, Geometry, ranges
from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source
from pottics_dask.io.text import expecting

MAX_OUTLINE = 5_000_000  # pixels of outline in one image, beyond a quarter of the image's own pixels
_LONG_SPAN = 48  # pixels from which a slice fills a span faster than a list of indices does


class Shape(NamedTuple):
    """`box` is set where the shape may be only a bounding box."""

    name: str
    geometry: Geometry
    box: Box | None = None

    @classmethod
    def of_box(cls, name: str, left: float, top: float, right: float, bottom: float) -> "Shape":
        edges = left, top, right, bottom
        return cls(name, Polygons.rectangle(*edges), Box(Label(name=name), *edges))


def smaller_on_top(shapes: Iterable[Shape]) -> list[Shape]:
    """The order for formats that have none: a window lies on its wall, whichever the file lists first."""
    return sorted(shapes, key=lambda shape: (-shape.geometry.area, shape.name))  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Drawing:
    """Shapes from the bottom to the top, on an image of `size` (H, W). `rest` names what none covers."""

    shapes: Sequence[Shape]
    size: tuple[int, int]
    rest: str

    @cached_property
    def bounds(self) -> np.ndarray:
        """Int (shapes, 4): the left, top, right and bottom of each shape, cut to the image."""
        boxes = np.array([shape.geometry.bounds for shape in self.shapes], np.int64).reshape(-1, 4)
        return boxes.clip(0, self.size[::-1] * 2)

    def draw(self, rows: slice = slice(None), columns: slice = slice(None)) -> Mask:
        """The mask of the whole image, or of one window. Nothing larger than the window is allocated."""
        (top, bottom, _), (left, right, _) = rows.indices(self.size[0]), columns.indices(self.size[1])
        window = Bounds(left, top, right, bottom)
        low, high = np.maximum(self.bounds[:, :2], window[:2]), np.minimum(self.bounds[:, 2:], window[2:])
        shapes = [self.shapes[at] for at in np.flatnonzero((low < high).all(axis=1)).tolist()]
        # Each pixel first gets the number of its topmost shape, which shows the shapes that have none left.
        canvas = np.zeros((bottom - top) * (right - left), np.min_scalar_type(len(shapes)))
        for number, shape in enumerate(shapes, 1):
            _fill(canvas, *_runs(shape.geometry, window), number)
        covered = np.ones(len(shapes) + 1, bool)
        covered[canvas[0]] = covered[canvas[1:][canvas[1:] != canvas[:-1]]] = False
        names = {self.rest: 0}
        codes = [0, *(names.setdefault(shape.name, len(names)) for shape in shapes)]
        canvas = np.array(codes, np.min_scalar_type(len(names)))[canvas]
        hidden = [
            shape.name
            for shape, is_covered in zip(shapes, covered[1:], strict=True)
            if is_covered and _is_lost(canvas, *_runs(shape.geometry, window), names[shape.name])
        ]
        mask = named_mask(canvas.reshape(window.shape[::-1]).T, list(names))
        return replace(mask, hidden=tuple(hidden))


def _runs(geometry: Geometry, window: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Where a shape's spans start in the window, counted down its columns, and their lengths."""
    spans = geometry.spans(geometry.bounds.within(window))
    tops, bottoms = spans[:, 1:].clip(window.top, window.bottom).T
    return (spans[:, 0] - window.left) * window.shape[0] + tops - window.top, bottoms - tops


def _fill(canvas: np.ndarray, starts: np.ndarray, lengths: np.ndarray, number: int) -> None:
    is_long = lengths >= _LONG_SPAN
    canvas[ranges(starts[~is_long], lengths[~is_long])] = number
    for start, length in zip(starts[is_long].tolist(), lengths[is_long].tolist(), strict=True):
        canvas[start : start + length] = number


def _is_lost(canvas: np.ndarray, starts: np.ndarray, lengths: np.ndarray, code: int) -> bool:
    """A shape that lies under others of its own class is not lost."""
    pairs = zip(starts.tolist(), lengths.tolist(), strict=True)
    return bool(lengths.any()) and not any(code in canvas[start : start + length] for start, length in pairs)


@dataclass(frozen=True)
class ShapeLabels(ABC):
    """The labels of one image in a format of shapes. A subclass only has to parse them.

    Where one file holds many images, `payload` is this image's part of it and `image` is its name there.
    """

    source: Source
    supervision: Supervision = "mask"
    image: str | None = None
    payload: str | None = field(default=None, repr=False)
    format: ClassVar[str]

    def __str__(self) -> str:
        return f"{self.source} (image {self.image})" if self.image else str(self.source)

    def digest(self) -> str:
        content = self.source.digest() if self.payload is None else self.payload
        return hashlib.sha256(
            repr((self.format, self.supervision, self.options, content)).encode()
        ).hexdigest()

    @property
    def options(self) -> object:
        """Whatever else the drawing depends on."""
        return None

    @abstractmethod
    def parse(self, image: Header) -> Drawing: ...

    def parse_planes(self, image: LazyImage) -> list[Drawing] | None:
        """Return the shapes of each plane of a stack, or None if the format has no planes."""
        return None

    def drawing(self, image: Header) -> Drawing:
        """The shapes, from which any number of windows can be drawn."""
        with expecting(self.format, self):
            drawing = self.parse(image)
            height, width = drawing.size
            effort = sum(shape.geometry.effort(Bounds(0, 0, width, height)) for shape in drawing.shapes)
        if effort > (limit := MAX_OUTLINE + height * width // 4):
            raise InputError(
                f"{self}: its outlines are {effort:,.0f} pixels long, over the limit of {limit:,} for an "
                "image of this size. Simplify the shapes, or export masks."
            )
        return drawing

    def draw(self, image: Header) -> Mask:
        drawing = self.drawing(image)
        if self.supervision == "boxes":
            return paint_boxes(self, [shape.box for shape in drawing.shapes if shape.box], drawing.size)
        with expecting(self.format, self):
            return drawing.draw()
