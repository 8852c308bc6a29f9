"""Selecting a file's reader, and caching the headers that are expensive to parse."""

import importlib
import re
import time
from dataclasses import replace
from functools import lru_cache

from pottics_dask.errors import InputError
from pottics_dask.images.containers.arrays import NPY_MAGIC, open_array, open_npy
from pottics_dask.images.containers.entries import ImageEntry, assign_unique_names, select_entry
from pottics_dask.images.containers.gdal import read_raster_entries
from pottics_dask.images.containers.pillow import open_photo
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.io import suffixes
from pottics_dask.io.source import TIMESTAMP_RESOLUTION, Source

# The module with the `read_entries` of each format, and the offset and the bytes of the format's signatures.
_SIGNATURES = {
    "dicom": ((128, b"DICM"),),  # first, because its preamble may be a TIFF header
    "tiff": ((0, b"II*\0"), (0, b"MM\0*"), (0, b"II+\0"), (0, b"MM\0+")),
    "hdf5": ((0, b"\x89HDF\r\n\x1a\n"),),
    "czi": ((0, b"ZISRAWFILE"),),
    "nd2": ((0, b"\xda\xce\xbe\x0a"),),
}
# For the formats whose signature is optional, compressed, or shared with another format.
_MODULES_BY_SUFFIX = {
    **dict.fromkeys(suffixes.NIFTI_SUFFIXES, "nifti"),
    **dict.fromkeys(suffixes.MRC_SUFFIXES, "mrc"),
    **dict.fromkeys(suffixes.DICOM_SUFFIXES, "dicom"),
    **dict.fromkeys(suffixes.HDF5_SUFFIXES, "hdf5"),
    **{".czi": "czi", ".lif": "lif", ".nd2": "nd2"},
}
_MAX_CACHED_FILES = 4


def read_entries(source: Source) -> list[ImageEntry]:
    """Return the images in `source`, with unique names. Their `LazyImage.source` may lack `image_name`."""
    if not isinstance(source.location, str):
        return [ImageEntry(lambda: open_array(source))]
    name = source.file_name.partition("::")[0].rstrip("/").lower()
    suffix = suffixes.get_image_suffix(name)
    if suffix in suffixes.UNREADABLE_FORMATS:
        format_name, remedy = suffixes.UNREADABLE_FORMATS[suffix]
        raise InputError(f"{source}: is in {format_name}, which is not read. {remedy}")
    if suffix == ".zarr" or (source.path.is_dir() if source.path else re.search(r"\.zarr/[^.]*$", name)):
        from pottics_dask.images.containers.zarr import read_zarr_entries

        return assign_unique_names(read_zarr_entries(source))
    if suffix in suffixes.PHOTO_SUFFIXES:
        return [ImageEntry(lambda: select_entry(source, _read_file(source, suffix)).open())]
    # Otherwise each scene or plane would parse all headers again, or decompress the planes before it.
    is_expensive = source.image_name or source.companions or suffix.endswith(".gz")
    if is_expensive and (version := _get_version(source)):
        return _read_cached_file(replace(source, image_name=None, axes=None), suffix, version)
    return _read_file(source, suffix)


def _get_version(source: Source) -> object:
    """Return a value that changes with the files of `source`, or None if there is none."""
    if source.is_loaded:
        return None
    if not source.path:
        etag = source.info().get("ETag")
        return etag and (etag, source.companions)
    try:
        statuses = [file.path.stat() for file in source.files if file.path]
    except OSError:  # the reader reports it
        return None
    if any(time.time() - status.st_ctime <= TIMESTAMP_RESOLUTION for status in statuses):
        return None
    return tuple(
        (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses
    )


@lru_cache(_MAX_CACHED_FILES)
def _read_cached_file(source: Source, suffix: str, _version: object) -> list[ImageEntry]:
    return _read_file(source, suffix)


def _read_file(source: Source, suffix: str) -> list[ImageEntry]:
    ranges = ByteRanges(source, whole=suffix in suffixes.PHOTO_SUFFIXES)
    if suffix in _MODULES_BY_SUFFIX:
        return assign_unique_names(_run_reader(_MODULES_BY_SUFFIX[suffix], ranges))
    return assign_unique_names(read_raster_entries(ranges, lambda: _read_by_signature(ranges)))


def _read_by_signature(ranges: ByteRanges) -> list[ImageEntry]:
    for module_name, signatures in _SIGNATURES.items():
        if any(ranges.head.startswith(signature, offset) for offset, signature in signatures):
            return _run_reader(module_name, ranges)
    return [ImageEntry(lambda: open_npy(ranges) if ranges.head.startswith(NPY_MAGIC) else open_photo(ranges))]


def _run_reader(module_name: str, ranges: ByteRanges) -> list[ImageEntry]:
    return importlib.import_module(f"{__package__}.{module_name}").read_entries(ranges)
