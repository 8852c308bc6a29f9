"""Masks as NIfTI or MRC files, with the geometry in the header of their input."""

import math
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from pottics_dask.extras import import_format_library
from pottics_dask.images.containers.gzip_ranges import GZIP_WINDOW_BITS, open_decompressed
from pottics_dask.images.containers.mrc import read_mrc_header
from pottics_dask.images.containers.nifti import read_nifti_header
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.opening import open_image
from pottics_dask.images.writers.layers import Layer
from pottics_dask.io.source import Source

_STRIP_PIXEL_COUNT = 2**24
_MRC_GEOMETRY_FIELDS = "nxstart nystart nzstart mx my mz cella cellb mapc mapr maps ispg origin"
_MRC_VERSION = 20141


def encode_nifti(layer: Layer, like: LazyImage) -> Iterator[bytes]:
    """Encode a mask as a .nii.gz file, a strip of rows at a time.

    Parameters
    ----------
    layer : Layer
        Labels of shape (*stack, H, W).
    like : LazyImage
        A NIfTI input, whose qform, sform, voxel size and units the mask takes.

    Yields
    ------
    bytes
        Consecutive parts of the file.
    """
    header, dtype = read_nifti_header(_open_input(like)), np.dtype(layer.array.dtype)
    header.set_data_shape(_get_nifti_shape(header.get_data_shape(), like))
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    header.set_intent("label")
    header.set_data_offset(header.single_vox_offset)
    header["cal_min"] = header["cal_max"] = 0
    header["descrip"] = header["aux_file"] = b""
    compressor = zlib.compressobj(1, wbits=GZIP_WINDOW_BITS)
    yield compressor.compress(header.binaryblock.ljust(header.single_vox_offset, b"\0"))
    for strip in _read_strips(layer, like):
        yield compressor.compress(strip.astype(header.get_data_dtype()).tobytes())
    yield compressor.flush()


def _get_nifti_shape(input_shape: tuple[int, ...], like: LazyImage) -> tuple[int, ...]:
    """Return `input_shape` without its channels, but with its other axes of length 1."""
    stack_shape = tuple(like.stack.values())[::-1]
    for ndim in range(len(input_shape), 1, -1):
        if tuple(length for length in input_shape[2:ndim] if length > 1) == stack_shape:
            has_channels_after_time = ndim == 4 < len(input_shape) and input_shape[3] == 1
            return input_shape[: ndim - has_channels_after_time]
    return *like.shape[::-1], *stack_shape


def encode_mrc(layer: Layer, like: LazyImage) -> Iterator[bytes]:
    """Encode a mask as an MRC2014 file, a strip of rows at a time.

    Parameters
    ----------
    layer : Layer
        Labels of shape (*stack, H, W).
    like : LazyImage
        An MRC input, whose cell, sampling, axis order and origin the mask takes.

    Yields
    ------
    bytes
        Consecutive parts of the file.
    """
    utils = import_format_library("mrcfile.utils", like.source)
    input_header = read_mrc_header(_open_input(like))
    header = np.zeros((), import_format_library("mrcfile.dtypes", like.source).HEADER_DTYPE).view(np.recarray)
    for name in _MRC_GEOMETRY_FIELDS.split():
        header[name] = input_header[name]
    header.ny, header.nx, header.nz = *like.shape, like.planes
    if like.planes != input_header.nz:  # its sections were read as channels, or joined from several files
        header.ispg = min(int(header.ispg), 1)
    minimum, maximum, header.dmean, header.rms = _compute_statistics(_read_strips(layer, like))
    header.dmin, header.dmax = minimum, maximum
    # MRC has no unsigned 8-bit type and no 32-bit integers.
    fitting = (
        t for t in (np.int8, np.int16, np.uint16) if np.iinfo(t).min <= minimum <= maximum <= np.iinfo(t).max
    )
    dtype = np.dtype(next(fitting, np.float32))
    header.mode, header.machst = utils.mode_from_dtype(dtype), utils.machine_stamp_from_byte_order("=")
    header.map, header.nversion = b"MAP ", _MRC_VERSION
    yield header.tobytes()
    for strip in _read_strips(layer, like):
        yield strip.astype(dtype).tobytes()


def _compute_statistics(strips: Iterable[np.ndarray]) -> tuple[float, float, float, float]:
    """Return the minimum, the maximum, the mean and the standard deviation of all values."""
    rows = [
        (strip.min(), strip.max(), strip.size, strip.sum(dtype=float), np.square(strip, dtype=float).sum())
        for strip in strips
    ]
    minima, maxima, counts, sums, square_sums = np.array(rows, float).T
    mean = sums.sum() / counts.sum()
    return minima.min(), maxima.max(), mean, math.sqrt(max(0, square_sums.sum() / counts.sum() - mean**2))


def _open_input(like: LazyImage) -> ByteRanges:
    return open_decompressed(ByteRanges(like.source.files[0]))


def _read_strips(layer: Layer, like: LazyImage) -> Iterator[np.ndarray]:
    expected_shape = (*like.stack.values(), *like.shape)
    if tuple(layer.array.shape) != expected_shape:
        raise ValueError(f"layer.array has the shape {layer.array.shape}, but `like` has {expected_shape}")
    mask = open_image(Source(layer.array), "".join(like.stack) + "YX")
    row_count = max(1, _STRIP_PIXEL_COUNT // like.shape[1])
    for plane in range(like.planes):
        for top in range(0, like.shape[0], row_count):
            yield mask.read(np.s_[top : top + row_count, :], plane=plane)
