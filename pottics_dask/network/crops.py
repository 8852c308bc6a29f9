"""The labelled pixels that the network trains on, and random crops of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pottics_dask.jit import kernel
from pottics_dask.network.layers import BLOCK

_UNIT = 1024  # tiles hold their inputs as 16-bit multiples of its inverse, in half the memory
_CELL = 16  # pixels a side, by which crops are placed
_OUTSIDE = 8  # pixels of a crop that may lie beyond its tile


@dataclass(frozen=True)
class Tile:
    """A part of a training image, at the network's scale."""

    inputs: np.ndarray  # (h, w, inputs) int16
    labels: np.ndarray  # (h, w) int16: -1 for void, or twice the class, plus 1 if the pixel is held out
    counts: np.ndarray  # (3, entries): a cell, a label, and how many pixels of the cell have it
    spreads: np.ndarray  # (inputs,) mean absolute values

    @classmethod
    def of(cls, inputs: np.ndarray, labels: np.ndarray, held_out: np.ndarray | bool = False) -> Self:
        """From `network_inputs`, class indices or -1, and which pixels are held out."""
        codes = np.where(labels < 0, -1, 2 * labels + held_out).astype(np.int16)
        rows, columns = (np.arange(side) // _CELL for side in codes.shape)
        cells, labelled, kinds = rows[:, None] * (columns[-1] + 1) + columns, codes >= 0, int(codes.max()) + 1
        pixels = np.bincount(cells[labelled] * kinds + codes[labelled])
        found = np.flatnonzero(pixels)
        counts = np.array([*np.divmod(found, max(kinds, 1)), pixels[found]], np.int32)
        whole = np.rint(inputs * _UNIT).clip(-32767, 32767).astype(np.int16)
        return cls(whole, codes, counts, np.abs(inputs[::4, ::4]).mean((0, 1), dtype=float))

    def __sizeof__(self) -> int:
        """Dask places tasks and spills by this."""
        return self.inputs.nbytes + self.labels.nbytes


@dataclass(frozen=True)
class Jitter:
    """How crops are varied, beyond flips and quarter turns. Gains and offsets are standard deviations."""

    upright: bool = False  # whether they are not even flipped or turned
    warped: float = 0.0  # the share that is turned by any angle, and zoomed
    zoom: float = 0.2  # at most, as a logarithm
    pasted: float = 0.0  # the share in which a corner comes from another crop
    gain: tuple[float, float] = (0.15, 0.05)  # of all channels together, and of each alone
    offset: tuple[float, float] = (0.2, 0.07)


class TilePool:
    """Draws crops. A share `evenness` of them lies on a class that is drawn evenly, and the rest anywhere."""

    def __init__(self, tiles: Sequence[Tile], classes: int, use_held_out: bool, evenness: float) -> None:
        self._tiles = tiles
        self._owners = np.repeat(np.arange(len(tiles)), [tile.counts.shape[1] for tile in tiles])
        self._cells, codes, pixels = np.hstack([tile.counts for tile in tiles])
        self._classes = np.append(np.arange(classes).repeat(2), -1).astype(np.int16)  # of each label
        if not use_held_out:
            self._classes[1::2], pixels = -1, pixels * (codes % 2 == 0)
        totals = np.bincount(codes // 2, pixels, classes)
        rates = (1 - evenness) / totals.sum() + evenness / np.count_nonzero(totals) / np.maximum(totals, 1)
        self._cumulative = np.cumsum(pixels * rates[codes // 2])

    def draw(
        self, gains: np.ndarray, channels: int, jitter: Jitter, rng: np.random.Generator, out: np.ndarray
    ) -> np.ndarray:
        """Fill a square map with a crop's inputs times `gains`, and give its labels, frame included.

        The first `channels` inputs are values, and any others their local differences.
        """
        side = out.shape[1] - 2
        labels, parts = np.full(out.shape[1:3], -1, np.int16), [(side, side)]
        if rng.random() < jitter.pasted:
            parts.append(tuple(rng.integers(side // 4, 3 * side // 4, 2).tolist()))
        for size in parts:
            tile, centre = self._place(size, rng)
            warped = rng.random() < jitter.warped
            angle = 2 * np.pi * (rng.random() if warped else rng.integers(4) / 4)
            axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            axes[:, 1] *= 1 - 2 * rng.integers(2)
            axes = axes * np.exp(jitter.zoom * rng.uniform(-1, 1)) if warped else axes.round()
            axes = np.eye(2) if jitter.upright else axes
            noise = rng.normal(size=(2, 1 + channels))
            gain, offset = (
                both * row[0] + each * row[1:]
                for (both, each), row in zip((jitter.gain, jitter.offset), noise, strict=True)
            )
            tones = np.zeros((2, len(gains)), np.float32)
            tones[0], tones[1, :channels] = (
                np.resize(np.exp(gain), len(gains)) * gains / _UNIT,
                offset * gains[:channels],
            )
            _crop(tile.inputs, tile.labels, self._classes, centre, axes, size, tones, out, labels)
        return labels

    def _place(self, size: tuple[int, int], rng: np.random.Generator) -> tuple[Tile, tuple[int, int]]:
        entry = np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1], side="right")
        tile, half = self._tiles[self._owners[entry]], min(size) // 2
        cell = divmod(int(self._cells[entry]), -(-tile.labels.shape[1] // _CELL))
        y, x = (
            int(min(max((at + 0.5) * _CELL + half * rng.uniform(-0.75, 0.75), margin), length - margin))
            for at, length in zip(cell, tile.labels.shape, strict=True)
            for margin in [min(half - _OUTSIDE, length // 2)]
        )
        return tile, (y, x)


@kernel
def _crop(
    inputs: np.ndarray,
    codes: np.ndarray,
    classes: np.ndarray,
    centre: tuple[int, int],
    axes: np.ndarray,
    size: tuple[int, int],
    tones: np.ndarray,
    out: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Fill a map's top left corner, of this `size`. Inputs are interpolated, and labels the nearest."""
    height, width, channels = inputs.shape
    values, results, plane = inputs.reshape(-1), out.reshape(-1), out[0].size
    for i in range(size[0]):
        for j in range(size[1]):
            down, across = i - size[0] // 2, j - size[1] // 2
            y = centre[0] + axes[0, 0] * down + axes[0, 1] * across
            x = centre[1] + axes[1, 0] * down + axes[1, 1] * across
            at = ((i + 1) * out.shape[2] + j + 1) * BLOCK
            if not (-0.5 <= y < height - 0.5 and -0.5 <= x < width - 0.5):
                labels[i + 1, j + 1] = -1
                for k in range(channels):
                    results[np.uint64(at + k // BLOCK * plane + k % BLOCK)] = 0
                continue
            labels[i + 1, j + 1] = classes[codes[np.uint64(y + 0.5), np.uint64(x + 0.5)]]
            y, x = max(y, 0.0), max(x, 0.0)
            top, left = np.int64(y), np.int64(x)
            lower, further = np.float32(y - top), np.float32(x - left)
            first = (top * width + left) * channels
            right, below = channels * (left + 1 < width), width * channels * (top + 1 < height)
            for k in range(channels):
                value = np.float32(values[np.uint64(first + k)])
                if lower + further > 0:
                    value += further * (np.float32(values[np.uint64(first + right + k)]) - value)
                    under = np.float32(values[np.uint64(first + below + k)])
                    under += further * (np.float32(values[np.uint64(first + below + right + k)]) - under)
                    value += lower * (under - value)
                results[np.uint64(at + k // BLOCK * plane + k % BLOCK)] = value * tones[0, k] + tones[1, k]
