"""What the patch classifier trains on: labelled patches, or their averages over masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from pottics_dask.features.vectors import PatchVectors
from pottics_dask.jit import kernel


@dataclass(frozen=True)
class PatchSample:
    """Labelled sparse vectors, at a byte an entry so that a few hundred thousand travel between workers."""

    labels: np.ndarray  # (vectors,) int16
    sizes: np.ndarray  # (vectors,) int32: how many of the blocks, in order, each has
    columns: np.ndarray  # (blocks,) int32
    quanta: np.ndarray  # (blocks,) float32: the value of 1 in each block
    blocks: np.ndarray  # (blocks, block length) int8

    @classmethod
    def of(
        cls, labels: np.ndarray, owners: np.ndarray, columns: np.ndarray, blocks: np.ndarray
    ) -> "PatchSample":
        """`owners` says which of the vectors each block belongs to."""
        order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(labels))
        return cls(
            labels.astype(np.int16),
            sizes.astype(np.int32),
            columns[order].astype(np.int32),
            *_quantise(blocks, order),
        )

    @classmethod
    def join(cls, parts: "Sequence[PatchSample]") -> "PatchSample":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def descriptors_at(
    descriptors: tuple[np.ndarray, ...], points: np.ndarray, joint: bool, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """The patches at these grid points: all of them if `joint`, or else one each, of a random scale."""
    if joint:
        return tuple(kind[:, points] for kind in descriptors)
    scales = rng.integers(len(descriptors[0]), size=len(points))
    return tuple(kind[None, scales, points] for kind in descriptors)


def patch_level(vectors: PatchVectors, labels: np.ndarray) -> PatchSample:
    """A vector for each point, of all its patches."""
    return PatchSample.of(labels, vectors.points, vectors.columns(by_scale=True), vectors.blocks)


def mask_level(vectors: PatchVectors, labels: np.ndarray) -> PatchSample:
    """A vector for each class in `labels`, which are the points': the average of its points' vectors."""
    classes, owners, counts = np.unique(labels, return_inverse=True, return_counts=True)
    masks, columns = owners[vectors.points], vectors.columns(by_scale=True)
    width = int(columns.max(initial=0)) + 1
    filled, places = np.unique(masks * width + columns, return_inverse=True)
    shares = 1 / counts[masks]
    averaging = csr_array(
        (shares.astype(np.float32), (places, np.arange(len(places)))), (len(filled), len(places))
    )
    return PatchSample.of(classes, *np.divmod(filled, width), averaging @ vectors.blocks)


@kernel
def _quantise(blocks: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quanta, rounded = np.empty(len(order), np.float32), np.empty(blocks.shape, np.int8)
    for entry in range(len(order)):
        block, top = blocks[order[entry]], np.float32(1e-12)
        for d in range(len(block)):
            top = max(top, abs(block[d]))
        quanta[entry] = quantum = top / np.float32(127)
        for d in range(len(block)):
            rounded[entry, d] = np.rint(block[d] / quantum)
    return quanta, rounded
