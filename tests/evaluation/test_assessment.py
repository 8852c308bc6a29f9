import math

import numpy as np
import pytest
from scipy.stats import binomtest

from pottics_dask.evaluation.assessment import AccuracyAssessment, estimate_proportion


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 1), (1, 1), (0, 40), (17, 40), (560, 561)])
def test_interval_equals_scipy(success_count, trial_count):
    expected = binomtest(success_count, trial_count).proportion_ci(0.95, "wilson")
    estimate = estimate_proportion(success_count, trial_count)
    assert estimate == pytest.approx((success_count / trial_count, expected.low, expected.high))


def test_users_accuracy_is_by_column_and_producers_accuracy_by_row():
    confusion = np.array([[6, 2, 0, 2], [1, 3, 0, 0], [1, 0, 0, 0]])  # the last column is "unknown"
    assessment = AccuracyAssessment(("forest", "water", "sand"), confusion)
    forest, water, sand = assessment.classes
    assert assessment.overall_accuracy == estimate_proportion(9, 15)
    assert (forest.users_accuracy.value, forest.producers_accuracy.value) == (6 / 8, 6 / 10)
    assert (water.reference_points, water.mapped_points) == (4, 5)
    assert math.isnan(sand.users_accuracy.value)
    record = assessment.to_json()["classes"][2]
    assert record["users_accuracy"] is None
    assert record["producers_accuracy"] == estimate_proportion(0, 1)._asdict()
