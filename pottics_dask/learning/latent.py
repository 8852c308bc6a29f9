"""The latent structural SVM: impute what is hidden, solve the convex problem, and repeat."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pottics_dask.learning.cutting_planes import Constraint, CuttingPlanes, Oracle, Problem

_SHARE_OF_GAIN = 0.1


@dataclass(frozen=True)
class Limits:
    """When `fit_latent` stops.

    Attributes
    ----------
    rounds : int
        The most rounds of imputation.
    iterations : int
        The most cutting planes in one round.
    tolerance : float
        The duality gap that ends a round, and the gain that ends learning, as a share of the first objective.
    """

    rounds: int
    iterations: int
    tolerance: float


@dataclass(frozen=True)
class Fit:
    """The result of `fit_latent`.

    Attributes
    ----------
    weights : ndarray of shape (weights,)
        The best weights found.
    history : ndarray of shape (iterations, 4)
        Each iteration's round, objective, duality gap and number of constraints.
    stopped : str
        Why learning stopped.
    """

    weights: np.ndarray
    history: np.ndarray
    stopped: str


def fit_latent(
    problem: Problem,
    impute: Oracle,
    most_violated: Oracle,
    limits: Limits,
    report: Callable[[str], None],
    first_target: Constraint | None = None,
) -> Fit:
    """Train a latent structural SVM by 1-slack cutting planes.

    Parameters
    ----------
    problem : Problem
        The regulariser.
    impute : Oracle
        Gives a round's target: the true labels, with the hidden variables that score best.
    most_violated : Oracle
        Gives the labelling that maximises score plus loss.
    limits : Limits
        When to stop.
    report : callable
        Is given a line of text after each round.
    first_target : Constraint, optional
        The first round's target, instead of an imputed one.

    Returns
    -------
    Fit

    Examples
    --------
    Tell positive numbers from negative ones, with one weight and nothing hidden.

    >>> x, y = np.array([-2.0, -1, 1, 3]), np.array([0, 0, 1, 1])
    >>> def measure(labels):
    ...     return Constraint(np.array([np.mean(x * labels)]), np.mean(labels != y))
    >>> fit = fit_latent(
    ...     Problem(prior=np.zeros(1), spread=np.ones(1), c=100),
    ...     impute=lambda w: measure(y),
    ...     most_violated=lambda w: measure(w[0] * x + (y == 0) > (y == 1)),
    ...     limits=Limits(rounds=1, iterations=50, tolerance=1e-4),
    ...     report=lambda text: None,
    ... )
    >>> round(float(fit.weights[0]), 2)
    1.0
    """
    planes = CuttingPlanes(problem)
    weights = problem.prior
    history: list[tuple[int, float, float, int]] = []
    stopped = f"reached the limit of {limits.rounds} rounds"
    for round_ in range(1, limits.rounds + 1):
        first = len(history)
        target = first_target if first_target and round_ == 1 else impute(weights)
        for step in itertools.islice(planes.iterate(most_violated, target, weights), limits.iterations):
            history.append((round_, step.objective, step.gap, step.constraints))
            opening = history[0][1]
            tolerance = needed = limits.tolerance * opening + 1e-12
            if not problem.prior.any():
                # From zero, the weights' direction is the whole model, however little it gains.
                needed = min(tolerance, _SHARE_OF_GAIN * (opening - step.objective + step.gap))
            if step.gap <= needed:
                break
        collapsed = not step.weights.any()
        weights = step.minimiser if collapsed else step.weights
        report(
            f"round {round_}: objective {step.objective:.5f}, gap {step.gap:.5f}, "
            f"cutting planes {len(history) - first}, kept {step.constraints}"
        )
        gain = history[max(first - 1, 0)][1] - step.objective
        if step.gap <= tolerance and gain <= max(needed, 0) and (first or not collapsed):
            stopped = f"converged: round {round_} lowered the objective by less than {limits.tolerance:.1%}"
            break
    if not problem.prior.any() and step.objective >= opening:
        stopped = "collapsed: no weights did better than zero, so the model is likely to be useless"
    return Fit(weights, np.array(history), stopped)
