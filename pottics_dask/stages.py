"""Each stage alone, with arrays in and out. They work in this process and keep nothing.

An image is anything that `Segmenter.predict` takes as one. Masks and maps have its own height and width.
docs/stages.md has examples.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pottics_dask import data, regions
from pottics_dask.config import Config
from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf import Crf
from pottics_dask.crf.training.shards import LabelledRegions
from pottics_dask.errors import InputError
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Workers, on_one_thread
from pottics_dask.features import fisher
from pottics_dask.features import vocabulary as vocabularies
from pottics_dask.features.descriptors import grid
from pottics_dask.features.vectors import pooled_vectors
from pottics_dask.features.vocabulary import Vocabulary
from pottics_dask.images.photos import open_for_model
from pottics_dask.pipeline.model import Learned, Model
from pottics_dask.pipeline.outside import OutsideInputs
from pottics_dask.pipeline.prediction.answers import image_of, open_segmentation
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.pipeline.training import crf as crf_training
from pottics_dask.pipeline.training.examples import Example, arrange
from pottics_dask.pipeline.working_image import WorkingImage
from pottics_dask.store import Store, digest

__all__ = ["fisher_vectors", "fit_crf", "fit_vocabulary", "infer", "intersect", "pool", "propose"]


def propose(image: Any, count: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Propose figure-ground segments.

    Parameters
    ----------
    image : array, Pillow image or path
        Of H x W pixels.
    count : int
        The most segments to return.

    Returns
    -------
    segments : ndarray of shape (segments, H, W), bool
        Best first.
    scores : ndarray of shape (segments,)
        How well each is expected to match an object.

    Examples
    --------
    >>> image = np.zeros((64, 64), np.uint8)
    >>> image[16:48, 16:48] = 255
    >>> segments, scores = propose(image, 5)
    >>> any(np.array_equal(segment, image > 0) for segment in segments)
    True
    """
    working = _working(image, Config(segments=count))
    found = working.cpmc
    return found.members[:count, working.enlarge(found.superpixels)], found.scores[:count]


def intersect(segments: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Cut an image into regions, each of the pixels that lie in the same segments.

    Parameters
    ----------
    segments : array of shape (segments, H, W), bool

    Returns
    -------
    region_map : ndarray of shape (H, W)
        Each pixel's region, from 0.
    members : ndarray of shape (segments, regions), bool
        The regions of each segment.

    Examples
    --------
    >>> region_map, members = intersect([[[1, 1, 0]], [[0, 1, 1]]])
    >>> members.shape, members[:, region_map].astype(int).tolist()
    ((2, 3), [[[1, 1, 0]], [[0, 1, 1]]])
    """
    masks = _masks(segments)
    return regions.refine(np.zeros(masks.shape[1:], int), masks)


def pool(region_map: ArrayLike, values: ArrayLike) -> np.ndarray:
    """Average values over regions.

    Parameters
    ----------
    region_map : array of shape (H, W)
        Each pixel's region, from 0.
    values : array of shape (H, W, channels)

    Returns
    -------
    ndarray of shape (regions, channels)

    Examples
    --------
    >>> pool([[0, 0, 1]], [[[1], [2], [7]]]).tolist()
    [[1.5], [7.0]]
    """
    cells, values = np.asarray(region_map), np.array(values, np.float32, order="C")
    if values.ndim != 3 or cells.shape != values.shape[:2] or cells.dtype.kind not in "iu" or cells.min() < 0:
        raise InputError(
            f"The regions are {cells.shape} {cells.dtype}, and the values {values.shape}. "
            "Give (H, W) whole numbers from 0, and (H, W, channels)."
        )
    return regions.pool(cells.astype(np.int32), [(slice(None), values)], values.shape[2])


def fit_vocabulary(
    images: Sequence[Any], words: int = Config.words, dimensions: int = Config.dimensions, seed: int = 0
) -> tuple[Vocabulary, ...]:
    """Fit PCA and a Gaussian mixture to the descriptors of the images' patches.

    Parameters
    ----------
    images : sequence of arrays, Pillow images or paths
    words : int
        The Gaussians of each mixture.
    dimensions : int
        The principal components to keep.
    seed : int

    Returns
    -------
    tuple of Vocabulary
        One for SIFT and one for colour.
    """
    config, rng = Config(words=words, dimensions=dimensions, seed=seed).checked(), np.random.default_rng(seed)
    if len(images) == 0:
        raise InputError("There are no images to fit a vocabulary to. Give one or more.")
    settings = fisher.VocabularySettings.of(config)
    drawn = (fisher.draw_descriptors(_working(i, config).image, rng, len(images), settings) for i in images)
    samples = map(np.concatenate, zip(*drawn, strict=True))
    return tuple(vocabularies.fit_vocabulary(sample, dimensions, words, seed) for sample in samples)


def fisher_vectors(
    image: Any, vocabulary: tuple[Vocabulary, ...], segments: ArrayLike | None = None
) -> np.ndarray:
    """The Fisher vector of each segment, or of the whole image.

    Parameters
    ----------
    image : array, Pillow image or path
        Of H x W pixels.
    vocabulary : tuple of Vocabulary
        From `fit_vocabulary`.
    segments : array of shape (segments, H, W), bool, optional

    Returns
    -------
    ndarray of shape (segments or 1, 4 * words * dimensions)
        Each has unit length, or is zero for a segment so thin that it holds no patch's centre.

    Examples
    --------
    >>> image = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    >>> fisher_vectors(image, fit_vocabulary([image], words=2, dimensions=5)).shape
    (1, 40)
    """
    working = _working(image, Config())
    shape = working.full.shape[:2]
    masks = np.ones((1, *shape), bool) if segments is None else _masks(segments, shape)
    rows, columns = (
        np.minimum(grid(small, working.config.step) * full // small, full - 1)
        for small, full in zip(working.shape, shape, strict=True)
    )
    members = masks[:, rows[:, None], columns].reshape(len(masks), rows.size * columns.size)
    features = fisher.FisherVectors(fisher.FisherSettings.of(working.config), vocabulary)
    vectors = features.encode(features.describe(working.image, working.store))
    return pooled_vectors(vectors, np.arange(members.shape[1]), members)


def fit_crf(
    images: Sequence[Any],
    probabilities: Sequence[ArrayLike],
    segments: Sequence[ArrayLike],
    labels: Sequence[ArrayLike],
    **settings: Any,
) -> Crf:
    """Learn the CRF by cutting planes.

    Parameters
    ----------
    images : sequence of arrays, Pillow images or paths
        Each has its own H and W.
    probabilities : sequence of arrays of shape (H, W, classes)
        For each image, from a classifier that was not trained on it.
    segments : sequence of arrays of shape (segments, H, W), bool
        For each image, best first.
    labels : sequence of arrays of shape (H, W)
        The true class indices, or -1 for void.
    **settings
        Keywords of `Config`.

    Returns
    -------
    Crf
        With `weights`, a dataclass of arrays, and `auto_context`.

    Examples
    --------
    >>> truth = np.indices((64, 64))[1] // 32
    >>> image, probabilities = (255 * truth).astype(np.uint8), 0.2 + 0.6 * np.eye(2)[truth]
    >>> learned = fit_crf([image], [probabilities], [[truth == 1]], [truth], topics=2)
    >>> labels, topics = infer(image, probabilities, [truth == 1], learned, topics=2)
    >>> np.array_equal(labels, truth)
    True
    """
    if not len(images) == len(probabilities) == len(segments) == len(labels) > 0:
        raise InputError("Give one or more images, and probabilities, segments and labels for each.")
    config, classes = Config(**settings).checked(), _classes(probabilities[0])
    truths = [_labels(truth, classes) for truth in labels]
    if missing := set(range(classes)) - {k for truth in truths for k in np.unique(truth).tolist()}:
        raise InputError(f"No pixel is labelled {min(missing)}. Label some, or drop its probabilities.")
    samples, examples, found = data.Dataset.from_arrays(map(image_of, images)), [], {}
    for sample, own, proposed, truth in zip(samples, probabilities, segments, truths, strict=True):
        image = _segmentation(sample, own, proposed, config, classes)
        if truth.shape != image.full.shape[:2]:
            raise InputError(f"The labels are {truth.shape}, but their image is {image.full.shape[:2]}.")
        truth = data.working_labels(truth, config.size)
        if (pixels := np.bincount(truth[truth >= 0], minlength=classes)).any():
            examples.append(Example(sample, image.digest, digest(truth), pixels, pixels > 0, masked=True))
            cells, evidence = on_one_thread(getattr, image, "regions")
            found[sample.name] = LabelledRegions.of(cells, evidence, truth, image.proposals.superpixels)
    examples = arrange(examples, config.folds, config.seed)
    arguments = CrfSettings.of(config), Workers(Progress(verbose=False)), Store(None)
    return on_one_thread(crf_training.fit_crf, examples, lambda e: found[e.sample.name], *arguments).crf


def infer(
    image: Any, probabilities: ArrayLike, segments: ArrayLike, learned: Crf, **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Label an image with a learned CRF.

    Parameters
    ----------
    image : array, Pillow image or path
        Of H x W pixels.
    probabilities : array of shape (H, W, classes)
    segments : array of shape (segments, H, W), bool
    learned : Crf
        From `fit_crf`.
    **settings
        Those that `fit_crf` was given.

    Returns
    -------
    labels : ndarray of shape (H, W)
        Each pixel's class index.
    topics : ndarray of shape (segments,)
        The topic of each segment that is not empty.
    """
    config, classes = Config(**settings).checked(), len(learned.weights.bias)
    opened = _segmentation(image, probabilities, segments, config, classes, learned)
    topics = opened.decide("pottics").topics
    assert topics is not None
    return opened.labels("pottics"), topics


def _working(image: Any, config: Config) -> WorkingImage:
    return WorkingImage(open_for_model(image_of(image), None), config.checked(), Store(None))


def _segmentation(
    image: Any,
    probabilities: ArrayLike,
    segments: ArrayLike,
    config: Config,
    classes: int,
    crf: Crf | None = None,
) -> Segmentation:
    if (count := _classes(probabilities)) != classes:
        raise InputError(f"The probabilities are of {count} classes, the CRF of {classes}.")
    encoding = data.Encoding.of(data.Label(k, name=str(k)) for k in range(classes))
    given = OutsideInputs(
        data.Source.of(probabilities, "probabilities"), data.Source.of(segments, "segments")
    )
    return open_segmentation(image, Model(config, encoding, Learned(crf=crf)), given)


def _labels(labels: ArrayLike, classes: int) -> np.ndarray:
    truth = np.asarray(labels)
    if not np.isin(truth, range(-1, classes)).all():
        raise InputError(f"The labels must be class indices from 0 to {classes - 1}, or -1 for void.")
    return truth.astype(np.int16)


def _classes(probabilities: ArrayLike) -> int:
    if len(shape := np.shape(probabilities)) != 3:
        raise InputError(f"The probabilities are {shape}. Give (H, W, classes).")
    return shape[2]


def _masks(segments: ArrayLike, shape: tuple[int, ...] | None = None) -> np.ndarray:
    masks = np.asarray(segments, bool)
    if masks.ndim != 3 or masks.shape[1:] != (shape or masks.shape[1:]):
        raise InputError(f"The segments are {masks.shape}. Give (segments, H, W), at the image's size.")
    return masks
