"""NIfTI-1 and NIfTI-2 volumes, with headers parsed by nibabel."""

from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.extras import import_format_library
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.gzip_ranges import open_decompressed
from pottics_dask.images.containers.levels import squeeze_axes
from pottics_dask.images.containers.ranges import ByteRanges, RawArray
from pottics_dask.images.decoding import Decoding
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.units import in_si

_AXES = "XYZTC"  # NIfTI's order, in which the first axis changes fastest
# By the codes in `xyzt_units`. ITK, FSL and SPM take an unknown unit of length for millimetres.
_LENGTH_UNITS = {0: "mm", 1: "m", 2: "mm", 3: "um"}
_TIME_UNITS = {8: "s", 16: "ms", 24: "us"}


def read_nifti_header(ranges: ByteRanges) -> Any:
    """Return nibabel's header, without extensions, of the decompressed `ranges`."""
    nibabel = import_format_library("nibabel", ranges.source)
    is_version_2 = ranges.head[4:7] == b"n+2"
    header_class = nibabel.Nifti2Header if is_version_2 else nibabel.Nifti1Header
    with decoding(ranges.source):
        return header_class(ranges.head[: header_class.sizeof_hdr])


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return the one volume of a NIfTI file. Its axes i, j and k are X, Y and Z, whatever its affine."""
    source, ranges = ranges.source, open_decompressed(ranges)
    header = read_nifti_header(ranges)
    with decoding(source):
        shape, dtype, offset = header.get_data_shape(), header.get_data_dtype(), header.get_data_offset()
        slope, intercept = header.get_slope_inter()
    if len(shape) > len(_AXES):
        raise InputError(
            f"{source}: has {len(shape)} axes, but at most 5 are read: x, y, z, time and channels."
        )
    shape, axes = shape[::-1], _AXES[: len(shape)][::-1]
    if dtype.names:  # RGB or RGBA
        shape, axes, dtype = (*shape, len(dtype.names)), axes + "SA"[len(dtype.names) == 4], np.dtype("u1")
    unit_code = int(header["xyzt_units"])
    units = dict.fromkeys("XYZ", _LENGTH_UNITS.get(unit_code & 7)) | {"T": _TIME_UNITS.get(unit_code & 56)}
    # str() returns the shortest decimal of a float32: 0.7 rather than 0.699999988.
    spacing = {a: in_si(str(step), units[a]) for a, step in zip("XYZT", header.get_zooms(), strict=False)}
    image = LazyImage(
        source,
        "nifti",
        [RawArray(ranges, offset or header.single_vox_offset, shape, dtype)],
        axes,
        spacing={axis: step for axis, step in spacing.items() if step},
        decoding=Decoding.from_coefficients(slope or 1, intercept or 0),
    )
    return [ImageEntry(lambda: squeeze_axes(image))]
