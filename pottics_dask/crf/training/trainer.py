"""Learn the CRF's weights: each iteration sends them to the shards, and sums their constraints."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pottics_dask import baselines, learning
from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.calibration import Calibration, calibrate, drawing_rates
from pottics_dask.crf.loss import hamming_costs, iou_costs
from pottics_dask.crf.model import Crf
from pottics_dask.crf.objective import Objective, Search
from pottics_dask.crf.potentials import CrfWeights
from pottics_dask.crf.start import Recipe, first_topics, first_weights, spreads
from pottics_dask.crf.training import averaging, choosing
from pottics_dask.crf.training.auto_context import AutoContexts
from pottics_dask.crf.training.shards import FIXED_POINT, Folds, Query, Shard
from pottics_dask.evaluation.image_confusions import tabulate_confusions
from pottics_dask.evaluation.metrics import mean_iou
from pottics_dask.unaries import temperature

_TOPIC_SAMPLE = 6000  # segments
_CALIBRATION_SAMPLE = 500_000  # regions times classes
_WORTH_AT_START, _WORTH_LEARNED = 5e-4, 1.5e-3  # the gain in mean IoU that a step needs


@dataclasses.dataclass(frozen=True)
class TrainedCrf:
    crf: Crf
    confusion: np.ndarray  # cross-validated; zeros if there is only one fold
    without_fold: tuple[Crf, ...]  # for each fold, trained on the other half of the folds
    image_confusions: np.ndarray  # of `without_fold`, from `tabulate_confusions`


@dataclasses.dataclass(eq=False)
class Trainer:
    ask: Callable[..., list[Any]]  # given a method of `Shard` and its arguments, each shard's answer
    images: np.ndarray  # (folds,)
    unit_count: int  # of images, or of groups of images that share a fold
    pixels: np.ndarray  # (folds, classes)
    learnable: np.ndarray  # (classes,) bool
    settings: CrfSettings
    checkpoint: Callable[[Any, Callable[[], np.ndarray]], np.ndarray]  # may recall the answer to a question
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._calibration, self._mixtures = functools.cache(self._calibrate), functools.cache(self._cluster)
        self._held_out, self._overlaps = (
            functools.cache(self._cross_validate),
            functools.cache(self._count_overlaps),
        )

    def train(self, auto_contexts: AutoContexts) -> TrainedCrf:
        """`auto_contexts` are those with which the shards' graphs were made."""
        settings, say = self.settings, self.say
        held_out: dict[Folds, CrfWeights] = {}
        recipe, confusion = choosing.first_recipe(settings), np.zeros((len(self.learnable),) * 2, int)
        if len(self._folds) > 1:
            recipe = self._choose_recipe()
            held_out = self._held_out(recipe, True)
            confusion = self._sum_held_out(Shard.confusion, held_out)
            say("CRF chose " + ", ".join(f"{name} {value:g}" for name, value in vars(recipe).items()))
        weights, fit = self.fit(self._folds, recipe, settings.topics, lambda text: say(f"CRF {text}"))
        one_topic = None
        if settings.one_topic:
            one_topic, _ = self.fit(self._folds, recipe, 1, lambda text: say(f"1t {text}"))
        pixels = self._sum(Shard.pooled_pixels)
        tuned = self.learnable & (pixels > 0)
        bias = baselines.tune_bias(pixels, tuned, functools.partial(self._sum, Shard.line_search))
        potts = settings.potts[0]
        if settings.potts[1:]:
            potts = max(
                settings.potts, key=lambda strength: mean_iou(self._sum(Shard.potts_confusion, strength))
            )
        whole = Crf(weights, bias, potts, one_topic, fit.history, fit.stopped, recipe, auto_contexts.whole())
        fold_weights = {fold: own for folds, own in held_out.items() for fold in folds}
        by_fold = [fold_weights.get(fold, weights) for fold in range(len(self.images))]
        without_fold = (
            dataclasses.replace(whole, weights=own, auto_context=auto_contexts.held_out(fold))
            for fold, own in enumerate(by_fold)
        )
        calibrated = dataclasses.replace(whole, sharpness=self._sharpness(by_fold))
        entries = (image for shard in self.ask(Shard.list_confusion_entries, by_fold) for image in shard)
        image_confusions = tabulate_confusions(entries, len(self.learnable))
        return TrainedCrf(calibrated, confusion, tuple(without_fold), image_confusions)

    def fit(
        self, folds: Folds, recipe: Recipe, topics: int, report: Callable[[str], None] = lambda text: None
    ) -> tuple[CrfWeights, learning.Fit]:
        settings, images = self.settings, int(self.images[list(folds)].sum())
        start, counted = self._start(folds, recipe, topics), self.pixels[list(folds)].any(0) & self.learnable
        if settings.measure == "iou":
            costs = iou_costs(self._checkpoint(Shard.confusion, folds, start), counted)
        else:
            costs = hamming_costs(counted)

        def oracle(search: Search, weights: np.ndarray) -> learning.Constraint:
            query = Query(
                folds, start.like(weights), np.float32(recipe.loss_scale) * costs, settings.loss == "ramp"
            )
            mean = self._checkpoint(Shard.constraint, search, query) / (FIXED_POINT * images)
            return learning.Constraint(mean[:-1], float(mean[-1]))

        at_random = settings.first_topics == "random"
        fit = learning.fit_latent(
            learning.Problem(
                start.vector(), spreads(start, self.learnable, settings).vector(), recipe.c * images
            ),
            functools.partial(oracle, Objective.impute),
            functools.partial(oracle, Objective.most_violated),
            learning.Limits(settings.rounds, settings.iterations, settings.tolerance),
            report,
            oracle(Objective.impute_at_random, start.vector()) if at_random else None,
        )
        return start.like(fit.weights), fit

    @property
    def _folds(self) -> Folds:
        return tuple(np.flatnonzero(self.images).tolist())

    def _choose_recipe(self) -> Recipe:
        settings, ladders = self.settings, choosing.learning_ladders(self.settings)
        unlearned, learned = (functools.partial(self._score, learned=flag) for flag in (False, True))
        if settings.start == "zero" or not self._averages_settings:
            recipe = choosing.choose_start(settings, unlearned, _WORTH_AT_START)
            return choosing.climb(recipe, ladders, learned, _WORTH_LEARNED)
        recipe = averaging.average_start(
            settings, lambda tried: self._overlaps(tried, False), unlearned, _WORTH_AT_START
        )
        climbed = choosing.climb(recipe, ladders, learned, _WORTH_LEARNED)
        return averaging.select_significant(recipe, climbed, lambda tried: self._overlaps(tried, True))

    @property
    def _averages_settings(self) -> bool:
        return self.unit_count in averaging.UNIT_COUNTS

    def _score(self, recipe: Recipe, learned: bool) -> float:
        return float(averaging.compute_mean_iou(self._overlaps(recipe, learned).sum(0)))

    def _count_overlaps(self, recipe: Recipe, learned: bool) -> np.ndarray:
        """Return the held-out `Shard.count_overlaps`. Many units are summed as one."""
        unit_count = self.unit_count if self._averages_settings else 1
        overlaps = self._sum_held_out(Shard.count_overlaps, self._held_out(recipe, learned), unit_count)
        if learned:
            tried, iou = (
                f"c {recipe.c:g}, loss_scale {recipe.loss_scale:g}",
                averaging.compute_mean_iou(overlaps.sum(0)),
            )
            self.say(f"CRF {tried}: held-out mean IoU {100 * iou:.1f}")
        return overlaps

    def _cross_validate(self, recipe: Recipe, learned: bool) -> dict[Folds, CrfWeights]:
        """Return, for each half of the folds, the weights from the other half."""
        first, second, topics = self._folds[::2], self._folds[1::2], self.settings.topics
        return {
            scored: self.fit(own, recipe, topics)[0] if learned else self._start(own, recipe, topics)
            for own, scored in ((first, second), (second, first))
        }

    def _sum_held_out(
        self, question: Callable[..., np.ndarray], by_half: dict[Folds, CrfWeights], *arguments: Any
    ) -> np.ndarray:
        return np.sum([self._checkpoint(question, *half, *arguments) for half in by_half.items()], axis=0)

    def _start(self, folds: Folds, recipe: Recipe, topics: int) -> CrfWeights:
        return first_weights(self._mixtures(folds, topics), self._calibration(folds), recipe, self.settings)

    def _calibrate(self, folds: Folds) -> Calibration:
        pixels, images = self.pixels[list(folds)].sum(0) * self.learnable, int(self.images[list(folds)].sum())
        if self.settings.start == "zero" or not pixels.any():
            return Calibration.none(len(pixels))
        rates = drawing_rates(pixels, images, _CALIBRATION_SAMPLE)
        evidence, labels = self._joined(Shard.calibration_sample, folds, rates)
        return calibrate(evidence, labels, pixels, images, self.settings.class_bias)

    def _sharpness(self, by_fold: list[CrfWeights]) -> float:
        classes = len(self.learnable)
        rates = np.full(classes, min(1, temperature.SAMPLE / classes / self.pixels.sum()))
        posteriors, truth = self._joined(Shard.posteriors, by_fold, self.settings, rates)
        return temperature.fit_sharpness(temperature.log_scores(posteriors), truth, np.ones(len(truth)))

    def _cluster(self, folds: Folds, topics: int) -> np.ndarray:
        if self.settings.first_topics == "random":
            return np.zeros((topics, len(self.learnable)))
        sample = self.ask(Shard.histograms, folds, math.ceil(_TOPIC_SAMPLE / self.images[list(folds)].sum()))
        histograms = np.concatenate([image for shard in sample for image in shard])
        return first_topics(histograms, topics, self.settings.seed)

    def _sum(self, question: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        return functools.reduce(np.add, self.ask(question, *arguments))

    def _joined(self, question: Callable[..., Any], *arguments: Any) -> Iterator[np.ndarray]:
        """For a question that gives a few arrays for each image: each of those, over all the images."""
        drawn = (image for shard in self.ask(question, *arguments) for image in shard)
        return map(np.concatenate, zip(*drawn, strict=True))

    def _checkpoint(self, question: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """`_sum`, with the answer stored. A rerun asks the same questions, and so resumes quickly."""
        named = [getattr(part, "__name__", part) for part in (question, *arguments)]
        return self.checkpoint(named, lambda: self._sum(question, *arguments))
