"""Fit the classifiers of images, patches and segments to the samples of the training images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from pottics_dask.config.stages import ClassifierSettings
from pottics_dask.features import Features
from pottics_dask.unaries.classifier import PatchClassifier, fit_patch_classifier
from pottics_dask.unaries.context import Context, fit_context
from pottics_dask.unaries.layout import usual_positions
from pottics_dask.unaries.perceptron import fit_perceptron
from pottics_dask.unaries.sample import PatchSample
from pottics_dask.unaries.segments import SegmentClassifier, fit_segment_classifier

T = TypeVar("T")

_FISHER_PENALTY, _EMBEDDING_PENALTY = 0.3, 1.0  # of the segment classifier


@dataclass(frozen=True)
class ImageSample:
    """What one training image gives the classifiers."""

    index: int  # among the training images
    image: np.ndarray | None  # its `gist_vector`, float16
    cells: int  # how many of the last entries of that describe the cells
    shares: np.ndarray  # see `class_shares`
    patches: PatchSample | None = None
    segments: np.ndarray | None = None  # (drawn segments, vector length) float16
    overlaps: np.ndarray | None = None  # (drawn segments, classes)

    def __sizeof__(self) -> int:
        """Dask places tasks and spills by this."""
        parts = self.image, self.patches and self.patches.blocks, self.segments
        return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))


@dataclass(frozen=True)
class Classifiers:
    patches: PatchClassifier
    segments: SegmentClassifier | None
    positions: np.ndarray


def fit_image_classifier(
    partitions: Sequence[Sequence[ImageSample]], present: np.ndarray, groups: np.ndarray
) -> Context:
    """`fit_context`, on the samples that have an image vector."""
    read = [sample for partition in partitions for sample in partition if sample.image is not None]
    vectors, cells = [sample.image for sample in read if sample.image is not None], read[0].cells
    return fit_context(vectors, present, groups, np.array([s.shares for s in read]) if cells else None, cells)


def fit_classifiers(
    partitions: Sequence[Sequence[ImageSample]],
    left_out: np.ndarray,
    allowed: np.ndarray,
    features: Features,
    settings: ClassifierSettings,
) -> Classifiers:
    """Fit without the images that are `left_out`, (images,) bool.

    `allowed`, (images, classes) bool, says which classes learn from each image.
    """
    every = {sample.index: sample for partition in partitions for sample in partition}
    samples = _kept({i: s.patches for i, s in every.items() if s.patches and len(s.patches.labels)}, left_out)
    joined, joint = PatchSample.join(list(samples.values())), settings.classifier == "softmax"
    if features.are_embeddings:
        patches = fit_perceptron(joined, allowed.shape[1], settings.seed)
    else:
        patches = fit_patch_classifier(
            joined,
            np.repeat(list(samples), [len(sample.labels) for sample in samples.values()]),
            allowed,
            columns=features.shape.columns(by_scale=joint),
            joint=joint,
            sparsity=settings.sparsity,
            rebalance=settings.rebalance,
            seed=settings.seed,
        )
    del joined  # before the segments' fit needs its own memory
    segments = None
    if drawn := _kept(
        {i: (s.segments, s.overlaps) for i, s in every.items() if s.segments is not None and len(s.segments)},
        left_out,
    ):
        vectors, overlaps = zip(*drawn.values(), strict=True)
        rows = [row for part in vectors for row in part]
        penalty = _EMBEDDING_PENALTY if features.are_embeddings else _FISHER_PENALTY
        segments = fit_segment_classifier(rows, np.concatenate(overlaps), penalty)
    return Classifiers(patches, segments, usual_positions(np.array([every[i].shares for i in samples])))


def _kept(samples: dict[int, T], left_out: np.ndarray) -> dict[int, T]:
    """The samples of the images that are not left out. If none would remain, all of them."""
    return {index: sample for index, sample in samples.items() if not left_out[index]} or samples
