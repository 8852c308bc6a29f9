"""Decide whether two signatures show the same scene.

The thumbnails are aligned, their histograms are matched, and their two-dimensional detail is correlated.
Straight and gently curved edges get little weight, because unrelated images share frames and vignettes.
"""

import functools
import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pottics_dask.data.duplicates.signatures import NOISE_LEVEL, SIGNATURE_SIZE

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_OFFSET = SIGNATURE_SIZE // 10  # thumbnail pixels by which each border may move
_DETAIL_FLOOR = 1.5 * NOISE_LEVEL  # weaker detail is not normalised to unit amplitude
_MIN_ALIGNED_CORRELATION = 0.45  # of all detail; rejects most unrelated pairs at a third of the cost
_MIN_CORRELATION = 0.8  # of two-dimensional detail
_MIN_SHARED_AREA = 70  # thumbnail pixels of matching detail; one disc or a circular frame has fewer
_LOCAL_MISMATCH_LIMITS = 0.08, 0.25  # squared detail difference times relative grey difference
_CLIPPING_LEVEL = 0.85  # fraction of a thumbnail's range above which it may have lost detail


def _make_gaussian_matrix(positions: np.ndarray, sigma: float) -> np.ndarray:
    """Return weights of shape (*positions.shape, SIGNATURE_SIZE) that sample a blurred row at `positions`."""
    weights = np.exp(-0.5 * ((positions[..., None] - np.arange(SIGNATURE_SIZE)) / sigma) ** 2)
    weights[weights < 1e-3 * weights.max(-1, keepdims=True)] = 0
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


_INTERPOLATION_SIGMA = 0.55
_IDENTITY, _FINE_BLUR, _LOCAL_BLUR, _WIDE_BLUR = (
    _make_gaussian_matrix(np.arange(SIGNATURE_SIZE), sigma) for sigma in (_INTERPOLATION_SIGMA, 0.7, 1.5, 2.5)
)
_DERIVATIVE = np.gradient(_FINE_BLUR, axis=0)


class _Transforms(NamedTuple):
    """Every shift and rescaling of one axis that the alignment searches."""

    matrices: np.ndarray  # (transforms, size, size)
    is_inside: np.ndarray  # (transforms, size) whether each position is within the thumbnail
    flattened: "csr_array"  # (transforms, size * size)


@functools.cache
def _list_transforms() -> _Transforms:
    from scipy.sparse import csr_array

    offsets = np.arange(-2 * _MAX_OFFSET, 2 * _MAX_OFFSET + 1) / 2
    starts, stops = np.array(list(itertools.product(offsets, offsets + SIGNATURE_SIZE - 1))).T
    positions = np.linspace(starts, stops, SIGNATURE_SIZE, axis=1)
    matrices = _make_gaussian_matrix(positions, _INTERPOLATION_SIGMA)
    is_inside = (positions > -0.5) & (positions < SIGNATURE_SIZE - 0.5)
    flattened = csr_array((matrices * is_inside[..., None]).reshape(len(matrices), -1))
    return _Transforms(matrices, is_inside, flattened)


def is_same_scene(first: np.ndarray, second: np.ndarray) -> bool:
    """Compare two decoded signatures that have the same orientation."""
    transforms = _list_transforms()
    first_detail, second_detail = _extract_detail(first), _extract_detail(second)
    y_index, x_index = _align(first_detail, second_detail)
    y_matrix, x_matrix = transforms.matrices[y_index], transforms.matrices[x_index]
    overlap = np.outer(transforms.is_inside[y_index], transforms.is_inside[x_index]).astype(np.float32)
    aligned_detail = y_matrix @ second_detail @ x_matrix.T
    if _correlate(first_detail * overlap, aligned_detail * overlap) < _MIN_ALIGNED_CORRELATION:
        return False
    first, second = _blur(first, _IDENTITY), y_matrix @ second @ x_matrix.T
    has_match = False
    for source, target in (first, second), (second, first):
        matched = _match_histogram(source, target)
        actual, expected = (_extract_features(thumbnail) * overlap for thumbnail in (matched, target))
        feature_errors = _blur((actual - expected) ** 2, _LOCAL_BLUR)
        if _has_local_mismatch(feature_errors * _measure_grey_errors(source, matched, target) * overlap):
            return False
        is_distinctive = np.vdot(actual, expected) >= _MIN_SHARED_AREA
        has_match |= bool(is_distinctive) and _correlate(actual, expected) >= _MIN_CORRELATION
    return has_match


def _measure_grey_errors(source: np.ndarray, matched: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return |matched - target| over the range of `target`, or its lower bound where `source` is clipped."""
    is_clipped = source >= source.min() + _CLIPPING_LEVEL * np.ptp(source)
    errors = np.where(is_clipped, np.maximum(matched[is_clipped].min() - target, 0), np.abs(matched - target))
    return errors / (np.ptp(target) + 1e-3)


def _has_local_mismatch(errors: np.ndarray) -> bool:
    """Whether one image has an object that the other lacks. The limit rises with the errors elsewhere."""
    errors = np.sort(errors[2:-2, 2:-2], axis=None)
    lowest_limit, highest_limit = _LOCAL_MISMATCH_LIMITS
    return bool(errors[-1] > min(lowest_limit + 30 * errors[len(errors) * 3 // 4], highest_limit))


def _align(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    """Return the indices of the y and x transforms of `second` that maximise its product with `first`.

    The axes are searched alternately. The first search blurs along x, which is not aligned yet.
    """
    matrices, _, flattened = _list_transforms()

    def search_axis(products: np.ndarray) -> int:
        return int((flattened @ products.ravel()).argmax())

    y_index = search_axis(first @ _WIDE_BLUR.T @ _WIDE_BLUR @ second.T)
    x_index = search_axis(first.T @ matrices[y_index] @ second)
    y_index = search_axis(first @ matrices[x_index] @ second.T)
    return y_index, search_axis(first.T @ matrices[y_index] @ second)


def _blur(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return matrix @ values @ matrix.T


def _extract_detail(thumbnail: np.ndarray) -> np.ndarray:
    """Return a band-pass of the thumbnail, with a local amplitude of 1 wherever it exceeds the noise."""
    band = _blur(thumbnail, _FINE_BLUR) - _blur(thumbnail, _LOCAL_BLUR)
    return band / np.sqrt(_blur(band**2, _LOCAL_BLUR) + _DETAIL_FLOOR**2)


def _extract_features(thumbnail: np.ndarray) -> np.ndarray:
    """Return the detail, weighted by the isotropy of the structure tensor: 0 on an edge, and 1 on a blob."""
    dy, dx = _DERIVATIVE @ thumbnail @ _FINE_BLUR.T, _FINE_BLUR @ thumbnail @ _DERIVATIVE.T
    yy, xx, xy = (_blur(product, _LOCAL_BLUR) for product in (dy * dy, dx * dx, dx * dy))
    return _extract_detail(thumbnail) * 2 * np.sqrt(np.maximum(yy * xx - xy**2, 0)) / (yy + xx + 1e-3)


def _match_histogram(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    matched = np.empty(source.size, np.float32)
    matched[np.argsort(source, axis=None, kind="stable")] = np.sort(target, axis=None)
    return matched.reshape(source.shape)


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / np.sqrt(np.vdot(first, first) * np.vdot(second, second) + 1e-9))
