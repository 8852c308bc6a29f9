"""Masks that number objects instead of classes."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pottics_dask.data.labels.encoding import REST, UNTOLD, Encoding, Label
from pottics_dask.data.labels.masks import CLEAR, Mask, Supervision, named_mask, nodata_number, read_numbers
from pottics_dask.errors import InputError
from pottics_dask.images.photos import DEFAULT_SIZE
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source
from pottics_dask.measuring import Numbering, Reader, bordered_objects, connected_objects

OBJECTS, SEPARATE = "objects", "separate-objects"
_NAMES = ("background", "object", "border")
_BLACK = 1 << 24  # as read_numbers packs it


def object_classes(borders: bool) -> Encoding:
    return Encoding.of(Label(value, name=name) for value, name in enumerate(_NAMES[: 2 + borders]))


@dataclass(frozen=True)
class ObjectMask:
    """A mask with 0 for the background and a number or colour for each object.

    With `borders`, each object's rim is a class of its own. The numbers in `void` are not labelled.
    """

    source: Source
    borders: bool = False
    void: tuple[int, ...] = ()
    supervision: ClassVar[Supervision] = "mask"

    def __str__(self) -> str:
        return str(self.source)

    def digest(self) -> str:
        return hashlib.sha256(
            json.dumps([self.source.digest(), self.borders, self.void]).encode()
        ).hexdigest()

    def draw(self, image: Header) -> Mask:
        numbers, raster = read_numbers(self.source, largest=2**31 - 2)
        if (nodata := nodata_number(raster)) not in (None, 0):  # void beside a background, or else that
            numbers = np.where(numbers == nodata, np.int32(0 if numbers.all() else -1), numbers)
        is_void = np.isin(numbers, (-1, *self.void))
        inside = ~is_void & ~np.isin(numbers, (0, CLEAR, *[_BLACK] * (raster.bands.shape[2] == 3)))
        canvas = inside.astype(np.uint8)
        if self.borders and inside.any():
            canvas[inside & _rims(numbers, inside)] = 2
        canvas[is_void] = 3
        mask = named_mask(canvas, [*_NAMES, str(UNTOLD.name)])
        return replace(mask, oriented=raster.orientation != 1, jpeg=raster.jpeg)


def _rims(numbers: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The pixels near another number. A rim is wide enough to learn, but leaves a usual object its core."""
    from scipy import ndimage

    radius = np.sqrt(np.median(np.unique(numbers[inside], return_counts=True)[1]) / np.pi)
    wanted = max(2, radius / 5, 2 * max(numbers.shape) / DEFAULT_SIZE)
    size = 1 + 2 * max(1, round(min(wanted, radius / 3)))
    return ndimage.maximum_filter(numbers, size) != ndimage.minimum_filter(numbers, size)


def require_objects(encoding: Encoding) -> None:
    if not encoding.objects:
        raise InputError(f"This model has not learnt objects. Train one with --read-as {SEPARATE}.")


def find_objects(read: Reader, shape: tuple[int, int], encoding: Encoding) -> Numbering:
    """The objects of a prediction, whose class indices `read` gives by window. The background makes none."""
    if encoding.objects:
        return bordered_objects(read, shape, _NAMES.index("object"), _NAMES.index("border"))
    return connected_objects(read, shape, [index for index in encoding.lookup([REST]) if index is not None])


def number_objects(mask: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Number the objects in a prediction of a model that was trained on numbered objects.

    Each connected piece of the class "object" is one object, and takes the border around it.
    Specks of under four pixels are left out.

    Parameters
    ----------
    mask : (H, W) int array
        Class values, as `Segmenter.predict` returns them.
    encoding : Encoding
        The model's, `segmenter.model_.encoding`.

    Returns
    -------
    (H, W) int32 array
        0 for the background, and 1 to n for the objects, in reading order.
    """
    require_objects(encoding)
    mask = np.where(np.isin(mask, encoding.values), mask, 0)  # nodata is no object
    return find_objects(mask.__getitem__, mask.shape, encoding).read()
