import numpy as np
import pytest

from pottics_dask.unaries.temperature import fit_sharpness, log_scores, probabilities


def test_overconfident_posteriors_are_brought_back_to_the_true_odds():
    rng = np.random.default_rng(0)
    true = rng.dirichlet(np.full(4, 0.5), 20_000).astype(np.float32)
    truth = (true.cumsum(1)[:, :-1] < rng.random((len(true), 1))).sum(1)
    scores = log_scores(true**2 / (true**2).sum(1, keepdims=True))
    sharpness = fit_sharpness(scores, truth, np.ones(len(truth)))
    assert sharpness == pytest.approx(0.5, abs=0.02)
    assert probabilities(scores, sharpness) == pytest.approx(true, abs=0.02)
