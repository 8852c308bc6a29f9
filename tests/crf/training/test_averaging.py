import numpy as np
import pytest

from pottics_dask.config import Config
from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.training.averaging import average_start, compute_mean_iou


def choose_recipe(compute_gain):
    """`compute_gain(recipe)` returns what each of 20 units adds to an IoU of 0.6."""

    def count_overlaps(recipe):
        ious = np.broadcast_to(0.6 + compute_gain(recipe), 20)
        return np.stack([1000 * ious, np.full(20, 1000)], axis=1)[..., None]

    settings = CrfSettings.of(Config())
    return average_start(settings, count_overlaps, lambda r: compute_mean_iou(count_overlaps(r).sum(0)), 5e-4)


ONE_UNIT = np.eye(20)[0]


def test_gain_in_one_unit_does_not_decide_the_calibration():
    recipe = choose_recipe(lambda recipe: 0.2 * (recipe.calibrated - recipe.balance) * ONE_UNIT)
    assert 0.4 < recipe.calibrated < 0.6
    assert 0 < recipe.balance < 0.3


@pytest.mark.parametrize(("calibrated", "balance"), [(0, 0), (1, -0.75)])
def test_gain_in_every_unit_decides_the_calibration(calibrated, balance):
    recipe = choose_recipe(lambda r: -0.1 * (abs(r.calibrated - calibrated) + abs(r.balance - balance)))
    assert (recipe.calibrated, recipe.balance) == (calibrated, balance)


@pytest.mark.parametrize(("gains", "expected"), [(ONE_UNIT, 0), (np.full(20, 0.05), 0.3)])
def test_edges_need_a_significant_gain(gains, expected):
    assert choose_recipe(lambda recipe: gains * recipe.smoothing).smoothing == expected
