"""The image-level classifier: how much likelier than usual each class is to occur anywhere in an image.

It is ridge regression on the images' Fisher vectors, because that gives every image's held-out prediction
in closed form. Those choose the penalty, calibrate the posteriors and serve as out-of-fold context.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit, log_expit, logit

from pottics_dask.unaries.layout import Layout, principal_layouts
from pottics_dask.unaries.ridge import gram_matrix, primal, ridge

_PENALTIES = (0.03, 0.1, 0.3, 1.0)  # image vectors have unit length
_CELL_SHARES = (0.2, 0.8)  # of the kernel; scenes prefer the cells, and scattered objects the whole


@dataclass(frozen=True)
class ImageClassifier:
    weights: Annotated[np.ndarray, "image vector", "classes"]
    bias: Annotated[np.ndarray, "classes"]
    priors: Annotated[np.ndarray, "classes"]  # the share of training images that hold each class
    boosts: Annotated[np.ndarray, "classes"]  # added to the logits for global rejection

    def log_posteriors(self, vector: np.ndarray) -> np.ndarray:
        return log_expit(vector @ self.weights + self.bias)

    def passing(self, log_posteriors: np.ndarray, threshold: float) -> np.ndarray:
        """Global rejection: the classes (last axis) that reach the threshold, or else the likeliest."""
        scores = expit(logit(np.exp(log_posteriors, dtype=float)) + self.boosts)
        return (scores >= threshold) | (scores == scores.max(-1, keepdims=True))


@dataclass(frozen=True)
class Context:
    classifier: ImageClassifier
    layout: Layout | None
    held_out: np.ndarray  # (images, classes) log posteriors of each image, without its group
    held_out_codes: np.ndarray  # (images, components) of its layout, likewise


def fit_context(
    vectors: Sequence[np.ndarray],
    present: np.ndarray,
    groups: np.ndarray,
    shares: np.ndarray | None = None,
    cells: int = 0,
) -> Context:
    """Fit to `present`, (images, classes) bool, and to any `shares` of `layout.class_shares`.

    The last `cells` entries of a vector describe the image's cells, and have a unit length of their own.
    """
    priors = (present.sum(0) + 0.5) / (len(present) + 1)
    classes, length = present.shape[1], len(vectors[0])
    codes, basis = (np.zeros((len(present), 0)), None) if shares is None else principal_layouts(shares)
    targets = np.hstack([present - present.mean(0), codes])
    spans = range(length - cells), range(length - cells, length)
    of_whole, of_cells = (gram_matrix(vectors, span) for span in spans)

    @functools.cache
    def fit(share: float, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        gram = np.empty(of_whole.shape)
        for row, whole, by_cells in zip(gram, of_whole, of_cells, strict=True):  # with no large temporary
            row[:] = (1 - share) * whole + share * by_cells
        return ridge(gram, penalty, targets, groups)

    def error(share: float, penalty: float) -> float:
        return np.square(fit(share, penalty)[1] - targets)[:, :classes].sum()

    share = min(_CELL_SHARES if cells else [0], key=lambda share: error(share, _PENALTIES[1]))
    duals, held_out = fit(share, min(_PENALTIES, key=lambda penalty: error(share, penalty)))
    slope, intercepts = _calibrate(held_out[:, :classes], present, logit(priors))
    duals[:, :classes] *= slope
    factors = zip((1 - share, share), spans, strict=True)
    weights = np.vstack([primal(vectors, span, factor * duals) for factor, span in factors])
    logits, bias = slope * held_out[:, :classes] + intercepts, duals.sum(0).astype(np.float32)
    per_class = bias[:classes] + intercepts, priors, _boosts(logits, present)
    return Context(
        ImageClassifier(weights[:, :classes].copy(), *(part.astype(np.float32) for part in per_class)),
        None if basis is None else Layout(weights[:, classes:].copy(), bias[classes:], basis),
        log_expit(logits).astype(np.float32),
        held_out[:, classes:].astype(np.float32),
    )


def _boosts(logits: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Shifts of the logits with which each class passes 0.5 as often as it occurs.

    The calibrated posterior of a rare or hard class hardly ever reaches 0.5, so it would never be segmented.
    """
    last = np.minimum(present.sum(0), len(logits) - 1)
    cuts = -np.sort(-logits, axis=0)[last, np.arange(len(last))]
    weakest = np.where(present, logits, np.inf).min(0)  # a lower cut would pass only images without the class
    return np.maximum(-np.maximum(cuts, weakest), 0)


def _calibrate(outputs: np.ndarray, present: np.ndarray, priors: np.ndarray) -> tuple[float, np.ndarray]:
    """Platt scaling with one slope, as most classes have too few images for their own.

    Where the outputs say nothing, the slope is zero and the posteriors are the `priors` (logits).
    """
    from scipy.optimize import minimize

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, shifts = parameters[0], parameters[1:]
        logits = slope * outputs + priors + shifts
        errors = expit(logits) - present
        loss = -log_expit(np.where(present, logits, -logits)).sum() + 0.05 * slope**2 + 0.5 * shifts @ shifts
        return loss, np.append((errors * outputs).sum() + 0.1 * slope, errors.sum(0) + shifts)

    bounds = [(0, None)] + [(None, None)] * len(priors)
    fit = minimize(cost, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    return float(fit[0]), priors + fit[1:]
