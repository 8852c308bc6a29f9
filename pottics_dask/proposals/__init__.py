"""Ranked figure-ground segments, after CPMC (Carreira and Sminchisescu). See docs/proposals.md."""

from pottics_dask.proposals.overlaps import best_overlaps
from pottics_dask.proposals.proposer import Proposals, propose, version
from pottics_dask.proposals.training import fit_weights
from pottics_dask.proposals.weights import Weights

__all__ = ["Proposals", "Weights", "best_overlaps", "fit_weights", "propose", "version"]
