"""Vector labels: GIS layers in map coordinates, and GeoJSON in pixel coordinates, as QuPath writes it."""

from pottics_dask.data.layouts.vector.files import DEFAULT_OPTIONS, SUFFIXES, LayerOptions, is_layer_archive
from pottics_dask.data.layouts.vector.reader import read, read_files, read_given, require_vector_labels
