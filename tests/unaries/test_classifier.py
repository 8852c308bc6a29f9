import dataclasses

import numpy as np
import pytest
from scipy.special import expit, log_expit, logit, softmax
from sklearn.linear_model import LogisticRegression

from pottics_dask.unaries.classifier import PatchClassifier, fit_patch_classifier
from pottics_dask.unaries.sample import PatchSample, descriptors_at, mask_level, patch_level


def written_out(sample, columns):
    full = np.zeros((len(sample.labels), columns, sample.blocks.shape[1]))
    owners = np.repeat(np.arange(len(full)), sample.sizes)
    np.add.at(full, (owners, sample.columns), sample.blocks * sample.quanta[:, None])
    return full.reshape(len(full), -1)


@pytest.fixture(scope="module")
def vectors(encoded):
    return encoded("fisher", 3)


@pytest.fixture(scope="module")
def problem():
    """Two blocks of six in each vector, and labels that depend on a third of the entries."""
    rng = np.random.default_rng(0)
    columns = (rng.integers(3, size=(600, 2)) + np.array([0, 3])).ravel()
    blocks = rng.normal(size=(1200, 4)).astype(np.float32)
    sample = PatchSample.of(np.zeros(600), np.arange(1200) // 2, columns, blocks)
    x = written_out(sample, 6)
    logits = x @ (rng.normal(0, 2, (24, 3)) * (rng.random((24, 1)) < 1 / 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1).astype(np.int16)
    return dataclasses.replace(sample, labels=labels), x


def fit(sample, allowed=((True, True, True),), **options):
    images = np.arange(len(sample.labels)) % len(allowed)
    classifier = fit_patch_classifier(
        sample, images, np.array(allowed), columns=6, seed=0, epochs=600, **options
    )
    return classifier.weights.swapaxes(0, 1).reshape(3, -1), classifier.bias


def test_slr_reaches_scikit_learns_objective_and_zeros(problem):
    (sample, x), sparsity = problem, 0.01
    for k, (weights, bias) in enumerate(zip(*fit(sample, joint=False, sparsity=sparsity), strict=True)):
        signs = np.where(sample.labels == k, 1, -1)
        penalty = {"l1_ratio": 1} if LogisticRegression().penalty != "l2" else {"penalty": "l1"}
        best = LogisticRegression(
            C=1 / (sparsity * len(x)), solver="saga", tol=1e-6, max_iter=5000, random_state=0, **penalty
        )
        best.fit(x, signs)
        ours, theirs = (
            -log_expit(signs * (x @ w + b)).mean() + sparsity * abs(w).sum()
            for w, b in ((weights, bias), (best.coef_[0], best.intercept_[0]))
        )
        assert ours == pytest.approx(theirs, rel=2e-3)
        assert np.mean(weights == 0) > 0.3
        assert np.mean((weights == 0) == (best.coef_[0] == 0)) > 0.85


def test_the_joint_classifier_is_multinomial_logistic_regression(problem):
    sample, x = problem
    weights, bias = fit(sample, joint=True, sparsity=0.0)
    best = LogisticRegression(C=1e6, max_iter=1000).fit(x, sample.labels)
    assert softmax(x @ weights.T + bias, axis=1) == pytest.approx(best.predict_proba(x), abs=0.03)


def test_a_class_learns_nothing_from_the_images_that_reject_it(problem):
    sample, x = problem
    odd = np.arange(len(x)) % 2 == 1
    sample = dataclasses.replace(sample, labels=np.where(odd, sample.labels % 2, sample.labels))
    weights, bias = fit(sample, [[True, True, True], [True, True, False]], joint=False, sparsity=0.0)
    best = LogisticRegression(C=1e6, max_iter=1000).fit(x[~odd], sample.labels[~odd] == 2)
    assert expit(x @ weights[2] + bias[2]) == pytest.approx(best.predict_proba(x)[:, 1], abs=0.05)


@pytest.mark.parametrize("joint", [True, False])
def test_scores_are_dot_products_for_the_classes_asked_for(vectors, dense, joint):
    rng, full, classes = np.random.default_rng(0), dense(vectors), np.array([0, 2, 3])
    weights = rng.normal(size=(2, 2 if joint else 1, 4, 5, 10)).astype(np.float32)
    classifier = PatchClassifier(weights.reshape(-1, 5, 10), rng.normal(size=5).astype(np.float32), joint)
    by_scale = np.einsum("kspwd,kswcd->spc", full, weights)
    expected = (by_scale.sum(0, keepdims=True) if joint else by_scale) + classifier.bias
    assert classifier.scores(vectors, classes) == pytest.approx(expected[..., classes], abs=1e-3)


def test_rebalancing_takes_the_prior_odds_out_of_the_bias(problem):
    sample, _ = problem
    (_, plain), (_, half) = (fit(sample, joint=False, sparsity=0.0, rebalance=share) for share in (0, 0.5))
    assert plain - half == pytest.approx(0.5 * logit(np.bincount(sample.labels) / 600), abs=0.01)


def test_a_drawn_point_gives_every_scale_or_one_of_them():
    kind = np.arange(3 * 50).reshape(3, 50, 1)
    points, rng = np.arange(49, 9, -1), np.random.default_rng(0)
    assert np.array_equal(descriptors_at((kind,), points, True, rng)[0], kind[:, points])
    sift, colour = descriptors_at((kind, -kind), points, False, rng)
    assert np.array_equal(sift, -colour) and np.array_equal(sift.ravel() % 50, points)
    assert set(sift.ravel() // 50) == {0, 1, 2}


def test_the_patch_level_keeps_each_points_vector_to_a_byte(vectors, dense):
    full = np.moveaxis(dense(vectors), 2, 0).reshape(vectors.shape[1], -1)
    assert (
        abs(written_out(patch_level(vectors, np.zeros(len(full))), 16) - full).max() < abs(full).max() / 250
    )


def test_the_mask_level_averages_each_classs_patches(vectors, dense):
    labels = np.random.default_rng(0).choice([1, 4], vectors.shape[1], p=[0.2, 0.8])
    sample = mask_level(vectors, labels)
    means = np.array([dense(vectors)[:, :, labels == k].mean(2).ravel() for k in (1, 4)])
    assert sample.labels.tolist() == [1, 4]
    assert written_out(sample, 16) == pytest.approx(means, abs=abs(means).max() / 250)
