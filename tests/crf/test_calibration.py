import numpy as np
import pytest

from pottics_dask.crf.calibration import calibrate


def test_known_factors_are_recovered_and_noise_gets_none():
    rng = np.random.default_rng(0)
    evidence, factors = rng.normal(size=(20_000, 5, 4)).astype("f"), np.array([0.5, 2, -0.3, 0, 1])
    labels = (factors @ evidence[:, :, :3] + rng.gumbel(size=(20_000, 3))).argmax(1)
    found = calibrate(evidence, labels, np.array([100, 100, 100, 0]), 1000, True)
    assert found.factors == pytest.approx(factors, abs=0.1)
    assert found.bias == pytest.approx(0, abs=0.1)  # the fourth class, never drawn, is not banned


def test_one_class_leaves_the_unary_alone():
    found = calibrate(np.ones((9, 5, 2), "f"), np.zeros(9, int), np.array([9, 0]), 1, True)
    assert found.factors.tolist() == [1, 0, 0, 0, 0]
