"""Implementations of `lazy.Level` that several readers share."""

import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.lazy import LazyImage, Level

Index = tuple[slice, ...]
MIN_CACHED_VALUE_COUNT = 2**22


@dataclass(frozen=True)
class FunctionLevel:
    """An array whose blocks are returned by `read_block`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read_block: Callable[[Index], np.ndarray]

    def __getitem__(self, index: Index) -> np.ndarray:
        return self.read_block(index)


class FrameLevel:
    """An array of frames that can only be decoded whole. The first `outer_ndim` axes number the frames.

    `read_frame` takes a frame's index in C order. It is never called from two threads at once.
    """

    def __init__(
        self,
        source: object,
        shape: tuple[int, ...],
        dtype: np.dtype,
        outer_ndim: int,
        read_frame: Callable[[int], np.ndarray],
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._source, self._outer_ndim, self._read_frame = source, outer_ndim, read_frame
        self._lock = threading.Lock()
        self._cached_frame: tuple[int, np.ndarray] | None = None

    def __getitem__(self, index: Index) -> np.ndarray:
        outer, inner = index[: self._outer_ndim], index[self._outer_ndim :]
        frame_indices = list_flat_indices(outer, self.shape[: self._outer_ndim])
        blocks = [self._get_frame(frame_index)[inner] for frame_index in frame_indices]
        return np.stack(blocks, dtype=self.dtype).reshape(get_block_shape(index))

    def _get_frame(self, frame_index: int) -> np.ndarray:
        frame_shape = self.shape[self._outer_ndim :]
        with self._lock, decoding(self._source, f"frame {frame_index + 1}"):
            if self._cached_frame and self._cached_frame[0] == frame_index:
                return self._cached_frame[1]
            frame = self._read_frame(frame_index).reshape(frame_shape)
            # Training keeps many images open, so only frames that are read in several windows are cached.
            if math.prod(frame_shape) > MIN_CACHED_VALUE_COUNT:
                self._cached_frame = frame_index, frame
            return frame


def get_block_shape(index: Index) -> tuple[int, ...]:
    """Return the shape of the block that `index` selects."""
    return tuple(axis_slice.stop - axis_slice.start for axis_slice in index)


def list_flat_indices(index: Index, shape: tuple[int, ...]) -> list[int]:
    """Return the indices, in C order, of the elements that `index` selects from an array of `shape`."""
    positions = itertools.product(*(range(axis_slice.start, axis_slice.stop) for axis_slice in index))
    return [int(np.ravel_multi_index(position, shape)) if position else 0 for position in positions]


def fix_axes(array: Level, positions: Mapping[int, int]) -> Level:
    """Return a view of `array` without the axes in `positions`, which maps each of them to an index."""
    if not positions:
        return array

    def read_block(index: Index) -> np.ndarray:
        slices = iter(index)
        full_index = tuple(
            slice(positions[axis], positions[axis] + 1) if axis in positions else next(slices)
            for axis in range(len(array.shape))
        )
        return array[full_index].reshape(get_block_shape(index))

    shape = tuple(length for axis, length in enumerate(array.shape) if axis not in positions)
    return FunctionLevel(shape, array.dtype, read_block)


def split_image(
    image: LazyImage, split_axes: str, name: str = "", position_names: Sequence[str] = ()
) -> list[ImageEntry]:
    """Return an entry for each index along the axes whose letters are in `split_axes`.

    An entry is named `name`, followed by its item of `position_names` or else by its indices, such as "P3".
    """
    lengths = {axis: n for axis, n in enumerate(image.arrays[0].shape) if image.axes[axis] in split_axes}
    axes = "".join(letter for letter in image.axes if letter not in split_axes)
    has_names = len(position_names) == math.prod(lengths.values())

    def open_position(positions: dict[int, int]) -> LazyImage:
        return replace(image, arrays=[fix_axes(array, positions) for array in image.arrays], axes=axes)

    entries = []
    for number, indices in enumerate(np.ndindex(*lengths.values())):
        positions = dict(zip(lengths, indices, strict=True))
        suffix = "_".join(f"{image.axes[axis]}{i}" for axis, i in positions.items() if lengths[axis] > 1)
        suffix = (has_names and position_names[number]) or suffix
        entries.append(ImageEntry(partial(open_position, positions), f"{name}_{suffix}"))
    return entries


def squeeze_axes(image: LazyImage) -> LazyImage:
    """Return `image` without its axes of length 1, other than Y and X."""
    lengths = enumerate(image.arrays[0].shape)
    positions = {axis: 0 for axis, length in lengths if length == 1 and image.axes[axis] not in "YX"}
    axes = "".join(letter for axis, letter in enumerate(image.axes) if axis not in positions)
    return replace(image, arrays=[fix_axes(array, positions) for array in image.arrays], axes=axes)
