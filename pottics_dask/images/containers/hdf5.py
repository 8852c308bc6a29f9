"""The datasets of an HDF5 file, read by h5py, with the axes that ilastik and Fiji record."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.extras import import_format_library
from pottics_dask.images.axes import letters
from pottics_dask.images.containers.arrays import plain_appearance
from pottics_dask.images.containers.cf_conventions import apply_attributes
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.levels import FunctionLevel, Index
from pottics_dask.images.containers.ranges import ByteRanges, RawArray
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.images.limits import require_small_chunks
from pottics_dask.images.units import in_si

_METADATA_ERRORS = (LookupError, TypeError, ValueError)


@contextmanager
def _open_file(ranges: ByteRanges) -> Iterator[Any]:
    """HDF5 can crash the interpreter at exit if a file on a Python stream is open, so none stays open."""
    h5py = import_format_library("h5py", ranges.source)
    with decoding(ranges.source), h5py.File(ranges.file(), "r") as file:
        yield file


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return an entry for each numeric dataset with at least two axes that are longer than 1."""
    paths = []

    def add_path(path: str, node: Any) -> None:
        shape = getattr(node, "shape", None) or ()
        if sum(length > 1 for length in shape) >= 2 and node.dtype.kind in "buif":
            paths.append(path)

    with _open_file(ranges) as file:
        file.visititems(add_path)
    if not paths:
        raise InputError(f"{ranges.source}: has no dataset of numbers with two or more axes.")
    return [ImageEntry(partial(_open_dataset, ranges, path), path) for path in paths]


def _open_dataset(ranges: ByteRanges, path: str) -> LazyImage:
    with _open_file(ranges) as file:
        dataset = file[path]
        array = _open_array(ranges, dataset)
        attributes = {key: _convert_attribute(dataset.attrs[key]) for key in dataset.attrs}
        # netCDF names an axis by the dataset of its coordinates.
        labels = [
            axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "") for axis in dataset.dims
        ]
    attributes.pop("DIMENSION_LIST", None)  # references into the closed file
    axes = _read_axes(attributes, labels)
    appearance = plain_appearance(array.shape, array.dtype)
    image = LazyImage(
        ranges.source, "hdf5", [array], axes, spacing=_read_spacing(attributes), appearance=appearance
    )
    return apply_attributes(image, attributes)


def _open_array(ranges: ByteRanges, dataset: Any) -> Level:
    path, shape, dtype = dataset.name, dataset.shape, dataset.dtype
    if dataset.is_virtual or dataset.external:
        raise InputError(
            f"{ranges.source}: the values of its dataset {path} are in other files. Copy them into this one."
        )
    if (offset := dataset.id.get_offset()) is not None and dataset.id.get_storage_size():  # contiguous
        return RawArray(ranges, offset, shape, dtype)
    require_small_chunks(ranges.source, dataset.chunks or (), dtype.itemsize)

    def read_block(index: Index) -> np.ndarray:
        with _open_file(ranges) as file:
            return file[path][index]

    return FunctionLevel(shape, dtype, read_block)


def _convert_attribute(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_axes(attributes: Mapping[str, Any], labels: list[str]) -> str:
    """Use ilastik's `axistags`, or an attribute `axes` such as "zyx", or HDF5's dimension `labels`."""
    with suppress(*_METADATA_ERRORS):
        if len(tags := json.loads(attributes["axistags"])["axes"]) == len(labels):
            return letters(tag["key"] for tag in tags)
    if isinstance(names := attributes.get("axes"), str) and len(names) == len(labels):
        return letters(names)
    if len(labels) == 3 and not any(labels) and "element_size_um" in attributes:  # Fiji's plugin
        return "ZYX"
    return letters(labels)


def _read_spacing(attributes: Mapping[str, Any]) -> dict[str, float]:
    spacing: dict[str, float | None] = {}
    with suppress(*_METADATA_ERRORS):
        sizes = reversed(attributes["element_size_um"])
        spacing = {axis: in_si(size, "um") for axis, size in zip("XYZ", sizes, strict=False)}
    with suppress(*_METADATA_ERRORS):
        units, tags = json.loads(attributes["axis_units"]), json.loads(attributes["axistags"])["axes"]
        spacing |= {
            t["key"].upper(): in_si(t["resolution"], units[t["key"]]) for t in tags if t["key"] in units
        }
    return {axis: step for axis, step in spacing.items() if step}
