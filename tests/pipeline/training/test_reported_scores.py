"""Printed scores, the log of the choice, and the ranking of suspect labels."""

import numpy as np
import pytest
from scipy import ndimage

from pottics_dask import Segmenter
from pottics_dask.pipeline.training.disagreements import rank_disagreements

SIZE = 64


def make_scene(seed, has_rare_class=False):
    """Return an image and a mask of bright discs, and optionally of dark lines as class 2."""
    rng, (rows, columns) = np.random.default_rng(seed), np.mgrid[:SIZE, :SIZE]
    discs = [np.hypot(rows - y, columns - x) < 6 for y, x in rng.integers(6, SIZE - 6, (5, 2))]
    mask = np.any(discs, axis=0).astype(np.uint8)
    if has_rare_class:
        mask[rows % 16 < 5] = 2
    return (np.array([120, 200, 40])[mask] + rng.normal(0, 8, mask.shape)).astype(np.uint8), mask


@pytest.fixture
def fit(quick, tmp_path):
    def fit(pairs, holdout=None, **settings):
        settings = quick | {"store": tmp_path, "workers": 0, "effort": "quick", "verbose": True} | settings
        return Segmenter(**settings).fit(*zip(*pairs, strict=True), holdout=holdout)

    return fit


def test_exposures_of_one_specimen_do_not_score_each_other(fit, capsys):
    """The masks are unrelated to the images, so only a leak can score above chance."""
    rng, pairs = np.random.default_rng(0), []
    for _ in range(6):
        specimen = rng.integers(40, 160, size=(12, 12, 3)).repeat(6, 0).repeat(6, 1)
        mask = rng.integers(2, size=(3, 3), dtype=np.uint8).repeat(24, 0).repeat(24, 1)
        pairs += [((gain * specimen).astype(np.uint8), mask) for gain in (0.9, 1, 1.1)]
    assert fit(pairs, words=64).validation_.mean_iou < 0.5
    assert "18 images are near-duplicates, of 6 scenes" in capsys.readouterr().err


def test_network_trains_and_scores_a_class_of_one_image(fit, capsys):
    pairs = [make_scene(seed, has_rare_class=seed == 0) for seed in range(8)]
    image, mask = pairs[3]
    pairs[3] = image, mask * (ndimage.label(mask)[0] == 1)
    segmenter = fit(pairs, pixel_network="always")
    actual = segmenter.score(*zip(*(make_scene(seed, True) for seed in (20, 21)), strict=True))
    assert segmenter.validation_.ious[2] > 0.9
    assert segmenter.validation_.mean_iou == pytest.approx(actual, abs=0.05)
    log = capsys.readouterr().err
    assert f"chose {segmenter.model_.parts}, because " in log
    assert f"Its mean IoU is {100 * segmenter.validation_.mean_iou:.1f}, on 1 image held out" in log
    first = segmenter.label_disagreements_[0]
    assert (first.name, first.labelled_class, first.predicted_class) == ("00003", "0", "1")
    assert f"\n  {first}" in log
    assert all(other.score < 0.1 for other in segmenter.label_disagreements_[1:])


@pytest.mark.parametrize("holdout", [None, 0.9])
def test_crf_score_omits_and_names_a_class_of_one_image(fit, holdout):
    segmenter = fit([make_scene(seed, has_rare_class=seed == 0) for seed in range(6)], holdout)
    assert segmenter.model_.learned.present.tolist() == [0, 1, 2]
    assert np.isnan(segmenter.validation_.ious).tolist() == [False, False, True]
    assert "too few images to score '2'" in segmenter.model_.learned.validation


def test_crf_names_the_image_whose_mask_is_empty(fit):
    pairs = [make_scene(seed) for seed in range(8)]
    pairs[5] = pairs[5][0], 0 * pairs[5][1]
    first, second, *_ = fit(pairs).label_disagreements_
    assert (first.name, first.labelled_class, first.predicted_class) == ("00005", "0", "1")
    assert first.score > 2 * second.score


def test_missed_speck_ranks_below_a_missed_object():
    correct = [
        [image, label, label, 500] for image in range(3) for label in (0, 1) if (image, label) != (1, 1)
    ]
    table = np.array([*correct, [1, 1, 0, 3], [2, 0, 1, 1000]])
    first, second = rank_disagreements("abc", table, ["soil", "root"])
    assert (first.name, first.labelled_class, first.predicted_class) == ("c", "soil", "root")
    assert first.pixel_fraction == 0.5
    assert second.name == "b" and second.score < 0.1
