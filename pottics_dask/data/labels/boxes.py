"""Shape formats in which a rectangle is a bounding box and not the outline of an object."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pottics_dask.data.labels.encoding import REST, UNTOLD, VOID_NAMES, Label, name_key
from pottics_dask.data.labels.masks import Mask, canvas_shape
from pottics_dask.data.labels.weak import Box, paint_boxes
from pottics_dask.data.shapes.drawing import Drawing, Shape, ShapeLabels
from pottics_dask.data.shapes.spans import Geometry
from pottics_dask.images.rasters import Header
from pottics_dask.io.text import expecting

_CORNER_TOLERANCE = 2e-3  # fraction of the diagonal; covers the rounding of exported coordinates
_MIN_DUPLICATE_IOU = 0.7  # between a box and the bounds of an outline of the same object
_NON_OBJECT_NAMES = {"background", *map(name_key, VOID_NAMES)}

ImageSize = tuple[int, int]


class RotatedBox(Box):
    """The axis-aligned bounds of a rotated bounding box."""


def find_corners(points: np.ndarray) -> np.ndarray | None:
    """Return the (4, 2) corners if the closed or open ring `points` is a parallelogram, else None."""
    corners = points[:4] if len(points) == 5 and (points[0] == points[4]).all() else points
    if len(corners) != 4:
        return None
    error = np.abs(corners[0] + corners[2] - corners[1] - corners[3]).max()
    return corners if error < _CORNER_TOLERANCE * np.hypot(*np.ptp(corners, axis=0)) else None


def make_polygon_shape(name: str, geometry: Geometry, points: np.ndarray, is_box: bool = False) -> Shape:
    """Return the shape of a polygon, with `box` set if `points` is an axis-aligned rectangle or `is_box`."""
    corners = find_corners(points)
    is_aligned = False
    if corners is not None:
        edges = np.sort(np.abs(np.diff(corners[:3], axis=0)), axis=1)
        is_aligned = bool((edges[:, 0] < _CORNER_TOLERANCE * edges[:, 1]).all())
    if not (is_aligned or is_box):
        return Shape(name, geometry)
    box_type = Box if is_aligned else RotatedBox
    return Shape(name, geometry, box_type(Label(name=name), *points.min(axis=0), *points.max(axis=0)))


def is_object_box(shape: Shape) -> bool:
    """Return whether `shape` is a bounding box. A rectangle of background or void is an exact region."""
    return shape.box is not None and name_key(shape.name) not in _NON_OBJECT_NAMES


@dataclass(frozen=True)
class BoxOrOutlineLabels(ShapeLabels):
    """The labels of one image in a format that has both bounding boxes and outlines.

    `box_mode` selects how a box is drawn if `supervision` is "mask": as void, or as an exact outline.
    """

    box_mode: Literal["void", "outline"] = "void"

    @property
    def options(self) -> object:
        return self.box_mode

    @abstractmethod
    def read_shapes(self, image: Header | None) -> Drawing:
        """Return the shapes as the file states them. Without `image`, only their types are valid."""

    def get_canvas_size(self, height: object, width: object, image: Header | None) -> ImageSize:
        """Return the size that the file states, validated against `image` if that is given."""
        return canvas_shape(self, height, width, image) if image else (1, 1)

    def parse(self, image: Header) -> Drawing:
        drawing = self.read_shapes(image)
        if self.supervision == "boxes":
            return drawing
        if self.box_mode == "outline":
            return replace(drawing, shapes=[shape._replace(box=None) for shape in drawing.shapes])
        return replace(drawing, shapes=_void_boxes(drawing))

    def draw(self, image: Header) -> Mask:
        if self.supervision != "boxes":
            return super().draw(image)
        drawing = self.drawing(image)
        boxes = [shape.box for shape in drawing.shapes if shape.box and not isinstance(shape.box, RotatedBox)]
        if len(boxes) == len(drawing.shapes):
            return paint_boxes(self, boxes, drawing.size)
        order = np.argsort(-_compute_areas(drawing.bounds), kind="stable")
        with expecting(self.format, self):
            return Drawing([drawing.shapes[index] for index in order], drawing.size, str(REST.name)).draw()


def _compute_areas(bounds: np.ndarray) -> np.ndarray:
    return (bounds[..., 2:] - bounds[..., :2]).clip(0).prod(axis=-1)


def _void_boxes(drawing: Drawing) -> list[Shape]:
    """Return the shapes with each box renamed to void. A box around an outline of its class is dropped."""
    is_box = np.array([is_object_box(shape) for shape in drawing.shapes], bool)
    names = np.array([shape.name for shape in drawing.shapes])
    shapes = []
    for index, shape in enumerate(drawing.shapes):
        if not is_box[index]:
            shapes.append(shape._replace(box=None))
        elif not _has_duplicate(drawing.bounds[index], drawing.bounds[~is_box & (names == shape.name)]):
            shapes.append(Shape(str(UNTOLD.name), shape.geometry))
    return shapes


def _has_duplicate(box: np.ndarray, outline_bounds: np.ndarray) -> bool:
    starts, stops = np.maximum(box[:2], outline_bounds[:, :2]), np.minimum(box[2:], outline_bounds[:, 2:])
    intersections = _compute_areas(np.hstack([starts, stops]))
    unions = _compute_areas(box) + _compute_areas(outline_bounds) - intersections
    return bool((intersections > _MIN_DUPLICATE_IOU * unions).any())
