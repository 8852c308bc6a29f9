"""What a TIFF says about its numbers: channel names, calibration and nodata."""

import math
from typing import Any
from xml.etree.ElementTree import Element

from pottics_dask.images.containers.gdal import GDAL_NODATA_TAG
from pottics_dask.images.containers.tiff_vendors import Calibration, read_vendor_calibration
from pottics_dask.images.units import in_si

_EXIF = 34665
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_DEFAULT_DPI = (72, 96, 100, 120, 144, 150, 180, 240, 300, 350)  # of screens, editors and cameras

_Steps = dict[str, float | None]


def nodata(page: Any) -> float | None:
    try:
        return float(str(page.tags.valueof(GDAL_NODATA_TAG)).replace(",", "."))
    except ValueError:
        return None


def read_calibration(tiff: Any, series: Any) -> Calibration:
    """Return the calibration of a series without OME-XML. Vendor metadata overrides the standard tags."""
    page = series.keyframe
    if tiff.is_imagej:
        names, spacing = _imagej(tiff.imagej_metadata or {}, page)
    else:
        names, spacing = (), _resolution(page)
    vendor_names, vendor_spacing = read_vendor_calibration(tiff, series)
    return Calibration(
        vendor_names or names, spacing | {a: step for a, step in vendor_spacing.items() if step}
    )


def read_ome_calibration(image: Element) -> Calibration:
    """Return the calibration of an OME-XML `Image` element."""
    pixels = image.findall("{*}Pixels")[0]
    spacing = {
        axis: in_si(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "XYZ"
    }
    spacing["T"] = in_si(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    return Calibration(tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")), spacing)


def get_valid_spacing(calibration: Calibration) -> dict[str, float]:
    """Drop unknown steps, and a default resolution, which ImageJ and Bio-Formats copy as a calibration."""
    width = calibration.spacing.get("X") or 0
    is_default = any(math.isclose(0.0254 / dpi, width, rel_tol=1e-3) for dpi in _DEFAULT_DPI)
    steps = calibration.spacing.items()
    return {axis: step for axis, step in steps if step and not (is_default and axis in "YX")}


def _imagej(metadata: dict[str, Any], page: Any) -> tuple[tuple[str, ...], _Steps]:
    unit, labels = metadata.get("unit"), metadata.get("Labels", [])
    if unit == "um" and _RESOLUTION_UNITS.get(page.resolutionunit) == "cm":  # as ImageJ reads Micro-Manager's
        steps = _per_pixel(page, "cm", "cm")
    else:
        steps = _per_pixel(page, unit, metadata.get("yunit", unit))
    steps["Z"] = in_si(metadata.get("spacing", 1), metadata.get("zunit", unit))
    steps["T"] = in_si(metadata.get("finterval"), metadata.get("tunit", "s"))
    count = metadata.get("channels", 1)
    # The label of a single channel is usually the name of a file.
    return tuple(labels[:count]) if isinstance(labels, list) and count != 1 else (), steps


def _resolution(page: Any) -> _Steps:
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    steps = _per_pixel(page, unit, unit)
    # A camera's resolution is that of a print, and a pixel of over 0.3 mm is a screen's or a filler.
    is_stated = steps["X"] and steps["X"] < 3e-4 and _EXIF not in page.tags
    return steps if is_stated else {}


def _per_pixel(page: Any, x_unit: Any, y_unit: Any) -> _Steps:
    steps: _Steps = {"X": None, "Y": None}
    for axis, code, unit in (("X", 282, x_unit), ("Y", 283, y_unit)):
        ratio = page.tags.valueof(code)
        if isinstance(ratio, tuple) and len(ratio) == 2 and ratio[0]:
            steps[axis] = in_si(ratio[1] / ratio[0], unit)
    return steps
