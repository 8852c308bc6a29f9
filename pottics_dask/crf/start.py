"""The weights that learning starts from, and is regularised towards."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.calibration import PLAIN, Calibration
from pottics_dask.crf.graph import BETWEEN_PLACES
from pottics_dask.crf.potentials import CrfWeights

_EVIDENCE = 2.0  # how far a segment's pooled posteriors decide its topic
_SPREADS: dict[str, Any] = {
    "unary": 0.1,
    "vote": 3.0,
    "context": np.array([0.3, 3.0, 0.5]),
    "edges": 0.5,
    "position": 1.0,
}


@dataclass(frozen=True)
class Recipe:
    """The values that training chooses on held-out images. The defaults are where the search starts."""

    c: float
    loss_scale: float
    calibrated: float = 1.0  # interpolates from the unary alone, at 0, to the calibration
    balance: float = 0.0  # how much of each class's log share is taken out of its bias
    smoothing: float = 0.0  # the strength of the edges
    within: float = 1.0  # that of those inside a superpixel, relative to it
    coupling: float = 0.0  # how hard a topic pulls its regions towards its classes


def first_topics(histograms: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Typical mixtures of classes, (topics, classes): k-means on the true class shares of segments."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    # A pure segment of each class joins the sample, so that there is one however few segments were found.
    sample = np.vstack([np.eye(histograms.shape[1]), histograms])
    sample = np.resize(sample, (max(len(sample), count), sample.shape[1]))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        return KMeans(count, n_init=1, random_state=seed).fit(sample).cluster_centers_


def first_weights(
    mixtures: np.ndarray, calibration: Calibration, recipe: Recipe, settings: CrfSettings
) -> CrfWeights:
    """Weights under which each segment takes the nearest of the `mixtures`, and favours its classes."""
    factors = recipe.calibrated * calibration.factors + (1 - recipe.calibrated) * PLAIN
    bias = recipe.calibrated * calibration.bias
    evidence = _EVIDENCE * settings.segment_unaries
    offsets = -(recipe.coupling + evidence) / 2 * np.square(mixtures).sum(1, keepdims=True)
    weights = CrfWeights(
        unary=factors[:1] * (settings.start == "calibrated"),
        vote=factors[1:2],
        context=factors[2:],
        edges=recipe.smoothing * np.array([1, recipe.within]),
        bias=bias - recipe.balance * calibration.log_shares,
        position=np.zeros((BETWEEN_PLACES.shape[1], len(bias))),
        pairwise=recipe.coupling * mixtures,
        topic=np.hstack([evidence * mixtures, np.zeros_like(mixtures), offsets]),
    )
    return weights.like(weights.vector())


def spreads(start: CrfWeights, learnable: np.ndarray, settings: CrfSettings) -> CrfWeights:
    """How far each weight may move. Those of the classes that are not `learnable` stay where they start."""
    return CrfWeights(
        unary=np.full(1, _SPREADS["unary"] if settings.start == "calibrated" else 1),
        vote=np.full(1, _SPREADS["vote"] * settings.segment_unaries),
        context=np.full(start.context.shape, _SPREADS["context"] * settings.context_unaries),
        edges=_SPREADS["edges"] * start.edges,
        bias=learnable * float(settings.class_bias),
        position=np.full(start.position.shape, learnable * _SPREADS["position"] * settings.context_unaries),
        pairwise=np.broadcast_to(learnable, start.pairwise.shape),
        topic=np.full(start.topic.shape, float(settings.segment_unaries)),
    )
