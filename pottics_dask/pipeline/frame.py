"""The methods that label regions, on one frame: a photo, or a window that is treated as one."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pottics_dask import baselines, crf, regions
from pottics_dask.baselines import mean_shift
from pottics_dask.config.stages import CrfSettings, EvidenceSettings, MeanShiftSettings
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.scaled import ScaledImage
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import OutsideInputs
from pottics_dask.pipeline.working_image import WorkingImage
from pottics_dask.store import Store
from pottics_dask.unaries import Gist, Unary, temperature


@dataclass(frozen=True)
class _Regions:
    regions: np.ndarray


@dataclass(frozen=True)
class Decision:
    regions: np.ndarray  # (H, W) at the working size
    posteriors: np.ndarray  # (regions, classes)
    labels: np.ndarray  # (regions,) int16 class indices, or VOID for "unknown"
    topics: np.ndarray | None = None  # (segments,) of the CRF


class Frame(WorkingImage):
    """Each stage runs when it is first needed. Here the method "pottics" is the CRF alone."""

    def __init__(
        self,
        scaled: ScaledImage | Format1Image,
        model: Model,
        store: Store,
        given: OutsideInputs | None = None,
    ) -> None:
        super().__init__(scaled, model.config, store, given, model.learned.proposer)
        self.model = model
        self.gist: Gist | None = None  # set for a training image, to stand in for the one computed
        self.statistics: dict[str, float] = {}  # of the stages that have run
        self._decisions: dict[str, Decision] = {}

    @functools.cached_property
    def unary(self) -> Unary:
        if scorer := self.model.learned.scorer:
            return scorer.unary(self.image, self.store, self.gist)
        return self.given.unary(self.full, self.shape, self.model.encoding)

    @functools.cached_property
    def regions(self) -> tuple[np.ndarray, crf.Evidence]:
        """The CRF's region of each pixel, and what is measured of those regions."""
        settings = EvidenceSettings.of(self.config)
        boundaries = self.cpmc if settings.has_edges else None
        return crf.measure_evidence(self.image, self.unary, self.proposals, boundaries, settings)

    def region_labels(self, method: str) -> np.ndarray:
        """Class indices at full size, int16."""
        if method == "uo":  # without a table of every pixel's posteriors
            return self.enlarge(self.unary.labels())
        decision = self.decide(method)
        return self.enlarge(decision.labels[decision.regions])

    def posteriors(self, method: str) -> tuple[np.ndarray, np.ndarray]:
        """A table of class posteriors, and the row in it of each full-size pixel."""
        decision = self.decide(method)
        return decision.posteriors, self.enlarge(decision.regions)

    def decide(self, method: str) -> Decision:
        method = "pottics" if method == "crf" else method
        if method not in self._decisions:
            self._decisions[method] = self._decide(method)
        return self._decisions[method]

    def _decide(self, method: str) -> Decision:
        if method == "meanshift":
            return Decision(*baselines.vote(self._mean_shift(), self.unary, self.config.unknown))
        if method in ("pottics", "1t"):
            return self._decide_by_crf(method)
        if method == "uo":
            table = self.unary.dense().reshape(-1, self.unary.classes)
            table /= table.sum(1, keepdims=True)  # one-against-the-rest posteriors do not sum to one
            cells = np.arange(len(table), dtype=np.int32).reshape(self.shape)
        else:
            table, cells = softmax(self._baseline_scores(method), axis=1), self.proposals.superpixels
        return Decision(cells, table, table.argmax(1).astype(np.int16))

    def _decide_by_crf(self, method: str) -> Decision:
        learned, (cells, evidence) = self.model.learned.crf, self.regions
        assert learned is not None  # see Model.require
        weights = learned.one_topic if method == "1t" and learned.one_topic else learned.weights
        graph = crf.mended_graph(evidence, learned.auto_context, self.config.links == "area")
        table, found = crf.infer(graph, weights, CrfSettings.of(self.config))
        self.statistics[f"ICM iterations of {method}"] = found.sweeps
        if self.config.regions == "cut":
            cells = regions.round_outlines(cells, table)
        # Beside a pixel network, it is their blend that is calibrated.
        if learned.sharpness and method == "pottics" and not self.model.learned.pixels:
            table = np.ascontiguousarray(
                temperature.probabilities(temperature.log_scores(table), learned.sharpness)
            )
        return Decision(cells, table, found.labels, found.topics)

    def _mean_shift(self) -> np.ndarray:
        settings = dataclasses.astuple(MeanShiftSettings.of(self.config))
        inputs = mean_shift.VERSION, self.image, settings
        return self.store.cached(
            "mean-shift", inputs, _Regions, lambda: _Regions(mean_shift.mean_shift(self.image, *settings))
        ).regions

    def _baseline_scores(self, method: str) -> np.ndarray:
        """Log posteriors of the uncut superpixels, up to a constant for each."""
        evidence, learned = self.regions[1], self.model.learned.crf
        unary = evidence.pooled()
        if method == "rp":
            return unary
        if method == "sp":
            return baselines.segment_votes(evidence.by_superpixel(evidence.pixels), unary, evidence.members)
        assert learned is not None
        if method == "rp-bias":
            return unary + learned.bias
        return baselines.potts_scores(unary, regions.neighbours(self.proposals.superpixels), learned.potts)
