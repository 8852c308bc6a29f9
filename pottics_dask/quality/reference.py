"""What a model stores of its training images, to measure the distance of another image from them.

A *cell* is an image, or a part of a large image of about the training images' size. It has two scores:

- the mean log distance from its patches to their nearest training patches. A patch includes its predicted
  classes, so familiar content with an unusual prediction is distant too;
- the log distance from the summary of its patches to the nearest summaries of training cells.

Each threshold is set on the scores of training cells, with their own group of images held out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from pottics_dask.quality.descriptors import CONTRAST, MAXIMUM, MINIMUM

MIN_GROUP_COUNT = 3
_MAX_PATCH_COUNT = 1024
_MAX_CELL_COUNT = 512
_MAX_FOLD_COUNT = 32
_BATCH_SIZE = 4096  # cells
_CLASS_WEIGHT = 16  # of class fractions, beside descriptors of unit variance
_MIN_VARIANCE = 0.02  # that is added before whitening, relative to a column's
_MIN_SUMMARY_STD = 0.05  # differences in a summary's column below this are immaterial
_FALSE_ALARM_RATE = 0.01  # of each score
_TAIL_SCALE = 0.5  # of the exponential tail that is assumed past the highest score, in standard deviations
_MIN_PATCH_MARGIN, _MIN_SUMMARY_MARGIN = 0.15, 0.8  # of a threshold over the median score


@dataclass(frozen=True)
class QualityReference:
    """Samples of the training images' patches and cell summaries, and the thresholds of the two scores."""

    whitening: Annotated[np.ndarray, "patch columns", "patch columns"]
    patches: Annotated[np.ndarray, "reference patches", "patch columns"]  # whitened
    patch_threshold: float
    summary_stds: Annotated[np.ndarray, "summary columns"]  # of the differences between similar cells
    summaries: Annotated[np.ndarray, "reference cells", "summary columns"]
    summary_threshold: float
    min_contrast: float  # a patch with a lower log contrast is blank
    min_confidence: float  # that the training cells reached, but for outliers

    @cached_property
    def _patch_index(self) -> "_NeighbourIndex":
        return _NeighbourIndex(self.patches)

    @cached_property
    def _summary_index(self) -> "_NeighbourIndex":
        return _NeighbourIndex(self.summaries / self.summary_stds)

    def score_patches(self, patches: np.ndarray) -> np.ndarray:
        """Return the log distance of each row of `patches` from its nearest training patch."""
        distances = self._patch_index.measure_distances(patches @ self.whitening)
        return np.log(np.sqrt(np.maximum(distances.min(1), 0)) + 0.1)

    def score_summaries(self, summaries: np.ndarray) -> np.ndarray:
        """Return the log mean distance of each row of `summaries` from its two nearest training cells."""
        scores = np.empty(len(summaries))
        for start in range(0, len(summaries), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            distances = self._summary_index.measure_distances(summaries[batch] / self.summary_stds)
            two_nearest = np.partition(distances, 1, axis=1)[:, :2]
            scores[batch] = np.log(np.sqrt(np.maximum(two_nearest, 0)).mean(1) + 0.1)
        return scores

    def measure_novelty(self, patch_scores: np.ndarray, summaries: np.ndarray) -> np.ndarray:
        """Return each cell's distance as a multiple of its threshold, by the worse of the two scores.

        `patch_scores`, (cells,), are means of `score_patches`, and `summaries` are from `summarise_patches`.
        """
        summary_excess = self.score_summaries(summaries) - self.summary_threshold
        return np.exp(np.maximum(patch_scores - self.patch_threshold, summary_excess))

    def compute_residual(self, summary: np.ndarray) -> np.ndarray:
        """Return the difference of `summary` from the nearest training summary, in standard deviations."""
        residuals = (summary - self.summaries) / self.summary_stds
        return residuals[np.square(residuals).sum(1).argmin()]


class _NeighbourIndex:
    def __init__(self, points: np.ndarray) -> None:
        self._centre = points.mean(0, dtype=np.float32)  # float32 products cancel badly far from the origin
        centred = (points - self._centre).astype(np.float32)
        self._projection, self._norms = np.ascontiguousarray(-2 * centred.T), np.square(centred).sum(1)

    def measure_distances(self, queries: np.ndarray) -> np.ndarray:
        """Return the squared distances, (queries, points). Rounding may leave one slightly negative."""
        centred = (queries - self._centre).astype(np.float32, copy=False)
        distances = centred @ self._projection
        distances += self._norms
        distances += np.square(centred).sum(1, keepdims=True)
        return distances


def summarise_patches(means: np.ndarray, minima: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Return the summaries of cells, (cells, columns + 3).

    Parameters
    ----------
    means : (cells, columns)
        The mean descriptor of each cell's patches.
    minima, maxima : (cells,)
        The lowest and highest value in those patches. They and the log of their difference are appended.
    """
    return np.column_stack([means, minima, maxima, np.log(maxima - minima + 0.1)])


def fit_reference(
    cells: Sequence[np.ndarray], groups: np.ndarray, confidences: np.ndarray, class_count: int
) -> QualityReference | None:
    """Fit the reference to the cells of the training images.

    Parameters
    ----------
    cells : sequence of float32 (patches, columns + class_count)
        For each cell, the descriptors of its patches, followed by their fractions of predicted classes.
    groups : int (cells,)
        Cells of one group, such as near-duplicates, are held out together.
    confidences : (cells,)
        The mean confidence of each cell.
    class_count : int

    Returns
    -------
    QualityReference or None
        None with fewer than `MIN_GROUP_COUNT` groups, as no threshold can then be set.
    """
    rng = np.random.default_rng(0)
    selected = np.sort(rng.permutation(len(cells))[:_MAX_CELL_COUNT])
    cells, groups, confidences = [cells[i] for i in selected], groups[selected], confidences[selected]
    if (group_count := len(np.unique(groups))) < MIN_GROUP_COUNT:
        return None
    patch_groups = np.repeat(groups, [len(cell) for cell in cells])
    patches = np.concatenate(cells)
    summaries = summarise_patches(
        np.array([cell[:, :-class_count].mean(0) for cell in cells]),
        np.array([cell[:, MINIMUM].min() for cell in cells]),
        np.array([cell[:, MAXIMUM].max() for cell in cells]),
    )
    patch_order = rng.permutation(len(patches))

    def fit_without(excluded_groups: np.ndarray) -> QualityReference:
        indices = patch_order[~np.isin(patch_groups[patch_order], excluded_groups)]
        is_included = ~np.isin(groups, excluded_groups)
        whitening = _fit_whitening(patches[indices], class_count)
        return QualityReference(
            whitening,
            patches[indices[:_MAX_PATCH_COUNT]] @ whitening,
            math.inf,
            _fit_summary_stds(summaries[is_included], groups[is_included]),
            summaries[is_included].astype(np.float32),
            math.inf,
            float(np.quantile(patches[indices, CONTRAST], 0.002)),
            float(np.quantile(confidences[is_included], _FALSE_ALARM_RATE)),
        )

    patch_scores, summary_scores = np.empty((2, len(cells)))
    for held_out_groups in np.array_split(np.unique(groups), min(group_count, _MAX_FOLD_COUNT)):
        reference, indices = fit_without(held_out_groups), np.flatnonzero(np.isin(groups, held_out_groups))
        patch_scores[indices] = [reference.score_patches(cells[index]).mean() for index in indices]
        summary_scores[indices] = reference.score_summaries(summaries[indices])
    return replace(
        fit_without(groups[:0]),
        patch_threshold=_choose_threshold(patch_scores, group_count, _MIN_PATCH_MARGIN),
        summary_threshold=_choose_threshold(summary_scores, group_count, _MIN_SUMMARY_MARGIN),
    )


def _fit_whitening(patches: np.ndarray, class_count: int) -> np.ndarray:
    """Return the matrix that decorrelates the descriptors, and weights the class fractions after them."""
    descriptors = patches[:, :-class_count].astype(np.float64)
    stds = descriptors.std(0) + 0.02
    variances, directions = np.linalg.eigh(np.cov(descriptors / stds, rowvar=False))
    whitening = _CLASS_WEIGHT * np.eye(patches.shape[1], dtype=np.float32)
    inverse_root = (directions / np.sqrt(variances + _MIN_VARIANCE)) @ directions.T
    whitening[:-class_count, :-class_count] = inverse_root / stds[:, None]
    return whitening


def _fit_summary_stds(summaries: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each column's RMS difference between a cell and its three nearest cells of other groups."""
    scaled = summaries / (summaries.std(0) + _MIN_SUMMARY_STD)
    distances = _NeighbourIndex(scaled).measure_distances(scaled)
    distances[groups[:, None] == groups] = np.inf
    neighbours = np.argsort(distances, axis=1, kind="stable")[:, : min(3, len(np.unique(groups)) - 1)]
    variances = np.square(summaries[:, None] - summaries[neighbours]).mean((0, 1))
    return np.sqrt(variances + _MIN_SUMMARY_STD**2).astype(np.float32)


def _choose_threshold(scores: np.ndarray, group_count: int, min_margin: float) -> float:
    """Return the score that a new cell of the same kind exceeds at `_FALSE_ALARM_RATE`.

    It exceeds the highest of n held-out scores with probability 1 / (n + 1). With too few groups for that to
    be rare, the tail is extrapolated. Outliers among the training images do not raise the threshold.
    """
    median, min_margin = float(np.median(scores)), min_margin * (1 + 2 / group_count)
    robust_std = max(float(np.quantile(scores, 0.84)) - median, min_margin / 3)
    scores = np.minimum(scores, median + 5 * robust_std)
    highest = np.quantile(scores, 1 - _FALSE_ALARM_RATE, method="weibull")
    extrapolation = max(0.0, -math.log(_FALSE_ALARM_RATE * (group_count + 1)))
    return max(float(highest + _TAIL_SCALE * extrapolation * scores.std()), median + min_margin)
