"""JPEG, PNG and Pillow's other formats, which can only be decoded whole."""

import io
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from pottics_dask.errors import InputError
from pottics_dask.images.appearance import BILEVEL, Appearance
from pottics_dask.images.containers.damage import damaged, decoding
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.limits import TOO_LARGE, require_fits

_ORIENTATION = 274
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_DEEP_PNG = {"RGB;16B": 3, "RGBA;16B": 4, "LA;16B": 2}  # bands; Pillow would keep only their top 8 bits
_BANDS = {"1": 1, "P": 1, "L": 1, "LA": 2, "RGB": 3, "RGBA": 4}
_WIDE = {"F": "f4", "I": "i4", "I;16": "u2", "I;16L": "u2", "I;16B": "u2"}


@dataclass(frozen=True)
class _Decoded:
    ranges: ByteRanges
    shape: tuple[int, int, int]
    dtype: np.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        return self._pixels[index]

    @cached_property
    def _pixels(self) -> np.ndarray:
        data = self.ranges.whole()
        with decoding(self.ranges.source):
            if self.dtype == np.uint16 and self.shape[2] > 1:
                import imagecodecs

                pixels = imagecodecs.png_decode(data)
            else:
                with warnings.catch_warnings(action="ignore"):
                    image = Image.open(io.BytesIO(data))
                image.load()
                pixels = np.array(image if image.mode in _BANDS | _WIDE else image.convert("RGB"))
        if pixels.shape[:2] != self.shape[:2]:
            raise damaged(self.ranges.source, "its size is not that of its header")
        return np.atleast_3d(pixels)


def open_photo(ranges: ByteRanges) -> LazyImage:
    source = ranges.source
    with decoding(source):
        image, orientation = _parse(ranges)
        jpeg = image.format in ("JPEG", "MPO")
        if not jpeg and getattr(image, "is_animated", False):
            raise InputError(f"{source}: holds several frames. Save each as an image of its own.")
    require_fits(source, (image.height, image.width))
    if isinstance(image, PngImageFile) and image.tile and (bands := _DEEP_PNG.get(str(image.tile[0].args))):
        dtype = "u2"
    elif image.mode in _WIDE:
        bands, dtype = 1, _WIDE[image.mode]
    else:
        bands, dtype = _BANDS.get(image.mode, 3), "u1"
    palette, opacities = _palette(ranges, image)
    appearance = Appearance(
        orientation=int(orientation) if orientation in range(1, 9) else 1,
        palette=palette,
        opacities=opacities,
        transparent=image.info.get("transparency") if palette is None and bands % 2 else None,
        jpeg=jpeg,
    )
    pixels = _Decoded(ranges, (image.height, image.width, bands), np.dtype(dtype))
    return LazyImage(source, "photo", [pixels], "YXS" if bands % 2 else "YXA", appearance=appearance)


def _parse(ranges: ByteRanges) -> tuple[Image.Image, int]:
    source, orientation = ranges.source, 1
    with warnings.catch_warnings(action="ignore"):  # of large images, for which we have our own limit
        try:
            image = Image.open(ranges.file())
        except Image.DecompressionBombError:
            raise InputError(f"{source}: {TOO_LARGE}") from None
        except UnidentifiedImageError:
            if ranges.head[4:8] == b"ftyp" and ranges.head[8:12] in _HEIF_BRANDS:
                raise InputError(f"{source}: is HEIC, which is not read. Export it as JPEG or PNG.") from None
            raise InputError(
                f"{source}: empty, damaged or not an image. Save it again as JPEG, PNG, BMP, TIFF or WebP."
            ) from None
        with suppress(SyntaxError, ValueError, struct.error):  # viewers pass over damaged EXIF data too
            # The base class's method, because the PNG one decodes every pixel in search of a late tag.
            orientation = Image.Image.getexif(image).get(_ORIENTATION, 1)
    return image, orientation


def _palette(ranges: ByteRanges, image: Image.Image) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The colours and opacities of all 256 indices, looked up by Pillow without decoding the image."""
    if image.mode != "P":
        return BILEVEL if image.mode == "1" else None, None
    ramp = Image.frombytes("P", (256, 1), bytes(range(256)))
    with decoding(ranges.source):
        if image.palette:
            ramp.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
        ramp.info = image.info
        table = np.asarray(ramp.convert("RGBA"))[0]
    return table[:, :3].copy(), table[:, 3].copy() if table[:, 3].min() < 255 else None
