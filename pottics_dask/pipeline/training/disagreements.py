"""Rank the training images by how much their labels disagree with predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pottics_dask.data import read_labels
from pottics_dask.evaluation import confusion_entries
from pottics_dask.evaluation.image_confusions import tabulate_confusions
from pottics_dask.execution.workers import Workers
from pottics_dask.images.scaled import open_scaled
from pottics_dask.pipeline.pixel_scores import pixel_scores
from pottics_dask.pipeline.training.examples import Example, TrainingRun
from pottics_dask.unaries.pixel import PixelModel

_VERSION = 1  # of `_compare_image`
_OUTLINE_TOLERANCE = 2  # pixels at the network's scale
_AREA_PRIOR = 0.25  # fraction of a class's typical area that is added to its union, to discount specks
_COMMON_ERROR_WEIGHT = 0.5  # fraction of a class's pooled error that is attributed to the model
_MIN_LOGGED_SCORE = 0.2
_MAX_LOGGED_COUNT = 5


@dataclass(frozen=True)
class LabelDisagreement:
    """The main difference between a training image's labels and a prediction of them.

    Attributes
    ----------
    name : str
        The sample. A window or plane of a larger image has its position after an "@".
    score : float
        From 0 to 1. It is high if a class is much more wrong in this image than in the whole training set.
    labelled_class, predicted_class : str
        The two classes that are confused.
    pixel_fraction : float
        The fraction of the image's labelled pixels that have this label and this prediction.
    """

    name: str
    score: float
    labelled_class: str
    predicted_class: str
    pixel_fraction: float

    def __str__(self) -> str:
        return (
            f"{self.name}: {100 * self.pixel_fraction:.2g}% of its labelled pixels are predicted as "
            f"{self.predicted_class!r}, but labelled {self.labelled_class!r}"
        )


@dataclass(frozen=True)
class _ImageConfusions:
    table: np.ndarray


def compare_with_network(
    examples: Sequence[Example],
    digests: Mapping[str, str],
    model: PixelModel,
    run: TrainingRun,
    workers: Workers,
) -> np.ndarray:
    """Return the `tabulate_confusions` of the network's predictions. `digests` are by sample name."""

    def compute() -> _ImageConfusions:
        entries = workers.map("comparing labels", _compare_image, examples, workers.share(model), run)
        return _ImageConfusions(tabulate_confusions(entries, run.classes + 1))

    contents = [(digests[e.sample.name], e.labels_digest, e.pixel_size) for e in examples]
    return run.store.cached(
        "pixel-model", ("confusions", _VERSION, model, contents), _ImageConfusions, compute
    ).table


def _compare_image(example: Example, model: PixelModel, run: TrainingRun) -> tuple[np.ndarray, np.ndarray]:
    """Return the example's `confusion_entries`. Errors that only displace an outline count as correct."""
    image, labels = open_scaled(example.sample.image, run.scaling), read_labels(example.sample, run.encoding)
    scale, predicted = model.scale_for(example.pixel_size), np.empty_like(labels)
    for window, scores in pixel_scores(model.network, image, scale, views=1):
        predicted[window] = (scores + model.blend.bias).argmax(2)
    radius = max(1, round(_OUTLINE_TOLERANCE / scale))
    is_outline = _is_value_near(predicted, labels, radius) & _is_value_near(labels, predicted, radius)
    return confusion_entries(labels, np.where(is_outline, labels, predicted), run.classes)


def _is_value_near(values: np.ndarray, other: np.ndarray, radius: int) -> np.ndarray:
    """Whether each pixel's value occurs in `other`, at offsets of 0, half of `radius`, or `radius`."""
    padded, (height, width) = np.pad(other, radius, "edge"), values.shape
    is_near, starts = (
        np.zeros(values.shape, bool),
        {0, radius // 2, radius, 2 * radius - radius // 2, 2 * radius},
    )
    for top in starts:
        for left in starts:
            is_near |= padded[top : top + height, left : left + width] == values
    return is_near


def rank_disagreements(
    names: Sequence[str], table: np.ndarray, class_names: Sequence[str]
) -> tuple[LabelDisagreement, ...]:
    """Return one result for each image with an error, highest score first.

    `table` is from `tabulate_confusions`, with image indices into `names`.
    """
    class_count = len(class_names)
    images, labelled, predicted, pixels = table[table[:, 2] < class_count].T
    is_error = labelled != predicted
    if not is_error.any():
        return ()
    # Sums are kept only for the (image, class) pairs that occur.
    pairs, inverse = np.unique(images * class_count + np.array([labelled, predicted]), return_inverse=True)
    labelled_pairs, predicted_pairs = inverse.reshape(2, -1)
    pair_images, pair_classes = np.divmod(pairs, class_count)
    image_pixels = np.bincount(images, pixels)

    def sum_by_pair(indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(indices, weights, len(pairs))

    def divide_class_sums(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
        sums = [np.bincount(pair_classes, weights) for weights in (numerators, denominators)]
        return (sums[0] / np.maximum(sums[1], 1))[pair_classes]

    areas, false_positives = (
        sum_by_pair(labelled_pairs, pixels),
        sum_by_pair(predicted_pairs, pixels * is_error),
    )
    errors, unions = false_positives + sum_by_pair(labelled_pairs, pixels * is_error), areas + false_positives
    typical_areas = (
        divide_class_sums(areas / image_pixels[pair_images], areas > 0) * image_pixels[pair_images]
    )
    weights = (1 - _COMMON_ERROR_WEIGHT * divide_class_sums(errors, unions)) / (
        unions + _AREA_PRIOR * typical_areas
    )
    scores = pixels * np.maximum(weights[labelled_pairs], weights[predicted_pairs])
    results: dict[int, LabelDisagreement] = {}
    for row in np.flatnonzero(is_error)[np.argsort(-scores[is_error], kind="stable")]:
        if (image := int(images[row])) not in results:
            classes = class_names[labelled[row]], class_names[predicted[row]]
            fraction = float(pixels[row] / image_pixels[image])
            results[image] = LabelDisagreement(names[image], float(scores[row]), *classes, fraction)
    return tuple(results.values())


def describe_disagreements(disagreements: Sequence[LabelDisagreement], predictor: str) -> list[str]:
    """Return log lines for the largest disagreements with `predictor`, or none if all are small."""
    large = [disagreement for disagreement in disagreements if disagreement.score >= _MIN_LOGGED_SCORE]
    lines = [f"  {disagreement}" for disagreement in large[:_MAX_LOGGED_COUNT]]
    if len(large) > _MAX_LOGGED_COUNT:
        lines.append(f"  and {len(large) - _MAX_LOGGED_COUNT} more")
    return [f"check these labels, which disagree most with {predictor}:", *lines] if lines else []
