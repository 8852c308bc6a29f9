"""What the CRF, the baselines and the figures need of a unary."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pottics_dask.regions import pool


class Unary(abc.ABC):
    """The class posteriors of every pixel of one image, at the working size.

    A subclass needs only `classes` and `bands`. The last three methods give the CRF further evidence.
    """

    @property
    @abc.abstractmethod
    def classes(self) -> int: ...

    @abc.abstractmethod
    def bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Consecutive rows of the image, with their posteriors: (rows, W, classes) float32."""

    def dense(self) -> np.ndarray:
        """All the posteriors at once, (H, W, classes)."""
        return np.concatenate([band for _, band in self.bands()])

    def pool(self, regions: np.ndarray) -> np.ndarray:
        """The mean posteriors of each region of an (H, W) map, (regions, classes)."""
        return pool(regions, self.bands(), self.classes)

    def labels(self) -> np.ndarray:
        """Each pixel's likeliest class, (H, W) int16."""
        return np.concatenate([band.argmax(2).astype(np.int16) for _, band in self.bands()])

    def segment_scores(self, superpixels: np.ndarray, members: np.ndarray) -> np.ndarray:
        """How well each segment matches each class as a whole, (segments, classes)."""
        return np.zeros((len(members), self.classes), np.float32)

    def context_maps(self) -> np.ndarray | None:
        """(3, places, classes): which classes the image holds, where they are, and where they usually are."""
        return None

    def embeddings(self, y: np.ndarray, x: np.ndarray) -> np.ndarray | None:
        """A vector at each of these pixels, (pixels, length). Pixels of one object have similar vectors."""
        return None


@dataclass(frozen=True)
class ArrayUnary(Unary):
    posteriors: np.ndarray  # (H, W, classes) float32

    @property
    def classes(self) -> int:
        return self.posteriors.shape[2]

    def bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        yield slice(None), self.posteriors
