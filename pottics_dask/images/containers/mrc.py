"""MRC images, stacks and volumes, with headers parsed by mrcfile."""

import io
import warnings
from typing import Any

from pottics_dask.extras import import_format_library
from pottics_dask.images.containers.damage import damaged, decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.gzip_ranges import open_decompressed
from pottics_dask.images.containers.levels import squeeze_axes
from pottics_dask.images.containers.ranges import ByteRanges, RawArray
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.units import in_si


def read_mrc_header(ranges: ByteRanges) -> Any:
    """Return mrcfile's header record of the decompressed `ranges`."""
    interpreter = import_format_library("mrcfile.mrcinterpreter", ranges.source)
    # Permissive, because microscopes often omit the map ID or the machine stamp.
    with decoding(ranges.source), warnings.catch_warnings(action="ignore"), io.BytesIO(ranges.head) as file:
        return interpreter.MrcInterpreter(file, permissive=True, header_only=True).header


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return the one image of an MRC file. Sections are Z, and the volumes of a stack of volumes are T."""
    source, ranges = ranges.source, open_decompressed(ranges)
    header, utils = read_mrc_header(ranges), import_format_library("mrcfile.utils", source)
    with decoding(source):
        shape, dtype = utils.data_shape_from_header(header), utils.data_dtype_from_header(header)
    if min(shape) < 1 or header.nsymbt < 0:
        raise damaged(source, f"its header has the shape {shape} and {header.nsymbt} extended bytes")
    array = RawArray(ranges, header.nbytes + int(header.nsymbt), shape, dtype)
    image = LazyImage(source, "mrc", [array], "TZYX"[-len(shape) :], spacing=_read_spacing(header))
    return [ImageEntry(lambda: squeeze_axes(image))]


def _read_spacing(header: Any) -> dict[str, float]:
    """`mapc`, `mapr` and `maps` are the numbers of the cell's axes along columns, rows and sections."""
    cell_axes = [int(header[name]) - 1 for name in ("mapc", "mapr", "maps")]
    spacing = {}
    for axis, cell_axis in zip("XYZ", cell_axes if sorted(cell_axes) == [0, 1, 2] else range(3), strict=True):
        name = "xyz"[cell_axis]
        if header[f"m{name}"] and (length := in_si(header.cella[name], "angstrom")):
            spacing[axis] = length / abs(int(header[f"m{name}"]))
    return spacing
