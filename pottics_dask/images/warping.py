"""Resample a georeferenced raster onto the pixel grid of another, by nearest neighbour and by window."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.geo import Georeference
from pottics_dask.images.lazy import LazyImage, Level
from pottics_dask.images.windows import Window, shape_of, whole

_MAX_SOURCE_PIXELS = 2**24  # in one read
_GRID_TOLERANCE = 0.01  # pixels by which the corners of equal grids may differ
_PLACEHOLDER_CRS = "EPSG:3857"  # for both rasters if either has no CRS, since GDAL's warper needs one


class Grid(NamedTuple):
    """The pixel grid of a raster. `transform`, (2, 3), maps (column, row, 1) to (x, y). `crs` is WKT."""

    shape: tuple[int, int]
    transform: np.ndarray
    crs: str | None

    @classmethod
    def from_georeference(cls, georeference: Georeference | None, shape: tuple[int, int]) -> "Grid | None":
        """Return None unless `georeference` has a transform."""
        if georeference is None or georeference.transform is None:
            return None
        is_local = not georeference.crs or georeference.crs.startswith(("LOCAL_CS", "ENGCRS"))
        return cls(shape, np.reshape(georeference.transform, (2, 3)), None if is_local else georeference.crs)

    def crop(self, window: Window) -> "Grid":
        origin = self.transform @ (window[1].start, window[0].start, 1)
        return Grid(shape_of(window), np.column_stack([self.transform[:, :2], origin]), self.crs)

    def equals(self, other: "Grid") -> bool:
        if self.shape != other.shape or (self.crs and other.crs and self.crs != other.crs):
            return False
        corners = self._get_corners()
        return np.allclose(other._to_pixels(self.transform @ corners), corners[:2], 0, _GRID_TOLERANCE)

    def compute_bounds(self, crs: str | None) -> tuple[float, float, float, float]:
        """Return the minimum x and y and the maximum x and y in `crs`; infinite outside its domain."""
        xs, ys = self.transform @ self._get_corners()
        if not (self.crs and crs and self.crs != crs):
            return min(xs), min(ys), max(xs), max(ys)
        from rasterio.warp import transform_bounds

        left, bottom, right, top = transform_bounds(self.crs, crs, min(xs), min(ys), max(xs), max(ys))
        return (-180, bottom, 180, top) if left > right else (left, bottom, right, top)  # the antimeridian

    def find_window(self, other: "Grid", margin: int = 0) -> Window | None:
        """Return the pixels whose centres are in the bounding box of `other`, or None if there are none.

        `margin` widens the box by that many pixels on each side.
        """
        left, bottom, right, top = bounds = other.compute_bounds(self.crs)
        if not np.isfinite(bounds).all():
            return None
        pixels = self._to_pixels(np.array([[left, left, right, right], [bottom, top, bottom, top]]))
        rows, columns = (
            slice(max(0, round(min(values)) - margin), min(length, round(max(values)) + margin))
            for values, length in zip(pixels[::-1], self.shape, strict=True)
        )
        return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None

    def overlaps(self, other: "Grid") -> bool:
        """Return whether `other` covers any pixel. A reprojected box is loose, so both are tested."""
        return bool(other.find_window(self, margin=1)) and (
            bool(self.find_window(other)) or other.find_window(self) == whole(other.shape)
        )

    def _to_pixels(self, xy: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(self.transform[:, :2]) @ (xy - self.transform[:, 2:])

    def _get_corners(self) -> np.ndarray:
        height, width = self.shape
        return np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])


@dataclass(frozen=True)
class WarpedLevel:
    """A `Level` with the values of `array`, whose grid is `source`, on the grid `target`. 0 outside."""

    array: Level
    axes: str
    source: Grid
    target: Grid

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = dict(zip("YX", self.target.shape, strict=True))
        return tuple(lengths.get(axis, n) for axis, n in zip(self.axes, self.array.shape, strict=True))

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        y_axis, x_axis = self.axes.index("Y"), self.axes.index("X")
        target = self.target.crop((index[y_axis], index[x_axis]))
        result = np.zeros([part.stop - part.start for part in index], self.dtype)
        if (window := self.source.find_window(target, margin=2)) is None:
            return result
        parts = list(index)
        if math.prod(shape_of(window)) > _MAX_SOURCE_PIXELS and max(target.shape) > 1:
            axis = y_axis if target.shape[0] >= target.shape[1] else x_axis
            start, stop = index[axis].start, index[axis].stop
            halves = slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)
            return np.concatenate([self[(*index[:axis], half, *index[axis + 1 :])] for half in halves], axis)
        parts[y_axis], parts[x_axis] = window
        block = np.moveaxis(self.array[tuple(parts)], (y_axis, x_axis), (-2, -1))
        warped = _reproject_bands(block.reshape(-1, *block.shape[-2:]), self.source.crop(window), target)
        result[...] = np.moveaxis(
            warped.reshape(*block.shape[:-2], *target.shape), (-2, -1), (y_axis, x_axis)
        )
        return result


def _reproject_bands(bands: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    from rasterio import Affine
    from rasterio.warp import reproject

    dtype = np.dtype(np.uint8) if bands.dtype == bool else bands.dtype.newbyteorder("=")
    result = np.zeros((len(bands), *target.shape), dtype)
    source_crs, target_crs = (source.crs, target.crs) if source.crs and target.crs else [_PLACEHOLDER_CRS] * 2
    reproject(
        np.ascontiguousarray(bands, dtype),
        result,
        src_transform=Affine(*source.transform.flat),
        src_crs=source_crs,
        dst_transform=Affine(*target.transform.flat),
        dst_crs=target_crs,
    )
    return result


class WarpedImage(NamedTuple):
    """`coverage` has the axes "YX", and is true inside the original raster. None if it was not warped."""

    image: LazyImage
    coverage: Level | None


def warp_image(image: LazyImage, target: Grid | None) -> WarpedImage:
    """Return `image` on the grid `target`. It is unchanged if the grids are equal, or either is unknown.

    Raises
    ------
    InputError
        If `image` and `target` do not overlap.
    """
    source = Grid.from_georeference(image.georeference, image.shape)
    if source is None or target is None or source.equals(target):
        return WarpedImage(image, None)
    if not target.overlaps(source):
        mask_origin, image_origin = (tuple(grid.transform[:, 2].tolist()) for grid in (source, target))
        raise InputError(
            f"{image.source}: does not overlap its image. Its origin is {mask_origin}, and the image's is "
            f"{image_origin}. Correct its CRS or transform, or check that they belong together."
        )
    warped = replace(image, arrays=[WarpedLevel(image.arrays[0], image.axes, source, target)], masks=())
    return WarpedImage(warped, WarpedLevel(np.broadcast_to(True, image.shape), "YX", source, target))
