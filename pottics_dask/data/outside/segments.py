"""A stack of figure-ground masks from any proposer."""

from typing import Any

import numpy as np

from pottics_dask.data.outside.files import file_type, load
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source


def read_segments(source: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The masks in a file or array, for an image of `shape`: bool (N, H, W), best first.

    They keep their order unless the file has `scores`.
    """
    source = Source.of(source)
    array, beside = load(source, ("top_masks", "masks"), ("scores",))
    masks = _stack(source, array, tuple(shape[:2]))
    if masks.dtype != bool:
        inside = masks != 0
        if (top := masks.max(initial=0)) not in (0, 1, 255) or ((masks != top) & inside).any():
            raise InputError(f"{source}: its masks hold more than 0 and 1. Threshold them.")
        masks = inside
    if (scores := beside.get("scores")) is not None:
        if scores.dtype.kind not in "uif" or len(scores) != len(masks) or np.isnan(scores).any():
            raise InputError(f"{source}: its scores are not one number for each of its {len(masks)} masks.")
        order = np.argsort(-scores.astype(float), kind="stable")
        if (np.diff(order) < 0).any():  # a sorted stack is not copied
            masks = masks[order]
    return np.ascontiguousarray(masks)


def _stack(source: Source, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape:  # MATLAB drops a last axis of length 1
        return array[None]
    readings = [array, np.moveaxis(array, 2, 0)] if array.ndim == 3 else []
    for masks in reversed(readings) if file_type(source) == "mat" else readings:
        if masks.shape[1:] == shape:
            return masks
    raise InputError(
        f"{source}: its shape is {array.shape}, but masks of its image have the shape "
        f"(N, {shape[0]}, {shape[1]}). Check that they belong together, and save them at the image's size."
    )
