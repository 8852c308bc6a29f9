"""Weak labels: boxes, and tags that only say which classes an image holds."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from pottics_dask.data.labels.encoding import REST, UNTOLD, VOID, Encoding, Label
from pottics_dask.data.labels.masks import Mask, Supervision, tabulate
from pottics_dask.errors import InputError
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source


class Box(NamedTuple):
    """The edges are those of pixels: a box from 0 to 1 covers the first."""

    label: Label
    left: float
    top: float
    right: float
    bottom: float

    @property
    def area(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)


def paint_boxes(file: object, boxes: Iterable[Box], shape: tuple[int, int]) -> Mask:
    """Smaller boxes cover larger ones, whatever their order in the file."""
    codes = {REST: 0}
    canvas = np.zeros(shape, np.uint16)
    for box in sorted(boxes, key=lambda box: (-box.area, str(box.label))):
        inside = canvas[_span(box.top, box.bottom), _span(box.left, box.right)]
        if not inside.size:
            raise InputError(
                f"{file}: a box of {box.label} is inside out, or lies outside the image of {shape[1]} x "
                f"{shape[0]} pixels. Correct it, and check that the two files belong together."
            )
        inside[...] = codes.setdefault(box.label, len(codes))
    _, found, counts = tabulate(canvas)
    pixels = dict(zip(found, counts, strict=True))
    return Mask(canvas, tuple(codes), tuple(pixels.get(code, 0) for code in codes.values()))


def _span(start: float, stop: float) -> slice:
    """The pixels whose centres it covers, and at least one."""
    first, end = math.floor(start + 0.5), math.floor(stop + 0.5)
    return slice(max(first, 0), max(end + (first == end and start <= stop), 0))


@dataclass(frozen=True)
class Tags:
    source: Source
    image: str
    names: tuple[str, ...]
    supervision: ClassVar[Supervision] = "tags"

    @classmethod
    def of(cls, source: Source, image: str, words: Sequence[str], table: Encoding | None = None) -> "Tags":
        """A number that is no name in the `table` is a class's value."""
        return cls(source, image, tuple(sorted({_name(w.strip(), table) for w in words if w.strip()})))

    def __str__(self) -> str:
        return f"{self.source} (tags of {self.image})"

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.names).encode()).hexdigest()

    def draw(self, image: Header) -> Mask:
        labels = (UNTOLD, REST, *(Label(name=name) for name in self.names))
        counts = (math.prod(image.shown), *[0] * (len(labels) - 1))
        return Mask(np.zeros(image.shown, np.uint8), labels, counts, oriented=True)


def _name(word: str, table: Encoding | None) -> str:
    if table and word.isdecimal() and table.lookup([Label(name=word)]) == [None]:
        [index] = table.lookup([Label(int(word))])
        if index is not None and index != VOID:
            return table.names[index]
    return word
