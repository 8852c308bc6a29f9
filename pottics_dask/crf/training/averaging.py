"""Choose the CRF's settings on few images, where the best held-out score is often due to chance.

Two recipes are compared by their difference in held-out mean IoU and its jackknife standard error over units.
A unit is an image, or a group of images that share a fold.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.start import Recipe
from pottics_dask.crf.training.choosing import BALANCES, climb, first_recipe, list_smoothing_ladders

# With fewer units the jackknife has too few replicates, and with more the best held-out score is reliable.
UNIT_COUNTS = range(5, 150)
_CALIBRATIONS = 0.0, 0.5, 1.0
_BALANCE_PRIOR_MEAN, _BALANCE_PRIOR_STD = 0.25, 0.4  # IoU favours rare classes more than likelihood does
_MIN_STANDARD_ERROR = 2e-4  # of mean IoU
_SIGNIFICANCE = 2.0  # standard errors

# For a recipe, the held-out intersection and union of each class: (units, 2, classes).
Overlaps = Callable[[Recipe], np.ndarray]


def average_start(
    settings: CrfSettings, overlaps: Overlaps, score: Callable[[Recipe], float], min_gain: float
) -> Recipe:
    """Return the settings of the starting weights. Cache `overlaps` and `score`.

    The calibration and the balance are averaged over a grid. Each point is weighted by a prior, and by the
    likelihood that it is as good as the best. Edges and a stronger coupling need a significant gain.
    """
    start = replace(first_recipe(settings), smoothing=0.0)
    points = list(itertools.product(_CALIBRATIONS, (*BALANCES, 0.75) if settings.class_bias else (0,)))
    results = [overlaps(replace(start, calibrated=c, balance=balance)) for c, balance in points]
    best = max(results, key=lambda result: compute_mean_iou(result.sum(0)))
    gains, errors = np.array([_compare_overlaps(best, result) for result in results]).T
    weights = np.exp(-0.5 * (gains / (errors + _MIN_STANDARD_ERROR)) ** 2)
    weights *= np.exp(-0.5 * ((np.array(points)[:, 1] - _BALANCE_PRIOR_MEAN) / _BALANCE_PRIOR_STD) ** 2)
    calibrated, balance = np.average(points, 0, weights).round(3).tolist()
    recipe = replace(start, calibrated=calibrated, balance=balance)
    with_edges = replace(recipe, smoothing=first_recipe(settings).smoothing)
    climbed = climb(with_edges, list_smoothing_ladders(settings), score, min_gain)
    return select_significant(recipe, climbed, overlaps)


def select_significant(current: Recipe, candidate: Recipe, overlaps: Overlaps) -> Recipe:
    """Return `candidate` if it gains `_SIGNIFICANCE` standard errors over `current`, or else `current`."""
    gain, error = _compare_overlaps(overlaps(candidate), overlaps(current))
    return candidate if gain > _SIGNIFICANCE * (error + _MIN_STANDARD_ERROR) else current


def _compare_overlaps(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the mean IoU of `first` minus that of `second`, and the standard error of this difference."""
    totals = first.sum(0), second.sum(0)
    without_unit = compute_mean_iou(totals[0] - first) - compute_mean_iou(totals[1] - second)
    difference = compute_mean_iou(totals[0]) - compute_mean_iou(totals[1])
    return float(difference), float(np.sqrt((len(first) - 1) * without_unit.var()))


def compute_mean_iou(overlaps: np.ndarray) -> np.ndarray:
    """From (..., 2, classes), over the classes with a non-empty union."""
    intersections, unions = np.moveaxis(overlaps, -2, 0)
    return (intersections / np.maximum(unions, 1)).sum(-1) / np.maximum(np.count_nonzero(unions, axis=-1), 1)
