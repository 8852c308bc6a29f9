"""Decode two-dimensional well-known binary (WKB), in which pyogrio returns geometries."""

import io
import math
import struct

import numpy as np

from pottics_dask.data.layouts.vector.features import Geometry

_TYPE_NAMES = {1: "Point", 2: "LineString", 3: "Polygon"}
_MULTI_PART_NAMES = {4: "MultiPoint", 5: "MultiLineString", 6: "MultiPolygon"}
_COLLECTION_CODE = 7


def decode_wkb(data: bytes) -> Geometry:
    """Return the GeoJSON geometry of `data`. Lines and rings are (N, 2) arrays."""
    return _read_geometry(io.BytesIO(data))


def _read_geometry(stream: io.BytesIO) -> Geometry:
    byte_order = "<" if stream.read(1) == b"\1" else ">"

    def read_integer() -> int:
        return struct.unpack(f"{byte_order}I", stream.read(4))[0]

    def read_path() -> np.ndarray:
        return np.frombuffer(stream.read(16 * read_integer()), f"{byte_order}f8").reshape(-1, 2)

    type_code = read_integer()
    if type_code == _COLLECTION_CODE or type_code in _MULTI_PART_NAMES:
        members = [_read_geometry(stream) for _ in range(read_integer())]
        if type_code == _COLLECTION_CODE:
            return {"type": "GeometryCollection", "geometries": members}
        return {"type": _MULTI_PART_NAMES[type_code], "coordinates": [m["coordinates"] for m in members]}
    match _TYPE_NAMES.get(type_code):
        case "Point":
            x, y = struct.unpack(f"{byte_order}2d", stream.read(16))
            return {"type": "Point", "coordinates": () if math.isnan(x) else (x, y)}  # NaN encodes EMPTY
        case "LineString":
            return {"type": "LineString", "coordinates": read_path()}
        case "Polygon":
            return {"type": "Polygon", "coordinates": [read_path() for _ in range(read_integer())]}
    raise ValueError(f"WKB geometry type {type_code} is no point, line or polygon")
