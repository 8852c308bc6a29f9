"""Iterated conditional modes: all topics given the labels, then all labels given the topics.

The first half step is exact, and so is the second where there are no edges. The score never falls.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pottics_dask.crf.graph import BETWEEN_PLACES, CrfGraph
from pottics_dask.crf.messages import Potts
from pottics_dask.crf.potentials import CrfWeights, class_masses
from pottics_dask.jit import kernel

_SWEEPS = 50  # ICM settles in a handful; this only ends ties that rounding sets cycling
_PASSES = 3  # of messages, for each half step


@dataclass(frozen=True)
class Labelling:
    labels: np.ndarray  # (regions,) int16
    topics: np.ndarray  # (segments,)
    score: float  # the loss included, where one was given
    sweeps: int


class Inference:
    """One graph under one set of weights. `loss`, (regions, classes), makes it loss-augmented."""

    def __init__(self, graph: CrfGraph, weights: CrfWeights, loss: np.ndarray | None = None) -> None:
        self.graph, self.pairwise, self.links = graph, weights.pairwise, graph.links()
        places = weights.bias + weights.position + np.tensordot(weights.context, graph.context, 1)
        self.region_scores = graph.unary * (weights.unary * graph.areas)[:, None]
        if loss is not None:
            self.region_scores += loss
        _add_rows(self.region_scores, BETWEEN_PLACES @ places, graph.centres.astype(np.int32), graph.areas)
        self.votes = weights.vote * graph.segment_scores
        self.topic_scores = graph.segment_features @ weights.topic.T
        self.potts = Potts(len(graph.areas), graph.edges, np.maximum(weights.edges, 0) @ graph.borders)

    def best_topics(self, labels: np.ndarray) -> np.ndarray:
        """Exact: given the labels, the segments are independent."""
        masses = class_masses(self.graph, self.links, labels)
        return (masses.T @ self.pairwise.T + self.topic_scores).argmax(1)

    def best_labels(self, topics: np.ndarray) -> tuple[np.ndarray, float]:
        """The best labels given the topics, and the score of both together."""
        labels, score = self.potts.labels(self._scores(self.pairwise[topics]), _PASSES)
        return labels, score + float(self.topic_scores[np.arange(len(topics)), topics].sum(dtype=float))

    def conditionals(self, found: Labelling, unit: float = 1.0) -> np.ndarray:
        """Each region's score for each class given the topics, per area and `unit`: a log posterior.

        Edges are left out, because they would make nearly every region certain. The label that was found
        is then raised just above the others, so that it is still the likeliest.
        """
        scores = self._scores(self.pairwise[found.topics]) / (unit * self.graph.areas[:, None])
        scores[np.arange(len(scores)), found.labels] = scores.max(1) + 1e-2
        return scores

    def _scores(self, pulls: np.ndarray | float) -> np.ndarray:
        scores = self.region_scores.copy()
        _add_rows(scores, self.links @ (pulls + self.votes), self.graph.intersection, self.graph.region_links)
        return scores

    def sweeps(self, labels: np.ndarray) -> Iterator[Labelling]:
        """The labelling after each sweep from `labels`, until the topics stay or the score does not rise."""
        topics, reached = None, -np.inf
        for sweep in range(1, _SWEEPS + 1):
            previous, topics = topics, self.best_topics(labels)
            if previous is not None and np.array_equal(previous, topics):
                return
            labels, score = self.best_labels(topics)
            if score <= reached:
                return
            reached = score
            yield Labelling(labels, topics, score, sweep)

    def icm(self, *starts: np.ndarray) -> Labelling:
        """Run from the best labels without topics, and from each of `starts`. Return the best result."""
        own = self._scores(0.0).argmax(1).astype(np.int16)
        return max((list(self.sweeps(start))[-1] for start in (own, *starts)), key=lambda end: end.score)


@kernel
def _add_rows(scores: np.ndarray, table: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> None:
    for region in range(len(scores)):
        row, factor = np.uint32(rows[region]), factors[region]
        for k in range(scores.shape[1]):
            scores[region, k] += factor * table[row, k]
