"""Region labelling (Csurka and Perronnin, section 2.4): each mean-shift region takes its likeliest class."""

import numpy as np
from skimage.measure import label

from pottics_dask.regions import pool
from pottics_dask.unaries import Unary

_UNKNOWN = -1


def vote(regions: np.ndarray, unary: Unary, unknown: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Label the regions of an (H, W) map, and merge neighbours that get the same label.

    Returns the merged map, its regions' posteriors, (regions, classes) float32, and their labels, int16. A
    region whose best mean score is below `unknown` gets -1.
    """
    means = pool(regions, unary.bands(), unary.classes)
    labels = np.where(means.max(1) < unknown, _UNKNOWN, means.argmax(1)).astype(np.int16)
    merged = label(labels[regions], background=_UNKNOWN - 1, connectivity=1).astype(np.int32) - 1
    owners = np.empty(len(means), np.intp)
    owners[regions] = merged
    sums = np.zeros((owners.max() + 1, unary.classes), np.float32)
    votes = np.empty(owners.max() + 1, np.int16)
    np.add.at(sums, owners, means * np.bincount(regions.ravel())[:, None])
    votes[owners] = labels
    return merged, sums / sums.sum(1, keepdims=True), votes
