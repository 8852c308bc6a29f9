"""The mapping from an image's pixels to coordinates on the Earth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

_METRES_PER_DEGREE = 111_320.0  # at the equator
_MIN_EPSG_CONFIDENCE = 90  # PROJ reports 70 for a CRS with an equal ellipsoid on another datum


@dataclass(frozen=True)
class Georeference:
    """A raster's coordinate reference system (CRS) and its position in that system, as GDAL reads them.

    Attributes
    ----------
    crs : str or None
        WKT. It applies to `transform`, or to `gcps` if there is no transform.
    transform : (a, b, c, d, e, f) or None
        A pixel's corner is at x = a column + b row + c, y = d column + e row + f. x is the easting or
        longitude. None if the raster has only control points or a camera model.
    gcps : tuple of (row, column, x, y, z)
        Ground control points.
    rpcs : mapping of str to str
        The rational polynomial coefficients of a satellite's camera, as GDAL's RPC metadata.
    """

    crs: str | None = None
    transform: tuple[float, ...] | None = None
    gcps: tuple[tuple[float, ...], ...] = ()
    rpcs: Mapping[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def from_dataset(cls, dataset: Any) -> "Georeference | None":
        """Read the georeference of an open rasterio dataset. Return None if it has none."""
        transform = None if dataset.transform.is_identity else tuple(dataset.transform[:6])
        points, points_crs = ([], None) if transform else dataset.gcps
        crs, rpcs = points_crs if points else dataset.crs, dataset.tags(ns="RPC")
        if not (crs or transform or points or rpcs):
            return None
        gcps = tuple((point.row, point.col, point.x, point.y, point.z or 0.0) for point in points)
        return cls(crs.to_wkt() if crs else None, transform, gcps, rpcs)

    def to_profile(self) -> dict[str, Any]:
        """Return the keyword arguments with which `rasterio.open` writes this georeference."""
        from rasterio import Affine
        from rasterio.control import GroundControlPoint
        from rasterio.crs import CRS

        return {
            "crs": CRS.from_wkt(self.crs) if self.crs else CRS(),
            "transform": Affine(*self.transform) if self.transform else None,
            "gcps": [GroundControlPoint(*point) for point in self.gcps] or None,
            "rpcs": dict(self.rpcs) or None,
        }

    @property
    def epsg(self) -> int | None:
        """The EPSG code of the CRS, or of the horizontal part of a compound CRS. None if it has no code."""
        return _find_epsg_code(self.crs) if self.crs else None

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """A pixel's nominal height and width in metres, or None if the CRS has no known unit.

        It ignores a projection's distortion, and converts angles at the latitude of the image's corner.
        Measurements use each pixel's ground size instead.
        """
        if not (self.crs and self.transform and (unit := _get_unit(self.crs))):
            return None
        a, b, _, d, e, latitude = self.transform
        is_geographic, factor = unit
        x_metres = y_metres = factor
        if is_geographic:
            y_metres = _METRES_PER_DEGREE * math.degrees(factor)
            x_metres = y_metres * math.cos(latitude * factor)
        return math.hypot(b * x_metres, e * y_metres), math.hypot(a * x_metres, d * y_metres)


@lru_cache(maxsize=256)
def _get_unit(wkt: str) -> tuple[bool, float] | None:
    """Return whether the CRS is geographic, and its unit in radians or metres."""
    from rasterio.crs import CRS

    crs = CRS.from_wkt(wkt)
    name, factor = crs.units_factor
    return None if name == "unknown" else (crs.is_geographic, factor)


@lru_cache(maxsize=256)
def _find_epsg_code(wkt: str) -> int | None:
    from pyproj import CRS

    crs = CRS(wkt)
    return (crs.sub_crs_list[0] if crs.is_compound else crs).to_epsg(_MIN_EPSG_CONFIDENCE)
