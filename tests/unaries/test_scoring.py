import dataclasses

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal

from pottics_dask.config.stages import ScoringSettings
from pottics_dask.features.descriptors import grid
from pottics_dask.features.fisher import FisherSettings, FisherVectors
from pottics_dask.store import Store
from pottics_dask.unaries import PatchUnary, Scorer
from pottics_dask.unaries.classifier import PatchClassifier
from pottics_dask.unaries.context import ImageClassifier

TAILS = 6e-3  # the kernel is cut at three deviations
POSTERIORS, PRIORS = np.array([0.9, 0.2, 0.6], np.float32), np.array([0.5, 0.4, 0.1], np.float32)


def whole(unary):
    found = np.full((*unary.shape, unary.classes), np.nan)
    for rows, band in unary.bands():
        found[rows] = band
    return found


def equation_5(posteriors, shape, step, sigmas):
    pixels = np.moveaxis(np.indices(shape), 0, 2) + 0.5
    above, below = 0, 0
    for layer, sigma in zip(posteriors, sigmas, strict=True):
        centres = [(y, x) for y in grid(shape[0], step) for x in grid(shape[1], step)]
        for centre, posterior in zip(centres, layer.reshape(len(centres), -1), strict=True):
            omega = multivariate_normal(centre, sigma**2).pdf(pixels)[..., None]
            above, below = above + omega * posterior, below + omega
    return above / below


def scorer(vocabularies, config, joint):
    weights = np.random.default_rng(0).normal(size=(16 if joint else 8, 3, 10)).astype(np.float32)
    context = ImageClassifier(
        np.zeros((80, 3), np.float32), np.log(POSTERIORS / (1 - POSTERIORS)), PRIORS, np.zeros(3)
    )
    features = FisherVectors(FisherSettings.of(config), vocabularies[:2])
    return Scorer(
        ScoringSettings.of(config),
        features,
        PatchClassifier(weights, np.zeros(3, np.float32), joint),
        context,
        None,
    )


@pytest.mark.parametrize("sigmas", [(4.0,), (3.0, 7.0, 20.0)])
def test_pixel_posteriors_are_equation_5(sigmas):
    posteriors = np.random.default_rng(0).random((len(sigmas), 12, 4, 2), np.float32)
    unary = PatchUnary(posteriors, np.array([True, False, True]), (71, 25), 6, sigmas)
    found = whole(unary)
    assert found[..., ::2] == pytest.approx(equation_5(posteriors, (71, 25), 6, sigmas), abs=TAILS)
    assert not found[..., 1].any()
    assert np.array_equal(unary.labels(), found.argmax(2))


def test_a_kernel_far_narrower_than_the_grid_takes_the_nearest_patch():
    unary = PatchUnary(
        np.eye(2, dtype=np.float32).reshape(1, 1, 2, 2), np.ones(2, bool), (64, 128), 64, (0.5,)
    )
    assert np.array_equal(whole(unary)[0, :, 0], np.arange(128) < 64)


@pytest.mark.parametrize(("rejection", "passed"), [("none", [0, 1, 2]), ("gr1", [0, 2]), ("gr2", [0, 2])])
def test_slr_spreads_each_patch_by_its_size_and_skips_rejected_classes(
    image, vocabularies, config, rejection, passed
):
    config = dataclasses.replace(config, classifier="slr", context=0.0, rejection=rejection, layout=False)
    model = scorer(vocabularies, config, False)
    unary = model.unary(image, Store(None))
    assert np.flatnonzero(unary.passed).tolist() == passed and unary.posteriors.shape[3] == len(passed)
    patches = expit(model.patches.scores(unary.vectors, np.array(passed)))
    expected = equation_5(patches, image.shape[:2], config.step, [0.6 * 8, 0.6 * 16])
    assert whole(unary)[..., passed] == pytest.approx(expected, abs=TAILS)


def test_context_multiplies_by_how_much_likelier_than_usual_a_class_is(image, vocabularies, config):
    config = dataclasses.replace(config, layout=False)
    model = scorer(vocabularies, config, True)
    unary = model.unary(image, Store(None))
    expected = (
        softmax(model.patches.scores(unary.vectors, np.arange(3))[0], axis=1) * (POSTERIORS / PRIORS) ** 1.5
    )
    found = unary.posteriors.reshape(-1, 3)
    assert found == pytest.approx(expected / expected.sum(1, keepdims=True), abs=1e-5)
