"""Vectors that describe the patches of an image, for the classifiers in `unaries`."""

from pottics_dask.features.protocol import Cache, Descriptors, Features, TrainingImages, features_class
from pottics_dask.features.vectors import PatchVectors
