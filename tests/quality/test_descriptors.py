import numpy as np
import pytest
from scipy.special import softmax

from pottics_dask.quality import PATCH_SIZE, compute_confidences, count_classes, describe_patches


def describe_patch_plainly(patch):
    means, stds, grey = patch.mean((0, 1)), patch.std((0, 1)), patch.mean(2)
    std = grey.std() + 0.03
    details, level = [], grey
    for _ in range(4):
        quads = level.reshape(len(level) // 2, 2, -1, 2)
        level = quads.mean((1, 3))
        details.append(quads - level[:, None, :, None])
    sizes = np.array([np.sqrt(np.mean(detail**2)) + 0.003 for detail in details])
    columns = [grey.mean(), np.log(std), grey.min(), grey.max(), *np.log(sizes[:3] / sizes[1:])]
    columns += [np.arcsinh(np.mean((grey - grey.mean()) ** 3) / std**3)]
    columns += [np.arcsinh(np.mean(details[index] ** 3) / sizes[index] ** 3) for index in (0, 1)]
    columns += [np.log((np.abs(details[0]).mean() + 0.003) / sizes[0])]
    if patch.shape[2] > 1:
        contrasts = np.log(stds + 0.03)
        correlations = np.corrcoef(patch.reshape(-1, patch.shape[2]), rowvar=False).diagonal(1)
        columns += [*(means - grey.mean()), *(contrasts - contrasts.mean())]
        columns += [*(0.5 * np.log(1.0001 - correlations**2))]
    return columns


@pytest.mark.parametrize("channel_count", [1, 2, 7])
def test_descriptors_match_their_formula(channel_count):
    rng = np.random.default_rng(channel_count)
    values = rng.gamma(2, size=(50, 70, 2 * channel_count)) + rng.normal(size=(50, 70, 1)).cumsum(1) / 4
    corners = np.array([(0, 0), (18, 38), (5, 11)])
    expected = [
        describe_patch_plainly(values[y : y + PATCH_SIZE, x : x + PATCH_SIZE, :channel_count])
        for y, x in corners
    ]
    np.testing.assert_allclose(describe_patches(values, channel_count, corners), expected, atol=1e-3)
    with pytest.raises(ValueError, match="corners"):
        describe_patches(values, channel_count, corners + 1)


def test_class_counts_match_bincount():
    labels = np.random.default_rng(0).integers(-1, 3, (20, 30))
    boxes = np.array([(0, 0, 20, 30), (-4, 25, 7, 40), (5, 5, 5, 9)])
    expected = [np.bincount(labels[max(a, 0) : c, b:d].ravel() + 1, minlength=4) for a, b, c, d in boxes]
    np.testing.assert_array_equal(count_classes(labels, boxes, 3), expected)


def test_confidences_match_softmax():
    scores = np.random.default_rng(0).normal(0, 30, (9, 8, 5))[::2, ::3]
    np.testing.assert_allclose(compute_confidences(scores, 0.1), softmax(0.1 * scores, 2).max(2), rtol=1e-5)
