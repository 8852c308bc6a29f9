"""Shards: groups of training graphs that stay on a worker, and the sums that the driver asks for.

Every answer is a sum of integers or a list by image, so it does not depend on the sharding.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from pottics_dask import baselines, regions
from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.auto_context import AutoContext, mended_graph
from pottics_dask.crf.calibration import calibration_terms, draw_regions
from pottics_dask.crf.cues import region_cues
from pottics_dask.crf.graph import CrfGraph, Evidence
from pottics_dask.crf.inference import Inference
from pottics_dask.crf.loss import region_losses
from pottics_dask.crf.model import infer
from pottics_dask.crf.objective import Objective, Search
from pottics_dask.crf.potentials import CrfWeights

FIXED_POINT = 2**30
Folds = tuple[int, ...]


@dataclass(frozen=True)
class Pooled:
    """An image's uncut superpixels, on which the baselines are tuned."""

    unary: np.ndarray
    truth: csr_array
    neighbours: np.ndarray | None  # pairs, if the Potts baseline is to be tuned


@dataclass(frozen=True)
class LabelledGraph:
    graph: CrfGraph
    truth: csr_array  # (regions, classes) pixels
    pooled: Pooled | None
    pixels: int  # of the image, void included
    fold: int
    unit: int  # the index of its group, or of itself if it has none
    seed: int


@dataclass(frozen=True)
class LabelledRegions:
    """A training image as the CRF sees it, in the form that is stored."""

    evidence: Evidence
    truth: np.ndarray  # (regions, classes) pixels
    neighbours: np.ndarray | None  # pairs of superpixels, if the Potts baseline is to be tuned

    @classmethod
    def of(
        cls, cells: np.ndarray, evidence: Evidence, labels: np.ndarray, superpixels: np.ndarray | None
    ) -> "LabelledRegions":
        truth = regions.class_counts(cells, labels, evidence.unary.shape[1]).astype(np.int32)
        return cls(evidence, truth, None if superpixels is None else regions.neighbours(superpixels))

    def draw_cues(self, rates: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The cues and labels of some regions, for auto-context to learn from."""
        drawn, labels = draw_regions(csr_array(self.truth), rates, rng)
        return region_cues(self.evidence)[:, drawn].astype(np.float16), labels

    def graph(
        self,
        auto_context: AutoContext | None,
        by_area: bool,
        pool: bool,
        fold: int,
        unit: int,
        rng: np.random.Generator,
    ) -> LabelledGraph:
        """With `pool`, it keeps what the baselines are tuned on too."""
        evidence, truth, pooled = self.evidence, csr_array(self.truth, dtype=np.float32), None
        if pool:
            pooled = Pooled(evidence.pooled(), csr_array(evidence.by_superpixel(self.truth)), self.neighbours)
        graph, seed = mended_graph(evidence, auto_context, by_area), int(rng.integers(2**63))
        return LabelledGraph(graph, truth, pooled, int(evidence.pixels.sum()), fold, unit, seed)


def _confusion(truth: csr_array, labels: np.ndarray) -> np.ndarray:
    classes = truth.shape[1]
    cells = truth.indices * classes + labels.repeat(np.diff(truth.indptr))
    return np.bincount(cells, truth.data, classes**2).astype(np.int64).reshape(classes, classes)


@dataclass(frozen=True)
class Query:
    """What the driver sends out for one constraint."""

    folds: Folds
    weights: CrfWeights
    costs: np.ndarray  # (classes, classes) of calling a pixel of one another
    ramp: bool


@dataclass(frozen=True)
class Shard:
    graphs: tuple[LabelledGraph, ...]

    def __sizeof__(self) -> int:
        """Without this, Dask would think a shard small and move it between workers."""
        return sum(array.nbytes for labelled in self.graphs for array in vars(labelled.graph).values())

    def _within(self, folds: Folds) -> Iterator[LabelledGraph]:
        return (labelled for labelled in self.graphs if labelled.fold in folds)

    def _pooled(self) -> Iterator[Pooled]:
        return (labelled.pooled for labelled in self.graphs if labelled.pooled)

    def pooled_pixels(self) -> np.ndarray:
        return np.asarray(np.sum([pooled.truth.sum(0) for pooled in self._pooled()], axis=0), np.int64)

    def constraint(self, search: Search, query: Query) -> np.ndarray:
        """The summed joint feature, followed by the summed loss, in fixed point."""
        total = np.zeros(len(query.weights.vector()) + 1, np.int64)
        for labelled in self._within(query.folds):
            losses = region_losses(labelled.truth, query.costs / labelled.pixels)
            objective = Objective.of(labelled.graph, losses, labelled.truth, query.ramp, labelled.seed)
            total += np.rint(objective.measure(search, query.weights) * FIXED_POINT).astype(np.int64)
        return total

    def confusion(self, folds: Folds, weights: CrfWeights) -> np.ndarray:
        return sum(
            (_confusion(g.truth, Inference(g.graph, weights).icm().labels) for g in self._within(folds)),
            np.zeros((len(weights.bias),) * 2, np.int64),
        )

    def count_overlaps(self, folds: Folds, weights: CrfWeights, unit_count: int) -> np.ndarray:
        """Each class's intersection and union by unit index modulo `unit_count`: (unit_count, 2, classes)."""
        overlaps = np.zeros((unit_count, 2, len(weights.bias)), np.int64)
        for labelled in self._within(folds):
            confusion = _confusion(labelled.truth, Inference(labelled.graph, weights).icm().labels)
            intersections = confusion.diagonal()
            overlaps[labelled.unit % unit_count] += (
                intersections,
                confusion.sum(0) + confusion.sum(1) - intersections,
            )
        return overlaps

    def list_confusion_entries(self, by_fold: list[CrfWeights]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each image's non-zero flat confusion indices and their counts, under the weights for its fold."""
        confusions = (
            _confusion(g.truth, Inference(g.graph, by_fold[g.fold]).icm().labels) for g in self.graphs
        )
        return [(np.flatnonzero(confusion), confusion[confusion > 0]) for confusion in confusions]

    def potts_confusion(self, strength: float) -> np.ndarray:
        found = [
            _confusion(
                pooled.truth, baselines.potts_scores(pooled.unary, pooled.neighbours, strength).argmax(1)
            )
            for pooled in self._pooled()
            if pooled.neighbours is not None
        ]
        return np.sum(found, axis=0)

    def line_search(self, bias: np.ndarray, searched: int) -> np.ndarray:
        counts = (baselines.line_search_counts(p.unary, p.truth, bias, searched) for p in self._pooled())
        return sum(counts)  # type: ignore[return-value]

    def calibration_sample(self, folds: Folds, rates: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        found = []
        for labelled in self._within(folds):
            drawn, labels = draw_regions(labelled.truth, rates, np.random.default_rng(labelled.seed))
            found.append((calibration_terms(labelled.graph, drawn), labels))
        return found

    def posteriors(
        self, by_fold: list[CrfWeights], settings: CrfSettings, rates: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The posteriors and the classes of some pixels, under the weights for each image's fold."""
        found = []
        for labelled in self.graphs:
            drawn, labels = draw_regions(labelled.truth, rates, np.random.default_rng(labelled.seed))
            found.append((infer(labelled.graph, by_fold[labelled.fold], settings)[0][drawn], labels))
        return found

    def histograms(self, folds: Folds, each: int) -> list[np.ndarray]:
        """The true class shares of about `each` segments of every image."""
        found = []
        for labelled in self._within(folds):
            graph = labelled.graph
            members = graph.members[:, :: max(1, graph.members.shape[1] // each)][graph.intersection]
            counts = (labelled.truth.T @ members).T
            counts = counts[counts.any(1)]
            found.append(counts / counts.sum(1, keepdims=True))
        return found
