import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.svm import LinearSVC

from pottics_dask.learning import Constraint, Limits, Problem, fit_latent
from pottics_dask.learning.cutting_planes import CuttingPlanes
from pottics_dask.learning.qp import solve_simplex_qp


class Multiclass:
    """Crammer and Singer's SVM: the simplest structural one, and convex."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.y = rng.integers(3, size=80)
        self.x = rng.normal(size=(80, 5)) + 1.5 * np.eye(3, 5)[self.y]
        self.losses = 1 - np.eye(3)[self.y]

    def constraint(self, labels):
        return Constraint((np.eye(3)[labels].T @ self.x).ravel() / 80, float((labels != self.y).mean()))

    def impute(self, weights):
        return self.constraint(self.y)

    def most_violated(self, weights):
        return self.constraint((self.x @ weights.reshape(3, 5).T + self.losses).argmax(1))

    def objective(self, weights, c):
        scores = self.x @ weights.reshape(3, 5).T
        return (
            weights @ weights / (2 * c)
            + ((scores + self.losses).max(1) - scores[np.arange(80), self.y]).mean()
        )

    def fit(self, problem, limits):
        self.reports = []
        return fit_latent(problem, self.impute, self.most_violated, limits, self.reports.append)


@pytest.mark.parametrize(("seed", "c"), [(0, 1), (1, 10), (2, 100)])
def test_reaches_liblinears_objective(seed, c):
    task = Multiclass(seed)
    reference = LinearSVC(
        C=c / 80, multi_class="crammer_singer", fit_intercept=False, tol=1e-8, max_iter=10**6
    )
    expected = task.objective(reference.fit(task.x, task.y).coef_.ravel(), c)
    fit = task.fit(Problem(np.zeros(15), np.ones(15), c), Limits(3, 1000, 1e-5))
    assert task.objective(fit.weights, c) == pytest.approx(expected, abs=3e-5)
    assert fit.history[-1, 1] == pytest.approx(task.objective(fit.weights, c))
    assert fit.stopped.startswith("converged")


def test_a_weight_without_spread_stays_at_its_prior():
    prior, spread = np.linspace(-1, 1, 15), np.arange(15) % 3 * 1.0
    weights = Multiclass(0).fit(Problem(prior, spread, 10), Limits(2, 200, 1e-4)).weights
    assert ((weights == prior) == (spread == 0)).all()


def test_says_when_it_ran_out_of_rounds():
    task = Multiclass(0)
    fit = task.fit(Problem(np.zeros(15), np.ones(15), 100), Limits(2, 3, 1e-6))
    assert fit.stopped == "reached the limit of 2 rounds"
    assert [report.split()[:3] for report in task.reports] == [
        ["round", f"{n}:", "objective"] for n in (1, 2)
    ]


def test_idle_constraints_are_dropped_and_the_bound_holds():
    task, planes = Multiclass(1), CuttingPlanes(Problem(np.zeros(15), np.ones(15), 1000))
    steps = list(itertools.islice(planes.iterate(task.most_violated, task.impute(None), np.zeros(15)), 100))
    assert steps[-1].constraints < 60
    assert max(step.objective - step.gap for step in steps) <= steps[-1].objective + 1e-9


@pytest.mark.parametrize("rank", [2, 8])
def test_qp_equals_scipys(rank):
    rng = np.random.default_rng(rank)
    slopes, offsets = rng.normal(size=(8, rank)), rng.normal(size=8)

    def cost(duals):
        return np.square(duals @ slopes).sum() / 2 - duals @ offsets

    on_simplex = {"bounds": [(0, 1)] * 8, "constraints": {"type": "eq", "fun": lambda duals: duals.sum() - 1}}
    expected = minimize(cost, np.full(8, 1 / 8), tol=1e-12, **on_simplex).fun
    assert cost(solve_simplex_qp(slopes @ slopes.T, offsets)) == pytest.approx(expected, abs=1e-7)


def test_a_tiny_c_still_finds_the_direction():
    task = Multiclass(0)
    weights = task.fit(Problem(np.zeros(15), np.ones(15), 1e-6), Limits(5, 100, 0.003)).weights
    assert ((task.x @ weights.reshape(3, 5).T).argmax(1) == task.y).mean() > 0.6


def test_says_when_nothing_beats_zero():
    task = Multiclass(0)
    task.x[:] = 0
    assert task.fit(Problem(np.zeros(15), np.ones(15), 1), Limits(5, 10, 0.003)).stopped.startswith(
        "collapsed"
    )
