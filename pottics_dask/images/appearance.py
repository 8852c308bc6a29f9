"""How a viewer turns a file's stored numbers into a picture."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

BILEVEL = np.array([[0, 0, 0], [255, 255, 255]], np.uint8)


@dataclass(frozen=True, eq=False)
class Appearance:
    orientation: int = 1  # as in EXIF
    palette: np.ndarray | None = None  # uint8 (colours, 3)
    opacities: np.ndarray | None = None  # uint8 (colours,)
    inverted: bool = False  # 0 is white
    display_table: bool = False  # the numbers are measurements, which `palette` and `inverted` only display
    bits: int | None = None  # of a sample that does not fill its type
    transparent: int | tuple[int, ...] | None = None  # the one value or colour that is
    inks: str | None = None  # Pillow's name for the colour space, if it has to be converted to RGB
    jpeg: bool = False

    @property
    def is_indexed(self) -> bool:
        return self.palette is not None and not self.display_table

    def without_inks(self, stored: np.ndarray) -> np.ndarray:
        if not self.inks:
            return stored
        return np.asarray(Image.frombytes(self.inks, stored.shape[1::-1], stored.tobytes()).convert("RGB"))

    def shown(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The values of (h, w, channels) with 0 for black, and the alpha that they imply."""
        if self.display_table:
            return stored, None
        if self.palette is not None:
            indices = stored[..., 0]
            return self.palette[indices], None if self.opacities is None else self.opacities[indices]
        alpha = None
        if self.transparent is not None:
            alpha = (stored != self.transparent).any(axis=2) * stored.dtype.type(full_scale(stored.dtype))
        if self.inverted:
            stored = (2**self.bits - 1 if self.bits else full_scale(stored.dtype)) - stored
        if self.bits and self.bits < 8:
            stored = np.rint(stored * (255 / (2**self.bits - 1))).astype(np.uint8)
        return stored, alpha


def full_scale(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def orient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of stored pixels as a viewer shows them under an EXIF orientation."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def unorient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of `orient`."""
    return orient(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def over_white(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """(h, w, channels) laid on a white page."""
    if values.dtype == np.uint8 and values.shape[2] in (1, 3):
        image = Image.fromarray(values if values.shape[2] == 3 else values[..., 0]).copy()
        image.paste("white", mask=Image.fromarray(255 - alpha))
        return np.array(image).reshape(values.shape)
    white = full_scale(values.dtype)
    opacity = (alpha / np.float32(white)).clip(0, 1)[..., None]
    blended = values * opacity + white * (1 - opacity)
    return (blended if values.dtype.kind == "f" else np.rint(blended)).astype(values.dtype)


def is_transparency(band: np.ndarray) -> bool:
    """Many writers tag any fourth band, such as infrared, as alpha. Real alpha is mostly clear or solid."""
    solid = full_scale(band.dtype)
    if band.min() == band.max():
        return band.dtype == np.uint8 or bool(band.max() == solid)
    partial = int(np.count_nonzero((band != 0) & (band != solid)))
    return bool(band.max() == solid and partial <= min(band.size / 2, 4 * int((band == solid).sum())))
