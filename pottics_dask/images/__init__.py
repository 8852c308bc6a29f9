"""Image files and arrays: reading, scaling and writing."""

from pottics_dask.images.geo import Georeference
from pottics_dask.images.lazy import LazyImage, Pixels, Window
from pottics_dask.images.opening import open_image
from pottics_dask.images.scaled import ScaledImage, open_scaled
from pottics_dask.images.scaling import Scaling
