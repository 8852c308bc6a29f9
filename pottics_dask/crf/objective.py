"""One image's share of the learner's objective: its target, and its most violated labelling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from pottics_dask.crf.graph import CrfGraph
from pottics_dask.crf.inference import Inference
from pottics_dask.crf.potentials import CrfWeights, joint_feature

Search = Callable[["Objective", CrfWeights], tuple[np.ndarray, np.ndarray]]
"""One of the methods of `Objective` that find labels and topics."""


@dataclass(frozen=True)
class Objective:
    graph: CrfGraph
    losses: np.ndarray  # (regions, classes)
    truth: np.ndarray | None  # the labels that the hinge loss aims at; None for the ramp loss
    seed: int

    @classmethod
    def of(cls, graph: CrfGraph, losses: np.ndarray, truth: csr_array, ramp: bool, seed: int) -> "Objective":
        """A wholly void region has no loss. The ramp loss imputes its label, and the hinge loss drops it."""
        if ramp:
            return cls(graph, losses, None, seed)
        counts = truth.toarray()
        kept = counts.any(1)
        return cls(graph.only(kept), losses[kept], counts[kept].argmax(1).astype(np.int16), seed)

    def impute(self, weights: CrfWeights) -> tuple[np.ndarray, np.ndarray]:
        """The target: the true labels, or for the ramp loss those that maximise score minus loss."""
        if self.truth is not None:
            return self.truth, Inference(self.graph, weights).best_topics(self.truth)
        found = Inference(self.graph, weights, -self.losses).icm()
        return found.labels, found.topics

    def impute_at_random(self, weights: CrfWeights) -> tuple[np.ndarray, np.ndarray]:
        labels, topics = self.impute(weights)
        return labels, np.random.default_rng(self.seed).integers(len(weights.pairwise), size=len(topics))

    def most_violated(self, weights: CrfWeights) -> tuple[np.ndarray, np.ndarray]:
        # Starting from the truth as well keeps approximate search from reporting a negative hinge.
        found = Inference(self.graph, weights, self.losses).icm(*[] if self.truth is None else [self.truth])
        return found.labels, found.topics

    def measure(self, search: Search, weights: CrfWeights) -> np.ndarray:
        """The joint feature of what `search` finds, followed by its loss."""
        labels, topics = search(self, weights)
        loss = self.losses[np.arange(len(labels)), labels].sum()
        return np.append(joint_feature(self.graph, labels, topics, len(weights.pairwise)), loss)
