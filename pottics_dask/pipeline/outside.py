"""Unaries and proposals that another program made, in place of ours."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from pottics_dask import data
from pottics_dask.data.problems import listed
from pottics_dask.errors import ImageError, InputError
from pottics_dask.pipeline.model import Model
from pottics_dask.store import digest
from pottics_dask.unaries import ArrayUnary

Network = Callable[[np.ndarray], Any]
"""From an RGB image, uint8 (H, W, 3), to its pixels' class probabilities."""


@dataclass(frozen=True)
class OutsideInputs:
    """The outside unaries and proposals of one image."""

    unaries: data.Source | Network | None = None
    proposals: data.Source | None = None
    name: str = ""  # the image's

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise ImageError(str(error), {self.name: str(error)}) from None

    def digest(self) -> str:
        with self._blamed():
            return digest(*map(_digest, (self.unaries, self.proposals)))

    def unary(self, photo: np.ndarray, shape: tuple[int, int], encoding: data.Encoding) -> ArrayUnary:
        """For a full-size `photo` whose working size is `shape`."""
        source = self.unaries
        if callable(source):
            source = data.Source.of(np.asarray(source(photo)), "the result of the `unaries` function")
        with self._blamed():
            posteriors = data.read_probabilities(source, photo.shape[:2], encoding)
        if posteriors.shape[:2] != shape:
            planes = (Image.fromarray(plane) for plane in np.moveaxis(posteriors, 2, 0))
            resized = (plane.resize(shape[::-1], Image.Resampling.BILINEAR) for plane in planes)
            posteriors = np.dstack(list(map(np.asarray, resized)))
        return ArrayUnary(np.array(posteriors, np.float32, order="C"))

    def masks(self, photo: np.ndarray, size: int, count: int) -> np.ndarray:
        """The best `count` masks of a full-size `photo`, at the working size."""
        with self._blamed():
            masks = data.read_segments(self.proposals, photo.shape[:2])[:count]
        small = [data.working_labels(mask.view(np.int8), size) for mask in masks]
        return np.array(small, bool).reshape(-1, *data.working_shape(photo.shape, size))


@dataclass(frozen=True)
class Outside:
    """Where a run's outside results are: each a folder or URL, and the unaries perhaps a function."""

    unaries: str | Network | None = None
    proposals: str | None = None

    def require(self, model: Model, methods: Iterable[str]) -> None:
        model.require(methods, unaries=self.unaries is not None, proposals=self.proposals is not None)

    def find(self, samples: Sequence[data.Sample], *, every: bool = True) -> "OutsideIndex":
        """Look up each image's files. If one is missing, raise an error that names the image.

        Without `every`, that image fails only when it is read, unless no image has a file.
        """
        if self.unaries is None and self.proposals is None:
            return OutsideIndex()
        names = [sample.name for sample in samples if not sample.is_weak]
        unaries, proposals = _find(self.unaries, names, every), _find(self.proposals, names, every)
        return OutsideIndex({name: OutsideInputs(unaries[name], proposals[name], name) for name in names})


@dataclass(frozen=True)
class OutsideIndex:
    given: Mapping[str, OutsideInputs] = field(default_factory=dict)

    def of(self, sample: data.Sample) -> OutsideInputs:
        return self.given.get(sample.name, OutsideInputs())

    def digest(self, samples: Iterable[data.Sample]) -> str | None:
        """A hash of the samples' outside inputs, in their order. None if the run has none."""
        return digest([self.of(sample).digest() for sample in samples]) if self.given else None

    def files(self) -> tuple[data.Source, ...]:
        sources = (source for given in self.given.values() for source in (given.unaries, given.proposals))
        return tuple(source for source in sources if isinstance(source, data.Source))


def _find(place: str | Network | None, names: Sequence[str], every: bool) -> dict[str, Any]:
    if not isinstance(place, str):
        return dict.fromkeys(names, place)
    found = data.find_outside(place, names)
    missing = [name for name in names if name not in found]
    folder = data.Source.of(place)

    def lacks(names: Sequence[str]) -> str:
        return f"{folder}: has no file for {listed(names)}. Name each after its image."

    if missing and not found:
        raise InputError(lacks(missing))
    if missing and every:
        raise ImageError(lacks(missing), {name: lacks([name]) for name in missing})
    return found | {name: data.Source.of(f"{folder.location}/{name}.*") for name in missing}


def _digest(source: data.Source | Network | None) -> str | None:
    """A function gets a new digest each time. It may have changed, so its results are never reused."""
    return None if source is None else uuid.uuid4().hex if callable(source) else source.digest()
