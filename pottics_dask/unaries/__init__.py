"""Class scores of pixels, segments and images from the vectors of patches, after Csurka and Perronnin."""

from pottics_dask.unaries.propagation import PatchUnary
from pottics_dask.unaries.protocol import ArrayUnary, Unary
from pottics_dask.unaries.scorer import Gist, Scorer

VERSION = 9  # in store keys: raise it when any result of this package changes
