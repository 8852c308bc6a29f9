"""Regions: intersections of segments, pooling over them, and their outlines at full size."""

from pottics_dask.regions.enlarge import enlarge
from pottics_dask.regions.intersections import intersect, refine
from pottics_dask.regions.outlines import FINE, SIDE, borders, cut, measure, neighbours
from pottics_dask.regions.pooling import class_counts, pool
from pottics_dask.regions.rounding import round_outlines
