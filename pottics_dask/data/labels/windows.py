"""The labels of a large image or a stack, a window at a time."""

import hashlib
import itertools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from pottics_dask.data.labels.masks import Labels, Mask, Supervision, size_mismatch, tabulate
from pottics_dask.data.labels.placement import draw_labels, list_rasters, replace_rasters, void_uncovered
from pottics_dask.data.shapes.drawing import ShapeLabels
from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage, Window, open_image
from pottics_dask.images.axes import CHANNELS
from pottics_dask.images.crops import Whole, position
from pottics_dask.images.rasters import Header, is_large
from pottics_dask.images.warping import Grid, WarpedImage, warp_image
from pottics_dask.io.source import Source
from pottics_dask.io.text import expecting

_BAND = 2**26  # bytes of masks that are read at once


class Place(NamedTuple):
    """A window of one plane. Places sort in the order in which files are best read."""

    plane: int
    top: int
    left: int
    bottom: int
    right: int

    @property
    def window(self) -> Window:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left


@dataclass(frozen=True)
class WindowLabels:
    """One window's mask, compressed, so that no later stage reads the file again. `form` is the file's."""

    source: Source
    title: str
    form: type
    shape: tuple[int, ...]
    data: bytes = field(repr=False)
    mask: Mask = field(repr=False, compare=False)  # without its codes
    supervision: ClassVar[Supervision] = "mask"

    @classmethod
    def of(cls, labels: Labels, mask: Mask) -> "WindowLabels":
        data, empty = zlib.compress(mask.codes.tobytes(), 1), np.zeros(0, mask.codes.dtype)
        source = labels.source if isinstance(labels.source.location, str) else Source(empty, str(labels))
        return cls(source, str(labels), type(labels), mask.codes.shape, data, replace(mask, codes=empty))

    def __str__(self) -> str:
        return self.title

    def digest(self) -> str:
        return hashlib.sha256(repr((self.shape, self.mask.labels)).encode() + self.data).hexdigest()

    def draw(self, image: Header) -> Mask:
        codes = np.frombuffer(zlib.decompress(self.data), self.mask.codes.dtype)
        return replace(self.mask, codes=codes.reshape(self.shape))


def form_of(labels: Labels | None) -> type:
    return labels.form if isinstance(labels, WindowLabels) else type(labels)


def draw_windows(labels: Labels, image: LazyImage, places: Sequence[Place]) -> Iterator[Mask]:
    """The mask of each of the sorted `places`."""
    if image.planes == 1 and not is_large(image):
        return _cut(draw_labels(labels, Header.of(image)), places)
    if isinstance(labels, ShapeLabels):
        return _shapes(labels, image, places)
    return _rasters(labels, image, places)


def _cut(mask: Mask, places: Sequence[Place]) -> Iterator[Mask]:
    for place in places:
        codes, found, counts = tabulate(mask.codes[place.window])
        yield replace(mask, codes=codes, labels=tuple(mask.labels[code] for code in found), counts=counts)


def _shapes(labels: ShapeLabels, image: LazyImage, places: Sequence[Place]) -> Iterator[Mask]:
    header = Header.of(image)
    if (drawings := labels.parse_planes(image) if image.planes > 1 else [labels.drawing(header)]) is None:
        raise _no_plane(labels, image)
    if drawings[0].size != image.shape:
        raise size_mismatch(labels, drawings[0].size, header)
    bare: dict[tuple[int, int], Mask] = {}  # by shape; most windows of a slide are alike
    for place in places:
        drawing = drawings[place.plane]
        starts, ends = drawing.bounds[:, :2], drawing.bounds[:, 2:]
        is_bare = not ((starts < (place.right, place.bottom)) & (ends > (place.left, place.top))).all(1).any()
        if not (mask := bare.get(place.shape) if is_bare else None):
            with expecting(labels.format, labels):
                mask = replace(drawing.draw(*place.window), hidden=())  # a shape may show in the next window
        if is_bare:
            bare[place.shape] = mask
        yield mask


def _rasters(labels: Labels, image: LazyImage, places: Sequence[Place]) -> Iterator[Mask]:
    """Neighbouring windows are read together, since a strip of a TIFF runs through them all."""
    rasters = [_open_mask(source, image) for source in list_rasters(labels) or [labels.source]]
    masks = [raster.image for raster in rasters]
    depth = sum((mask.channels + mask.has_alpha) * mask.dtype.itemsize for mask in masks)
    for run in _runs(places, _BAND // depth):
        band = run[0]._replace(right=run[-1].right)
        held = [_held(mask, band, image) for mask in masks]
        for place in run:
            window = slice(0, place.shape[0]), slice(place.left - band.left, place.right - band.left)
            crops = [whole.crop(window) for whole in held]
            mask = replace_rasters(labels, crops).draw(Header(place.shape))
            yield void_uncovered(mask, rasters, place.window)


def _runs(places: Sequence[Place], pixels: int) -> Iterator[list[Place]]:
    """Windows side by side, of at most so many `pixels` together."""
    run: list[Place] = []
    for place in places:
        is_next = run and (*run[-1][:2], run[-1].right) == place[:3]
        if run and not (is_next and (place.right - run[0].left) * place.shape[0] <= pixels):
            yield run
            run = []
        run.append(place)
    yield from [run] if run else []


def _held(mask: LazyImage, band: Place, image: LazyImage) -> Whole:
    """One read of a mask, which stands for its file."""
    plane, at = band.plane, position(image, band.plane)
    if at and at.keys() == mask.stack.keys():  # perhaps in another order
        plane = int(np.ravel_multi_index([at[axis] for axis in mask.stack], list(mask.stack.values())))
    part = Whole.of(mask, keep=True).crop(band.window, plane).image()
    values = part.arrays[0][tuple(slice(0, length) for length in part.arrays[0].shape)]
    return Whole.of(replace(part, arrays=[values], reopen=mask.reopen), keep=True)


def _open_mask(source: Source, image: LazyImage) -> WarpedImage:
    """A mask that does not name its axes has those of its image, without the channels."""
    own = "".join(axis for axis in image.axes if axis not in CHANNELS)
    grid, opened = Grid.from_georeference(image.georeference, image.shape), []
    for axes in dict.fromkeys([None, own, "".join(image.stack) + "YX", own + "C", image.axes]):
        with suppress(InputError):
            raster = warp_image(open_image(source, axes, channels=1), grid)
            opened.append(mask := raster.image)
            is_alike = mask.stack == image.stack or list(mask.stack.values()) == list(image.stack.values())
            if mask.shape == image.shape and is_alike:
                return raster
    mask = opened[0] if opened else warp_image(open_image(source, channels=1), grid).image
    if mask.shape != image.shape:
        raise size_mismatch(source, mask.shape, Header.of(image))
    if mask.planes == 1:
        raise _no_plane(source, image)
    raise InputError(
        f"{source}: has {mask.planes} planes ({mask.axes}), but its image has {image.planes} ({image.axes}). "
        "Save a mask with the same planes as its image."
    )


def _no_plane(labels: object, image: LazyImage) -> InputError:
    return InputError(
        f"{labels}: labels one plane, but {image.source} is a stack of {image.planes} planes, with the axes "
        f"{image.axes}. Save the mask as a stack whose other planes are empty, or give --axes with a C if "
        "they are channels."
    )


def places_of(image: LazyImage, side: int) -> list[Place]:
    """A grid over every plane, of windows of at most `side` pixels a side."""
    rows, columns = (list(itertools.pairwise(_edges(length, side))) for length in image.shape)
    grid = itertools.product(range(image.planes), rows, columns)
    return [Place(plane, top, left, bottom, right) for plane, (top, bottom), (left, right) in grid]


def _edges(length: int, side: int) -> list[int]:
    """Multiples of `side`, as a file's tiles are. The last two share what is left, to avoid a sliver."""
    edges = [*range(0, length, side), length]
    if len(edges) > 2:
        edges[-2] = (edges[-3] + length + 1) // 2
    return edges
