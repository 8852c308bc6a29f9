"""The attributes and coordinates of the CF conventions, decoded as xarray decodes them."""

import base64
import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.decoding import Decoding
from pottics_dask.images.geo import Georeference
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.images.units import in_si

_FILL_KEYS = ("nodata", "_FillValue", "missing_value")
_VALUE_KEYS = (
    *_FILL_KEYS,
    *("scale_factor", "add_offset", "_Unsigned", "scales", "offsets", "nodatavals", "descriptions"),
    *("units", "standard_name", "valid_min", "valid_max", "valid_range", "actual_range"),
)
_CRS_KEYS = ("crs_wkt", "spatial_ref")
_STEP_TOLERANCE = 0.01  # relative; coordinates are often rounded to float32


@dataclass(frozen=True)
class ConvertedLevel:
    """`array` with the signedness of `dtype`, and with each of `fill_values` replaced by the first."""

    array: Level
    dtype: np.dtype
    fill_values: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        block = self.array[index].astype(self.dtype)
        if others := self.fill_values[1:]:
            block[np.isin(block, np.array(others, self.dtype))] = self.fill_values[0]
        return block


def read_zarr_attributes(array: Any) -> dict[str, Any]:
    """Return the attributes of a Zarr array, with `_FillValue` as a number if xarray wrote the array."""
    attributes = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and array.fill_value is not None:
        attributes.setdefault("_FillValue", np.asarray(array.fill_value).item())
    elif isinstance(encoded := attributes.get("_FillValue"), str):  # Zarr 3: a double in base64
        with suppress(ValueError, struct.error):
            [attributes["_FillValue"]] = struct.unpack("<d", base64.standard_b64decode(encoded))
    return attributes


def read_fill_values(attributes: Mapping[str, Any]) -> list[float]:
    """Return the distinct numbers that mark missing values. NaN needs no mark, and is omitted."""
    arrays = (np.ravel(attributes.get(key, ())) for key in _FILL_KEYS)
    values = (float(value) for array in arrays if array.dtype.kind in "uif" for value in array)
    return [value for value in dict.fromkeys(values) if not math.isnan(value)]


def apply_attributes(image: LazyImage, attributes: Mapping[str, Any]) -> LazyImage:
    """Return `image` with the fill values, signedness, scale and offset that `attributes` state."""
    [array] = image.arrays
    dtype, fill_values = array.dtype, read_fill_values(attributes)
    if dtype.kind in "ui":
        kind = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower(), dtype.kind)
        stored_limits, dtype = np.iinfo(dtype), np.dtype(f"{kind}{dtype.itemsize}")
        fill_values = [
            float(np.array(int(value), array.dtype).astype(dtype))
            for value in fill_values
            if value % 1 == 0 and stored_limits.min <= value <= stored_limits.max
        ]
    if dtype.kind != array.dtype.kind or fill_values[1:]:
        array = ConvertedLevel(array, dtype, tuple(fill_values))
    scale, offset = (_read_number(image, attributes, key) for key in ("scale_factor", "add_offset"))
    return replace(
        image,
        arrays=[array],
        nodata=fill_values[0] if fill_values and dtype.kind != "b" else None,
        decoding=Decoding.from_coefficients(scale, offset),
        attributes=dict(attributes),
    )


def get_result_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the input's `attributes` without those that describe its values or its channels."""
    return {
        key: value
        for key, value in attributes.items()
        if key not in _VALUE_KEYS
        and not str(key).startswith("STATISTICS_")
        and (key != "long_name" or isinstance(value, str))  # rioxarray lists the bands' names there
    }


def _read_number(image: LazyImage, attributes: Mapping[str, Any], key: str) -> float:
    """Return NaN, which `Decoding` treats as unset, if there is no such attribute."""
    value = attributes.get(key)
    try:
        return math.nan if value is None else float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(
            f"{image.source}: its attribute {key} is {value!r}, but must be one number."
        ) from None


def apply_coordinates(
    image: LazyImage, coordinates: Mapping[str, Any], grid_mapping: Mapping[str, Any]
) -> LazyImage:
    """Return `image` with the channel names, spacing and georeference that its coordinates state.

    Parameters
    ----------
    image : LazyImage
    coordinates : mapping
        For an axis letter, a one-dimensional Zarr array with the coordinate of each pixel's centre.
    grid_mapping : mapping
        The attributes of the variable that describes the coordinate reference system.
    """
    with decoding(image.source):
        values = {axis: np.asarray(array[:]) for axis, array in coordinates.items()}
    if "C" in values and values["C"].dtype.kind in "UOT":
        image = replace(image, channel_names=tuple(map(str, values["C"])))
    transforms = {axis: fit for axis in "ZYX" if axis in values and (fit := _fit_step(values[axis]))}
    crs = next((grid_mapping[key] for key in _CRS_KEYS if key in grid_mapping), image.attributes.get("crs"))
    if crs and {"Y", "X"} <= transforms.keys() and (wkt := _convert_to_wkt(crs)):
        (y_step, y_start), (x_step, x_start) = transforms["Y"], transforms["X"]
        georeference = Georeference(wkt, (x_step, 0, x_start - x_step / 2, 0, y_step, y_start - y_step / 2))
        spacing = dict(zip("YX", georeference.pixel_size or (), strict=False))
        return replace(
            image, georeference=georeference, spacing=spacing, attributes={"crs": crs, **image.attributes}
        )
    factors = {axis: in_si(1, coordinates[axis].attrs.get("units")) for axis in transforms}
    return replace(
        image,
        spacing={axis: abs(transforms[axis][0]) * factor for axis, factor in factors.items() if factor},
        origin={axis: transforms[axis][1] * factor for axis, factor in factors.items() if factor},
        unitless_transform={axis: fit for axis, fit in transforms.items() if not factors[axis]},
    )


def _fit_step(values: np.ndarray) -> tuple[float, float] | None:
    """Return the step and the first of evenly spaced `values`, or None if they are not evenly spaced."""
    if values.dtype.kind not in "uif" or values.ndim != 1 or len(values) < 2:
        return None
    steps = np.diff(values.astype(float))
    is_even = steps.all() and np.allclose(steps, steps.mean(), rtol=_STEP_TOLERANCE, atol=0)
    return (float(steps.mean()), float(values[0])) if is_even else None


def _convert_to_wkt(crs: Any) -> str | None:
    import pyproj

    with suppress(pyproj.exceptions.CRSError):
        return pyproj.CRS(crs).to_wkt()
    return None
