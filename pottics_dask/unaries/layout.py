"""Where each class lies in an image: on average, and as predicted from the image's appearance.

An image is 6 x 6 *places*. Each image also counts mirrored, which doubles the data.
"""

import dataclasses
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pottics_dask.features.descriptors import grid
from pottics_dask.features.vectors import PatchVectors, VectorShape, pooled_vectors
from pottics_dask.regions import SIDE, class_counts

PLACES = SIDE * SIDE
_COMPONENTS = 40
_COARSE = 512  # leading dimensions, over all words, that describe a cell; more gain nothing
_NEVER = 0.003


@dataclass(frozen=True)
class Layout:
    """Ridge regression from an image's vector to the principal components of its `class_shares`."""

    weights: Annotated[np.ndarray, "image vector", "components"]
    bias: Annotated[np.ndarray, "components"]
    basis: Annotated[np.ndarray, "components", PLACES, "classes"]

    def codes(self, vector: np.ndarray) -> np.ndarray:
        return vector @ self.weights + self.bias

    def map(self, codes: np.ndarray) -> np.ndarray:
        """How much more of each place than usual each class is to fill."""
        return np.tensordot(codes, self.basis, 1)


def cell_vector(vectors: PatchVectors, shape: tuple[int, ...], step: int) -> np.ndarray:
    """Short pooled vectors of the middle and of the sides of each third of the image. It has unit length."""
    rows, columns = (grid(n, step) * parts // n for n, parts in zip(shape, (3, 4), strict=False))
    cells = 2 * rows[:, None] + (columns % 3 > 0)
    half = vectors.blocks.shape[1] // 2
    kept = np.arange(_kept(vectors.shape[2], half))
    short = dataclasses.replace(vectors, blocks=vectors.blocks.take(np.append(kept, half + kept), axis=1))
    return pooled_vectors(short, cells.ravel(), np.eye(6, dtype=bool)).ravel() / np.float32(6**0.5)


def cell_length(shape: VectorShape) -> int:
    """That of `cell_vector`."""
    return 6 * shape.columns(by_scale=False) * 2 * _kept(shape.words, shape.length // 2)


def _kept(words: int, dimensions: int) -> int:
    return min(max(_COARSE // words, 1), dimensions)


def class_shares(labels: np.ndarray, classes: int) -> np.ndarray:
    """The root of each class's share of each place's labelled pixels, (places, classes); NaN for none."""
    rows, columns = ((2 * np.arange(n) + 1) * SIDE // (2 * n) for n in labels.shape)
    found = class_counts(rows[:, None] * SIDE + columns, labels, classes)
    counts = np.pad(found, ((0, PLACES - len(found)), (0, 0))).reshape(SIDE, SIDE, classes)
    counts = (counts + counts[:, ::-1]).reshape(PLACES, classes)
    with np.errstate(invalid="ignore"):
        return np.sqrt(counts / counts.sum(1, keepdims=True)).astype(np.float16)


def usual_positions(shares: np.ndarray) -> np.ndarray:
    """From many images' `class_shares`, each class's log share of each place, centred over places."""
    logs = np.log(_mean(shares) + _NEVER + 0.1 / len(shares))
    return (logs - logs.mean(0)).astype(np.float32)


def principal_layouts(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's codes, and the basis that they multiply."""
    from sklearn.utils.extmath import randomized_svd

    centred = np.nan_to_num(shares - _mean(shares)).reshape(len(shares), -1)
    basis = randomized_svd(centred, min(_COMPONENTS, *centred.shape), random_state=0)[2]
    return centred @ basis.T, basis.reshape(-1, *shares.shape[1:])


def _mean(shares: np.ndarray) -> np.ndarray:
    known = np.maximum((~np.isnan(shares)).sum(0), 1)
    return (np.nansum(shares, axis=0, dtype=np.float32) / known).astype(np.float32)
