"""What a kind of features must provide. To add one, subclass `Features` and list it in `FEATURES`."""

import abc
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from pottics_dask.config import Config
from pottics_dask.config.unaries import FEATURES
from pottics_dask.features.vectors import PatchVectors, VectorShape

T = TypeVar("T")

Descriptors = tuple[np.ndarray, ...]
"""A (scales, grid points, length) float32 array for each kind of descriptor. Points go row by row."""


class Cache(Protocol):
    def cached(self, stage: str, inputs: Any, kind: type[T], compute: Callable[[], T]) -> T:
        """`compute()`, which gives a dataclass of arrays, or its earlier result for the same `inputs`."""


class TrainingImages(Cache, Protocol):
    """The training images, in a random order that depends only on their pixels, and the workers."""

    @property
    def digests(self) -> Sequence[str]:
        """A hash of each image."""

    def map(self, label: str, function: Callable[..., T], count: int, *shared: Any) -> Iterable[T]:
        """`function(image, rng, *shared)` for each of the first `count` images."""

    def collect(self, label: str, function: Callable[..., T], items: Iterable[Any], *shared: Any) -> list[T]:
        """`function(item, *shared)` for a few items, each on a worker."""


class Features(abc.ABC):
    """Turns an image into vectors at the points of `descriptors.grid`.

    A subclass is a frozen dataclass of `settings`, which is a `StageSettings` with a `step`, and of what
    `fit` learned. The model file holds the learned fields. The setting classifier = "slr" also needs the
    patches' sizes, as `settings.cells`.
    """

    version: ClassVar[int]
    """Raise it when the same fields give other vectors. Models of another version are then refused."""

    are_embeddings: ClassVar[bool] = False
    """Whether each point has one dense vector from a network that saw the whole image. Such vectors get a
    classifier with a hidden layer, little smoothing and no image-level correction."""

    settings: Any

    @classmethod  # noqa: B027
    def require(cls, config: Config) -> None:
        """Raise InputError if these features cannot be computed here. It runs before training starts."""

    @classmethod
    @abc.abstractmethod
    def fit(cls, config: Config, images: TrainingImages) -> Self:
        """Learn whatever needs no labels."""

    @abc.abstractmethod
    def describe(self, image: np.ndarray, cache: Cache) -> Descriptors:
        """The descriptors of an (H, W, 3) uint8 image."""

    @abc.abstractmethod
    def encode(self, descriptors: Descriptors) -> PatchVectors:
        """The vectors of an image's descriptors, or of any selection of its points."""

    @property
    @abc.abstractmethod
    def shape(self) -> VectorShape:
        """That of the vectors that `encode` gives."""

    @property
    def for_images(self) -> "Features":
        """The features that encode the same descriptors for the image-level classifier."""
        return self

    @property
    def key(self) -> Any:
        """All that decides the vectors of an image, for the store's keys."""
        return type(self).__name__, self.version, self


def features_class(name: str) -> type[Features]:
    """The class for a value of the setting `features`."""
    return pkgutil.resolve_name(FEATURES[name])
