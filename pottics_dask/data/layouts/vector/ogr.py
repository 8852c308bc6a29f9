"""Read features with GDAL's vector drivers, through pyogrio."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pottics_dask.data.layouts.vector.features import Feature, build_features
from pottics_dask.data.layouts.vector.wkb import decode_wkb
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source

if TYPE_CHECKING:
    from pyproj import CRS


def list_spatial_layers(path: Path) -> list[str]:
    """Return the names of the layers with geometry, which excludes tables such as QGIS's styles."""
    import pyogrio

    with _translate_errors():
        return [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]


def read_features(data: Path | bytes, layer_name: str | None = None) -> tuple[list[Feature], str | None]:
    """Return the features and the CRS definition of a layer. Raise ValueError if GDAL cannot read it."""
    import pyogrio.raw

    with _translate_errors():
        metadata, _, geometries, columns = pyogrio.raw.read(
            data, layer=layer_name, force_2d=True, datetime_as_string=True
        )
    attributes = {
        name: list(map(_drop_nested, column.tolist())) if subtype == "OFSTJSON" else column.tolist()
        for name, subtype, column in zip(metadata["fields"], metadata["ogr_subtypes"], columns, strict=True)
    }
    features = [
        feature
        for row, wkb in enumerate(geometries)
        if wkb
        for feature in build_features(decode_wkb(wkb), {name: attributes[name][row] for name in attributes})
    ]
    return features, metadata["crs"]


def parse_crs(definition: str | None, source: Source) -> "CRS | None":
    """Return the horizontal CRS of `definition`, or None if that does not refer to the Earth."""
    if not definition:
        return None
    from pyproj.exceptions import CRSError

    try:
        crs = _create_horizontal_crs(definition)
    except CRSError:
        raise InputError(
            f"{source}: the CRS {definition[:200]!r} is unknown. Export the layer with a valid CRS."
        ) from None
    # A GeoPackage without a CRS refers to "Undefined geographic SRS" or "Undefined Cartesian SRS".
    return None if crs.is_engineering or crs.name.startswith("Undefined ") else crs


@lru_cache(maxsize=128)
def _create_horizontal_crs(definition: str) -> "CRS":
    from pyproj import CRS

    return CRS(definition).to_2d()


def _drop_nested(value: Any) -> Any:
    return None if isinstance(value, str) and value.startswith(("{", "[")) else value


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise pyogrio's errors as ValueError, and silence its warnings about unclosed rings and M values."""
    from pyogrio.errors import DataLayerError, DataSourceError

    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (DataLayerError, DataSourceError) as error:
            raise ValueError(f"GDAL: {error}") from None
