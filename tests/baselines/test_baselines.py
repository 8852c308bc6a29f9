import numpy as np
import pytest
from scipy.sparse import csr_array

from pottics_dask import baselines
from pottics_dask.baselines.bias import OFFSETS


@pytest.mark.parametrize("seed", range(4))
def test_line_search_counts_equal_a_plain_count(seed):
    rng = np.random.default_rng(seed)
    unary, bias = rng.normal(size=(40, 4)).astype(np.float32), rng.normal(size=4).astype(np.float32)
    truth = rng.integers(5, size=(40, 4), dtype=np.int32) * (rng.random((40, 4)) < 0.4)
    for offset, (right, predicted) in zip(
        OFFSETS, baselines.line_search_counts(unary, csr_array(truth), bias, 2), strict=True
    ):
        confusion = truth.T @ np.eye(4)[(unary + bias + offset * np.eye(4)[2]).argmax(1)]
        assert right.tolist() == np.diag(confusion).tolist()
        assert predicted.tolist() == confusion.sum(0).tolist()


def test_tuning_undoes_a_known_bias():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=3000)
    unary = (2 * np.eye(3)[labels] + rng.normal(size=(3000, 3)) + [0, -2, 1]).astype(np.float32)
    truth = csr_array(np.eye(3, dtype=np.int32)[labels])
    bias = baselines.tune_bias(
        np.bincount(labels), np.ones(3, bool), lambda *at: baselines.line_search_counts(unary, truth, *at)
    )
    assert bias - bias[0] == pytest.approx([0, 2, -1], abs=0.4)


def test_segments_outvote_a_region_and_leave_an_uncovered_one_alone():
    unary = np.log([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7]])
    members = np.array([[1, 1, 0], [1, 1, 0], [0, 1, 0]], bool)
    assert baselines.segment_votes(np.array([10, 1, 1]), unary, members).argmax(1).tolist() == [0, 0, 1]


@pytest.mark.parametrize("seed", range(4))
def test_potts_ends_where_no_single_change_gains(seed):
    rng = np.random.default_rng(seed)
    unary = rng.normal(size=(30, 3)).astype(np.float32)
    pairs = np.argwhere(np.triu(rng.random((30, 30)) < 0.15, 1))

    def score(labels):
        return unary[np.arange(30), labels].sum() + 0.5 * (labels[pairs[:, 0]] == labels[pairs[:, 1]]).sum()

    labels = baselines.potts_scores(unary, pairs, 0.5).argmax(1)
    assert score(labels) > score(unary.argmax(1))
    changed = (np.where(np.arange(30) == region, k, labels) for region in range(30) for k in range(3))
    assert max(map(score, changed)) <= score(labels) + 1e-4
