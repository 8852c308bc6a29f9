"""The objects as GeoJSON: in pixels for QuPath, or in a GeoTIFF's map coordinates for QGIS."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from pottics_dask.images import Georeference
from pottics_dask.measuring import measure, outlines
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask, Scale


def geojson(mask: PredictedMask) -> Iterator[str]:
    """The file's text in pieces, with a line for each object."""
    georeference, head = mask.image.georeference, {"type": "FeatureCollection"}
    transform = georeference.transform if georeference else None
    crs = (
        {"crs": {"type": "name", "properties": {"name": _get_crs_name(georeference)}}}
        if georeference and transform
        else {}
    )
    yield json.dumps(head | crs)[:-1] + ', "features": ['
    for at, feature in enumerate(_features(mask, transform)):
        yield ("," if at else "") + "\n" + json.dumps(feature, separators=(",", ":"))
    yield "\n]}\n"


def _get_crs_name(georeference: Georeference) -> str:
    """Return a name that GDAL reads. Without any, it would assume degrees."""
    if (epsg := georeference.epsg) is None:
        return georeference.crs or 'LOCAL_CS["That of the image"]'
    return "urn:ogc:def:crs:OGC:1.3:CRS84" if epsg == 4326 else f"urn:ogc:def:crs:EPSG::{epsg}"


def _features(mask: PredictedMask, transform: tuple[float, ...] | None) -> Iterator[dict[str, Any]]:
    encoding, scale, names = mask.encoding, Scale.from_image(mask.image), mask.encoding.names
    for plane in mask.planes():
        found = measure(plane.objects, plane.classes, spacing=scale.spacing, ground=scale.ground)
        for number, polygons in outlines(plane.objects):
            index = mask.object_class(found.classes[number - 1])
            area = float(f"{found.areas[number - 1]:.12g}")
            figures = {"object": number, f"area_{scale.unit}2": area}
            parts = [[_placed(ring, transform).tolist() for ring in polygon] for polygon in polygons]
            geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": parts}
            if len(parts) == 1:
                geometry = {"type": "Polygon", "coordinates": parts[0]}
            if transform:
                properties = {"class": names[index], **plane.place, **figures}
            else:
                properties = {
                    # QuPath lets people edit annotations, but is slow with thousands of them.
                    "objectType": "detection" if encoding.objects else "annotation",
                    "classification": {"name": names[index], "color": [*map(int, encoding.colours[index])]},
                    "measurements": figures,
                }
                if plane.place:
                    geometry["plane"] = {"c": -1, "z": 0, "t": 0} | plane.place
            yield {"type": "Feature", "geometry": geometry, "properties": properties}


def _placed(ring: np.ndarray, transform: tuple[float, ...] | None) -> np.ndarray:
    """GeoJSON wants outer rings anticlockwise, and a map that has north up mirrors them."""
    if not transform:
        return ring
    a, b, c, d, e, f = transform
    return (ring[:: 1 if a * e > b * d else -1] @ [[a, d], [b, e]] + [c, f]).round(10)
