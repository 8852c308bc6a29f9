"""Pair images with the georeferenced label rasters that cover them, whatever their names."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import numpy as np

from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.images.warping import Grid
from pottics_dask.io.source import Source


def find_covering_masks(masks: Mapping[str, Source], images: Mapping[str, Source]) -> dict[str, list[str]]:
    """Return, for the path of each image, the paths of the masks on its own grid, or else that overlap it."""
    mask_grids = _read_grids(masks) if images else {}
    mask_paths, covering = list(mask_grids), {}
    get_bounds = cache(lambda crs: np.array([grid.compute_bounds(crs) for grid in mask_grids.values()]))
    for image_path, grid in (_read_grids(images) if mask_grids else {}).items():
        bounds, image_bounds = get_bounds(grid.crs), grid.compute_bounds(grid.crs)
        is_near = ((bounds[:, :2] < image_bounds[2:]) & (bounds[:, 2:] > image_bounds[:2])).all(axis=1)
        candidates = (mask_paths[index] for index in np.flatnonzero(is_near))
        if paths := [path for path in candidates if grid.overlaps(mask_grids[path])]:
            covering[image_path] = [path for path in paths if grid.equals(mask_grids[path])] or paths
    return covering


def describe_several_masks(image: Source, mask_paths: list[str]) -> str:
    """Return the error message for an image that more than one label raster covers."""
    return (
        f"{image}: is covered by {len(mask_paths)} label rasters ({listed(mask_paths, 3)}). Select one with "
        "--masks, or combine them with gdalbuildvrt and select the VRT file."
    )


def _read_grids(sources: Mapping[str, Source]) -> dict[str, Grid]:
    grids = {}
    for path, source in sources.items():
        with suppress(InputError):  # reported as an unpaired mask or an unusable image
            image = open_image(source)
            if grid := Grid.from_georeference(image.georeference, image.shape):
                grids[path] = grid
    return grids
