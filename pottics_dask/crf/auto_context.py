"""Auto-context: a second classifier corrects ("mends") each region's unary from its `region_cues`.

One small network scores every class, so what it learns about one serves the others.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import log_softmax

from pottics_dask.crf.cues import region_cues
from pottics_dask.crf.graph import UNARY_FLOOR, CrfGraph, Evidence
from pottics_dask.learning.hidden_layer import fit_hidden_layer

_UNITS = 12
_NETWORKS = 3  # the mean of a few networks varies less than one
_ROWS = 5000  # regions times classes, in a batch
_STEPS, _RATE, _DECAY = 500, 0.05, 0.2
_LEAST = 0.02
_BLOCK = 2048  # regions times classes whose units fit the cache


@dataclass(frozen=True)
class AutoContext:
    hidden: Annotated[np.ndarray, "units", "cues"]
    bias: Annotated[np.ndarray, "units", "classes"]
    output: Annotated[np.ndarray, "units"]
    known: Annotated[np.ndarray, "classes"]  # bool: those that it has learned from
    # It leaves a class alone that has nowhere this share of the best class's posterior. Format 1 has None.
    least: float | None = _LEAST

    @classmethod
    def plain(cls, inputs: int, classes: int) -> "AutoContext":
        """A network that returns the log unary unchanged."""
        return cls(
            -np.eye(1, inputs, dtype="f"),
            np.zeros((1, classes), "f"),
            -np.ones(1, "f"),
            np.zeros(classes, bool),
        )

    @classmethod
    def mean(cls, parts: Sequence["AutoContext"]) -> "AutoContext":
        """The network whose scores are the mean of theirs."""
        hidden, bias, output, known, _ = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(np.vstack(hidden), np.vstack(bias), np.hstack(output) / len(parts), np.any(known, axis=0))

    def scores(self, found: np.ndarray) -> np.ndarray:
        """(regions, classes) from `region_cues`: log posteriors, up to a constant for each region."""
        step, flat = max(_BLOCK // found.shape[2], 1), found.reshape(len(found), -1)
        bias, scores = np.tile(self.bias, step), np.empty(flat.shape[1], np.float32)
        for first in range(0, len(scores), bias.shape[1]):
            block = slice(first, first + bias.shape[1])
            units = self.hidden @ flat[:, block]
            units += bias[:, : units.shape[1]]
            scores[block] = self.output @ np.maximum(units, 0, out=units)
        return scores.reshape(found.shape[1:])

    def mend(self, evidence: Evidence) -> np.ndarray:
        """Corrected log posteriors. A class that it never learned, as one with only boxes, is unchanged."""
        logs, kept = log_softmax(evidence.unary.astype(np.float32), axis=1), self.known
        if self.least:
            kept = kept & ((logs - logs.max(1, keepdims=True)).max(0) >= np.log(self.least))
        if kept.any():
            narrow = dataclasses.replace(self, bias=self.bias[:, kept])
            scores = narrow.scores(region_cues(evidence.of_classes(kept)))
            left = np.log(np.exp(logs) @ kept.astype(np.float32))
            logs[:, kept] = log_softmax(scores, axis=1) + left[:, None]
        return logs.clip(np.float32(np.log(UNARY_FLOOR)))


def mended_graph(evidence: Evidence, auto_context: AutoContext | None, by_area: bool) -> CrfGraph:
    """The CRF's graph, on the mended unary if there is an `auto_context`."""
    if auto_context:
        evidence = dataclasses.replace(evidence, unary=auto_context.mend(evidence).astype(np.float16))
    return CrfGraph.of(evidence, by_area)


def fit_auto_context(
    found: np.ndarray, labels: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> AutoContext:
    """Fit to the cues, (cues, regions, classes), and the labels of a sample of regions.

    Each region stands for `weights[label]` pixels, and a class of weight 0 is not learned. Batches hold each
    class in proportion to the square root of its share of the pixels. That share is the only input that
    tells the classes apart. A class that is not among the `labels` is given an average share.
    """
    seen, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    pixels, log_shares = counts * weights[seen], np.zeros(found.shape[2], np.float32)
    log_shares[seen] = np.log(pixels) - np.log(pixels).mean()
    samples = np.empty((len(labels), len(seen), len(found) + 1), np.float32)
    samples[..., :-1], samples[..., -1] = found[:, :, seen].transpose(1, 2, 0), log_shares[seen]
    ends = np.cumsum((pixels**0.5 / counts)[labels])

    def draw() -> tuple[np.ndarray, np.ndarray]:
        chosen = np.searchsorted(ends, rng.uniform(0, ends[-1], max(_ROWS // max(len(seen), 10), 64)))
        return samples[chosen].reshape(-1, samples.shape[2]), labels[chosen]

    def fit() -> AutoContext:
        hidden, output = fit_hidden_layer(draw, _UNITS, 1, _STEPS, _RATE, _DECAY, rng)
        bias = np.outer(hidden[-2], log_shares) + hidden[-1:].T
        return AutoContext(hidden[:-2].T.copy(), bias, output[:-1, 0], weights > 0)

    return AutoContext.mean([fit() for _ in range(_NETWORKS)])
