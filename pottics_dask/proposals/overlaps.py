"""Segments against true objects. An object map is 0 on the background and negative on void pixels."""

import numpy as np

from pottics_dask.proposals.proposer import Proposals


def object_counts(superpixels: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """(N, 1 + K) float32 pixels that each superpixel has of the background and of each object present."""
    if objects.shape != superpixels.shape:
        raise ValueError(f"the object map has shape {objects.shape}, but its image {superpixels.shape}")
    known = objects >= 0
    numbers = np.union1d(0, objects[known])
    size = int(superpixels.max()) + 1
    cells = superpixels[known].astype(np.intp) * len(numbers) + np.searchsorted(numbers, objects[known])
    return np.bincount(cells, minlength=size * len(numbers)).reshape(size, -1).astype(np.float32)


def object_overlaps(shared: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(S, K) intersection over union, void left out, from each segment's sum of `counts`."""
    return shared[:, 1:] / (shared.sum(axis=1, keepdims=True) + counts[:, 1:].sum(axis=0) - shared[:, 1:])


def best_overlaps(proposals: Proposals, objects: np.ndarray) -> np.ndarray:
    """For each object of an (H, W) map, by rising number, the best intersection over union of any segment."""
    counts = object_counts(proposals.superpixels, objects)
    return object_overlaps(proposals.members @ counts, counts).max(axis=0, initial=0)
