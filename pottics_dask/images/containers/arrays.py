"""NumPy, Dask, Zarr and xarray arrays in memory, and .npy files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pottics_dask.images.appearance import BILEVEL, Appearance
from pottics_dask.images.axes import letters
from pottics_dask.images.containers.cf_conventions import apply_attributes, read_zarr_attributes
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.ranges import ByteRanges, RawArray
from pottics_dask.images.lazy import LazyImage

NPY_MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class _Computed:
    array: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(self.array[index])


def open_array(source: Any) -> LazyImage:
    array = source.location
    axes = letters(getattr(array, "dims", "?" * array.ndim))
    names: tuple[str, ...] = ()
    if "C" in axes and (labels := np.asarray(array[array.dims[axes.index("C")]])).dtype.kind in "UOT":
        names = tuple(map(str, labels))
    image = LazyImage(
        source,
        "array",
        [_Computed(array, tuple(array.shape), np.dtype(array.dtype))],
        axes,
        names,
        appearance=plain_appearance(array.shape, array.dtype),
    )
    if hasattr(array, "store_path"):  # a Zarr array
        return apply_attributes(image, read_zarr_attributes(array))
    return apply_attributes(image, attributes) if (attributes := getattr(array, "attrs", None)) else image


def open_npy(ranges: ByteRanges) -> LazyImage:
    file, formats = ranges.file(), np.lib.format
    with decoding(ranges.source):
        is_first = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
    array = RawArray(ranges, file.tell(), shape, dtype, fortran)
    return LazyImage(
        ranges.source, "array", [array], "?" * len(shape), appearance=plain_appearance(shape, dtype)
    )


def plain_appearance(shape: tuple[int, ...], dtype: np.dtype) -> Appearance:
    """A plane of booleans is black and white."""
    return Appearance(palette=BILEVEL if dtype.kind == "b" and shape[2:] in ((), (1,)) else None)
