"""What is written, and its pyramid, which is built on disk a block at a time."""

import itertools
import math
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numcodecs
import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from pottics_dask.images.containers.arrays import open_array
from pottics_dask.images.lazy import LazyImage
from pottics_dask.io import files
from pottics_dask.io.source import Source, is_url
from pottics_dask.io.temporary import name_write_errors

TILE = 512
_BLOCK = 2**22  # values copied at a time, if a tile is no larger
_INVALID_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Layer:
    """A result on the grid of an input image.

    Attributes
    ----------
    array : NumPy, Dask or Zarr array
        (*stack, H, W) or (*stack, H, W, channels), where `stack` is the lengths in the image's `stack`.
    names : sequence of str
        Of each class for labels, or else of each channel.
    values : sequence of int
        Each class's value in `array`. Giving them marks it as labels, which are never blended.
    colours : sequence of (red, green, blue)
        Of each class for labels, or else of each channel.
    nodata : number, optional
    """

    array: Any
    names: Sequence[str] = ()
    values: Sequence[int] = ()
    colours: Sequence[tuple[int, int, int]] = ()
    nodata: float | None = None

    @property
    def is_labels(self) -> bool:
        return len(self.values) > 0

    @property
    def xml_names(self) -> list[str]:
        """`names`, with U+FFFD for each character that XML 1.0 cannot represent."""
        return [_INVALID_XML.sub("\ufffd", name) for name in self.names]


@contextmanager
def scratch(location: str) -> Iterator[Path]:
    """A folder for a draft: beside a local destination, as the temporary folder may be small or in memory."""
    if is_url(location):
        with files.stage_upload(location) as directory:
            yield directory
        return
    directory = Path(location).with_name(files.draft_name())
    try:
        with name_write_errors(directory, location):
            directory.mkdir(parents=True)
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def write_pyramid(
    folder: Path, layer: Layer, like: LazyImage, zarr_format: Literal[2, 3], *, wide: bool = False
) -> tuple[list[Any], str]:
    """Zarr arrays 0, 1, ..., each half the last, down to one tile; and their axes, in the order TCZYX.

    With `wide`, a chunk is a row of several tiles, which is faster to write and to read through.
    """
    leading, shape = (*like.stack.values(), *like.shape), tuple(layer.array.shape)
    if shape[: len(leading)] != leading or len(shape) > len(leading) + (not layer.is_labels):
        raise ValueError(f"An array of shape {shape} does not lie on an image of shape {leading}")
    given = "".join(like.stack) + "YX" + "C" * (len(shape) > len(leading))
    axes = "".join(axis for axis in "TCZYX" if axis in given)
    dtype = np.dtype(layer.array.dtype)
    dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))  # for other readers
    image = _wrapped(layer.array, given, layer)
    levels: list[Any] = []
    chunk = {"Y": TILE, "X": _side(image) if wide else TILE}
    while not levels or max(image.shape) > TILE:
        scale = 0.5 if levels else 1.0
        lengths = image.stack | dict(zip("YX", image.shape_at(scale), strict=True)) | {"C": image.channels}
        level = zarr.create_array(
            folder / str(len(levels)),
            shape=[lengths[axis] for axis in axes],
            chunks=tuple(min(chunk.get(axis, 1), lengths[axis]) for axis in axes),
            dtype=dtype,
            fill_value=layer.nodata or 0,
            compressors=ZstdCodec(level=1) if zarr_format == 3 else numcodecs.Zstd(1),
            chunk_key_encoding={"name": "default" if zarr_format == 3 else "v2", "separator": "/"},
            dimension_names=list(axes.lower()) if zarr_format == 3 else None,
            zarr_format=zarr_format,
        )
        _copy(image, scale, layer.is_labels, level, axes)
        levels.append(level)
        image = _wrapped(level, axes, layer)
    return levels, axes


def _wrapped(array: Any, axes: str, layer: Layer) -> LazyImage:
    return replace(open_array(Source(array)), axes=axes, nodata=layer.nodata)


def _side(image: LazyImage) -> int:
    return TILE * max(1, math.isqrt(_BLOCK // image.channels) // TILE)


def _copy(image: LazyImage, scale: float, nearest: bool, level: Any, axes: str) -> None:
    side = _side(image)
    corners = [range(0, length, side) for length in image.shape_at(scale)]
    for plane, place in enumerate(np.ndindex(*image.stack.values())):
        for top, left in itertools.product(*corners):
            window = np.s_[top : top + side, left : left + side]
            block = image.read(window, scale, plane, nearest=nearest).transpose(2, 0, 1)
            index = dict(zip(image.stack, place, strict=True)) | {
                "C": slice(None),
                "Y": window[0],
                "X": window[1],
            }
            level[tuple(index[axis] for axis in axes)] = block if "C" in axes else block[0]
