"""A trained CRF, and its answer for one image."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import softmax

from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.auto_context import AutoContext
from pottics_dask.crf.graph import CrfGraph
from pottics_dask.crf.inference import Inference, Labelling
from pottics_dask.crf.potentials import CrfWeights
from pottics_dask.crf.start import Recipe


@dataclass(frozen=True)
class Crf:
    weights: CrfWeights
    bias: Annotated[np.ndarray, "classes"]  # of the rp-bias baseline
    potts: float  # the Potts baseline's strength
    one_topic: CrfWeights | None  # of the 1t baseline
    history: Annotated[np.ndarray, "planes", 4]  # round, objective, gap, constraints kept
    stopped: str  # why the learner stopped
    recipe: Recipe  # the values that were chosen on held-out images
    auto_context: AutoContext | None = None
    sharpness: float | None = None  # the factor on log posteriors that calibrates them; format 1 has none


def infer(graph: CrfGraph, weights: CrfWeights, settings: CrfSettings) -> tuple[np.ndarray, Labelling]:
    """The class posteriors of each region, (regions, classes), and the best labelling found."""
    inference = Inference(graph, weights)
    found = inference.icm()
    # Weights learned from zero have an arbitrary scale, so the unary's weight is taken as the unit.
    unit = abs(float(weights.unary[0])) if settings.start == "zero" else 1
    return softmax(inference.conditionals(found, unit or 1), axis=1), found
