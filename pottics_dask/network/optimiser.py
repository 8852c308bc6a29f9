"""Muon for the filters, and Adam for the other weights.

Muon (Jordan et al., 2024) steps along the orthogonal matrix nearest to the momentum. With no normalising
layers, it gets much further than Adam in a few thousand steps.
"""

from collections.abc import Sequence

import numpy as np

_MOMENTUM, _MEMORY = 0.9, 0.99
_ADAM = 0.3  # its rate, as a share of Muon's
_QUINTIC = 3.4445, -4.775, 2.0315  # repeated, it takes singular values from near 0 to near 1


class Optimiser:
    """Changes `weights` in place."""

    def __init__(self, weights: Sequence[np.ndarray], decay: float) -> None:
        self._weights, self._decay, self._steps = weights, decay, 0
        self._means, self._squares = ([np.zeros_like(array) for array in weights] for _ in range(2))

    def step(self, gradients: Sequence[np.ndarray], rate: float) -> None:
        self._steps += 1
        for array, gradient, mean, square in zip(
            self._weights, gradients, self._means, self._squares, strict=True
        ):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            if array.ndim == 5:
                ahead = (gradient + _MOMENTUM * (mean - gradient)).transpose(1, 2, 3, 0, 4)
                direction = orthogonalised(ahead.reshape(array.shape[1] * 9, -1)).reshape(ahead.shape)
                array *= 1 - rate * self._decay
                array -= rate * direction.transpose(3, 0, 1, 2, 4)
            else:
                square += (1 - _MEMORY) * (gradient * gradient - square)
                spread = np.sqrt(square / (1 - _MEMORY**self._steps)) + 1e-8
                array -= _ADAM * rate / (1 - _MOMENTUM**self._steps) * mean / spread


def orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """A matrix with its singular values brought near 1, by Newton-Schulz steps on its Gram matrix."""
    gram = matrix.T @ matrix
    size = gram.trace() + 1e-30
    gram /= size
    (a, b, c), identity = _QUINTIC, np.eye(len(gram), dtype=np.float32)
    factor = identity / np.sqrt(size)
    for _ in range(5):
        step = a * identity + gram @ (b * identity + c * gram)
        factor, gram = factor @ step, step @ gram @ step
    return matrix @ factor
