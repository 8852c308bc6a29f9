"""A window of one plane of an image, as an image of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pottics_dask.images.lazy import LazyImage, Level, Window
from pottics_dask.images.summary import Summary, summarise
from pottics_dask.io.source import Source


class Whole:
    """The image that some crops share, so that a process reads its header once for them all."""

    def __init__(self, reopen: tuple[Callable[..., LazyImage], tuple[Any, ...]]) -> None:
        self._reopen = reopen
        self._image: LazyImage | None = None
        self._summaries: dict[tuple[int, ...], Summary] = {}

    @classmethod
    def of(cls, image: LazyImage, *, keep: bool = False) -> "Whole":
        """`keep` holds on to `image` itself, and so to any pixels that it has decoded."""
        assert image.reopen is not None
        whole = cls(image.reopen)
        whole._image = image if keep else None
        return whole

    def __reduce__(self) -> tuple[Any, ...]:
        return Whole, (self._reopen,)

    @property
    def source(self) -> Source:
        return self._reopen[1][0]

    def open(self) -> LazyImage:
        image = self._image or self._reopen[0](*self._reopen[1])
        if image.container != "photo":  # which would keep all its pixels
            self._image = image
        return image

    def summary(self, places: tuple[int, ...]) -> Summary:
        if places not in self._summaries:
            self._summaries[places] = summarise(self.open(), places)
        return self._summaries[places]

    def crop(self, window: Window, plane: int = 0, place: str = "") -> "Crop":
        return Crop(self.source.location, whole=self, window=window, plane=plane, place=place)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Crop(Source):
    """A source for `open_image`. `place` says in messages where it lies, such as "z 3, x 0, y 1024"."""

    whole: Whole
    window: Window
    plane: int = 0
    place: str = ""

    def __str__(self) -> str:
        return f"{self.whole.source} ({self.place})" if self.place else str(self.whole.source)

    @property
    def corner(self) -> tuple[int, int]:
        return self.window[0].start, self.window[1].start

    @property
    def is_plane(self) -> bool:
        return tuple(part.stop - part.start for part in self.window) == self.whole.open().shape

    @property
    def _identity(self) -> Any:
        return self.whole.source, self.plane, *((part.start, part.stop) for part in self.window)

    def image(self) -> LazyImage:
        """It has no pyramid, and its georeference is still that of the whole."""
        image = self.whole.open()
        index = image.index(0, self.window, self.plane)
        return replace(
            image,
            source=self,
            # What an array's fourth band means was settled for the whole.
            container="crop" if image.container == "array" else image.container,
            arrays=[_Part(image.arrays[0], index)],
            masks=[
                _Part(mask, tuple(index[image.axes.index(axis)] for axis in "YX")) for mask in image.masks[:1]
            ],
            reopen=(Crop.image, (self,)),
        )


@dataclass(frozen=True)
class _Part:
    array: Level
    index: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.index)

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        pairs = zip(self.index, index, strict=True)
        return self.array[tuple(slice(own.start + at.start, own.start + at.stop) for own, at in pairs)]


def position(image: LazyImage, plane: int) -> dict[str, int]:
    """Where a plane lies along each axis of the stack."""
    return dict(
        zip(image.stack, map(int, np.unravel_index(plane, list(image.stack.values()) or [1])), strict=False)
    )


def whole_source(source: Source) -> Source:
    return source.whole.source if isinstance(source, Crop) else source
