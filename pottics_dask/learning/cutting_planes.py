"""1-slack cutting planes for the convex structural SVM.

    minimise  |(w - prior) / spread|^2 / 2  +  C * slack
    slack  =  max_y [w . feature(y) + loss(y)]  -  [w . feature(target) - loss(target)]

The learner sees vectors only. Joint features and losses are means over the training set.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pottics_dask.learning.qp import solve_simplex_qp

_IDLE_LIMIT = 20  # solves that a constraint may sit unused before it is dropped
_STEP = 0.4  # of the way from the best weights to the QP's; the QP's own weights zigzag


@dataclass(frozen=True)
class Constraint:
    """The joint feature and the loss of one labelling of the whole training set.

    Attributes
    ----------
    feature : ndarray of shape (weights,)
        The mean joint feature over the training set.
    loss : float
        The mean loss.
    """

    feature: np.ndarray
    loss: float


Oracle = Callable[[np.ndarray], Constraint]
"""A function from weights, of shape (weights,), to a `Constraint`."""


@dataclass(frozen=True)
class Problem:
    """The regulariser of a structural SVM: ``|(w - prior) / spread|^2 / 2``, against `c` times the slack.

    Attributes
    ----------
    prior : ndarray of shape (weights,)
        The weights that learning starts from and is pulled towards.
    spread : ndarray of shape (weights,)
        How far each weight may move, relative to the others. 0 fixes it.
    c : float
        A larger value fits the training set more closely.
    """

    prior: np.ndarray
    spread: np.ndarray
    c: float

    def penalty(self, weights: np.ndarray) -> float:
        free = self.spread > 0
        return 0.5 * float(np.square((weights - self.prior)[free] / self.spread[free]).sum())


@dataclass(frozen=True)
class Iterate:
    weights: np.ndarray  # the best so far
    minimiser: np.ndarray  # of the working set
    objective: float  # at those weights, divided by C, so in units of the loss
    gap: float  # to the lower bound, likewise
    constraints: int


class CuttingPlanes:
    """The working set of constraints. They do not depend on the target, so they are kept when it changes."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.features = np.empty((0, len(problem.prior)))
        self.losses = np.empty(0)
        self.idle = np.empty(0, int)

    def add(self, constraint: Constraint) -> None:
        self.features = np.vstack([self.features, constraint.feature])
        self.losses = np.append(self.losses, constraint.loss)
        self.idle = np.append(self.idle, 0)

    def objective(self, weights: np.ndarray, target: Constraint) -> float:
        """The objective under the working set. It is exact if that holds the most violated constraint."""
        slack = (self.losses + (self.features - target.feature) @ weights).max() + target.loss
        return self.problem.penalty(weights) / self.problem.c + float(slack)

    def solve(self, target: Constraint) -> tuple[np.ndarray, float]:
        """The working set's minimiser and a lower bound on the objective. Drops idle constraints."""
        prior, spread, c = self.problem.prior, self.problem.spread, self.problem.c
        differences = self.features - target.feature
        offsets = self.losses + differences @ prior + target.loss
        slopes = differences * spread
        duals = solve_simplex_qp(c * (slopes @ slopes.T), offsets)
        slope = duals @ slopes
        bound = float(duals @ offsets - c * (slope @ slope) / 2)
        self.idle = np.where(duals > 1e-5, 0, self.idle + 1)
        busy = self.idle <= _IDLE_LIMIT
        self.features, self.losses, self.idle = self.features[busy], self.losses[busy], self.idle[busy]
        return prior - c * spread * slope, bound

    def iterate(self, oracle: Oracle, target: Constraint, start: np.ndarray) -> Iterator[Iterate]:
        """Add one constraint after another, without end; the caller stops when the gap is small enough."""
        self.add(target)
        best = query = start
        reached = -np.inf
        while True:
            self.add(oracle(query))
            # Inference is approximate: a later constraint can show the best weights to be worse.
            reached = max(reached, self.objective(best, target))
            if (objective := self.objective(query, target)) < reached:
                best, reached = query, objective
            weights, bound = self.solve(target)
            yield Iterate(best, weights, reached, reached - bound, len(self.losses))
            query = best + _STEP * (weights - best)
