"""What each training image adds to the samples of the unaries' classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pottics_dask.config.stages import ClassifierSettings, ContextSettings
from pottics_dask.data import VOID
from pottics_dask.data.labels.encoding import REST
from pottics_dask.features import Features
from pottics_dask.pipeline.training.examples import Example, TrainingRun
from pottics_dask.regions import class_counts
from pottics_dask.unaries.fitting import ImageSample
from pottics_dask.unaries.layout import class_shares
from pottics_dask.unaries.sample import descriptors_at, mask_level, patch_level
from pottics_dask.unaries.sampling import box_weights, covering, draw_patches, sampling_rates
from pottics_dask.unaries.scorer import gist_vector
from pottics_dask.unaries.segments import draw_segments, segment_vectors

_SEGMENTS = 4000  # of masks, and as many again of boxes; their fit is cubic in this
_BOX_SEGMENTS = 2  # of one image
_CORE = 0.5  # the trust from which a box's pixel counts as its object, when segments are matched to it
_MASK_WEIGHT = 4  # how many pixels of a box one pixel of a mask is worth
_MASK_PATCHES = 200  # grid points that stand for a mask's average


@dataclass(frozen=True)
class SamplingPlan:
    """How much each image gives, in the order of the examples."""

    rates: np.ndarray  # (classes,) patches for each pixel of weight 1
    weights: np.ndarray  # (images,) 0 for one that gives no patches
    segments: np.ndarray  # (images,) how many each gives, on average

    @classmethod
    def of(cls, examples: Sequence[Example], settings: ClassifierSettings) -> "SamplingPlan":
        pixels, masked = np.array([e.pixels for e in examples]), np.array([e.masked for e in examples])
        boxed = np.flatnonzero(~masked & pixels.any(1))
        chosen = boxed[covering(pixels[boxed] > 0, settings.boxed_images)]
        weights = masked.astype(float)
        weights[chosen] = 1 / _MASK_WEIGHT if masked.any() else 1
        rates = sampling_rates(weights @ pixels, settings.patches, settings.sampling)
        segments = _SEGMENTS * settings.has_segment_classifier
        shares = masked * (segments / max(masked.sum(), 1))
        shares[chosen[covering(pixels[chosen] > 0, segments // _BOX_SEGMENTS)]] = _BOX_SEGMENTS
        return cls(rates, weights, shares)


def draw_sample(
    example: Example,
    features: Features,
    plan: SamplingPlan,
    images: int,
    settings: ClassifierSettings,
    context_settings: ContextSettings,
    run: TrainingRun,
) -> ImageSample:
    """The first `images` examples give a vector of the whole image too."""
    index, image, rng = example.index, example.open(run), example.rng(settings.seed)
    descriptors, step = features.describe(image.image, run.store), features.settings.step
    whole, gist, cells = None, None, 0
    if index < images:
        whole = features.for_images.encode(descriptors)
        gist, cells = gist_vector(whole, image.shape, step, context_settings)
        gist = gist.astype(np.float16)
    labels = example.labels(run) if plan.weights[index] else np.full((1, 1), VOID)
    sample = ImageSample(index, gist, cells, class_shares(labels, run.classes))
    if not plan.weights[index]:
        return sample
    if settings.level == "mask":
        level, rates = mask_level, _MASK_PATCHES / np.maximum(example.pixels, 1)
    else:
        level, rates = patch_level, plan.rates * plan.weights[index]
    background = None if example.masked else run.encoding.lookup([REST])[0]
    trust = 1.0 if example.masked else box_weights(labels, background)
    points, classes = draw_patches(labels, rates, step, rng, trust)
    drawn = descriptors_at(descriptors, points, settings.classifier == "softmax", rng)
    sample = replace(sample, patches=level(features.encode(drawn), classes))
    if not plan.segments[index]:
        return sample
    superpixels, members = image.proposals.superpixels, image.proposals.members
    truth = class_counts(superpixels, np.where(trust >= _CORE, labels, np.int16(VOID)), run.classes)
    count = int(plan.segments[index] + rng.random())
    chosen, overlaps = draw_segments(members, truth, count, rng, background)
    if whole is None or features.for_images is not features:
        whole = features.encode(descriptors)
    segments = segment_vectors(whole, superpixels, members[chosen], step).astype(np.float16)
    return replace(sample, segments=segments, overlaps=overlaps)
