"""A latent structural SVM by 1-slack cutting planes. It sees only vectors and an oracle."""

from pottics_dask.learning.cutting_planes import Constraint, Oracle, Problem
from pottics_dask.learning.latent import Fit, Limits, fit_latent

__all__ = ["Constraint", "Fit", "Limits", "Oracle", "Problem", "fit_latent"]
