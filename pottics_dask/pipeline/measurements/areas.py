"""The area of each class, in pixels and in physical units."""

from typing import TypedDict

import numpy as np

from pottics_dask.images.windows import cells, whole
from pottics_dask.measuring.numbering import SIDE
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask, Scale


class Areas(TypedDict):
    """Of one image, in the form that the ledger keeps."""

    pixels: list[list[int]]  # by plane and class
    unit: str  # of a length: "m", "um", or "px" if the image states no pixel size
    areas: list[list[float]]  # by plane and class, in `unit` squared


def measure_areas(mask: PredictedMask) -> Areas:
    """Sum the pixels of each class in each plane. On a map, each pixel counts with its own ground area."""
    scale, bin_count = Scale.from_image(mask.image), 1 + len(mask.encoding.names)
    pixels = np.zeros((mask.image.planes, bin_count), np.int64)
    ground_areas = np.zeros(pixels.shape)
    for plane in range(mask.image.planes):
        for window in cells(whole(mask.image.shape), (SIDE, SIDE)):
            bins = (mask.classes(window, plane).ravel() + 1).astype(np.intp)
            pixels[plane] += np.bincount(bins, minlength=bin_count)
            if scale.ground:
                ground_areas[plane] += np.bincount(
                    bins, scale.ground.compute_areas(window).ravel(), bin_count
                )
    areas = ground_areas if scale.ground else pixels * scale.area
    return Areas(pixels=pixels[:, 1:].tolist(), unit=scale.unit, areas=areas[:, 1:].tolist())


def get_pixel_row(areas: Areas) -> list[int]:
    """Return the cells of areas.csv after the image's name: each class's pixels in all planes."""
    return np.sum(areas["pixels"], axis=0).tolist()


def get_physical_rows(areas: Areas) -> list[list[str | float]]:
    """Return the cells of physical-areas.csv after the image's name: plane, unit and each class's area."""
    unit = "px" if areas["unit"] == "px" else f"{areas['unit']}2"
    return [[plane, unit, *class_areas] for plane, class_areas in enumerate(areas["areas"])]
