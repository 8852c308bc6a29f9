"""Reads an image that has a file for each channel, slice or time point."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.appearance import Appearance
from pottics_dask.images.lazy import LazyImage
from pottics_dask.io.source import JoinedFiles

_PLAIN_CONTAINERS = ("photo", "tiff", "imagej", "ome-tiff", "slide")
_MAX_GRID_OFFSET = 0.5  # pixels by which the corners of two parts may differ


@dataclass(frozen=True)
class _JoinedArray:
    """Has the axes `stack`, then Y, X and C. With `is_decoded`, it has decoded values and NaN at nodata."""

    open_part: Callable[[int], LazyImage]
    file_counts: dict[str, int]  # along T and Z
    stack: dict[str, int]
    channel_counts: tuple[int, ...]  # of each file of a plane
    shape: tuple[int, ...]
    dtype: np.dtype
    is_decoded: bool

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        ranges = [range(*part.indices(length)) for part, length in zip(index, self.shape, strict=True)]
        *stack_ranges, rows, columns, _ = ranges
        block = np.empty(
            (math.prod(map(len, stack_ranges)), len(rows), len(columns), self.shape[-1]), self.dtype
        )
        for plane, indices in zip(block, itertools.product(*stack_ranges), strict=True):
            self._read_plane(plane, dict(zip(self.stack, indices, strict=True)), (index[-3], index[-2]))
        return block.reshape(*map(len, stack_ranges), *block.shape[1:])[..., index[-1]]

    def _read_plane(self, output: np.ndarray, position: dict[str, int], window: tuple[slice, slice]) -> None:
        first_index = _flatten_position(position, self.file_counts) * len(self.channel_counts)
        offsets = itertools.pairwise(itertools.accumulate(self.channel_counts, initial=0))
        for part_index, (start, stop) in enumerate(offsets, first_index):
            part = self.open_part(part_index)
            plane = _flatten_position(position, part.stack)
            values, valid = (
                part.pixels(window, plane=plane)
                if self.is_decoded
                else (part.read(window, plane=plane), None)
            )
            output[..., start:stop] = values[..., : stop - start]
            if valid is not None:
                output[~valid, start:stop] = np.nan


def _flatten_position(position: dict[str, int], lengths: dict[str, int]) -> int:
    index = 0
    for axis, length in lengths.items():
        index = index * length + position[axis]
    return index


def open_joined(source: JoinedFiles, open_image: Callable[..., LazyImage]) -> LazyImage:
    """Open the files of the first plane. Each other file is opened and validated when it is read.

    Parameters
    ----------
    source : JoinedFiles
    open_image : callable
        `images.open_image`, which opens each part.

    Returns
    -------
    LazyImage
        If a part has nodata, a scale or an offset, it has decoded floats, and NaN where a part has no data.
    """
    if source.missing_part:
        raise InputError(f"{source}: {source.missing_part}")
    file_counts = {axis: n for axis, n in (("T", source.time_count), ("Z", source.slice_count)) if n > 1}
    channel_file_count = len(source.parts) // math.prod(file_counts.values())

    @lru_cache(maxsize=2 * channel_file_count)  # an open PNG keeps its pixels
    def open_file(index: int) -> LazyImage:
        return open_image(source.parts[index], source.axes, 1 if channel_file_count > 1 else None)

    first_plane = [open_file(index) for index in range(channel_file_count)]
    first = first_plane[0]
    if repeated_axes := file_counts.keys() & first.stack.keys():
        axis = min(repeated_axes)
        raise InputError(
            f"{first.source}: has {first.stack[axis]} planes along {axis}, so files cannot be joined along "
            f"{axis} too. Use another placeholder in --join, or name the file's axes with --axes."
        )
    # Later dates of a georeferenced series may have a nodata value or an offset that the first lacks.
    is_decoded = any(map(_needs_decoding, first_plane)) or bool(file_counts and first.georeference)
    dtype = np.result_type(*(part.dtype for part in first_plane), *[np.float32] * is_decoded)

    def open_part(index: int) -> LazyImage:
        part = open_file(index)
        _require_same_grid(part, first)
        reference = first_plane[index % channel_file_count]
        is_representable = is_decoded or (np.can_cast(part.dtype, dtype) and not _needs_decoding(part))
        if part.channels != reference.channels or not is_representable:
            raise InputError(
                f"{part.source}: has {_describe_values(part)}, but {reference.source} of the same image has "
                f"{_describe_values(reference)}. Export all its files alike."
            )
        return part

    for index in range(channel_file_count):
        open_part(index)
    lengths = first.stack | file_counts
    stack = {axis: lengths[axis] for axis in "TZ" if axis in lengths}
    channel_counts = tuple(part.channels for part in first_plane)
    shape = (*stack.values(), *first.shape, sum(channel_counts))
    keeps_appearance = channel_file_count == 1 and not is_decoded
    return replace(
        first,
        source=source,
        container="array" if first.container in _PLAIN_CONTAINERS else first.container,
        arrays=[_JoinedArray(open_part, file_counts, stack, channel_counts, shape, dtype, is_decoded)],
        axes="".join(stack) + "YXC",
        channel_names=_get_channel_names(source, first_plane),
        nodata=math.nan if is_decoded else None,
        channel_nodata=(),
        decoding=None,
        masks=(),
        appearance=replace(first.appearance, orientation=1, inks=None) if keeps_appearance else Appearance(),
    )


def _needs_decoding(part: LazyImage) -> bool:
    has_validity_mask = part.masks or (part.has_alpha and part.georeference)
    return part.nodata is not None or bool(has_validity_mask or part.channel_nodata or part.decoding)


def _describe_values(part: LazyImage) -> str:
    return f"{part.channels} x {part.dtype} per pixel" + " with nodata or a scale" * _needs_decoding(part)


def _get_channel_names(source: JoinedFiles, first_plane: list[LazyImage]) -> tuple[str, ...]:
    if not source.channel_names:
        return first_plane[0].channel_names if len(first_plane) == 1 else ()
    return tuple(
        name if part.channels == 1 else f"{name}_{number}"
        for name, part in zip(source.channel_names, first_plane, strict=True)
        for number in range(1, part.channels + 1)
    )


def _require_same_grid(part: LazyImage, first: LazyImage) -> None:
    if (part.shape, part.stack) != (first.shape, first.stack):
        raise InputError(
            f"{part.source}: is {_describe_size(part)}, but {first.source} of the same image is "
            f"{_describe_size(first)}. Resample the files to one size, or select only files of one size."
        )
    if part.georeference and first.georeference and not _is_same_extent(part, first):
        raise InputError(
            f"{part.source}: has another extent or coordinate system than {first.source} of the same image. "
            "Warp the files to one grid, or correct --join."
        )


def _describe_size(image: LazyImage) -> str:
    return f"{image.shape[1]} x {image.shape[0]}" + f" in {image.planes} planes" * (image.planes > 1)


def _is_same_extent(image: LazyImage, other: LazyImage) -> bool:
    """Return whether two georeferenced images have one CRS, and their corners coincide."""
    assert image.georeference
    assert other.georeference
    first, second = image.georeference, other.georeference
    if not (first.transform and second.transform):
        return first.transform == second.transform
    if first.crs != second.crs and first.epsg != second.epsg and first.epsg and second.epsg:
        return False
    offsets = _compute_corners(first.transform, image.shape) - _compute_corners(second.transform, other.shape)
    a, _, _, d, _, _ = first.transform
    return bool(np.abs(offsets).max() <= _MAX_GRID_OFFSET * math.hypot(a, d))


def _compute_corners(transform: tuple[float, ...], shape: tuple[int, int]) -> np.ndarray:
    return np.reshape(transform, (2, 3)) @ np.array([[0, shape[1], 0], [0, 0, shape[0]], [1, 1, 1]])
