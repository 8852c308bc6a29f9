"""One whole plane as it is stored, which is how masks are read."""

import math
from dataclasses import dataclass

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.appearance import orient, unorient
from pottics_dask.images.geo import Georeference
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.limits import MAX_PIXELS, require_fits
from pottics_dask.images.opening import open_image
from pottics_dask.io.source import Source

__all__ = ["MAX_PIXELS", "Header", "Raster", "orient", "read_header", "read_raster"]

_LARGE, _LARGE_PHOTO = 2**24, 2**26  # pixels, of up to four channels
_SIDES = (1024, 512, 256)


@dataclass(frozen=True)
class Header:
    stored: tuple[int, int]  # height and width before the EXIF orientation is applied
    orientation: int = 1
    georeference: Georeference | None = None

    @classmethod
    def of(cls, image: LazyImage) -> "Header":
        (height, width), orientation = image.shape, image.appearance.orientation
        return cls((width, height) if orientation > 4 else (height, width), orientation, image.georeference)

    @property
    def shown(self) -> tuple[int, int]:
        return (self.stored[1], self.stored[0]) if self.orientation > 4 else self.stored


@dataclass(frozen=True)
class Raster:
    """Numbers as stored: `bands` is (H, W, 1 or 3). The other fields are as in `Appearance`."""

    bands: np.ndarray
    alpha: np.ndarray | None = None
    palette: np.ndarray | None = None
    orientation: int = 1
    jpeg: bool = False
    inverted: bool = False
    display_table: bool = False
    nodata: float | None = None
    tiff: bool = False


def read_header(source: Source) -> Header:
    """The size of an image that is to be held whole."""
    image = open_image(source)
    require_fits(source, image.shape)
    return Header.of(image)


def is_large(image: LazyImage) -> bool:
    """Whether its planes are checked and trained on in windows. A plain TIFF or array may be a camera's."""
    is_plain = image.container in ("tiff", "array") and not image.georeference
    size = math.prod(image.shape) * max(1, image.channels / 4)
    return image.container != "photo" and size > (_LARGE_PHOTO if is_plain else _LARGE)


def window_side(image: LazyImage) -> int:
    """Of those windows: 1024 pixels, or fewer where there are over 16 channels."""
    return next(side for side in _SIDES if side * side * image.channels <= 2**24)


def require_flat(image: LazyImage) -> None:
    if image.planes > 1:
        raise InputError(
            f"{image.source}: is a stack of {image.planes} planes, with the axes {image.axes}. Save each "
            "as an image of its own, or give --axes with a C if they are channels."
        )


def read_raster(source: Source) -> Raster:
    """A mask: one band of numbers or three of colour. A second or fourth band is alpha."""
    image = open_image(source).without_decoding()
    require_flat(image)
    if (count := image.channels + image.has_alpha) > 4:
        raise InputError(f"{source}: has {count} bands, but a mask has one of numbers or three of colour.")
    look = image.appearance
    bands = unorient(image.bands(), look.orientation)
    bands, alpha = (bands, None) if count % 2 else (bands[..., :-1], bands[..., -1])
    if look.opacities is not None:
        alpha = look.opacities[bands[..., 0]]
    return Raster(
        bands,
        alpha,
        look.palette,
        look.orientation,
        look.jpeg,
        look.inverted,
        look.display_table,
        image.nodata,
        image.container in ("tiff", "imagej", "ome-tiff", "slide"),
    )
