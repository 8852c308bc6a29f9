"""Measure how far an image is from a model's training images."""

from pottics_dask.quality.descriptors import PATCH_SIZE, compute_confidences, count_classes, describe_patches
from pottics_dask.quality.reasons import explain_difference
from pottics_dask.quality.reference import MIN_GROUP_COUNT, QualityReference, fit_reference, summarise_patches

VERSION = 1
