"""High-level descriptors of patches: Fisher vectors and bags of words (Csurka and Perronnin, section 2.1).

Both are sparse. A patch's vector has one block for each word, which is zero unless the patch is assigned to
that word, so only the non-zero blocks are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pottics_dask.features.vocabulary import Vocabulary
from pottics_dask.jit import kernel
from pottics_dask.regions import intersect
from pottics_dask.simd import add_row, look_ahead

_BATCH = 2**16  # pairs of a patch and a word whose intermediate products fit the cache
_NEGLIGIBLE = 0.05  # of the likeliest word's posterior


class VectorShape(NamedTuple):
    """The dense vector of a grid point would have this shape."""

    kinds: int  # of descriptor
    scales: int
    words: int
    length: int  # of a block

    def columns(self, by_scale: bool) -> int:
        return self.kinds * self.words * (self.scales if by_scale else 1)


@dataclass(frozen=True)
class PatchVectors:
    """The non-zero blocks of one vector for each kind of descriptor, scale and grid point, in that order."""

    shape: tuple[int, int, int]  # scales, grid points, words
    kinds: int
    channels: np.ndarray  # (blocks,) int32: kind * scales + scale
    points: np.ndarray  # (blocks,) int32
    words: np.ndarray  # (blocks,) int32
    blocks: np.ndarray  # (blocks, block length) float32

    @classmethod
    def dense(cls, descriptors: Sequence[np.ndarray]) -> "PatchVectors":
        """Descriptors of one scale as they are, with no vocabulary: each is the block of a single word."""
        kinds, count = len(descriptors), descriptors[0].shape[1]
        channels, points = np.divmod(np.arange(kinds * count, dtype=np.int32), max(count, 1))
        blocks = np.concatenate([kind[0] for kind in descriptors])
        return cls((1, count, 1), kinds, channels, points, np.zeros_like(points), blocks)

    def rows(self, points: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For `dense` vectors: the descriptors of these grid points side by side, (points, length)."""
        return np.hstack([kind[points] for kind in np.split(self.blocks, self.kinds)])

    def columns(self, by_scale: bool) -> np.ndarray:
        """Each block's place in a dense vector with a part for each kind, or for each kind and scale."""
        scales, _, words = self.shape
        return (self.channels if by_scale else self.channels // scales) * words + self.words


def encode(
    descriptors: Sequence[np.ndarray], vocabularies: Sequence[Vocabulary], form: str, assignments: int
) -> PatchVectors:
    """Encode each kind of descriptor, (scales, points, length), with its own vocabulary.

    `form` is "bov", or the normalisation of Fisher vectors. A patch has at most `assignments` words.
    """
    (scales, count, _), (size, dimensions) = descriptors[0].shape, vocabularies[0].means.shape
    most, batch = len(vocabularies) * scales * count * assignments, max(_BATCH // size, 256)
    patches, words = np.empty((2, most), np.int32)
    blocks = np.empty((most, 1 if form == "bov" else 2 * dimensions), np.float32)
    end = 0
    for kind, vocabulary in enumerate(vocabularies):
        flat = descriptors[kind].reshape(scales * count, descriptors[kind].shape[2])
        for first in range(0, len(flat), batch):
            projected = vocabulary.project(flat[first : first + batch])
            assigned, word, gamma = assign(vocabulary.log_joint(projected), assignments)
            part = slice(end, end := end + len(word))
            patches[part], words[part] = kind * len(flat) + first + assigned, word
            if form == "bov":
                blocks[part, 0] = gamma
                continue
            gains = gamma if form == "root" else gamma / np.sqrt(vocabulary.weights[word])
            gaussians = vocabulary.means, vocabulary.deviations
            _gradients(projected, assigned, word, gains, *gaussians, form == "root", blocks[part])
    channels, points = np.divmod(patches[:end], max(count, 1))
    return PatchVectors((scales, count, size), len(vocabularies), channels, points, words[:end], blocks[:end])


def assign(log_joint: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Equation 1 over each patch's likeliest words: patches, words and posteriors. Changes `log_joint`."""
    patches = np.arange(len(log_joint))
    if most == 1:
        return patches, log_joint.argmax(1), np.ones(len(patches), np.float32)
    words = np.empty((len(log_joint), most), np.intp)
    joint = np.empty(words.shape, np.float32)
    for rank in range(most):
        words[:, rank] = best = log_joint.argmax(1)
        joint[:, rank], log_joint[patches, best] = log_joint[patches, best], -np.inf
    odds = np.exp(joint - joint[:, :1])
    odds[odds < _NEGLIGIBLE] = 0
    kept = np.nonzero(odds)
    return kept[0].copy(), words[kept], (odds / odds.sum(1, keepdims=True))[kept]


def pooled_vectors(vectors: PatchVectors, owners: np.ndarray, members: np.ndarray) -> np.ndarray:
    """One dense vector per mask: its patches' sum over all scales, square-rooted, of unit length.

    `owners` is the region of each grid point, and `members`, (masks, regions) bool, the regions of each mask.
    """
    kinds, words, length = vectors.kinds, vectors.shape[2], vectors.blocks.shape[1]
    sums = np.empty((len(members), kinds * words, length), np.float32)
    intersection, inside = intersect(members)
    columns = vectors.columns(by_scale=False)
    ends = np.cumsum(np.bincount(columns, minlength=kinds * words))
    cells, masks = np.nonzero(inside)
    holders = np.searchsorted(cells, np.arange(len(inside) + 1)), masks.copy()
    _sum(vectors.blocks, by_column(columns), ends, intersection[owners][vectors.points], *holders, sums)
    _signed_roots(sums.reshape(-1, words * length), 1 / kinds)
    return sums.reshape(len(members), kinds * words * length)


def image_vector(vectors: PatchVectors, stripes: int) -> np.ndarray:
    """The whole image's Fisher vector, then that of each horizontal stripe. It has unit length."""
    count, points = max(stripes, 1), vectors.shape[1]
    members = np.vstack([np.ones(count, bool), np.eye(stripes, count, dtype=bool)])
    parts = pooled_vectors(vectors, np.arange(points) * count // points, members)
    return parts.ravel() / len(parts) ** 0.5


def by_column(columns: np.ndarray) -> np.ndarray:
    """An order of the blocks that keeps one word's weights or sums in the cache."""
    return np.argsort(columns.astype(np.uint16), kind="stable")  # a radix sort, for so short a type


@kernel
def _gradients(
    projected: np.ndarray,
    patches: np.ndarray,
    words: np.ndarray,
    gains: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    root: bool,
    out: np.ndarray,
) -> None:
    """Equations 2 and 3, over the root of the Fisher information, times `gains`."""
    dimensions = projected.shape[1]
    for entry in range(len(words)):
        x, mean, deviation = projected[patches[entry]], means[words[entry]], deviations[words[entry]]
        block, gain = out[entry], gains[entry]
        by_mean, by_deviation = block[:dimensions], block[dimensions:]
        for d in range(dimensions):
            by_mean[d] = (x[d] - mean[d]) / deviation[d]
        for d in range(dimensions):
            by_deviation[d] = (by_mean[d] * by_mean[d] - np.float32(1)) * np.float32(0.5**0.5)
        if root:
            _signed_root(block, gain)
        else:
            for d in range(len(block)):
                block[d] *= gain


@kernel
def _signed_root(vector: np.ndarray, squared_length: float) -> None:
    total = np.float32(1e-12)
    for d in range(len(vector)):
        total += abs(vector[d])
    scale = np.float32(squared_length / total)
    for d in range(len(vector)):
        vector[d] = np.copysign(np.sqrt(abs(vector[d]) * scale), vector[d])


@kernel
def _signed_roots(vectors: np.ndarray, squared_length: float) -> None:
    for row in range(len(vectors)):
        _signed_root(vectors[row], squared_length)


@kernel
def _sum(
    blocks: np.ndarray,
    order: np.ndarray,
    ends: np.ndarray,
    owners: np.ndarray,
    starts: np.ndarray,
    masks: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum each column's blocks by intersection, and only then into the many `masks` that hold each."""
    count, columns, length = out.shape
    parts, sums = np.zeros((len(starts) - 1, length), np.float32), np.empty((count, length), np.float32)
    met = np.zeros(len(parts), np.bool_)
    for column in range(columns):
        for rank in range(ends[column - 1] if column else 0, ends[column]):
            look_ahead(blocks, order, rank)
            entry = order[rank]
            add_row(parts, np.int64(owners[entry]), blocks, entry)
            met[owners[entry]] = True
        sums.fill(0)
        for part in range(len(parts)):
            if met[part]:
                for place in range(starts[part], starts[part + 1]):
                    add_row(sums, masks[place], parts, part)
                met[part] = False
                for d in range(length):
                    parts[part, d] = 0
        for mask in range(count):
            for d in range(length):
                out[mask, column, d] = sums[mask, d]
