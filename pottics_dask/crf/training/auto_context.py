"""Fit auto-context to each half of the folds, and keep as much of it as helps on the other half."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pottics_dask.crf.auto_context import AutoContext, fit_auto_context
from pottics_dask.crf.calibration import drawing_rates
from pottics_dask.evaluation.metrics import mean_iou

FEWEST = 150  # images; with fewer, it does worse than the CRF's linear calibration
_IMAGES = 600  # at most; the network has few weights
_SAMPLE = 1_000_000  # regions times classes
_BALANCES = (-0.6, -0.45, -0.3, -0.15, 0, 0.15, 0.3)  # as in `Recipe.balance`
_WORTH = 5e-4  # the gain in mean IoU that it needs

Drawn = tuple[np.ndarray, np.ndarray]  # cues and labels of some regions


@dataclass(frozen=True)
class AutoContexts:
    without_half: tuple[AutoContext, ...]  # empty if it does not help

    def held_out(self, fold: int) -> AutoContext | None:
        return self.without_half[fold % 2] if self.without_half else None

    def whole(self) -> AutoContext | None:
        return AutoContext.mean(self.without_half) if self.without_half else None


def train_auto_context(
    folds: np.ndarray, counts: np.ndarray, draw: Callable[[int, np.ndarray], Sequence[Drawn]], seed: int
) -> AutoContexts:
    """For images in a random order, with their `folds` and their pixels of each class, (images, classes).

    `draw(n, rates)` gives regions of each of the first n images, at a rate for a pixel of each class.
    """
    sides, pixels = folds[:_IMAGES] % 2, counts[:_IMAGES].sum(0)
    if len(sides) < FEWEST or len(set(sides)) < 2 or not pixels.any():
        return AutoContexts(())
    rates = drawing_rates(pixels, len(sides), _SAMPLE)
    drawn, halves = draw(len(sides), rates), []
    for half in range(2):
        found, labels = zip(*itertools.compress(drawn, sides == half), strict=True)
        halves.append((np.concatenate(found, axis=1), np.concatenate(labels)))
    if min(len(np.unique(labels)) for _, labels in halves) < 2:
        return AutoContexts(())
    rng, weights = np.random.default_rng(seed), 1 / np.where(rates > 0, rates, np.inf)
    fitted = tuple(fit_auto_context(*half, weights, rng) for half in halves[::-1])
    plain = AutoContext.plain(len(halves[0][0]), len(pixels))
    halfway = tuple(AutoContext.mean([network, plain]) for network in fitted)
    chosen, best = AutoContexts(()), _score((plain, plain), halves, weights, pixels) + _WORTH
    for networks in halfway, fitted:
        if (score := _score(networks, halves, weights, pixels)) > best:
            chosen, best = AutoContexts(networks), score
    return chosen


def _score(
    networks: Sequence[AutoContext], halves: Sequence[Drawn], weights: np.ndarray, pixels: np.ndarray
) -> float:
    """Mean IoU, at the best balance of the classes."""
    scores = np.vstack([network.scores(found) for network, (found, _) in zip(networks, halves, strict=True)])
    truth, classes = np.concatenate([labels for _, labels in halves]), len(pixels)
    scores[:, pixels == 0] = -np.inf
    found = ((scores - balance * np.log(np.maximum(pixels, 1))).argmax(1) for balance in _BALANCES)
    counts = (np.bincount(truth * classes + labels, weights[truth], classes**2) for labels in found)
    return max(mean_iou(count.reshape(classes, -1)) for count in counts)
