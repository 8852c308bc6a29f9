"""Masks, before anything is decided about what their labels mean."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from pottics_dask.data.labels.encoding import MAX_CLASSES, TRANSPARENT, Label
from pottics_dask.errors import InputError
from pottics_dask.images.appearance import BILEVEL
from pottics_dask.images.crops import Whole
from pottics_dask.images.opening import open_image
from pottics_dask.images.rasters import Header, Raster, is_large, orient, read_raster
from pottics_dask.io.source import Source

SMEAR_REMEDY = "Export it again as PNG, without antialiasing, and resize masks by nearest neighbour only."
_OBJECTS_REMEDY = "If it numbers objects, pass --read-as objects."
CLEAR = 2**31 - 1

Supervision = Literal["mask", "boxes", "tags"]


@dataclass(frozen=True)
class Mask:
    """`codes` (H, W) indexes `labels`; `counts` are their pixels, of which a tag or hidden box has none."""

    codes: np.ndarray
    labels: tuple[Label, ...]
    counts: tuple[int, ...]
    oriented: bool = False  # it says for itself which way is up
    jpeg: bool = False
    weakly: Supervision | None = None  # what it would be taken for if weak labels were asked for
    hidden: tuple[str, ...] = ()  # the class of each shape that shapes of other classes wholly cover
    nodata: Label | None = None  # the label that the file tags as missing data, if it occurs
    tints: tuple[Label, ...] = ()  # the values with the colours in which a TIFF displays them


class Labels(Protocol):
    """The labels of one image, in any form. `str` names them in messages."""

    @property
    def source(self) -> Source:
        """The file that holds them."""

    @property
    def supervision(self) -> Supervision:
        """How much they say about each pixel."""

    def digest(self) -> str:
        """A SHA-256 that changes when they do."""

    def draw(self, image: Header) -> Mask:
        """Their pixels, in the size at which they were made."""


@dataclass(frozen=True)
class MaskFile:
    """A mask in an image file or an array."""

    source: Source
    objects: Source | None = None  # a mask of instances, where the layout has one
    supervision: ClassVar[Supervision] = "mask"

    def __str__(self) -> str:
        return str(self.source)

    def digest(self) -> str:
        return self.source.digest()

    def draw(self, image: Header) -> Mask:
        numbers, raster = read_numbers(self.source)
        # A sample first, since sorting all the colours of a photo would take long.
        if numbers.itemsize > 1:
            self._check_count(len(np.unique(numbers[::7, ::7])))
        codes, found, counts = tabulate(numbers)
        self._check_count(len(found))
        mask = Mask(codes, _labels(found, raster), counts, raster.orientation != 1, raster.jpeg)
        if raster.tiff and raster.palette is not None and len(raster.palette) > 2:
            # A TIFF's colour table is a display setting, which may differ from file to file.
            mask = replace(mask, labels=tuple(_label(number, None) for number in found), tints=mask.labels)
        number = nodata_number(raster)
        missing = (label for label in mask.labels if number is not None and label.number == number)
        return replace(mask, nodata=next(missing, None))

    def _check_count(self, count: int) -> None:
        if count > MAX_CLASSES:
            raise InputError(
                f"{self}: has over {MAX_CLASSES} different values, the limit on classes, so it is a photo or "
                f"was smeared by JPEG or antialiasing. {SMEAR_REMEDY} {_OBJECTS_REMEDY}"
            )


def read_numbers(source: Source, largest: int = 65535) -> tuple[np.ndarray, Raster]:
    """One number per pixel, the right way up: its value, its packed colour, or CLEAR. And the file's data."""
    raster = read_raster(source)
    if raster.tiff and raster.palette is not None and len(raster.palette) == 2:  # one bit, in either polarity
        raster = replace(raster, palette=BILEVEL)
    if nodata_number(raster) == -1 and raster.nodata is not None:
        is_missing = np.isnan(raster.bands) if np.isnan(raster.nodata) else raster.bands == raster.nodata
        raster = replace(raster, bands=np.where(is_missing, np.int8(-1), raster.bands))
    return orient(_numbers(source, raster, largest), raster.orientation), raster


def nodata_number(raster: Raster) -> int | None:
    """The nodata value, or -1 for one that no class could have, such as NaN or -9999."""
    if raster.nodata is None:
        return None
    return int(raster.nodata) if 0 <= raster.nodata <= 65535 and raster.nodata % 1 == 0 else -1


def peek_labels(source: Source) -> tuple[Label, ...] | None:
    """The labels of a file that looks like a mask, with flat regions. None for a photo or a bad file."""
    if str(source).lower().endswith((".jpg", ".jpeg")):
        return None
    try:
        image = open_image(source, channels=1)
        if image.planes > 1 or is_large(image):  # its middle stands for it
            rows, columns = (slice(max(0, n // 2 - 512), min(n, n // 2 + 512)) for n in image.shape)
            source = Whole.of(image, keep=True).crop((rows, columns), image.planes // 2)
        mask = MaskFile(source).draw(Header((0, 0)))
    except InputError:
        return None
    changes = np.count_nonzero(mask.codes[:, 1:] != mask.codes[:, :-1])
    return mask.labels if len(mask.labels) <= 2 or 4 * changes < mask.codes.size else None


def tabulate(numbers: np.ndarray) -> tuple[np.ndarray, list[int], tuple[int, ...]]:
    """Like `np.unique` with inverse and counts, but over runs, of which a mask has few."""
    flat = numbers.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    lengths = np.diff(starts, append=flat.size)
    heads = flat[starts]
    found = np.unique(heads)
    runs = np.searchsorted(found, heads).astype(np.uint8 if len(found) <= 256 else np.uint16)
    counts = np.bincount(runs, lengths).astype(np.int64)
    return np.repeat(runs, lengths).reshape(numbers.shape), found.tolist(), tuple(counts.tolist())


def named_mask(canvas: np.ndarray, names: list[str]) -> Mask:
    """The mask of a canvas whose pixels index `names`."""
    codes, found, counts = tabulate(canvas)
    return Mask(codes, tuple(Label(name=names[index]) for index in found), counts)


def _is_colour(raster: Raster) -> bool:
    return raster.bands.shape[2] == 3 and raster.bands.dtype == np.uint8


def _numbers(source: Source, raster: Raster, largest: int = 65535) -> np.ndarray:
    bands = raster.bands
    if _is_colour(raster):
        numbers = _pack(bands)
    elif bands.shape[2] == 3 and (bands != bands[..., :1]).any():
        if bands.dtype == np.uint16 and bands.max() > 255:
            bands = bands >> 8
        elif not 0 <= _whole(source, bands).min() <= bands.max() <= 255:
            raise InputError(f"{source}: its colours are not within 0 to 255. Save it as 8-bit RGB.")
        return _numbers(source, replace(raster, bands=bands.astype(np.uint8)))
    else:
        numbers = _whole(source, bands[..., 0], largest)
    if raster.alpha is None or raster.palette is not None:
        return numbers
    if not raster.alpha.any() and bands.any():  # an alpha band that was never filled in
        return numbers
    return np.where(raster.alpha > raster.alpha.max() / 2, numbers, np.int32(CLEAR))


def _pack(bands: np.ndarray) -> np.ndarray:
    packed = np.ones(bands.shape[:2], np.int32)  # the leading 1 tells a colour from a value
    for band in range(3):
        packed <<= 8
        packed |= bands[..., band]
    return packed


def _whole(source: Source, values: np.ndarray, largest: int = 65535) -> np.ndarray:
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return values
    if values.dtype.kind == "f" and not (values == np.rint(values)).all():
        raise InputError(f"{source}: holds fractions or NaN. Give each class a whole number.")
    if values.max() > largest:
        raise InputError(
            f"{source}: holds the value {values.max()}. Number the classes from 0 to 65535. {_OBJECTS_REMEDY}"
        )
    if values.min() >= 0 and values.max() <= 65535:
        return values.astype(np.uint16)
    return (np.maximum(values, -1) if values.min() < 0 else values).astype(np.int32)


def _labels(found: list[int], raster: Raster) -> tuple[Label, ...]:
    colours: list[Any] = [None] * len(found)
    if raster.palette is not None:
        palette = [tuple(colour) for colour in raster.palette.tolist()]
        shown = [palette[value] for value in found]
        # A grey ramp adds nothing to the values, and a palette that repeats itself was never filled in.
        if shown != [(value,) * 3 for value in found] and list(map(palette.index, shown)) == found:
            colours = shown
    elif found in ([0, 65535], [65535]):  # black and white, widened by an editor
        colours = [(value >> 8,) * 3 for value in found]
    return tuple(map(_label, found, colours))


def _label(number: int, colour: Any) -> Label:
    if number == CLEAR:
        return TRANSPARENT
    if number >= 1 << 24:
        return Label(colour=(number >> 16 & 255, number >> 8 & 255, number & 255))
    return Label(number, colour)


def draw_aligned(labels: Labels, image: Header) -> Mask:
    """The mask as it lies on the photo that a viewer shows."""
    mask = labels.draw(image)
    if mask.codes.shape == image.shown:
        return mask
    if mask.codes.shape == image.stored and not mask.oriented:
        return replace(mask, codes=orient(mask.codes, image.orientation))
    raise size_mismatch(labels, mask.codes.shape, image)


def canvas_shape(labels: Labels, height: Any, width: Any, image: Header) -> tuple[int, int]:
    """The size that shapes say they were drawn at, checked before anything of that size is made."""
    shape = (int(height), int(width)) if height and width else image.shown
    if shape not in (image.shown, image.stored):
        raise size_mismatch(labels, shape, image)
    return shape


def size_mismatch(labels: object, shape: tuple[int, ...], image: Header) -> InputError:
    return InputError(
        f"{labels}: its size is {shape[1]} x {shape[0]}, but its image is {image.shown[1]} x "
        f"{image.shown[0]}. Export both at the same size, and check that they belong together."
    )
