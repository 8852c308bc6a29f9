"""ImageJ's regions of interest (ROIs) as labels. `roifile` decodes them."""

import hashlib
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pottics_dask.data.shapes.drawing import Drawing, Shape, ShapeLabels
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.shapes.spans import as_points
from pottics_dask.errors import InputError
from pottics_dask.extras import import_format_library
from pottics_dask.images import LazyImage
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source
from pottics_dask.io.text import MAX_TEXT, MB, expecting

_AREA_TYPES = ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED")
_ARC_POINT_COUNT = 65  # of a quarter of an ellipse
_SPLINE_POINT_COUNT = 16  # between two control points
# Counters, coordinates and UUIDs, as ImageJ and roifile name a ROI; and the word ROI.
_GENERATED_NAME = re.compile(r"(?i)^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$|(?<![a-z])roi(s|_?set)?(?![a-z])")
_CLASS_NAME = re.compile(
    r"(?:\d*[-_ .])*"  # leading counters
    r"((?i:.*?(?:class|label|type|grade)[-_ ]?\d+)|.*?)"
    r"(?:(?:^|(?<=[a-z]{3})|(?<=[-_ .])|[-_ .])[-_ .\d]*)?"  # trailing counters: of cell12, but not of CD8
)


@dataclass(frozen=True)
class RoiLabels(ShapeLabels):
    """The ROIs of one image. `files` has each file with the class of its unnamed ROIs, which may be empty."""

    files: tuple[tuple[Source, str], ...] = ()
    format = "ImageJ ROI"

    def digest(self) -> str:
        contents = [(source.digest(), class_name) for source, class_name in self.files]
        return hashlib.sha256(repr((self.format, contents)).encode()).hexdigest()

    def parse(self, image: Header) -> Drawing:
        return _make_drawing([shape for _, shape in self._read_shapes()], image.shown)

    def parse_planes(self, image: LazyImage) -> list[Drawing]:
        planes: list[list[Shape]] = [[] for _ in range(image.planes)]
        with expecting(self.format, self):
            for roi, shape in self._read_shapes():
                planes[self._find_plane(roi, image)].append(shape)
        return [_make_drawing(shapes, image.shape) for shapes in planes]

    def _read_shapes(self) -> Iterator[tuple[Any, Shape]]:
        for source, file_class in self.files:
            if not (rois := list(filter(has_area, read_rois(source)))):
                raise InputError(
                    f"{source}: has no ROI with an area. In ImageJ, convert lines with Edit > Selection > "
                    "Line to Area, and points with Edit > Selection > Enlarge."
                )
            for roi in rois:
                yield roi, Shape(_get_class(roi, file_class), Polygons([_get_rings(roi)], snapped=False))

    def _find_plane(self, roi: Any, image: LazyImage) -> int:
        """Return the plane index from the ROI's hyperstack position, its slice, or its default name."""
        numbers = {"Z": roi.z_position, "T": roi.t_position}
        slice_name = re.fullmatch(r"(\d{4,})-\d{4,}-\d{4,}(-\d+)?", roi.name)
        if len(image.stack) == 1 and any(numbers.values()):
            indices, lengths = [max(numbers.values()) - 1], [image.planes]
        elif all(numbers.get(axis) for axis in image.stack):
            indices, lengths = [numbers[axis] - 1 for axis in image.stack], list(image.stack.values())
        elif number := roi.position or (slice_name and int(slice_name[1])):
            channel_count = image.channels if image.container == "imagej" and "C" in image.axes else 1
            indices, lengths = [(number - 1) // channel_count], [image.planes]
        else:
            raise InputError(
                f"{self}: the ROI {roi.name!r} has no position, but {image.source} has {image.planes} "
                "planes. Set it in the ROI Manager's Properties, or give --axes with a C for channels."
            )
        if not all(0 <= index < length for index, length in zip(indices, lengths, strict=True)):
            raise InputError(
                f"{self}: the position of the ROI {roi.name!r} is outside the {image.planes} planes of "
                f"{image.source}. Check that the two files belong together."
            )
        return int(np.ravel_multi_index(indices, lengths))


def read_rois(source: Source) -> list[Any]:
    """Return the `roifile.ImagejRoi` objects of a .roi file or of a zip archive of them."""
    roifile = import_format_library("roifile", source)
    with source.open() as file, expecting(RoiLabels.format, source):
        try:
            if not source.file_name.partition("::")[0].lower().endswith(".zip"):
                return [roifile.ImagejRoi.frombytes(file.read(MAX_TEXT))]
            with zipfile.ZipFile(file) as archive:
                members = [
                    m for m in archive.infolist() if re.search(r"(?i)(^|/)[^./][^/]*\.roi$", m.filename)
                ]
                if sum(member.file_size for member in members) > MAX_TEXT:
                    raise InputError(f"{source}: unpacks to over {MAX_TEXT // MB} MB of ROIs. Split it.")
                rois = [roifile.ImagejRoi.frombytes(archive.read(member)) for member in members]
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError) as error:
            raise ValueError(error) from None
    for roi, member in zip(rois, members, strict=True):
        roi.name = roi.name or member.filename.rpartition("/")[2][:-4]  # older versions store it only there
    return rois


def has_area(roi: Any) -> bool:
    """Return whether `roi` encloses pixels, unlike a line, a point, a text or an image overlay."""
    return roi.roitype.name in _AREA_TYPES and roi.subtype.name not in ("TEXT", "IMAGE")


def parse_class_name(text: str) -> str:
    """Return `text` without counters and generated parts: "cell" for "cell-12", and "" for "0120-0344"."""
    match = _CLASS_NAME.fullmatch(" ".join(_GENERATED_NAME.sub("", text).split()))
    return match[1] if match else ""


def _get_class(roi: Any, file_class: str) -> str:
    name = parse_class_name(roi.name) or file_class
    return f"{name} group {roi.group}".strip() if roi.group else name or "object"


def _make_drawing(shapes: list[Shape], size: tuple[int, int]) -> Drawing:
    """A shape with smaller bounds is drawn on top."""
    shapes = sorted(shapes, key=lambda shape: (-math.prod(shape.geometry.bounds.shape), shape.name))
    return Drawing(shapes, size, "background")


def _get_rings(roi: Any) -> list[np.ndarray]:
    """Return the (n, 2) outlines, to be filled by the even-odd rule. Integers are the corners of pixels."""
    if roi.roitype.name in ("RECT", "OVAL") and not roi.composite:
        bounds = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
        start, size = as_points((roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else bounds)
        diameters = size if roi.roitype.name == "OVAL" else np.minimum(size, roi.rounded_rect_arc_size)
        return [_make_rounded_rectangle(start, size, diameters / 2)]
    try:
        rings = [as_points(ring) for ring in roi.coordinates(multi=True)]
    except RuntimeError as error:  # includes NotImplementedError, for curve segments
        raise ValueError(f"the outline of {roi.name!r} cannot be decoded: {error}") from None
    is_spline = roi.options & type(roi.options).SPLINE_FIT
    return [_fit_spline(ring) for ring in rings] if is_spline and not roi.composite else rings


def _make_rounded_rectangle(start: np.ndarray, size: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """With `radii` of 0 this is a rectangle, and with half of `size` an ellipse."""
    angles = np.linspace(0, np.pi / 2, _ARC_POINT_COUNT if radii.any() else 1)
    arcs = [
        np.multiply(signs, size / 2 - radii) + radii * np.column_stack([np.cos(turned), np.sin(turned)])
        for quadrant, signs in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)])
        for turned in [angles + quadrant * np.pi / 2]
    ]
    return start + size / 2 + np.concatenate(arcs)


def _fit_spline(points: np.ndarray) -> np.ndarray:
    """The file stores only the control points. ImageJ parametrises by the square root of their distances."""
    from scipy.interpolate import CubicSpline

    closed = np.concatenate([points, points[:1]])
    knots = np.cumsum([0, *np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)).clip(1e-3)])
    parameters = np.linspace(0, knots[-1], _SPLINE_POINT_COUNT * len(points), endpoint=False)
    return CubicSpline(knots, closed, bc_type="periodic")(parameters)
