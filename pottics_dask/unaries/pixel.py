"""The pixel network as a part of a model: its scale, and how its scores are joined with the CRF's."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from pottics_dask.network import Network, likeliest
from pottics_dask.unaries.temperature import fit_sharpness, probabilities

_FLOOR = 1e-3  # of the CRF's posteriors, which are far surer than they are right
_CRF_WEIGHTS = (0.1, 0.25, 0.5, 1, 2)
_BALANCES = (0, -0.15, 0.15, -0.3, 0.3, -0.5, 0.5)
_WORTH = 0.002  # of mean IoU; a smaller gain by balancing is taken for noise


@dataclass(frozen=True)
class Blend:
    """A pixel's log probabilities are, up to a constant, sharpness * (network + crf_weight * CRF + bias)."""

    bias: Annotated[np.ndarray, "classes"]
    crf_weight: float = 0.0  # with 0, the CRF is not run
    sharpness: float = 1.0

    def crf_scores(self, posteriors: np.ndarray) -> np.ndarray:
        return np.float32(self.crf_weight) * np.log(posteriors + _FLOOR, dtype=np.float32)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From blended scores, (..., classes)."""
        return probabilities(scores, self.sharpness)


@dataclass(frozen=True)
class PixelModel:
    network: Network
    scale: float  # the network's pixels for each of a training image's, along a side
    views: int  # turned copies of the image whose scores are averaged
    pixel_size: float  # of the training images in metres, or 0 if they did not state it
    blend: Blend

    def scale_for(self, pixel_size: tuple[float, float] | None) -> float:
        return scale_for(self.scale, self.pixel_size, pixel_size)

    def __str__(self) -> str:
        joined = (
            f"joined with the CRF at weight {self.blend.crf_weight:g}" if self.blend.crf_weight else "alone"
        )
        return f"the pixel network at scale {as_fraction(self.scale)}, {joined}"


def as_fraction(scale: float) -> str:
    return f"1/{1 / scale:g}" if scale < 1 and (1 / scale).is_integer() else f"{scale:g}"


def scale_for(scale: float, usual: float, pixel_size: tuple[float, float] | None) -> float:
    """The scale that shows an image as `scale` shows those of the `usual` pixel size."""
    ratio = (pixel_size[0] * pixel_size[1]) ** 0.5 / usual if pixel_size and usual else 1
    return scale if abs(ratio - 1) < 0.05 else scale * ratio  # so small a change is not worth the blur


@dataclass(frozen=True)
class HeldOutPixels:
    """A sample of the labelled pixels that neither the network nor the CRF was trained on."""

    truth: np.ndarray  # (pixels,)
    weights: np.ndarray  # (pixels,) how many pixels each stands for
    posteriors: np.ndarray  # (pixels, classes) the CRF's

    def confusion(self, scores: np.ndarray) -> np.ndarray:
        """(classes, classes) pixels, by true class and by the best of `scores`, (pixels, classes)."""
        classes = scores.shape[1]
        counts = np.bincount(self.truth * classes + likeliest(scores[None])[0], self.weights, classes**2)
        return np.rint(counts).astype(np.int64).reshape(classes, classes)

    def mean_iou(self, scores: np.ndarray) -> float:
        """Over the classes that these pixels hold."""
        confusion = self.confusion(scores)
        right, true = confusion.diagonal(), confusion.sum(1)
        return float(np.mean((right / np.maximum(true + confusion.sum(0) - right, 1))[true > 0]))

    def blended(self, scores: np.ndarray, blend: Blend) -> np.ndarray:
        return scores + blend.crf_scores(self.posteriors) + blend.bias


def fit_blend(pixels: HeldOutPixels, scores: np.ndarray, shares: np.ndarray | None, with_crf: bool) -> Blend:
    """The blend of the network's `scores`, and of the CRF's if `with_crf`, that has the best mean IoU.

    The bias is a multiple of the logarithms of the classes' `shares`, if those are known: a bias for each
    class would overfit a few images.
    """

    def score(blend: Blend) -> float:
        return pixels.mean_iou(pixels.blended(scores, blend))

    best = Blend(np.zeros(scores.shape[1], np.float32))
    if with_crf:
        best = max((replace(best, crf_weight=weight) for weight in _CRF_WEIGHTS), key=score)
    if shares is not None:
        logs = np.log(np.maximum(shares, 1e-4), dtype=np.float32)
        balanced = max((replace(best, bias=np.float32(-balance) * logs) for balance in _BALANCES), key=score)
        best = balanced if score(balanced) > score(best) + _WORTH else best
    return replace(best, sharpness=fit_sharpness(pixels.blended(scores, best), pixels.truth, pixels.weights))
