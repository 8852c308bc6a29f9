"""Leica's LIF files, with headers parsed by liffile."""

from functools import partial
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.extras import import_format_library
from pottics_dask.images.containers.damage import damaged, decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.levels import FunctionLevel, Index, split_image
from pottics_dask.images.containers.ranges import ByteRanges, RawArray
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.images.units import in_si

_DESCRIPTION = "./Data/Image/ImageDescription"
_BLUE_TAG = "3"
_DIMENSION_IDS = {"1": "X", "2": "Y", "3": "Z", "4": "T"}


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return an entry for each series, and for each tile of a series that was not stitched."""
    liffile = import_format_library("liffile", ranges.source)
    with decoding(ranges.source):
        all_series = list(liffile.LifFile(ranges.file()).images)
    entries = []
    for series in all_series:
        try:
            with decoding(ranges.source, f"the series {series.path}"):
                image = _open_series(ranges, series)
        except InputError as error:  # the other series remain readable
            entries.append(ImageEntry(partial(_raise_error, str(error)), series.path))
            continue
        split_axes = "".join(axis for axis in image.axes if axis not in "TZCYXS")
        entries += split_image(image, split_axes, series.path)
    return entries


def _raise_error(message: str) -> LazyImage:
    raise InputError(message)


def _open_series(ranges: ByteRanges, series: Any) -> LazyImage:
    if series.is_flim or not {"Y", "X"} <= series.sizes.keys():
        raise InputError(
            f"{ranges.source}: its series {series.path} is a lifetime or line scan, which is not read. "
            "Export it as TIFF."
        )
    axes = "".join(name[0] for name in series.sizes).replace("A", "R")  # its A is a rotation
    if "C" not in axes:
        axes = axes.replace("\N{GREEK SMALL LETTER LAMDA}", "C")
    dimensions = {
        _DIMENSION_IDS.get(element.get("DimID")): element.attrib
        for element in series.xml_element.iterfind(f"{_DESCRIPTION}/Dimensions/DimensionDescription")
    }
    channels = series.xml_element.findall(f"{_DESCRIPTION}/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.attrib["BytesInc"]))
    spacing = {
        axis: in_si(abs(float(dimensions[axis]["Length"])) / (length - 1), dimensions[axis]["Unit"])
        for axis, length in series.sizes.items()
        if axis in dimensions
    }
    is_bgr = axes.endswith("S") and channels[0].get("ChannelTag") == _BLUE_TAG
    return LazyImage(
        ranges.source,
        "lif",
        [_open_array(ranges, series, dimensions, is_bgr)],
        axes,
        () if "S" in axes else tuple(map(_get_channel_name, channels)),
        {axis: step for axis, step in spacing.items() if step},
    )


def _open_array(ranges: ByteRanges, series: Any, dimensions: dict[Any, Any], is_bgr: bool) -> Level:
    """liffile reads only whole frames, and a stitched frame can take gigabytes."""
    stored_sizes, block = dict(series.sizes), series.memory_block
    if "YX" in "".join(series.sizes):  # rows may be padded
        stored_sizes["X"] = int(dimensions["Y"]["BytesInc"]) // int(dimensions["X"]["BytesInc"])
    if block.size < series.nbytes:
        raise damaged(ranges.source, f"it has {block.size:,} of {series.nbytes:,} bytes", series.path)
    array = RawArray(ranges, block.offset, tuple(stored_sizes.values()), series.dtype)

    def read_block(index: Index) -> np.ndarray:
        return array[(*index[:-1], slice(0, 3))][..., ::-1][..., index[-1]] if is_bgr else array[index]

    return FunctionLevel(series.shape, series.dtype, read_block)


def _get_channel_name(channel: Any) -> str:
    """Return the name of the dye, or else that of the lookup table, which is what LAS X shows."""
    return channel.findtext("ChannelProperty[Key='DyeName']/Value") or channel.get("LUTName", "")
