"""A bias per class on the regions' log probabilities, tuned for mean IoU: the `rp-bias` baseline.

Mean IoU is a step function of the bias, so it is climbed one class at a time by exhaustive line search.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from pottics_dask.jit import kernel

OFFSETS = np.arange(-32, 33) / 8  # the changes that one line search tries
_PASSES = 3


def line_search_counts(unary: np.ndarray, truth: csr_array, bias: np.ndarray, searched: int) -> np.ndarray:
    """Pixels (right, predicted) per class for each offset to one class's bias: (offsets, 2, classes)."""
    changes = np.zeros((len(OFFSETS) + 1, 2, len(bias)), np.int64)
    _add_changes(unary, bias, searched, OFFSETS, truth.indptr, truth.indices, truth.data, changes)
    return changes[:-1].cumsum(0)


def tune_bias(
    pixels: np.ndarray, tuned: np.ndarray, search: Callable[[np.ndarray, int], np.ndarray]
) -> np.ndarray:
    """Only the classes where `tuned` get a bias, the most common by `pixels` first.

    `search(bias, class)` sums `line_search_counts` over the training set.
    """
    bias = np.zeros(len(pixels), np.float32)
    for _ in range(_PASSES):
        before = bias.copy()
        for searched in sorted(np.flatnonzero(tuned), key=lambda k: -pixels[k]):
            right, predicted = search(bias, int(searched)).swapaxes(0, 1)
            iou = (right / np.maximum(pixels + predicted - right, 1)).sum(1)
            # A slight pull towards zero settles ties, and keeps a few lucky pixels from moving a class far.
            bias[searched] += OFFSETS[np.argmax(iou - 1e-3 * (bias[searched] + OFFSETS) ** 2)]
        if np.array_equal(bias, before):
            break
    return bias


@kernel
def _add_changes(
    unary: np.ndarray,
    bias: np.ndarray,
    searched: int,
    offsets: np.ndarray,
    starts: np.ndarray,
    classes: np.ndarray,
    pixels: np.ndarray,
    changes: np.ndarray,
) -> None:
    """A region has its best rival class up to some offset, and the searched class from there on."""
    for region in range(len(unary)):
        best, rival = -np.inf, searched
        for k in range(len(bias)):
            if k != searched and unary[region, k] + bias[k] > best:
                best, rival = unary[region, k] + bias[k], k
        turn = np.searchsorted(offsets, best - unary[region, searched] - bias[searched])
        for entry in range(starts[region], starts[region + 1]):
            count, true = pixels[entry], classes[entry]
            changes[0, 1, rival] += count
            changes[turn, 1, rival] -= count
            changes[turn, 1, searched] += count
            changes[0, 0, rival] += count * (true == rival)
            changes[turn, 0, rival] -= count * (true == rival)
            changes[turn, 0, searched] += count * (true == searched)
