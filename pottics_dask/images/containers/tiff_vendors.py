"""Channel names and pixel sizes from the vendor metadata that tifffile parses."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from pottics_dask.images.containers.xml_metadata import parse_xml
from pottics_dask.images.units import in_si

_MICROMANAGER_TAG = 51123
_METADATA_ERRORS = (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError)


class Calibration(NamedTuple):
    """`spacing` maps "X", "Y", "Z" and "T" to metres or seconds, or to None where the file states none."""

    channel_names: tuple[str, ...]
    spacing: dict[str, float | None]


def read_vendor_calibration(tiff: Any, series: Any) -> Calibration:
    """Return the calibration of `series`. It is empty if the vendor is unknown or its metadata invalid."""
    for flag, read_calibration in _READERS.items():
        with suppress(*_METADATA_ERRORS):  # the pixels are usable without it
            if getattr(tiff.pages.first, f"is_{flag}"):
                return read_calibration(tiff, series)
    return Calibration((), {})


def get_image_row_count(tiff: Any, page: Any) -> int:
    """Return the number of rows of `page` above the data bar that FEI's microscopes append."""
    with suppress(*_METADATA_ERRORS):
        if tiff.is_fei:
            metadata = tiff.fei_metadata
            row_count = metadata.get("Image", {}).get("ResolutionY")
            row_count = int(row_count or page.imagelength - metadata["PrivateFei"]["DatabarHeight"])
            # A resized copy keeps the tag, whose row count is then invalid.
            has_same_width = metadata.get("Image", {}).get("ResolutionX", page.imagewidth) == page.imagewidth
            if has_same_width and 0 < row_count < page.imagelength:
                return row_count
    return page.imagelength


def is_scn_overview(tiff: Any, series: Any) -> bool:
    """Return whether `series` of a Leica SCN shows the whole slide, which is how OpenSlide finds it too."""
    collection, image = _find_scn_image(tiff, series)
    view = image.find("{*}view")
    return view is not None and all(
        view.get(f"offset{axis}", "0") == "0" and view.get(f"size{axis}") == collection.get(f"size{axis}")
        for axis in "XY"
    )


def _find_scn_image(tiff: Any, series: Any) -> tuple[Element, Element]:
    page_index = str(series.keyframe.index)
    for collection in parse_xml(tiff.scn_metadata).iterfind("{*}collection"):
        for image in collection.iterfind("{*}image"):
            if any(level.get("ifd") == page_index for level in image.iterfind("{*}pixels/{*}dimension")):
                return collection, image
    return Element("collection"), Element("image")


def _read_scn(tiff: Any, series: Any) -> Calibration:
    _, image = _find_scn_image(tiff, series)
    [view], page = image.findall("{*}view"), series.keyframe
    lengths = {"X": page.imagewidth, "Y": page.imagelength}
    return Calibration(
        tuple(channel.get("name", "") for channel in image.iterfind(".//{*}channelSettings/{*}channel")),
        {axis: in_si(float(view.attrib[f"size{axis}"]) / length, "nm") for axis, length in lengths.items()},
    )


def _read_qpi(_tiff: Any, series: Any) -> Calibration:
    """`Name` is the filter or dye, which repeats in cyclic staining. The pixel size is in the tags."""
    roots = [parse_xml(page.description) for page in series]
    names = (root.findtext("Biomarker", "").strip() or root.findtext("Name", "") for root in roots)
    return Calibration(tuple(names), {})


def _read_svs(_tiff: Any, series: Any) -> Calibration:
    [size] = re.findall(r"\|\s*MPP\s*=\s*([\d.,]+)", series.keyframe.description)[:1]
    return Calibration((), dict.fromkeys("YX", in_si(size.replace(",", "."), "um")))


def _read_philips(tiff: Any, _series: Any) -> Calibration:
    path = ".//DataObject[@ObjectType='PixelDataRepresentation']/Attribute[@Name='DICOM_PIXEL_SPACING']"
    root = parse_xml(tiff.philips_metadata)
    text = root.findtext(path) or root.findtext(".//Attribute[@Name='DICOM_PIXEL_SPACING']", "")
    height, width = text.replace('"', " ").split()
    return Calibration((), {"Y": in_si(height, "mm"), "X": in_si(width, "mm")})


def _read_bif(_tiff: Any, series: Any) -> Calibration:
    [size] = re.findall(rb"""ScanRes=["']([\d.]+)""", series.parent.pages.first.tags.valueof("XMP"))[:1]
    return Calibration((), dict.fromkeys("YX", in_si(size.decode(), "um")))


def _read_lsm(tiff: Any, _series: Any) -> Calibration:
    metadata = tiff.lsm_metadata
    spacing = {axis: in_si(metadata.get(f"VoxelSize{axis}"), "m") for axis in "XYZ"}
    names = metadata.get("ChannelColors", {}).get("ColorNames", ())
    return Calibration(tuple(names), spacing | {"T": in_si(metadata.get("TimeIntervall"), "s")})


def _read_micromanager(tiff: Any, series: Any) -> Calibration:
    summary = (tiff.micromanager_metadata or {}).get("Summary", {})
    frame = series.keyframe.tags.valueof(_MICROMANAGER_TAG) or {}
    size = in_si(frame.get("PixelSizeUm", summary.get("PixelSize_um")), "um")
    z_step = in_si(abs(float(summary.get("z-step_um", 0))), "um")
    spacing = {"X": size, "Y": size, "Z": z_step, "T": in_si(summary.get("Interval_ms"), "ms")}
    return Calibration(tuple(map(str, summary.get("ChNames", ()))), spacing)


def _read_fei(tiff: Any, series: Any) -> Calibration:
    metadata, width = tiff.fei_metadata, series.keyframe.imagewidth
    if metadata.get("Image", {}).get("ResolutionX", width) != width:  # resized or cropped
        return Calibration((), {})
    scan = metadata.get("Scan") or metadata.get("EScan") or metadata["IScan"]
    return Calibration((), {"X": in_si(scan["PixelWidth"], "m"), "Y": in_si(scan["PixelHeight"], "m")})


def _read_zeiss_sem(tiff: Any, series: Any) -> Calibration:
    metadata = tiff.sem_metadata
    if "ap_image_pixel_size" in metadata:
        size = in_si(*metadata["ap_image_pixel_size"][1:])
    else:  # ap_pixel_size refers to the screen rather than to the stored image
        _, width, unit = metadata["ap_width"]
        size = in_si(width / series.keyframe.imagewidth, unit)
    return Calibration((), dict.fromkeys("YX", size))


def _read_stk(tiff: Any, _series: Any) -> Calibration:
    metadata = tiff.stk_metadata
    unit = metadata["CalibrationUnits"] if metadata.get("SpatialCalibration") else None
    spacing = {axis: in_si(metadata[f"{axis}Calibration"], unit) for axis in "XY"}
    return Calibration((), spacing | {"Z": in_si(abs(metadata.get("ZDistance", [0])[0]), unit)})


def _read_metaseries(tiff: Any, _series: Any) -> Calibration:
    plane = tiff.metaseries_metadata["PlaneInfo"]
    unit = plane["spatial-calibration-units"] if plane["spatial-calibration-state"] else None
    return Calibration((), {axis: in_si(plane[f"spatial-calibration-{axis.lower()}"], unit) for axis in "XY"})


def _read_fluoview(tiff: Any, _series: Any) -> Calibration:
    dimensions = tiff.fluoview_metadata["Dimensions"]
    spacing = {name.upper(): in_si(abs(step), unit) for name, _, _, step, unit in dimensions}
    return Calibration((), {axis: spacing.get(axis) for axis in "XYZT"})


def _read_sis(tiff: Any, _series: Any) -> Calibration:
    return Calibration((), {axis: in_si(tiff.sis_metadata[f"pixelsize{axis.lower()}"], "m") for axis in "XY"})


_READERS: dict[str, Callable[[Any, Any], Calibration]] = {
    "scn": _read_scn,
    "qpi": _read_qpi,
    "svs": _read_svs,
    "philips": _read_philips,
    "bif": _read_bif,
    "lsm": _read_lsm,
    "micromanager": _read_micromanager,
    "fei": _read_fei,
    "sem": _read_zeiss_sem,
    "stk": _read_stk,
    "metaseries": _read_metaseries,
    "fluoview": _read_fluoview,
    "sis": _read_sis,
}
