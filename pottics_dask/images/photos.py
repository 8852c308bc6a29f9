"""Images as 8-bit RGB, and the working size."""

from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from pottics_dask.config import Config
from pottics_dask.errors import InputError
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.limits import require_fits
from pottics_dask.images.rasters import require_flat
from pottics_dask.images.scaled import ScaledImage, open_expecting, open_scaled
from pottics_dask.images.scaling import Scaling, learn_scaling
from pottics_dask.images.summary import summarise

DEFAULT_SIZE = Config.size
_LEAST_SIZE = 200  # on a smaller image a patch would span whole objects


def read_image(source: Any, scaling: Scaling | int | None = None) -> np.ndarray:
    """Read an image as a picture.

    Parameters
    ----------
    source : path, URL, Source or array
    scaling : Scaling or int, optional
        A model's `encoding.scaling`, or the value that is white. Without it, the image's own values decide.

    Returns
    -------
    uint8 ndarray, (H, W, 3)
    """
    if scaling is not None:
        return open_for_model(source, scaling).rgb()
    image = open_expecting(source, None, True)
    require_flat(image)
    places = tuple(range(image.shown_channels))
    if len(places) in (1, 3):
        with suppress(InputError):  # its values are not those of a picture
            return Format1Image(image.without_decoding(), None).rgb()
    learned, _ = learn_scaling({image.source: summarise(image, places)})
    return ScaledImage(image, learned, places).rgb()


def open_for_model(source: Any, scaling: Scaling | int | None) -> ScaledImage | Format1Image:
    """One flat image. In place of a `Scaling`, a model of format 1 has the value of white, or None."""
    scaled = (
        open_scaled(source, scaling, whole=True)
        if isinstance(scaling, Scaling)
        else Format1Image.open(source, scaling)
    )
    require_flat(scaled.image)
    require_fits(scaled.image.source, scaled.image.shape)
    return scaled


def working_shape(shape: tuple[int, ...], size: int) -> tuple[int, int]:
    if size < 1:
        raise InputError(f"The working size is {size}. Give 1 pixel or more.")
    longest = max(shape[:2])
    scale = min(max(longest, _LEAST_SIZE), size) / longest
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def working_image(image: np.ndarray, size: int = DEFAULT_SIZE) -> np.ndarray:
    """The image with its longest side at most `size`, and at least 200 pixels if `size` allows."""
    return resized(image, working_shape(image.shape, size))


def resized(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if shape == image.shape[:2]:
        return image
    return np.array(Image.fromarray(image).resize(shape[::-1], Image.Resampling.BILINEAR, reducing_gap=3))


def resample(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The label at the centre of each pixel of a grid of another shape."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(labels.shape, shape, strict=True)
    )
    return labels.take(rows, axis=0).take(columns, axis=1)


def working_labels(labels: np.ndarray, size: int = DEFAULT_SIZE) -> np.ndarray:
    """Labels in the shape of `working_image`."""
    return resample_labels(labels, working_shape(labels.shape, size))


def resample_labels(labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """As `resample`, but a pixel is void only if all that it covers is void, so that strokes survive."""
    if shape == labels.shape:
        return labels
    centres = resample(labels, shape)
    if max(shape) > max(labels.shape) or centres.min() >= 0:
        return centres
    covered = labels
    for axis in (1, 0):
        starts = np.arange(shape[axis]) * labels.shape[axis] // shape[axis]
        covered = np.maximum.reduceat(covered, starts, axis=axis)
    return np.where(centres < 0, covered, centres)
