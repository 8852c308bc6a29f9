import numpy as np
import pytest
from sklearn.linear_model import Ridge

from pottics_dask.unaries.context import ImageClassifier, fit_context, ridge
from pottics_dask.unaries.layout import class_shares
from pottics_dask.unaries.segments import fit_segment_classifier


def plain_ridge(vectors, targets, penalty, new):
    """The bias is the weight of a constant feature, and is penalised like the others."""
    fitted = Ridge(penalty, fit_intercept=False).fit(np.c_[vectors, np.ones(len(vectors))], targets)
    return fitted.predict(np.c_[new, np.ones(len(new))])


def test_held_out_predictions_are_those_of_fits_without_the_group():
    rng = np.random.default_rng(0)
    vectors, targets, groups = rng.normal(size=(20, 30)), rng.normal(size=(20, 3)), rng.integers(9, size=20)
    _, held_out = ridge(vectors @ vectors.T, 0.3, targets, groups)
    for inside in groups == np.unique(groups)[:, None]:
        assert held_out[inside] == pytest.approx(
            plain_ridge(vectors[~inside], targets[~inside], 0.3, vectors[inside])
        )


def test_the_segment_classifier_is_ridge_regression():
    rng = np.random.default_rng(0)
    vectors, overlaps, new = rng.normal(size=(20, 30)), rng.random((20, 3)), rng.normal(size=(5, 30))
    assert fit_segment_classifier(vectors, overlaps, 0.3).scores(new) == pytest.approx(
        plain_ridge(vectors, overlaps, 0.3, new), abs=1e-5
    )


def fit_image_classifier(*arguments):
    context = fit_context(*arguments)
    return context.classifier, context.held_out


def tagged(signal):
    """Class 0 is in every image, and the other two in a quarter of them each."""
    rng = np.random.default_rng(0)
    present = rng.random((300, 3)) < [1, 0.25, 0.25]
    vectors = signal * present @ rng.normal(size=(3, 5000)) + rng.normal(size=(300, 5000))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), present


def test_new_images_pass_the_classes_that_they_hold():
    vectors, present = tagged(0.3)
    classifier, held_out = fit_image_classifier(vectors[:200], present[:200], np.arange(200))
    for log_posteriors, truth in (
        (classifier.log_posteriors(vectors[200:]), present[200:]),
        (held_out, present[:200]),
    ):
        assert np.array_equal(classifier.passing(log_posteriors, 0.5), truth)


def test_a_hard_class_passes_about_as_often_as_it_occurs_and_a_universal_one_always():
    vectors, present = tagged(0.035)
    classifier, held_out = fit_image_classifier(vectors, present, np.arange(300))
    assert (np.exp(held_out[:, 1:]) > 0.5).mean() < 0.2
    assert classifier.passing(held_out, 0.5).sum(0) == pytest.approx([300, *present[:, 1:].sum(0)], abs=1.1)


def test_vectors_that_say_nothing_give_the_priors():
    vectors, present = tagged(0)
    _, held_out = fit_image_classifier(vectors, present, np.arange(300))
    assert abs(np.exp(held_out) - present.mean(0)).max() < 0.15


def test_the_likeliest_class_passes_when_none_reaches_the_threshold():
    classifier = ImageClassifier(np.zeros((1, 3)), *np.zeros((3, 3)))
    passed = classifier.passing(np.log([[0.1, 0.3, 0.2], [0.6, 0.4, 1.0]]), 0.5)
    assert passed.tolist() == [[False, True, False], [True, False, True]]


def test_the_layout_of_a_new_image_follows_from_its_cells():
    rng = np.random.default_rng(0)
    horizons = rng.integers(1, 6, size=80)
    shares = np.array([class_shares((np.indices((12, 12))[0] >= 2 * h).astype(int), 2) for h in horizons])
    shares[0] = np.nan  # an image with tags alone
    vectors = np.c_[rng.normal(size=(80, 50)) / 50**0.5, np.eye(6)[horizons]].astype(np.float32)
    layout = fit_context(vectors[:60], np.ones((60, 2), bool), np.arange(60), shares[:60], cells=6).layout
    for vector, truth in zip(vectors[60:], shares[60:], strict=True):
        assert np.array_equal(
            (layout.map(layout.codes(vector)) + shares[1:60].mean(0)).argmax(1), truth.argmax(1)
        )


def test_class_shares_fold_left_onto_right_and_skip_void():
    labels = np.full((6, 6), -1)
    labels[0, 0], labels[0, 5] = 0, 1
    shares = class_shares(labels, 2)
    assert shares[[0, 5]] == pytest.approx(0.5**0.5, abs=1e-3)
    assert np.isnan(np.delete(shares, [0, 5], 0)).all()
