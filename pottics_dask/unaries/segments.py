"""The segment classifier: from a segment's appearance and outline, how well it matches each class's mask.

It is Csurka and Perronnin's mask level, with proposed segments for masks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pottics_dask.features.descriptors import grid
from pottics_dask.features.vectors import PatchVectors, pooled_vectors
from pottics_dask.regions import SIDE
from pottics_dask.unaries.ridge import gram_matrix, penalised, primal

_OUTLINE_WEIGHT = 0.7  # against the pooled vector's unit length


@dataclass(frozen=True)
class SegmentClassifier:
    weights: Annotated[np.ndarray, "segment vector", "classes"]
    bias: Annotated[np.ndarray, "classes"]

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.bias


def segment_vectors(vectors: PatchVectors, regions: np.ndarray, members: np.ndarray, step: int) -> np.ndarray:
    """Each segment's pooled vector, then the share of each part of the image that it covers."""
    rows, columns = (grid(length, step) for length in regions.shape)
    owners = regions[np.ix_(rows, columns)].ravel()
    down, across = rows * SIDE // regions.shape[0], columns * SIDE // regions.shape[1]
    cells = np.zeros((members.shape[1], SIDE**2), np.float32)
    np.add.at(cells, (owners, (down[:, None] * SIDE + across).ravel()), 1 / len(owners))
    layout = _OUTLINE_WEIGHT * np.sqrt(members.astype(np.float32) @ cells)
    return np.hstack([pooled_vectors(vectors, owners, members), layout])


def draw_segments(
    members: np.ndarray, truth: np.ndarray, count: int, rng: np.random.Generator, plentiful: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Segments to train on, and their overlap with each class; `truth` counts each region's pixels by class.

    The overlap is the geometric mean of precision and recall over labelled pixels. Each class's two best
    segments are all but sure to be drawn, but for those of a class that is `plentiful` elsewhere.
    """
    inside = members.astype(np.float32) @ truth.astype(np.float32)
    labelled = inside.sum(1)
    overlaps = (inside / np.maximum(np.sqrt(labelled[:, None] * truth.sum(0)), 1)).astype(np.float32)
    wanted = overlaps[:, truth.any(0) & (np.arange(truth.shape[1]) != plentiful)]
    odds = wanted.max(1, initial=0) + 0.05
    odds[np.argsort(-wanted, axis=0, kind="stable")[:2]] *= 100
    order = np.argsort(rng.exponential(size=len(odds)) / odds)
    drawn = order[labelled[order] > 0][:count]
    return drawn, overlaps[drawn]


def fit_segment_classifier(
    vectors: Sequence[np.ndarray], overlaps: np.ndarray, penalty: float
) -> SegmentClassifier:
    """Ridge regression, in the dual since there are fewer segments than dimensions."""
    from scipy.linalg import cho_factor, cho_solve

    columns = range(len(vectors[0]))
    gram = penalised(gram_matrix(vectors, columns), penalty)
    duals = cho_solve(cho_factor(gram, overwrite_a=True), overlaps)
    return SegmentClassifier(primal(vectors, columns, duals), duals.sum(0))
