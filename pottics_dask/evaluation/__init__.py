"""Scores, and what else is found out about a model."""

from pottics_dask.evaluation.assessment import AccuracyAssessment
from pottics_dask.evaluation.explanation import Explanation
from pottics_dask.evaluation.metrics import Scores, confusion_entries
from pottics_dask.evaluation.results import Evaluation
