"""A TIFF's pages as one array, of which only the tiles or strips under a window are read."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tifffile

from pottics_dask.errors import InputError
from pottics_dask.images.containers.damage import damaged, decoding
from pottics_dask.images.containers.levels import FunctionLevel, get_block_shape, list_flat_indices
from pottics_dask.images.containers.ranges import ByteRanges, RawArray
from pottics_dask.images.lazy import Level
from pottics_dask.images.limits import require_small_chunks

JPEG = (6, 7, 33007, 34892)

# Returns the page with an index, and the bytes of the file that contains it.
PageGetter = Callable[[int], tuple[ByteRanges, Any]]


def stored_array(ranges: ByteRanges, series: Any) -> tuple[Level, str]:
    """One level of a tifffile series, and its axes."""
    shape, axes, page = tuple(series.shape), series.axes, series.keyframe
    require_valid_header(ranges.source, page)
    with decoding(ranges.source):
        offset = series.dataoffset
    if offset is not None and page.dtype.kind != "b":
        return RawArray(ranges, offset, shape, page.dtype.newbyteorder(series.parent.byteorder)), axes

    def get_page(page_index: int) -> tuple[ByteRanges, Any]:
        # tifffile parses further pages from one file object, which all series of the file share.
        with series.parent.filehandle.lock, decoding(ranges.source, f"page {page_index + 1}"):
            series_page = series[page_index]
        if series_page is None:
            raise damaged(ranges.source, f"its page {page_index + 1} is missing")
        return ranges, series_page

    own = [length for length in page.shaped if length > 1]
    splits = [at for at in range(len(shape) + 1) if [n for n in shape[at:] if n > 1] == own]
    if not splits:  # the description gives a shape that cuts across pages
        return PageLevel(get_page, page, (len(series), *page.shape), 1), "I" + page.axes
    return PageLevel(get_page, page, shape, splits[0]), axes


def open_tiff_file(ranges: ByteRanges, **options: Any) -> Any:
    """Return a `tifffile.TiffFile`, opened with `options`, that reads no other file and has a lock."""
    # The name's suffix is all that marks a Hamamatsu slide.
    name = "image.ndpi" if ranges.source.file_name.lower().endswith(".ndpi") else "image.tif"
    with decoding(ranges.source):
        tiff = tifffile.TiffFile(ranges.file(), name=name, _multifile=False, **options)
    tiff.filehandle.set_lock(True)
    return tiff


def require_valid_header(source: object, page: Any) -> None:
    """Raise an InputError unless `page` can be decoded. tifffile passes on the values of damaged tags."""
    if page.dtype is None or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise InputError(
            f"{source}: TIFF with compression {page.compression} and {page.bitspersample}-bit samples is "
            "not read. Save it with LZW or Deflate, in 8, 16 or 32 bits."
        )
    sizes = page.rowsperstrip, page.tiledepth, page.tilelength, page.tilewidth
    if not all(isinstance(number, int) for number in (*sizes, *page.shaped, page.photometric)):
        raise damaged(source, "its header has values of the wrong type")


def build_tile_masks(series: Any) -> list[Level]:
    """Return a (Y, X) mask for each level, which is False in the full-size tiles that no page stores.

    The list is empty if no tile is missing.
    """
    page = series.keyframe
    if not page.is_tiled or all(page.databytecounts):
        return []
    grid = math.ceil(page.imagelength / page.tilelength), math.ceil(page.imagewidth / page.tilewidth)
    byte_counts = [np.reshape(plane.databytecounts, (-1, *grid)) for plane in series if plane is not None]
    return build_grid_masks(
        series, np.logical_or.reduce(np.concatenate(byte_counts)), (page.tilelength, page.tilewidth)
    )


def build_grid_masks(series: Any, is_valid: np.ndarray, cell_shape: tuple[int, int]) -> list[Level]:
    """Return a (Y, X) mask for each level, from `is_valid`, a grid of cells of `cell_shape` on the first."""
    page = series.keyframe

    def read_block(shape: tuple[int, int], index: tuple[slice, ...]) -> np.ndarray:
        rows, columns = (np.arange(axis_slice.start, axis_slice.stop) + 0.5 for axis_slice in index)
        cell_rows = (rows * page.imagelength / shape[0]).astype(int) // cell_shape[0]
        cell_columns = (columns * page.imagewidth / shape[1]).astype(int) // cell_shape[1]
        return is_valid[cell_rows][:, cell_columns]

    shapes = [(level.keyframe.imagelength, level.keyframe.imagewidth) for level in series.levels]
    return [FunctionLevel(shape, np.dtype(bool), partial(read_block, shape)) for shape in shapes]


class PageLevel:
    """The axes before `split` number the pages, which have the shape of `keyframe`."""

    def __init__(self, get_page: PageGetter, keyframe: Any, shape: tuple[int, ...], split: int) -> None:
        self.shape, self.dtype = shape, keyframe.dtype
        self._get_page, self._page_shape, self._split = get_page, keyframe.shaped, split

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        inner = (
            part for part, n in zip(index[self._split :], self.shape[self._split :], strict=True) if n > 1
        )
        within = tuple(next(inner) if n > 1 else slice(0, 1) for n in self._page_shape)
        page_indices = list_flat_indices(index[: self._split], self.shape[: self._split])
        blocks = [self._block(*self._get_page(page_index), within) for page_index in page_indices]
        return (np.stack(blocks) if blocks[1:] else blocks[0]).reshape(get_block_shape(index))

    def _block(self, ranges: ByteRanges, page: Any, index: tuple[slice, ...]) -> np.ndarray:
        """Part of a page, by tifffile's five axes: separate samples, depth, rows, columns, samples."""
        key, source = page.keyframe, ranges.source
        if key.is_final and key.dtype.kind != "b" and len(page.dataoffsets) == 1:
            dtype = key.dtype.newbyteorder(page.parent.byteorder)
            return RawArray(ranges, page.dataoffsets[0], key.shaped, dtype)[index]
        tile = (key.tiledepth, key.tilelength, key.tilewidth)
        size = (1, *(tile if key.is_tiled else (1, key.rowsperstrip, key.imagewidth)))
        if min(size) < 1:
            raise damaged(source, "its tiles or strips have no size")
        require_small_chunks(source, (*size, key.shaped[4]), self.dtype.itemsize)
        grid = [math.ceil(length / step) for length, step in zip(key.shaped, size, strict=False)]
        if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(grid):
            raise damaged(source, "some of its tiles or strips are missing")
        spans = (
            range(p.start // step, (p.stop - 1) // step + 1) for p, step in zip(index, size, strict=False)
        )
        cells = list(itertools.product(*spans))
        numbers = np.ravel_multi_index(tuple(zip(*cells, strict=True)), grid).tolist()
        extents = [(page.dataoffsets[number], page.databytecounts[number]) for number in numbers]
        if not all(
            isinstance(number, int | np.integer) and number >= 0 for extent in extents for number in extent
        ):
            raise damaged(source, "its tiles or strips have no place in the file")
        block = np.empty([part.stop - part.start for part in index], self.dtype)
        for cell, number, extent, data in zip(cells, numbers, extents, ranges.read(extents), strict=True):
            corner = [at * step for at, step in zip(cell, size, strict=True)]
            shared = [
                (max(part.start, at), min(part.stop, at + step))
                for part, at, step in zip(index, corner, size, strict=False)
            ]
            target = tuple(slice(a - p.start, b - p.start) for (a, b), p in zip(shared, index, strict=False))
            if not all(extent):  # GDAL leaves out tiles that hold nothing
                block[target] = key.nodata
                continue
            place = f"the {'tile' if key.is_tiled else 'strip'} from x {corner[3]}, y {corner[2]}"
            if len(data) < extent[1] and key.compression != 1:
                raise damaged(source, "the file ends there", place)
            with decoding(source, place):
                tables = {"jpegtables": page.jpegtables, "jpegheader": key.jpegheader}
                segment = key.decode(data, number, **(tables if key.compression in JPEG else {}))[0]
            part = tuple(slice(a - at, b - at) for (a, b), at in zip(shared, corner, strict=True))
            block[target] = segment[None][(*part, index[4])]
        return block
