"""The visual vocabulary of one kind of descriptor: PCA, then a diagonal Gaussian mixture."""

import functools
import warnings
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pottics_dask.jit import kernel
from pottics_dask.simd import affine

_FEW_WORDS = 256


@dataclass(frozen=True)
class Vocabulary:
    centre: Annotated[np.ndarray, "descriptor"]
    basis: Annotated[np.ndarray, "descriptor", "dimensions"]
    weights: Annotated[np.ndarray, "words"]
    means: Annotated[np.ndarray, "words", "dimensions"]
    deviations: Annotated[np.ndarray, "words", "dimensions"]

    def project(self, descriptors: np.ndarray) -> np.ndarray:
        """(patches, descriptor length) to (patches, dimensions)."""
        return affine(descriptors, self.basis, -self.centre @ self.basis)

    def log_joint(self, projected: np.ndarray) -> np.ndarray:
        """log(w_i p_i(x)) of every word i, (patches, words), up to one constant."""
        return affine(_with_squares(projected), *self._quadratic)

    @functools.cached_property
    def _quadratic(self) -> tuple[np.ndarray, np.ndarray]:
        """`log_joint` as weights and biases of a patch's values and their squares."""
        precisions = self.deviations**-2
        bias = np.log(self.weights) - (np.log(self.deviations) + 0.5 * self.means**2 * precisions).sum(1)
        return np.hstack([self.means * precisions, -0.5 * precisions]).T.copy(), bias


@kernel
def _with_squares(values: np.ndarray) -> np.ndarray:
    count, width = values.shape
    both = np.empty((count, 2, width), np.float32)
    for row in range(count):
        for column in range(width):
            both[row, 0, column], both[row, 1, column] = values[row, column], values[row, column] ** 2
    return both.reshape(count, 2 * width)


def fit_vocabulary(descriptors: np.ndarray, dimensions: int, words: int, seed: int) -> Vocabulary:
    """Fit to a sample of descriptors, (patches, descriptor length)."""
    from sklearn.decomposition import PCA
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    # Jitter keeps both fits defined on tiny or flat images, which have fewer distinct patches than words.
    rng = np.random.default_rng(seed)
    sample = np.resize(descriptors, (max(len(descriptors), 4 * words, 256), descriptors.shape[1]))
    sample = sample + rng.normal(0, 1e-3, sample.shape)
    pca = PCA(dimensions, svd_solver="covariance_eigh").fit(sample)
    # Without a floor, a word of flat patches would make every other patch an outlier.
    floor = 0.01 * pca.explained_variance_.mean()
    # A large mixture takes seconds an iteration, and has too little data to improve on its k-means start.
    iterations, precision = (15, np.float64) if words <= _FEW_WORDS else (2, np.float32)
    mixture = GaussianMixture(
        words, covariance_type="diag", reg_covar=floor, max_iter=iterations, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        mixture.fit(pca.transform(sample).astype(precision))
    parts = pca.mean_, pca.components_.T, mixture.weights_, mixture.means_, np.sqrt(mixture.covariances_)
    return Vocabulary(*(np.ascontiguousarray(part, np.float32) for part in parts))
