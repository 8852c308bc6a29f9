"""Zeiss's CZI files, with subblocks parsed and decoded by czifile."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any
from xml.etree.ElementTree import Element

import imagecodecs
import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.extras import import_format_library
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.levels import (
    MIN_CACHED_VALUE_COUNT,
    FunctionLevel,
    Index,
    get_block_shape,
    split_image,
    squeeze_axes,
)
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.containers.xml_metadata import parse_xml
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.images.units import in_si

_ZSTD0, _ZSTD1 = 5, 6  # compression codes
_DIMENSIONS = "Metadata/Information/Image/Dimensions"


@dataclass(frozen=True)
class _Subblock:
    """`axes` excludes the scene and the mosaic tile, and ends with S, the samples of a pixel."""

    scene_index: int
    mosaic_index: int
    axes: str
    start: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    decode: Callable[[], np.ndarray]


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return an entry for each scene. The tiles of a scene are placed at their stage positions."""
    source = ranges.source
    czifile = import_format_library("czifile", source)
    scenes = defaultdict(list)
    with decoding(source):
        file = czifile.CziFile(ranges.file())
        metadata = parse_xml(file.metadata())
        for entry in file.subblock_directory:
            if entry.shape == entry.stored_shape:  # the others are levels of a pyramid
                subblock = _convert_entry(file, entry)
                scenes[subblock.scene_index].append(subblock)
    if not scenes:
        raise InputError(f"{source}: has no subblocks at full resolution. Export it as OME-TIFF from ZEN.")
    scene_names = _read_scene_names(metadata)
    names, spacing, lock = _read_channel_names(metadata), _read_spacing(metadata), threading.Lock()
    entries = []
    for scene_index, subblocks in sorted(scenes.items()):
        with decoding(source):
            scene = _Scene(source, subblocks, lock)
        image = LazyImage(source, "czi", [scene], scene.axes, spacing=spacing, masks=scene.build_masks())
        image = squeeze_axes(image)
        image = replace(image, channel_names=() if "S" in image.axes else names[scene.first_channel :])
        split_axes = "".join(axis for axis in image.axes if axis not in "TZCYXS")
        entries += split_image(image, split_axes, scene_names.get(str(scene_index)) or f"S{scene_index}")
    return entries


def _convert_entry(file: Any, entry: Any) -> _Subblock:
    """Release 2019.7.2, the last for Python 3.11, has another API than later releases."""
    if hasattr(entry, "dims"):
        fields = entry.scene_index, entry.mosaic_index, "".join(entry.dims), entry.start, entry.shape
        return _Subblock(*fields, entry.dtype, lambda: entry.read_segment_data(file).data())
    starts = dict(zip(entry.axes, entry.start, strict=True))
    lengths = dict(zip(entry.axes, entry.shape, strict=True))
    scene_index = starts.pop("S", 0)
    return _Subblock(
        scene_index,
        entry.mosaic_index or 0,
        "".join(starts).replace("0", "S"),
        tuple(starts.values()),
        tuple(lengths[axis] for axis in starts),
        np.dtype(entry.dtype).base,
        partial(_decode_with_2019_release, entry),
    )


def _decode_with_2019_release(entry: Any) -> np.ndarray:
    """That release lacks Zstandard, which is the default compression of ZEN 3."""
    if entry.compression not in (_ZSTD0, _ZSTD1):
        return entry.data_segment().data()
    data = entry.data_segment().data(raw=True)
    header_size = data[0] if entry.compression == _ZSTD1 else 0
    values = np.frombuffer(imagecodecs.zstd_decode(data[header_size:]), np.uint8)
    dtype = np.dtype(entry.dtype).base
    if header_size == 3 and data[2] & 1 and dtype.itemsize == 2:  # all low bytes precede all high bytes
        values = values.reshape(2, -1).T.ravel()
    return values.view(dtype).reshape(entry.shape)[..., :3][..., ::-1]  # stored as BGR


class _Scene:
    """A `Level` that decodes the subblocks under a block. Later mosaic tiles cover earlier ones."""

    def __init__(self, source: object, subblocks: list[_Subblock], lock: threading.Lock) -> None:
        self._subblocks = sorted(subblocks, key=lambda subblock: subblock.mosaic_index)
        self._source, self._lock, self.axes = source, lock, subblocks[0].axes
        starts = np.array([subblock.start for subblock in self._subblocks])
        self.first_channel = int(starts[:, self.axes.index("C")].min()) if "C" in self.axes else 0
        self._starts = starts - starts.min(axis=0)
        self._stops = self._starts + [subblock.shape for subblock in self._subblocks]
        self._stops[:, -1] = min(self._stops[:, -1].max(), 3)  # grey is repeated beside RGB; alpha is unused
        self.shape = tuple(self._stops.max(axis=0).tolist())
        self.dtype = np.result_type(*{subblock.dtype for subblock in subblocks})
        if np.prod(subblocks[0].shape) > MIN_CACHED_VALUE_COUNT:
            channel_count = self.shape[self.axes.index("C")] if "C" in self.axes else 1
            self._decode = lru_cache(channel_count)(self._decode)  # type: ignore[method-assign]

    def __getitem__(self, index: Index) -> np.ndarray:
        block = np.zeros(get_block_shape(index), self.dtype)
        for number, in_block, in_subblock in _find_overlaps(index, self._starts, self._stops):
            values = self._decode(number)
            block[in_block] = values[in_subblock if values.shape[-1] > 1 else in_subblock[:-1]]
        return block

    def _decode(self, number: int) -> np.ndarray:
        subblock = self._subblocks[number]
        with self._lock, decoding(self._source, f"subblock {number + 1}"):
            return subblock.decode().reshape(*subblock.shape[:-1], -1)

    def build_masks(self) -> list[Level]:
        """Return the mask of pixels that a tile covers, or an empty list if the scene is no mosaic."""
        plane_axes = [self.axes.index("Y"), self.axes.index("X")]
        boxes = np.unique(np.hstack([self._starts[:, plane_axes], self._stops[:, plane_axes]]), axis=0)

        def read_block(index: Index) -> np.ndarray:
            block = np.zeros(get_block_shape(index), bool)
            for _, in_block, _ in _find_overlaps(index, boxes[:, :2], boxes[:, 2:]):
                block[in_block] = True
            return block

        shape = tuple(self.shape[axis] for axis in plane_axes)
        return [FunctionLevel(shape, np.dtype(bool), read_block)] if len(boxes) > 1 else []


def _find_overlaps(index: Index, starts: np.ndarray, stops: np.ndarray) -> list[tuple[int, Index, Index]]:
    """Return the number of each box that overlaps `index`, and the overlap relative to each of the two."""
    origin = np.array([axis_slice.start for axis_slice in index])
    lower, upper = np.maximum(starts, origin), np.minimum(stops, [axis_slice.stop for axis_slice in index])

    def get_slices(number: int, corner: np.ndarray) -> Index:
        return tuple(map(slice, lower[number] - corner, upper[number] - corner))

    numbers = np.flatnonzero((lower < upper).all(axis=1)).tolist()
    return [(number, get_slices(number, origin), get_slices(number, starts[number])) for number in numbers]


def _read_scene_names(metadata: Element) -> dict[str | None, str]:
    """Return the names by the scenes' indices. On a plate, the well's name comes first."""
    return {
        scene.get("Index"): "_".join(element.get("Name", "") for element in (*scene.findall("Shape"), scene))
        for scene in metadata.iterfind(f"{_DIMENSIONS}/S/Scenes/Scene")
    }


def _read_channel_names(metadata: Element) -> tuple[str, ...]:
    return tuple(channel.get("Name", "") for channel in metadata.iterfind(f"{_DIMENSIONS}/Channels/Channel"))


def _read_spacing(metadata: Element) -> dict[str, float]:
    spacing = {
        axis: in_si(metadata.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), "m")
        for axis in "XYZ"
    }
    spacing["T"] = in_si(metadata.findtext(f"{_DIMENSIONS}/T/Positions/Interval/Increment"), "s")
    return {axis: step for axis, step in spacing.items() if step}
