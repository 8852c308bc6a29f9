import numpy as np
import pytest
from scipy.special import softmax

from pottics_dask.unaries.pixel import HeldOutPixels, fit_blend


def evidence(truth, strength, seed):
    """Scores that are the true log probabilities, up to a constant."""
    noise = np.random.default_rng(seed).normal(size=(len(truth), 3))
    return (strength * (strength * np.eye(3)[truth] + noise)).astype(np.float32)


def held_out(truth, crf_strength):
    return HeldOutPixels(truth, np.ones(len(truth)), softmax(evidence(truth, crf_strength, 1), axis=1))


def test_crf_weight_follows_the_information_in_its_posteriors():
    truth = np.arange(30_000) % 3
    scores, shares = evidence(truth, 1.5, 0), np.full(3, 1 / 3)
    assert fit_blend(held_out(truth, 1.5), scores, shares, with_crf=True).crf_weight == 1
    assert fit_blend(held_out(truth, 1.5), scores, shares, with_crf=False).crf_weight == 0


def test_overconfident_scores_are_calibrated():
    truth = np.arange(30_000) % 3
    right = evidence(truth, 1.5, 0)
    blend = fit_blend(held_out(truth, 0), 4 * right, None, with_crf=False)
    assert np.abs(blend.probabilities(4 * right) - softmax(right, axis=1)).mean() == pytest.approx(
        0, abs=0.01
    )


def test_a_rare_class_is_reined_in_unless_the_shares_are_unknown():
    truth = np.random.default_rng(0).choice(3, 30_000, p=(shares := np.array([0.9, 0.08, 0.02])))
    pixels, scores = held_out(truth, 0), evidence(truth, 2, 0)
    assert np.all(np.diff(fit_blend(pixels, scores, shares, with_crf=False).bias) < 0)
    assert not fit_blend(pixels, scores, None, with_crf=False).bias.any()
