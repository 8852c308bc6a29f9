"""The scaling of models of format 1, which know only grey or RGB and the full scale of 16-bit data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from pottics_dask.errors import InputError
from pottics_dask.images.appearance import over_white
from pottics_dask.images.channels import counted
from pottics_dask.images.lazy import LazyImage, Window
from pottics_dask.images.scaled import open_expecting
from pottics_dask.images.scaling import white_level
from pottics_dask.images.summary import summarise


@dataclass(frozen=True, eq=False)
class Format1Image:
    """Has the `rgb` and `valid` of a `ScaledImage`. Without `white`, an image's brightest value decides."""

    image: LazyImage
    white: int | None

    @classmethod
    def open(cls, source: Any, white: int | None) -> "Format1Image":
        image = open_expecting(source, 3, True).without_decoding()
        if image.shown_channels not in (1, 3):
            raise InputError(
                f"{image.source}: has {counted(image.shown_channels)}, but only grey or RGB serves here. "
                "Other channels need a model that was trained on images like this."
            )
        return cls(image, white)

    @property
    def places(self) -> tuple[int, ...]:
        return tuple(range(self.image.shown_channels))

    def rgb(self, window: Window | None = None, scale: float = 1.0, plane: int = 0) -> np.ndarray:
        whole = self._first if plane == 0 else self._plane(plane)
        if scale != 1:
            whole = np.array(
                Image.fromarray(whole).resize(self.image.shape_at(scale)[::-1], Image.Resampling.BOX)
            )
        return whole[window or np.s_[:, :]]

    def valid(self, window: Window | None = None, scale: float = 1.0, plane: int = 0) -> np.ndarray | None:
        return self.image.pixels(window, scale, plane).valid if self.image.may_lack_data else None

    @cached_property
    def _first(self) -> np.ndarray:
        return self._plane(0)

    def _plane(self, plane: int) -> np.ndarray:
        image, bands = self.image, self.image.bands(plane=plane)
        values, alpha = image.appearance.shown(bands[..., : image.channels])
        if values.dtype != np.uint8:
            valid = self.valid(plane=plane)
            values = self._eight_bits(values if valid is None else np.where(valid[..., None], values, 0))
        rgb = np.empty((*values.shape[:2], 3), np.uint8)
        rgb[...] = values
        alpha = bands[..., -1] if image.has_alpha else alpha
        if alpha is None or alpha.min() == alpha.max():  # it says nothing; some writers leave it all 0
            return rgb
        is_fraction = alpha.dtype.kind == "f" and alpha.max() <= 1
        return over_white(rgb, _of_fractions(alpha) if is_fraction else _of_counts(alpha, None))

    def _eight_bits(self, values: np.ndarray) -> np.ndarray:
        source, low, high = self.image.source, values.min(), values.max()
        if values.dtype.kind == "f" and 0 <= low <= high <= 1:
            return _of_fractions(values)
        summary = summarise(self.image, self.places)
        if summary.kind == "fractions":
            return _of_fractions(values)
        if not 0 <= low <= high <= 65535:
            raise InputError(
                f"{source}: its values run from {low} to {high}, but the model is for integers from 0 to "
                "65535 or floats from 0 to 1. Train one on images like this."
            )
        if self.white and high > self.white and max(summary.peak, np.median(values)) > self.white:
            raise InputError(
                f"{source}: its values pass {self.white}, the full scale of the model's 16-bit images, and "
                "would be clipped. Export it as those were, or train with images like this one."
            )
        return _of_counts(values, self.white)


def _of_fractions(values: np.ndarray) -> np.ndarray:
    return np.rint(values.clip(0, 1) * np.float32(255)).astype(np.uint8)


def _of_counts(values: np.ndarray, white: int | None) -> np.ndarray:
    counts = (np.rint(values) if values.dtype.kind == "f" else values).astype(np.uint16, copy=False)
    white = white or white_level(int(counts.max()))
    return (np.minimum(counts, white) >> (white.bit_length() - 8)).astype(np.uint8)
