"""How far to trust each kind of evidence, by logistic regression on a sample of regions.

The ramp loss is not convex, so it needs a good start. This fit is convex and has few weights.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_softmax

from pottics_dask.crf.graph import BETWEEN_PLACES, CONTEXTS, CrfGraph

PLAIN = np.eye(2 + CONTEXTS)[0]  # the factors of the unary alone
_MOST_REGIONS = 500  # drawn from an image
_LEAST = 0.05  # of the unary's factor
_PULL = 0.1  # towards the unary alone, in images
_BIAS_PULL = 5.0  # likewise; a class's own bias rests on its few images, and soon overfits


@dataclass(frozen=True)
class Calibration:
    factors: np.ndarray  # of the unary, the segments' votes and each map of context
    bias: np.ndarray  # (classes,)
    log_shares: np.ndarray  # (classes,) of the pixels, centred

    @classmethod
    def none(cls, classes: int) -> "Calibration":
        return cls(PLAIN, np.zeros(classes), np.zeros(classes))


def drawing_rates(pixels: np.ndarray, images: int, size: int) -> np.ndarray:
    """The chance of drawing a pixel of each class, given each class's `pixels`.

    Classes are drawn in proportion to the square root of their share. The sample has at most `size` scores,
    counted as regions times classes.
    """
    count = min(size / max(len(pixels), 10), _MOST_REGIONS * images)
    return count * np.sqrt(pixels) / np.sqrt(pixels).sum() / np.maximum(pixels, 1)


def draw_regions(
    truth: csr_array, rates: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw pixels at each class's rate, and return the region and the class of each."""
    entries = truth.tocoo()
    ends = np.floor(np.cumsum(entries.data * rates[entries.col]) + rng.random())
    drawn = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0).astype(int))
    return entries.row[drawn], entries.col[drawn]


def calibration_terms(graph: CrfGraph, regions: np.ndarray) -> np.ndarray:
    """(regions, kinds, classes): the evidence that `Calibration.factors` multiply."""
    context = BETWEEN_PLACES[graph.centres[regions]] @ graph.context
    return np.stack([graph.unary[regions], graph.over_links(graph.segment_scores)[regions], *context], axis=1)


def calibrate(
    evidence: np.ndarray, labels: np.ndarray, pixels: np.ndarray, images: int, with_bias: bool
) -> Calibration:
    """Fit to `calibration_terms`. A class that was not drawn gets the bias of an average class."""
    from scipy.optimize import minimize

    seen, labels = np.unique(labels, return_inverse=True)
    if len(seen) < 2:
        return Calibration.none(len(pixels))
    log_shares = np.zeros(len(pixels))
    log_shares[seen] = np.log(pixels[seen]) - np.log(pixels[seen]).mean()
    shares = np.broadcast_to((with_bias * log_shares[seen]).astype(np.float32), (1, len(labels), len(seen)))
    terms = np.concatenate([evidence[:, :, seen].swapaxes(0, 1), shares])
    kinds, picked = len(terms), (np.arange(len(labels)), labels)
    scales = terms.std(2).mean(1) + np.float32(1e-6)
    terms /= scales[:, None, None]
    start = np.append(PLAIN * scales[:-1], np.zeros(1 + len(seen)))
    pulls = np.repeat([_PULL, _BIAS_PULL], [kinds, len(seen)]) / images

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        single, away = weights.astype(np.float32), weights - start
        logs = log_softmax(np.tensordot(single[:kinds], terms, 1) + single[kinds:], axis=1)
        errors = np.exp(np.maximum(logs, -30))
        errors[picked] -= 1
        slope = np.append(terms.reshape(kinds, -1) @ errors.ravel(), errors.sum(0)) / len(labels)
        return pulls @ away**2 / 2 - logs[picked].mean(dtype=float), slope + pulls * away

    # The unary may already hold too much of the image-level posterior, so only its factor may be negative.
    least = [_LEAST * scales[0], 0, None, 0, 0, None]
    bounds = [(low, None) for low in least] + [(None, None) if with_bias else (0, 0)] * len(seen)
    fit = minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": 30, "ftol": 1e-5}).x
    factors = fit[:kinds] / scales
    bias = with_bias * factors[-1] * log_shares
    bias[seen] += fit[kinds:]
    return Calibration(factors[:-1], bias, log_shares)
