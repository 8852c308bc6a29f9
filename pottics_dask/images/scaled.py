"""An image as a model sees it: standardised channels for a network, and an RGB composite for the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pottics_dask.images.appearance import is_transparency
from pottics_dask.images.crops import Crop
from pottics_dask.images.lazy import LazyImage, Pixels, Window
from pottics_dask.images.opening import open_image
from pottics_dask.images.scaling import Scaling
from pottics_dask.images.summary import summarise

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CACHE = 2**16  # values that are worked on at a time
_COLOURS = {  # of each channel
    1: [[1, 1, 1]],
    2: [[0, 1, 0], [1, 0, 1]],
    3: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    4: [[2, 0, 0], [0, 2, 0], [0, 0, 2], [0, 1, 0]],  # a fourth is mostly infrared, in which plants shine
}


@dataclass(frozen=True, eq=False)
class ScaledImage:
    """What `open_scaled` returns. `window`, `scale` and `plane` are as in `LazyImage.read`."""

    image: LazyImage
    scaling: Scaling
    places: tuple[int, ...]
    gain: float = 1.0

    def __reduce__(self) -> tuple[Any, ...]:
        return ScaledImage, (self.image, self.scaling, self.places, self.gain)

    def standardised(self, window: Window | None = None, scale: float = 1.0, plane: int = 0) -> Pixels:
        """Values of about zero mean and unit spread over the training set, and which pixels are valid.

        The values are a new float32 (h, w, `scaling.channels`), within `scaling.limits`, and 0 at nodata.
        """
        values, valid = self._pixels(window, scale, plane)
        if values.shape[2] > self.scaling.channels:
            values = self._grey(values)
        elif values.shape[2] < self.scaling.channels:
            values = values.repeat(3, axis=2)
        mean, spread = np.divide(self.scaling.mean, self.gain), np.divide(self.scaling.spread, self.gain)
        return Pixels(_rescaled(Pixels(values, valid), mean, 1 / spread, *self.scaling.limits), valid)

    def rgb(self, window: Window | None = None, scale: float = 1.0, plane: int = 0) -> np.ndarray:
        """uint8 (h, w, 3), black at nodata. An 8-bit photo is left as it is."""
        values, valid = pixels = self._pixels(window, scale, plane)
        low, high = np.divide(self.scaling.low, self.gain), np.divide(self.scaling.high, self.gain)
        if values.shape[2] != len(low):  # a photo, whose channels share one range
            low, high = low[:1], high[:1]
        if values.dtype != np.uint8 or values.shape[2] not in (1, 3) or low.any() or (high != 255).any():
            white = self.scaling.white or 0
            is_deep_picture = white > 255 and set(self.scaling.high) == {white}  # which keeps its top 8 bits
            factor = 256 * self.gain / (white + 1) if is_deep_picture else 255 / (high - low)
            values = _rescaled(pixels, low, factor, 0, 255)
            if values.shape[2] not in (1, 3):
                values = _mixed(values)
            values = (np.floor if is_deep_picture else np.rint)(values, out=values)
        is_ours = self.image.container == "photo" and values.flags.c_contiguous and valid is None
        if is_ours and values.dtype == np.uint8 and values.shape[2] == 3:
            return values
        rgb = np.empty((*values.shape[:2], 3), np.uint8)
        rgb[...] = values
        if valid is not None:
            rgb[~valid] = 0
        return rgb

    def valid(self, window: Window | None = None, scale: float = 1.0, plane: int = 0) -> np.ndarray | None:
        """Which pixels hold data: bool (h, w), or None if all do. Most photos need no decoding for this."""
        return self._pixels(window, scale, plane).valid if self.image.may_lack_data else None

    def _pixels(self, window: Window | None, scale: float, plane: int) -> Pixels:
        if window is None and scale == 1 and plane == 0:
            return self._whole
        return self.image.pixels(window, scale, plane, self.places)

    @cached_property
    def _whole(self) -> Pixels:
        return self.image.pixels(channels=self.places)

    @staticmethod
    def _grey(values: np.ndarray) -> np.ndarray:
        """By differences from green, so that a grey that was saved as RGB comes back exactly."""
        red, green, blue = np.moveaxis(values.astype(np.float32), 2, 0)
        return (green + _LUMA[0] * (red - green) + _LUMA[2] * (blue - green))[..., None]


def open_scaled(source: Any, scaling: Scaling, *, whole: bool = False) -> ScaledImage:
    """Open an image, given as to `open_image`, for the model that learned `scaling`.

    Raises InputError if its channels or its range of values do not fit the model. `whole` says that
    all of it will be read, which saves reading a sample first.
    """
    image = open_for_scaling(source, scaling)
    scaled = ScaledImage(
        image, scaling, scaling.locate(image.source, image.shown_channels, image.channel_names)
    )
    if image.dtype == np.uint8 and scaling.kind == "8-bit":
        return scaled
    if isinstance(crop := image.source, Crop):  # its own values must not decide how it is scaled
        is_integer = image.dtype.kind in "iu" and image.dtype.itemsize > 1
        if scaling.kind == "counts" and is_integer:
            return scaled
        source, summary = crop.whole.source, crop.whole.summary(scaled.places)
        if not scaling.is_decoded and (parent_image := crop.whole.open()).decoding:
            summary = summarise(parent_image.without_decoding(), scaled.places)
    else:
        is_held = image.is_small or (whole and image.planes == 1)
        source, summary = (
            image.source,
            summarise(image, scaled.places, whole=scaled._whole if is_held else None),
        )
    gain = scaling.gain(source, summary)
    scaling.require_in_range(source, summary, gain)
    return scaled if gain == 1 else replace(scaled, gain=gain)


def open_for_scaling(source: Any, scaling: Scaling) -> LazyImage:
    """Open an image with the axes, and the decoded or stored numbers, that `scaling` was learned from."""
    image = open_expecting(source, scaling.count, scaling.is_photo or scaling.count == 3)
    return image if scaling.is_decoded else image.without_decoding()


def open_expecting(source: Any, channels: int | None, is_photo: bool) -> LazyImage:
    """For a model of photos, an array's fourth band is alpha if it looks so, as no file can say it."""
    image = source if isinstance(source, LazyImage) else open_image(source, channels=channels)
    is_rgba = is_photo and image.container == "array" and image.axes == "YXC" and image.channels == 4
    return (
        open_image(image.source, "YXA") if is_rgba and is_transparency(image.sample_of_last_band()) else image
    )


def _rescaled(pixels: Pixels, zero: Any, factor: Any, least: Any, most: Any) -> np.ndarray:
    """(values - zero) * factor within limits, all by channel, as float32."""
    height, width, channels = shape = pixels.values.shape
    # As rows, since NumPy is slow along a short last axis, and a few at a time, which stay in the cache.
    zero, factor, least, most = (
        np.tile(np.broadcast_to(np.asarray(row, np.float32), channels), width)
        for row in (zero, factor, least, most)
    )
    result, step = np.empty((height, width * channels), np.float32), 1 + _CACHE // (width * channels)
    with np.errstate(over="ignore", invalid="ignore"):  # at nodata
        for top in range(0, height, step):
            rows = result[top : top + step]
            np.subtract(pixels.values[top : top + step].reshape(rows.shape), zero, out=rows, casting="unsafe")
            rows *= factor
            np.minimum(np.maximum(rows, least, out=rows), most, out=rows)
    if pixels.valid is not None:
        result.reshape(shape)[~pixels.valid] = 0
    return result.reshape(shape)


def _mixed(values: np.ndarray) -> np.ndarray:
    """More than four channels run from blue to red in their order, as a satellite's bands do."""
    count = values.shape[2]
    spectrum = np.maximum(0, 1 - np.abs(np.linspace(2, 0, count)[:, None] - np.arange(3)))
    colours = np.array(_COLOURS.get(count, spectrum), np.float32)
    colours /= colours.sum(axis=0)
    planes = np.zeros((3, *values.shape[:2]), np.float32)
    for channel, band in zip(*np.nonzero(colours), strict=True):  # a matrix product rounds by the CPU's kind
        planes[band] += colours[channel, band] * values[..., channel]
    return np.moveaxis(planes, 0, 2)
