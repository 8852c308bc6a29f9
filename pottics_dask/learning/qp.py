"""The dual of the cutting-plane problem: a small quadratic programme over the simplex."""

import clarabel
import numpy as np
from scipy import sparse


def solve_simplex_qp(gram: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The `a` >= 0 that sums to one and maximises `a @ offsets - a @ gram @ a / 2`."""
    size = len(offsets)
    # On the simplex a common shift changes nothing, and the solver's tolerances assume values near one.
    offsets = offsets - offsets.max()
    unit = max(np.abs(offsets).max(), np.diag(gram).max(), 1e-300)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.direct_solve_method = "qdldl"  # single-threaded, so the result does not depend on the cores
    settings.tol_gap_abs = settings.tol_gap_rel = 1e-10
    constraints = sparse.csc_matrix(np.vstack([np.ones(size), -np.eye(size)]))
    bounds = np.append(1.0, np.zeros(size))
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(size)]
    upper = sparse.csc_matrix(np.triu(gram / unit))
    solution = clarabel.DefaultSolver(upper, -offsets / unit, constraints, bounds, cones, settings).solve()
    # Any feasible point gives a valid lower bound, so a slightly inexact one only costs iterations.
    duals = np.clip(solution.x, 0, None)
    if not duals.sum() > 0:
        raise ArithmeticError(f"the cutting-plane QP could not be solved: {solution.status}")
    return duals / duals.sum()
