"""Read a GeoJSON file: standard ones with GDAL, and QuPath's dialect, which GDAL rejects, directly."""

import json
from collections.abc import Iterator
from typing import Any

from pottics_dask.data.layouts.vector.features import (
    QUPATH_KEYS,
    Feature,
    Layer,
    build_features,
    flatten_geometry,
    list_paths,
)
from pottics_dask.data.layouts.vector.ogr import parse_crs, read_features
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.text import expecting, read_json, starts_like
from pottics_dask.io.tree import fold

_START_PATTERN = r'"type"\s*:\s*"Feature(Collection)?"|"features"\s*:\s*\[\s*\{\s*"(geometry|properties)"'

Entry = dict[str, Any]  # a GeoJSON feature object


def is_geojson(source: Source, path: str) -> bool:
    """Return whether the file at `path` has the suffix of GeoJSON, or is JSON that starts like it."""
    name = fold(path)
    return name.endswith(".geojson") or (name.endswith(".json") and starts_like(source, _START_PATTERN))


def read_geojson(source: Source, name: str) -> Layer:
    """Read the only layer of a GeoJSON file.

    The CRS is taken from the document, because GDAL reports WGS 84 for a missing or unknown `crs` member.
    """
    document = read_json(source)
    with expecting("GeoJSON", source):
        entries = _list_entries(document)
        crs_member = document.get("crs") if isinstance(document, dict) else None
        crs_name = crs_member and crs_member["properties"]["name"]
        crs = parse_crs(str(crs_name or ""), source)
        attributes = [entry.get("properties") or {} for entry in entries]
        is_from_qupath = any(key in properties for properties in attributes for key in QUPATH_KEYS)
        _require_first_plane(entries, source)
        if is_from_qupath or any("classification" in properties for properties in attributes):
            features = [feature for entry in entries for feature in _read_qupath_entry(entry)]
        else:
            features = _read_with_gdal(entries)
    return Layer(source, name, "GeoJSON", features, crs, is_from_qupath)


def _list_entries(document: Any) -> list[Entry]:
    """Return the features of a collection, a bare list of features, a single feature or a bare geometry."""
    if isinstance(document, list):
        return document
    if document["type"] == "FeatureCollection":
        return document["features"]
    return [document if document["type"] == "Feature" else {"geometry": document}]


def _require_first_plane(entries: list[Entry], source: Source) -> None:
    planes = (
        member.get("plane") or {} for entry in entries for member in flatten_geometry(entry["geometry"])
    )
    if any(plane.get(axis) for plane in planes for axis in "zt"):
        raise InputError(
            f"{source}: has shapes on a later plane of a stack. Export that plane as an image of its "
            "own, with its shapes, or export the labels as masks."
        )


def _read_qupath_entry(entry: Entry) -> Iterator[Feature]:
    attributes = dict(entry.get("properties") or {})
    if isinstance(classification := attributes.get("classification"), dict):
        attributes["classification"] = classification.get("name") or ": ".join(
            classification.get("names", ())
        )
    return build_features(entry["geometry"], attributes)


def _read_with_gdal(entries: list[Entry]) -> list[Feature]:
    """GDAL drops malformed geometries without an error, so the number of positions is verified."""
    members = [
        {"type": "Feature", "properties": entry.get("properties"), "geometry": entry["geometry"]}
        for entry in entries
    ]
    features, _ = read_features(json.dumps({"type": "FeatureCollection", "features": members}).encode())
    expected_count = sum(
        _count_positions(member["coordinates"])
        for entry in entries
        for member in flatten_geometry(entry["geometry"])
    )
    if (invalid_count := expected_count - sum(map(len, list_paths(features)))) > 0:
        raise ValueError(f"{invalid_count} of {expected_count} positions are malformed or not numeric")
    return features


def _count_positions(coordinates: list[Any]) -> int:
    is_position = bool(coordinates) and not isinstance(coordinates[0], list)
    return 1 if is_position else sum(map(_count_positions, coordinates))
