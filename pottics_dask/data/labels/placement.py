"""Draw labels on the pixel grid of their image. Label rasters are located by their own CRS and transform."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pottics_dask.data.labels.class_masks import ClassMasks
from pottics_dask.data.labels.encoding import UNTOLD
from pottics_dask.data.labels.masks import Labels, Mask, MaskFile, draw_aligned, tabulate
from pottics_dask.data.labels.objects import ObjectMask
from pottics_dask.images import Window, open_image
from pottics_dask.images.crops import Whole
from pottics_dask.images.rasters import Header
from pottics_dask.images.warping import Grid, WarpedImage, warp_image
from pottics_dask.images.windows import whole
from pottics_dask.io.source import Source


def draw_labels(labels: Labels, image: Header) -> Mask:
    """Return the mask of `labels` on the grid of `image`. Pixels outside a label raster are void."""
    grid = Grid.from_georeference(image.georeference, image.shown)
    rasters = [warp_image(open_image(source), grid) for source in list_rasters(labels)] if grid else []
    if all(raster.coverage is None for raster in rasters):
        return draw_aligned(labels, image)
    sources = [Whole.of(raster.image, keep=True).crop(whole(raster.image.shape)) for raster in rasters]
    mask = draw_aligned(replace_rasters(labels, sources), image)
    return void_uncovered(mask, rasters, whole(image.shown))


def list_rasters(labels: Labels) -> list[Source]:
    """Return the raster files of `labels`. Shapes, boxes and tags have none."""
    if isinstance(labels, ClassMasks):
        return [source for _, source in labels.files]
    return [labels.source] if isinstance(labels, MaskFile | ObjectMask) else []


def replace_rasters(labels: Labels, sources: Sequence[Source]) -> Labels:
    """Return `labels` with `sources` instead of those of `list_rasters`."""
    if isinstance(labels, ClassMasks):
        return replace(labels, files=tuple(zip((name for name, _ in labels.files), sources, strict=True)))
    return replace(labels, source=sources[0])  # type: ignore[type-var]


def void_uncovered(mask: Mask, rasters: Sequence[WarpedImage], window: Window) -> Mask:
    """Return `mask`, which shows `window`, with the pixels outside all `rasters` void."""
    coverages = [raster.coverage for raster in rasters if raster.coverage is not None]
    if len(coverages) < len(rasters):
        return mask
    is_covered = np.logical_or.reduce([coverage[window] for coverage in coverages])
    mask = without_nodata(mask, None if is_covered.all() else is_covered)
    return mask if mask.nodata in mask.labels else replace(mask, nodata=None)


def without_nodata(mask: Mask, valid: np.ndarray | None) -> Mask:
    """Void where the image has no data. A label that lies only there is gone, and so makes no class."""
    if valid is None:
        return mask
    labels = tuple(dict.fromkeys([*mask.labels, UNTOLD]))
    codes, found, counts = tabulate(np.where(valid, mask.codes, np.uint16(labels.index(UNTOLD))))
    tags = [
        label for label, count in zip(mask.labels, mask.counts, strict=True) if not count and label != UNTOLD
    ]
    kept = (*(labels[code] for code in found), *tags)
    return replace(mask, codes=codes, labels=kept, counts=counts + (0,) * len(tags))
