"""Temperature scaling: one factor on the log scores calibrates the probabilities, and changes no label."""

import numpy as np
from scipy.special import logsumexp, softmax

SAMPLE = 200_000  # pixels times classes that a fit reads


def log_scores(posteriors: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(posteriors, np.finfo(np.float32).tiny))


def probabilities(scores: np.ndarray, sharpness: float) -> np.ndarray:
    """From log scores, (..., classes). NumPy is slow along a short last axis, so it goes first."""
    planes = np.multiply(np.moveaxis(scores, -1, 0), np.float32(sharpness), order="C")
    return np.moveaxis(softmax(planes, axis=0), 0, -1)


def fit_sharpness(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The factor of the scores under which the true classes are likeliest."""
    from scipy.optimize import minimize_scalar

    step = 1 + scores.size // SAMPLE
    scores, true, weights = (
        scores[::step],
        np.take_along_axis(scores, truth[:, None], 1)[::step, 0],
        weights[::step],
    )

    def loss(factor: float) -> float:
        return float(np.sum(weights * (logsumexp(factor * scores, axis=1) - factor * true)))

    return round(float(minimize_scalar(loss, bounds=(0.05, 2), options={"xatol": 0.01}).x), 2)
