"""Compute an image's signature: a small grey thumbnail that depends little on exposure and noise."""

import numpy as np
from PIL import Image

from pottics_dask.images import Pixels

SIGNATURE_SIZE = 40  # pixels along each side
NOISE_LEVEL = 1.0  # upper limit of the standard deviation of pixel noise in a signature, in grey levels
_MAX_SAMPLED_SIZE = 512  # a larger image is subsampled to between 1 and 2 times this size
_QUANTILE_COUNT = 32


def compute_signature(pixels: Pixels) -> bytes:
    """Return `SIGNATURE_SIZE` squared grey levels, or no bytes for a uniform or smaller image."""
    if min(pixels.values.shape[:2]) < SIGNATURE_SIZE:
        return b""
    grey = _convert_to_grey(pixels)
    thumbnail = np.asarray(Image.fromarray(grey).resize((SIGNATURE_SIZE,) * 2, Image.Resampling.BILINEAR))
    if thumbnail.min() == thumbnail.max():
        return b""
    noise = _estimate_noise(grey) * SIGNATURE_SIZE / np.sqrt(grey.size)
    return _equalise_histogram(thumbnail, noise).tobytes()


def decode_signature(signature: bytes) -> np.ndarray:
    """Return the thumbnail as a square float32 array."""
    return np.frombuffer(signature, np.uint8).reshape(SIGNATURE_SIZE, SIGNATURE_SIZE).astype(np.float32)


def _convert_to_grey(pixels: Pixels) -> np.ndarray:
    """Return the mean of the channels as float32, with invalid pixels set to the lowest valid value."""
    sampled = tuple(slice(None, None, max(1, size // _MAX_SAMPLED_SIZE)) for size in pixels.values.shape[:2])
    values = pixels.values[sampled]
    grey = np.zeros(values.shape[:2], np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for channel in np.moveaxis(values, 2, 0):
            grey += channel
    is_valid = np.abs(grey) < 1e30
    if pixels.valid is not None:
        is_valid &= pixels.valid[sampled]
    if not is_valid.all():
        grey[~is_valid] = grey[is_valid].min() if is_valid.any() else 0
    return grey


def _estimate_noise(grey: np.ndarray) -> float:
    """Estimate the standard deviation of pixel noise, from differences of neighbours that are not clipped."""
    rows = grey[:: max(1, len(grey) // 32)]
    left, right = rows[:, :-1], rows[:, 1:]
    is_unclipped = (left != right) | ((rows.min() < left) & (left < rows.max()))
    return float(np.abs(left - right)[is_unclipped].mean()) if is_unclipped.any() else 0.0


def _equalise_histogram(thumbnail: np.ndarray, noise: float) -> np.ndarray:
    """Equalise to uint8, with the gain limited so that `noise` becomes at most `NOISE_LEVEL`."""
    ranks = np.linspace(0, thumbnail.size - 1, _QUANTILE_COUNT + 1).astype(int)
    quantiles = np.unique(np.sort(thumbnail, axis=None)[ranks]).astype(float)
    steps = 255 * (0.75 / _QUANTILE_COUNT + 0.25 * np.diff(quantiles) / np.ptp(quantiles))
    if noise:
        steps = np.minimum(steps, np.diff(quantiles) * NOISE_LEVEL / noise)
    return np.rint(np.interp(thumbnail, quantiles, np.append(0, steps.cumsum()))).astype(np.uint8)
