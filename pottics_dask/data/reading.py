"""The labels of a sample as class indices."""

import numpy as np

from pottics_dask.data.dataset import Sample
from pottics_dask.data.labels.encoding import VOID, Encoding, unknown_labels
from pottics_dask.data.labels.masks import Mask, MaskFile, draw_aligned
from pottics_dask.data.labels.placement import draw_labels, without_nodata
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.photos import open_for_model
from pottics_dask.images.rasters import Header, read_header
from pottics_dask.images.scaled import open_expecting


def read_labels(sample: Sample, encoding: Encoding) -> np.ndarray:
    """Class indices or VOID: int16 (H, W), aligned with `read_image`.

    Boxes are painted on the background class. Nodata is VOID, and so is an image that has only tags.
    """
    mask, indices = _read(sample, encoding)
    return np.ascontiguousarray(indices[mask.codes])


def read_tags(sample: Sample, encoding: Encoding) -> np.ndarray:
    """Which classes the image holds: bool (classes,). Boxes and tags imply the background."""
    return np.isin(np.arange(len(encoding.classes)), _read(sample, encoding)[1])


def _read(sample: Sample, encoding: Encoding) -> tuple[Mask, np.ndarray]:
    if sample.labels is None:
        raise InputError(f"{sample.image}: has no labels. Label it, or leave it out.")
    scaled = open_for_model(sample.image, encoding.scaling) if encoding.scaling else None
    image = scaled.image if scaled else open_expecting(sample.image, None, True)
    mask = draw_labels(sample.labels, Header.of(image))
    mask = without_nodata(mask, (scaled or Format1Image(image, None)).valid())
    # A tag may name a class that the model left out for lack of pixels.
    indices = [
        VOID if index is None and not count else index
        for index, count in zip(encoding.lookup(mask.labels), mask.counts, strict=True)
    ]
    if unknown := unknown_labels(mask.labels, indices):
        raise InputError(
            f"{sample.labels}: holds {listed(unknown)}, which the classes do not include. "
            "Correct the labels, or leave those pixels out with --ignore."
        )
    return mask, np.array(indices, np.int16)


def read_objects(sample: Sample) -> np.ndarray:
    """VOC's object numbers: int16 (H, W), with 0 for the background and VOID."""
    if not isinstance(sample.labels, MaskFile) or sample.labels.objects is None:
        raise InputError(f"{sample.image}: has no object mask. Add one to SegmentationObject.")
    mask = draw_aligned(MaskFile(sample.labels.objects), read_header(sample.image))
    numbers = [code if label.value is None else label.value for code, label in enumerate(mask.labels)]
    return np.array([VOID if number == 255 else number for number in numbers], np.int16)[mask.codes]
