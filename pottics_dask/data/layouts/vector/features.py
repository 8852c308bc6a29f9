"""The features of a vector layer, independent of its file format."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pottics_dask.data.shapes.spans import as_points
from pottics_dask.io.source import Source

if TYPE_CHECKING:
    from pyproj import CRS

QUPATH_KEYS = ("objectType", "object_type", "isLocked")
_EXCLUDED_COLUMNS = (*QUPATH_KEYS, "color", "isMissing")

Geometry = dict[str, Any]  # a GeoJSON geometry object


class Feature(NamedTuple):
    """One geometry with its attributes.

    Each of `parts` is a list of (N, 2) arrays of x and y: a polygon's exterior ring followed by its holes, or
    the single path of a line or point.
    """

    properties: dict[str, str]
    parts: list[list[np.ndarray]]
    has_area: bool
    is_annotation: bool  # False for the cells and tiles that QuPath detects
    identifier: str = ""  # unique in the dataset; equal in all images that contain the feature

    @property
    def is_point(self) -> bool:
        return not self.has_area and all(len(path) == 1 for [path] in self.parts)


class Layer(NamedTuple):
    """`name` is the table name in a GeoPackage of several layers, and otherwise the file's stem."""

    source: Source
    name: str
    format: str
    features: list[Feature]
    crs: "CRS | None"  # None if the file states no CRS
    is_from_qupath: bool = False


def build_features(geometry: Geometry | None, attributes: Mapping[str, Any]) -> Iterator[Feature]:
    """Yield one feature for each non-empty geometry in `geometry`, which may be a collection."""
    properties = {
        column: text
        for column, value in attributes.items()
        if column not in _EXCLUDED_COLUMNS and (text := _format_attribute(value))
    }
    is_annotation = attributes.get("objectType", attributes.get("object_type", "annotation")) == "annotation"
    for member in flatten_geometry(geometry):
        part_type = member["type"].removeprefix("Multi")
        if part_type not in ("Polygon", "LineString", "Point"):
            raise ValueError(f"unknown geometry type {member['type']!r}")
        coordinates = member["coordinates"] if part_type != member["type"] else [member["coordinates"]]
        nested = (
            part if part_type == "Polygon" else [part] if part_type == "LineString" else [[part]]
            for part in coordinates
            if len(part)
        )
        if parts := [[_to_xy(path) for path in paths] for paths in nested]:
            yield Feature(properties, parts, part_type == "Polygon", is_annotation)


def flatten_geometry(geometry: Geometry | None) -> Iterator[Geometry]:
    """Yield the members of nested geometry collections, or `geometry` itself."""
    if geometry and geometry["type"] == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from flatten_geometry(member)
    elif geometry:
        yield geometry


def list_paths(features: Iterable[Feature]) -> list[np.ndarray]:
    """Return every ring and path of `features`, in order."""
    return [path for feature in features for part in feature.parts for path in part]


def _to_xy(path: Any) -> np.ndarray:
    return as_points(path if isinstance(path, np.ndarray) else [(x, y) for x, y, *_ in path])


def _format_attribute(value: Any) -> str:
    """Return `value` as a class name, or "" if it cannot be one: null, a fraction or a nested value."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else ""
    return str(value).strip() if isinstance(value, str | int) else ""
