"""Predictions as arrays: for one image, for a list on the workers, or lazily for a Dask collection."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pottics_dask.data import VOID, Dataset, Sample
from pottics_dask.execution.resources import Resources
from pottics_dask.execution.workers import Workers, on_one_thread
from pottics_dask.images import Window
from pottics_dask.images.limits import require_fits
from pottics_dask.pipeline import gpus
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import Outside, OutsideIndex, OutsideInputs
from pottics_dask.pipeline.prediction.containers import mask_values
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store, runs


@dataclass(frozen=True)
class Predictor:
    """Gives each pixel's class value, (H, W), or its `probabilities`, (H, W, classes)."""

    model: Model
    method: str
    probabilities: bool
    scale: float | None = None

    @property
    def values(self) -> np.ndarray:
        """The value of each class index and last of VOID, in the narrowest integer type."""
        if self.method == "meanshift":
            return np.append(self.model.encoding.values, VOID).astype(np.int32)
        return mask_values(self.model.encoding)

    def open(self, image: Any, given: OutsideInputs, store: Store | None = None) -> Segmentation:
        return Segmentation(image_of(image), self.model, store or Store(None), given, self.scale)

    def predict(self, scene: Segmentation) -> np.ndarray:
        """The axes of a stack come first."""
        image = scene.scaled.image
        if image.planes == 1:
            return self.predict_window(scene)
        require_fits(image.source, (image.shape[0] * image.planes, image.shape[1]))
        planes = np.stack([self.predict_window(scene, None, plane) for plane in range(image.planes)])
        return planes.reshape(*image.stack.values(), *planes.shape[1:])

    def predict_window(self, scene: Segmentation, window: Window | None = None, plane: int = 0) -> np.ndarray:
        if self.probabilities:
            return on_one_thread(scene.probabilities, self.method, window, plane)
        return self.values[on_one_thread(scene.labels, self.method, window, plane)]

    def predict_all(self, images: Dataset, resources: Resources, outside: Outside) -> list[np.ndarray]:
        outside.require(self.model, [self.method])
        found, store = outside.find(images), resources.records
        with runs.logged(str(store.location), "predict", "arrays"), resources.start(images) as workers:
            self.run_ahead(store, images.samples, workers)
            shared = workers.share(self), found, store
            results = list(workers.map("predicting", _predict_sample, images.samples, *shared))
            if notes := [note for _, note in results if note]:
                workers.progress.say(notes[0] + f" Likewise for {len(notes) - 1} more." * (len(notes) > 1))
            return [result for result, _ in results]

    def run_ahead(self, store: Store, samples: Sequence[Sample], workers: Workers) -> None:
        opener = functools.partial(self.open, given=OutsideInputs())
        gpus.run_ahead(self.model.features_for(self.method), samples, opener, store, workers)

    def predict_lazily(self, images: Any, given: OutsideInputs) -> Any:
        """A bag for a bag of images, and an array for an array of (images, H, W, channels)."""
        import dask

        job = dask.delayed((self, given), traverse=False)  # one task holds the model for all the others
        if not hasattr(images, "chunks"):
            return images.map(_predict_image, job)
        images = images.rechunk({1: -1, 2: -1, 3: -1})
        if self.probabilities:
            chunks = (*images.chunks[:3], (len(self.model.encoding.names),))
            return images.map_blocks(_predict_stack, job, chunks=chunks, meta=np.empty((0,) * 4, np.float32))
        return images.map_blocks(_predict_stack, job, drop_axis=3, meta=np.empty((0,) * 3, self.values.dtype))


def image_of(given: Any) -> Any:
    """A dataset's sample may stand for its image."""
    return given.image if isinstance(given, Sample) else given


def open_segmentation(
    image: Any, model: Model, given: OutsideInputs, store: Store | None = None
) -> Segmentation:
    return Segmentation(image_of(image), model, store or Store(None), given)


def _predict_image(image: Any, job: tuple[Predictor, OutsideInputs]) -> np.ndarray:
    predictor, given = job
    return predictor.predict(predictor.open(image, given))


def _predict_stack(images: np.ndarray, job: tuple[Predictor, OutsideInputs]) -> np.ndarray:
    return np.stack([_predict_image(image, job) for image in images])


def _predict_sample(
    sample: Sample, predictor: Predictor, found: OutsideIndex, store: Store
) -> tuple[np.ndarray, str]:
    scene = predictor.open(sample, found.of(sample), store)
    return predictor.predict(scene), scene.scales.note
