"""Which labelled patches the classifier trains on."""

import numpy as np
from scipy.ndimage import distance_transform_cdt, find_objects
from skimage.measure import label

from pottics_dask.features.descriptors import nearest_points

_PIXELS_PER_PATCH = 12  # any denser, and the sample mostly repeats grid points
_LEAST = 5000
_RIM = 2 / 3  # of the way to a box's middle


def sampling_rates(pixels: np.ndarray, budget: int, power: float) -> np.ndarray:
    """Patches to draw per pixel of each class, given each class's pixels in the whole training set.

    A class's share of the sample is its share of the pixels to this `power`.
    """
    total = min(budget, max(pixels.sum() / _PIXELS_PER_PATCH, _LEAST))
    shares = pixels**power * (pixels > 0)
    return total * shares / shares.sum() / np.maximum(pixels, 1)


def draw_patches(
    labels: np.ndarray,
    rates: np.ndarray,
    step: int,
    rng: np.random.Generator,
    weights: np.ndarray | float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Grid points and their labels. Each pixel's chance is its class's rate times its weight.

    Pixels are drawn and then moved to the nearest grid point, so that a scribble or a pole that runs
    between the grid's lines is sampled like anything else.
    """
    ends = np.cumsum(np.append(rates, 0)[labels] * weights)  # void, which is -1, has rate 0
    count = int(np.ceil(ends[-1]))
    pixels = np.searchsorted(
        ends, (np.arange(count) + rng.random(count)) * (ends[-1] / max(count, 1)), "right"
    )
    pixels = pixels[pixels < labels.size]
    y, x = np.unravel_index(pixels, (len(labels), labels.shape[1]))
    return nearest_points(y, x, labels.shape, step), labels[y, x]


def box_weights(labels: np.ndarray, background: int | None) -> np.ndarray:
    """How far to trust each pixel of painted boxes: objects seldom fill a box's rim and corners."""
    weights = np.ones(labels.shape, np.float32)
    boxes = label(np.where(labels == background, -1, labels), background=-1, connectivity=1)
    for number, window in enumerate(find_objects(boxes), 1):
        inside = boxes[window] == number
        depth = distance_transform_cdt(np.pad(inside, 1))[1:-1, 1:-1][inside]
        weights[window][inside] = np.minimum(depth / (_RIM * depth.max()), 1)
    return weights


def covering(present: np.ndarray, count: int) -> np.ndarray:
    """Choose up to `count` rows of `present`, (images, classes) bool, an image of each class in turn."""
    turns = np.where(present, np.cumsum(present, axis=0), len(present) + 1).min(1)
    return np.sort(np.argsort(turns, kind="stable")[:count])
