"""Train the unaries, once on every image and once without each fold.

The CRF must learn from unaries as wrong as those of new images, so each training image is scored by
classifiers that have not seen it.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pottics_dask.config.stages import ClassifierSettings, ContextSettings, ScoringSettings
from pottics_dask.execution.workers import Handle, Workers
from pottics_dask.features import features_class
from pottics_dask.pipeline.gpus import run_ahead
from pottics_dask.pipeline.training.examples import Example, TrainingRun
from pottics_dask.pipeline.training.samples import SamplingPlan, draw_sample
from pottics_dask.pipeline.working_image import partition_key
from pottics_dask.store import Key
from pottics_dask.unaries import VERSION, Gist, Scorer
from pottics_dask.unaries.context import Context
from pottics_dask.unaries.fitting import Classifiers, fit_classifiers, fit_image_classifier

T = TypeVar("T")

_CONTEXT_IMAGES = 6000  # their fit is cubic in this


@dataclass(frozen=True)
class Unaries:
    scorer: Scorer
    without_fold: tuple[Classifiers, ...]
    held_out_context: np.ndarray  # this and the next as in `Context`, for the first images
    held_out_codes: np.ndarray

    def held_out(self, example: Example) -> tuple[Scorer, Gist | None]:
        """The scorer without the example's fold, and its gist if the image-level classifier saw it."""
        scorer = dataclasses.replace(self.scorer, **vars(self.without_fold[example.fold]))
        index = example.index
        seen = index < len(self.held_out_context)
        return scorer, Gist(self.held_out_context[index], self.held_out_codes[index]) if seen else None


@dataclass(frozen=True)
class _Fits:
    whole: Classifiers
    without_fold: tuple[Classifiers, ...]


def train_unaries(
    examples: Sequence[Example], run: TrainingRun, workers: Workers, samples: list[Handle] | None = None
) -> tuple[Key, Unaries]:
    """The unaries, and a key of all that decides them.

    Consecutive calls that differ only in `rejection` may share a list of `samples`, so that only the first
    reads the images.
    """
    config, first, samples = run.config, examples[:_CONTEXT_IMAGES], [] if samples is None else samples
    features = features_class(config.features).fit(config, _Images(examples, run, workers))
    settings, context_settings = ClassifierSettings.of(config), ContextSettings.of(config)
    plan = SamplingPlan.of(examples, settings)

    def read(images: int) -> list[Handle]:
        """Reads the images at most once, whichever of the two stages the store lacks."""
        if not samples:
            needed = [e for e in examples if e.index < images or plan.weights[e.index]]
            run_ahead(features, needed, functools.partial(Example.open, run=run), run.store, workers)
            shared = features, plan, images, settings, context_settings, run
            samples.extend(workers.keep("features", draw_sample, needed, *shared))
        return samples

    def fit_context() -> Context:
        present, groups = np.array([e.present for e in first]), np.array([e.unit for e in first])
        return workers.collect("context", [(fit_image_classifier, read(len(first)), present, groups)])[0]

    def fit_folds() -> _Fits:
        allowed = np.ones((len(examples), run.classes), bool)
        if settings.training_threshold is not None:
            allowed = np.array([example.present for example in examples])
            allowed[: len(first)] |= context.classifier.passing(context.held_out, settings.training_threshold)
        # Only masks are ever scored, so every fit may keep the weakly labelled images of other units.
        scored = {example.unit for example in examples if example.masked}
        folds = np.array([e.fold if e.unit in scored else -1 for e in examples])
        left_out = [np.zeros(len(examples), bool)]
        left_out += [folds == fold for fold in range(folds.max() + 1 if settings.folds > 1 else 0)]
        fits = [(fit_classifiers, read(0), images, allowed, features, settings) for images in left_out]
        whole, *without_fold = workers.collect("classifiers", fits)
        return _Fits(whole, tuple(without_fold))

    tags = [(e.image_digest, e.present.tolist(), e.unit) for e in first]
    layouts = context_settings.layout and ([e.labels_digest for e in examples], plan.weights)
    context_key = Key.of("context", VERSION, features.for_images.key, context_settings, tags, layouts)
    context = run.store.remember(context_key, Context, fit_context)
    key = Key.of(
        "classifiers",
        VERSION,
        features.key,
        settings,
        [(e.image_digest, e.labels_digest, e.masked, e.unit, e.fold) for e in examples],
        run.classes,
        None if settings.training_threshold is None else context_key,
        settings.has_segment_classifier
        and (partition_key(config, run.proposer), run.found.digest(e.sample for e in examples)),
    )
    fits = run.store.remember(key, _Fits, fit_folds)
    scorer = Scorer(
        ScoringSettings.of(config),
        features,
        context=context.classifier,
        layout=context.layout,
        **vars(fits.whole),
    )
    trained = Unaries(scorer, fits.without_fold, context.held_out, context.held_out_codes)
    return Key.of("unaries", key, context_key, scorer.settings), trained


class _Images:
    """The examples, as `features.TrainingImages`."""

    def __init__(self, examples: Sequence[Example], run: TrainingRun, workers: Workers) -> None:
        self.examples, self.run, self.workers, self.cached = examples, run, workers, run.store.cached
        self.digests = [example.image_digest for example in examples]

    def map(self, label: str, function: Callable[..., T], count: int, *shared: Any) -> Iterable[T]:
        return self.workers.map(label, _on_image, self.examples[:count], function, self.run, *shared)

    def collect(self, label: str, function: Callable[..., T], items: Iterable[Any], *shared: Any) -> list[T]:
        return self.workers.collect(label, [(function, self.workers.share(item), *shared) for item in items])


def _on_image(example: Example, function: Callable[..., T], run: TrainingRun, *shared: Any) -> T:
    return function(example.open(run).image, example.rng(run.config.seed), *shared)
