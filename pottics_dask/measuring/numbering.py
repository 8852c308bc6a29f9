"""Join the pieces that each window finds into objects that are numbered across the whole plane."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pottics_dask.images.windows import Window

Reader = Callable[[Window], np.ndarray]

SIDE = 2048


class Runs(NamedTuple):
    """The stretches of one number along the rows of an array, in reading order."""

    numbers: np.ndarray
    rows: np.ndarray
    columns: np.ndarray  # where each starts
    lengths: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Runs":
        starts = np.ones(numbers.shape, bool)
        starts[:, 1:] = numbers[:, 1:] != numbers[:, :-1]
        flat = np.flatnonzero(starts)
        rows, columns = np.divmod(flat, numbers.shape[1])
        return cls(numbers[rows, columns], rows, columns, np.diff(flat, append=numbers.size))


class Numbering:
    """Objects numbered from 1 in the reading order of their first pixels, whatever the windows' size.

    Parameters
    ----------
    shape : (int, int)
    pieces : callable
        Given a window, numbers the connected pieces in its *frame*: the window and one more pixel on each
        side, (h + 2, w + 2). 0 is no object. Pieces of two frames are joined where they share a pixel.
    side : int
        Of the windows.
    least : int
        Objects of fewer pixels are left out.

    Attributes
    ----------
    count : int
    last_rows : ndarray of shape (count,)
        The lowest row of each object.
    """

    def __init__(self, shape: tuple[int, int], pieces: Reader, side: int = SIDE, least: int = 1) -> None:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        self.shape, self.side = shape, side
        rows, columns = ([slice(at, min(at + side, end)) for at in range(0, end, side)] for end in shape)
        self.windows = list(itertools.product(rows, columns))
        self._pieces = functools.lru_cache(1)(lambda at: pieces(self.windows[at]))
        self._across = -(-shape[1] // side)
        self._offsets = [0]  # of each window's pieces among those of all

        links, surveys = self._survey()
        total = self._offsets[-1]
        count, owners = connected_components(coo_array((np.ones(len(links[0]), bool), links), (total, total)))
        firsts, lasts = np.full(count, np.iinfo(np.int64).max), np.zeros(count, np.int64)
        own, first, last, pixels = surveys
        np.minimum.at(firsts, owners[own], first)
        np.maximum.at(lasts, owners[own], last)
        kept = np.flatnonzero(np.bincount(owners[own], pixels, count) >= least)
        kept = kept[np.argsort(firsts[kept])]
        numbers = np.zeros(count, np.int32)
        numbers[kept] = 1 + np.arange(len(kept))
        self._numbers, self.count, self.last_rows = numbers[owners], len(kept), lasts[kept]

    def _survey(self) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """The pairs of pieces that overlap; and each piece, its first pixel, its last row and its area."""
        links, surveys = [np.empty((2, 0), np.int64)], []
        bottoms: dict[int, np.ndarray] = {}
        right = np.empty(0)
        for at, (rows, columns) in enumerate(self.windows):
            frame, offset = self._pieces(at), np.int64(self._offsets[-1])
            self._offsets.append(int(offset + frame.max() + 1))
            if rows.start:
                links.append(_overlaps(frame[:2], offset, bottoms[columns.start]))
            if columns.start:
                links.append(_overlaps(frame[:, :2], offset, right))
            bottoms[columns.start], right = frame[-2:] + offset, frame[:, -2:] + offset
            runs = Runs.of(frame[1:-1, 1:-1])
            y, x = runs.rows + rows.start, runs.columns + columns.start
            own, first, which = np.unique(runs.numbers, return_index=True, return_inverse=True)
            last, pixels = np.zeros((2, len(own)), np.int64)
            np.maximum.at(last, which, y)
            np.add.at(pixels, which, runs.lengths)
            surveys.append(np.stack([own + offset, (y * self.shape[1] + x)[first], last, pixels])[:, own > 0])
        return tuple(np.hstack(links)), np.hstack(surveys)

    def frame(self, window: Window) -> np.ndarray:
        """The objects' numbers in the frame of one of `windows`, int32 (h + 2, w + 2)."""
        at = window[0].start // self.side * self._across + window[1].start // self.side
        return self._numbers[self._offsets[at] : self._offsets[at + 1]][self._pieces(at)]

    def frames(self) -> Iterator[tuple[Window, np.ndarray]]:
        return ((window, self.frame(window)) for window in self.windows)

    def read(self, window: Window = np.s_[:, :]) -> np.ndarray:
        """The number of each pixel of any window, int32 (h, w)."""
        (top, bottom, _), (left, right, _) = map(slice.indices, window, self.shape)
        numbers = np.empty((bottom - top, right - left), np.int32)
        for y in range(top - top % self.side, bottom, self.side):
            for x in range(left - left % self.side, right, self.side):
                own = self.frame(np.s_[y:, x:])[1:-1, 1:-1]
                own = own[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
                numbers[max(y - top, 0) :, max(x - left, 0) :][: len(own), : own.shape[1]] = own
        return numbers


def shifted(frame: np.ndarray, down: int, right: int) -> np.ndarray:
    """For each pixel of a frame's window, its neighbour in that direction."""
    return frame[1 + down : len(frame) - 1 + down, 1 + right : frame.shape[1] - 1 + right]


def _overlaps(strip: np.ndarray, offset: np.int64, other: np.ndarray) -> np.ndarray:
    return np.unique(np.stack([strip[strip > 0] + offset, other[strip > 0]]), axis=1)
