"""Ridge regression in the dual, for fewer samples than dimensions."""

from collections.abc import Iterator, Sequence

import numpy as np

_PART = 2048


def gram_matrix(vectors: Sequence[np.ndarray], columns: range) -> np.ndarray:
    gram = np.zeros((len(vectors),) * 2, np.float32)
    for part in _in_parts(vectors, columns):
        gram += part @ part.T
    return gram


def primal(vectors: Sequence[np.ndarray], columns: range, duals: np.ndarray) -> np.ndarray:
    """The weights of these columns, from the dual coefficients."""
    parts = (part.T @ duals.astype(np.float32) for part in _in_parts(vectors, columns))
    return np.vstack([np.zeros((0, duals.shape[1]), np.float32), *parts])


def _in_parts(vectors: Sequence[np.ndarray], columns: range) -> Iterator[np.ndarray]:
    """A few columns at a time, since a float32 copy of them all may take a gigabyte."""
    for start in columns[::_PART]:
        yield np.array([vector[start : min(start + _PART, columns.stop)] for vector in vectors], np.float32)


def penalised(gram: np.ndarray, penalty: float) -> np.ndarray:
    """The matrix to solve with, in the order that LAPACK takes. It overwrites `gram`."""
    gram += 1  # a constant feature stands for the bias
    gram[np.diag_indices_from(gram)] += penalty
    return gram.T


def ridge(
    gram: np.ndarray, penalty: float, targets: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Dual coefficients, and each sample's prediction by a fit without its group. It overwrites `gram`."""
    from scipy.linalg import inv

    inverse = inv(penalised(gram, penalty), overwrite_a=True, check_finite=False)
    duals = inverse @ targets
    held_out = targets.copy()
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        held_out[members] -= np.linalg.solve(inverse[np.ix_(members, members)], duals[members])
    return duals, held_out
