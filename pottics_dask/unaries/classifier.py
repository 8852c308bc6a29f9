"""The patch classifier, which is linear and comes in two forms.

The *joint* form is one softmax over all the patches at a grid point. The other is Csurka and Perronnin's:
each patch has its own score, from one sparse logistic regression for each class (equation 4).
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pottics_dask.features.vectors import PatchVectors, by_column
from pottics_dask.jit import kernel
from pottics_dask.simd import add_products, affine, look_ahead
from pottics_dask.unaries.sample import PatchSample

_JOINT_RATE, _RATE = 1.2, 5.0  # at first, for vectors of unit length; they fall linearly to zero
_MOST_TRAVEL = 2.5e6  # the rate times the number of steps; beyond it, SLR overfits
_BIAS_RATE = 2e-3
_STEEPEST = 4.0  # the most that one step moves a logit, so that an outlying patch cannot undo the fit
_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 2, 20, 100_000
_NEGLIGIBLE = 2e-3  # an error too small to be worth an update, as most are


@dataclass(frozen=True)
class PatchClassifier:
    weights: Annotated[np.ndarray, "columns", "classes", "block"]
    bias: Annotated[np.ndarray, "classes"]
    joint: bool
    # A rectified layer that comes before the weights.
    hidden: Annotated[np.ndarray | None, "embedding and bias", "block"] = None

    def scores(self, vectors: PatchVectors, classes: np.ndarray) -> np.ndarray:
        """Logits of these classes alone: (1, points, classes) if joint, or else (scales, points, classes)."""
        if self.hidden is not None:
            units = affine(vectors.rows(), self.hidden[:-1], self.hidden[-1], 0)
            return affine(units, self.weights[0, classes].T, self.bias[classes])[None]
        scales, points, _ = vectors.shape
        layers = 1 if self.joint else scales
        scores = np.tile(self.bias[classes], (layers * points, 1))
        owners, columns = vectors.channels % layers * points + vectors.points, vectors.columns(self.joint)
        _add_scores(self.weights, classes, columns, vectors.blocks, owners, by_column(columns), scores)
        return scores.reshape(layers, points, len(classes))


def fit_patch_classifier(
    sample: PatchSample,
    images: np.ndarray,
    allowed: np.ndarray,
    *,
    columns: int,
    joint: bool,
    sparsity: float,
    seed: int,
    rebalance: float = 0.0,
    epochs: int | None = None,
) -> PatchClassifier:
    """Minimise the mean log loss plus `sparsity` times the weights' L1 norm, by stochastic dual averaging.

    `images` is the image of each vector, and `allowed`, (images, classes) bool, the classes that learn from
    it. `rebalance` is the share of each class's prior log odds that is then taken out of its bias. By default
    there are few epochs, as stopping early regularises too.
    """
    count, classes = len(sample.labels), allowed.shape[1]
    hits = np.bincount(sample.labels, minlength=classes) + 1
    seen = np.bincount(images, minlength=len(allowed)) @ allowed
    misses = np.where(hits > 1, seen, count) + 2 - hits  # a class without samples must not start at even odds
    prior = np.log(hits / (hits.sum() if joint else misses)).astype(np.float32)
    bias = prior.copy()
    rng = np.random.default_rng(seed)
    epochs = epochs or min(max(_EPOCHS, _LEAST_STEPS // count), _MOST_EPOCHS)
    order = np.concatenate([rng.permutation(count) for _ in range(epochs)])
    weights = np.zeros((columns, classes, sample.blocks.shape[1]), np.float32)
    vectors = np.append(0, np.cumsum(sample.sizes)), sample.columns, sample.quanta, sample.blocks
    rate = _JOINT_RATE if joint else min(_RATE, _MOST_TRAVEL / len(order))
    rate *= count / _sum_of_squares(sample.quanta, sample.blocks)
    scratch = np.empty((sample.sizes.max(), sample.blocks.shape[1]), np.float32)
    _descend(vectors, (sample.labels, images, allowed), order, rate, sparsity, joint, scratch, weights, bias)
    return PatchClassifier(weights, bias - np.float32(rebalance) * prior, joint)


@kernel
def _add_scores(
    weights: np.ndarray,
    classes: np.ndarray,
    columns: np.ndarray,
    blocks: np.ndarray,
    owners: np.ndarray,
    order: np.ndarray,
    scores: np.ndarray,
) -> None:
    for place, entry in enumerate(order):
        look_ahead(blocks, order, place)
        add_products(weights[columns[entry]], classes, blocks, entry, scores, owners[entry])


@kernel
def _shrunk(value: np.float32, threshold: np.float32) -> np.float32:
    low = -threshold
    clipped = value if value < threshold else threshold
    return value - (clipped if clipped > low else low)


@kernel
def _descend(
    vectors: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    targets: tuple[np.ndarray, np.ndarray, np.ndarray],
    order: np.ndarray,
    first_rate: float,
    sparsity: float,
    joint: bool,
    x: np.ndarray,
    sums: np.ndarray,
    bias: np.ndarray,
) -> None:
    """`sums` adds up the steps. The weights are `sums` shrunk by the penalty so far. `x` is scratch."""
    (starts, columns, quanta, blocks), (labels, images, allowed) = vectors, targets
    _, classes, length = sums.shape
    errors, penalty = np.empty(classes, np.float32), 0.0
    for step in range(len(order)):
        vector, left = order[step], 1 - step / len(order)
        first, size, learners = starts[vector], starts[vector + 1] - starts[vector], allowed[images[vector]]
        rate, threshold, square = first_rate * left, np.float32(penalty), np.float32(0)
        penalty += rate * sparsity
        for k in range(classes):
            errors[k] = bias[k] if learners[k] else -np.inf
        for entry in range(size):
            rows, quantum = sums[columns[first + entry]], quanta[first + entry]
            for d in range(length):
                x[entry, d] = np.float32(blocks[first + entry, d]) * quantum
                square += x[entry, d] * x[entry, d]
            for k in range(classes):
                if learners[k]:
                    total = np.float32(0)
                    for d in range(length):
                        total += _shrunk(rows[k, d], threshold) * x[entry, d]
                    errors[k] += total
        _posteriors(errors, joint)
        errors[labels[vector]] -= 1
        rate = min(rate, _STEEPEST / (float(square) + 1e-12))
        for k in range(classes):
            if abs(errors[k]) < _NEGLIGIBLE:
                continue
            bias[k] -= np.float32(_BIAS_RATE * left * errors[k])
            change = np.float32(rate * errors[k])
            for entry in range(size):
                row = sums[columns[first + entry], k]
                for d in range(length):
                    row[d] -= change * x[entry, d]
    flat = sums.reshape(-1)
    for d in range(len(flat)):
        flat[d] = _shrunk(flat[d], np.float32(penalty))


@kernel
def _sum_of_squares(quanta: np.ndarray, blocks: np.ndarray) -> float:
    total = 1e-12
    for entry in range(len(blocks)):
        square = 0
        for d in range(blocks.shape[1]):
            square += blocks[entry, d] * blocks[entry, d]
        total += square * quanta[entry] ** 2
    return total


@kernel
def _posteriors(logits: np.ndarray, joint: bool) -> None:
    """In place: a softmax, or equation 4 for each class."""
    top, total = logits.max(), np.float32(0)
    for k in range(len(logits)):
        logits[k] = np.exp(logits[k] - top) if joint else 1 / (1 + np.exp(-logits[k]))
        total += logits[k]
    if joint:
        for k in range(len(logits)):
            logits[k] /= total
