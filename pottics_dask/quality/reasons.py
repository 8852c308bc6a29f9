"""Describe in words how a cell differs from the training images."""

from collections.abc import Sequence

import numpy as np

from pottics_dask.quality.descriptors import BRIGHTNESS, CONTRAST, FIRST_CHANNEL_COLUMN, SHARPNESS, TEXTURE
from pottics_dask.quality.reference import QualityReference

BLANK = "unfamiliar content: blank"
_UNFAMILIAR = "unfamiliar content"
_MIN_RESIDUAL = 2.5  # standard deviations, from which a difference is named


def explain_difference(
    reference: QualityReference, summary: np.ndarray, channel_names: Sequence[str], is_rgb: bool
) -> str:
    """Name the one or two largest differences between a cell and the most similar training cell.

    Parameters
    ----------
    reference : QualityReference
    summary : (columns,)
        A row of `summarise_patches`.
    channel_names : sequence of str
        One for each channel.
    is_rgb : bool
        Whether differences between the channels are called colour.

    Returns
    -------
    str
    """
    if summary[CONTRAST] < reference.min_contrast - 1 or summary[-2] - summary[-3] < 0.2:
        return BLANK
    residual = reference.compute_residual(summary)
    sharpness, extremes = residual[SHARPNESS], residual[[BRIGHTNESS, -3, -2]]
    contrast = residual[[CONTRAST, -1]].mean()
    all_channels = "range of all channels" if len(channel_names) > 1 else "range of the channel"
    sizes = {
        "blur" if sharpness.sum() < 0 else "noise or finer detail": np.abs(sharpness).max(),
        f"{all_channels}: too {'dark' if extremes.sum() < 0 else 'bright'}": abs(extremes.sum()) / 2,
        f"{all_channels}: too {'narrow' if contrast < 0 else 'wide'}": abs(contrast),
        _UNFAMILIAR: np.abs(residual[TEXTURE]).mean(),
    }
    if (channel_count := len(channel_names)) > 1:
        colour = residual[FIRST_CHANNEL_COLUMN:-3]
        if np.abs(sharpness).max() > _MIN_RESIDUAL:
            colour[channel_count:] = 0  # blur and noise change the channels' contrasts and correlations too
        by_channel = np.abs(colour[: 2 * channel_count]).reshape(2, channel_count).max(0)
        name = channel_names[by_channel.argmax()]
        sizes["colour" if is_rgb else f"range of channel {name}"] = np.abs(colour).max()
    largest = sorted(sizes, key=lambda reason: -sizes[reason])[:2]
    min_size = max(_MIN_RESIDUAL, sizes[largest[0]] / 2)
    return ", ".join(reason for reason in largest if sizes[reason] >= min_size) or _UNFAMILIAR
