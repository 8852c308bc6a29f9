"""A mask file that `predict` wrote, read back by window, so that measuring it needs no new prediction."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pottics_dask.data import VOID, Encoding
from pottics_dask.data.labels.objects import find_objects
from pottics_dask.data.outputs import mask_labels
from pottics_dask.images import LazyImage, Window, open_image
from pottics_dask.measuring import Numbering, Reader
from pottics_dask.measuring.ground import GroundGrid

_PACKED = np.array([1 << 16, 1 << 8, 1], np.int32)


@dataclass(frozen=True)
class Scale:
    """A pixel's nominal height and width in `unit`. On a map, `ground` has each pixel's true size."""

    unit: str
    spacing: tuple[float, float]
    ground: GroundGrid | None = None

    @classmethod
    def from_image(cls, image: LazyImage) -> "Scale":
        if not (size := image.pixel_size):
            return cls("px", (1.0, 1.0))
        if not (georeference := image.georeference):
            return cls("um", (size[0] * 1e6, size[1] * 1e6))
        return cls("m", size, GroundGrid(georeference, image.shape) if georeference.pixel_size else None)

    @property
    def area(self) -> float:
        return self.spacing[0] * self.spacing[1]


@dataclass(frozen=True)
class Plane:
    number: int
    place: dict[str, int]  # along "t" and "z", for a stack
    classes: Reader
    objects: Numbering


@dataclass(frozen=True)
class PredictedMask:
    file: LazyImage
    image: LazyImage  # that it was predicted for
    encoding: Encoding

    @classmethod
    def open(cls, location: str, image: LazyImage, encoding: Encoding) -> "PredictedMask":
        return cls(open_image(location).without_decoding(), image, encoding)

    def classes(self, window: Window, plane: int = 0) -> np.ndarray:
        """Class indices, int16, and VOID where there is none."""
        marks, indices = self._marks
        values = self.file.read(window, plane=self._planes[plane])
        if values.dtype == np.uint8 and values.shape[2] == 1:  # the usual case, by a quicker way
            return indices.take(np.searchsorted(marks, np.arange(256)), mode="clip")[values[..., 0]]
        return indices[np.searchsorted(marks, values @ _PACKED if values.shape[2] == 3 else values[..., 0])]

    @functools.cached_property
    def _planes(self) -> list[int]:
        """The file's plane for each of the image's, as the image may have Z before T."""
        stack = self.file.stack
        numbers = np.arange(self.file.planes).reshape(tuple(stack.values()))
        return numbers.transpose([list(stack).index(axis) for axis in self.image.stack]).ravel().tolist()

    @functools.cached_property
    def _marks(self) -> tuple[np.ndarray, np.ndarray]:
        """The values or packed colours that the file may hold, sorted, and the class index of each."""
        labels = mask_labels(self.encoding)
        is_coloured = self.file.channels == 3
        marks = np.array([_PACKED @ np.array(a.colour) if is_coloured else a.value for a in labels])
        order = np.argsort(marks, kind="stable")
        return marks[order], np.array([*range(len(labels) - 1), VOID], np.int16)[order]

    def objects(self, plane: int) -> Numbering:
        return find_objects(functools.partial(self.classes, plane=plane), self.image.shape, self.encoding)

    def planes(self) -> Iterator[Plane]:
        axes = [axis.lower() for axis in self.image.stack]
        for number, place in enumerate(np.ndindex(*self.image.stack.values())):
            classes = functools.partial(self.classes, plane=number)
            yield Plane(number, dict(zip(axes, place, strict=True)), classes, self.objects(number))

    def object_class(self, index: int) -> int:
        """The class to report for an object with pixels of this one. A border belongs to its object."""
        return 1 if self.encoding.objects else index
