"""The spread of an image's values in a few numbers, and of a set's from those."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pottics_dask.images.lazy import LazyImage, Pixels

Kind = Literal["8-bit", "counts", "fractions", "floats"]
KINDS: tuple[Kind, ...] = ("8-bit", "counts", "fractions", "floats")

# Sorted values are cut into cells of these shares, in ten thousands, finest at the two ends.
_TAIL = [5, 5, 10, 30, 50, 100, 100, 200]
_SHARES = np.array([*_TAIL, *[300] * 30, *reversed(_TAIL)])
_MIDDLES = (np.cumsum(_SHARES) - _SHARES / 2) / _SHARES.sum()
_TRIMMED = 0.001  # of the values at each end, which count as outliers
_SAMPLE = 2**15  # pixels
# Files often use these for missing or saturated pixels without saying so.
_FILLS = (-9999, -32768, -32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1)
_HUGE = 1e30


@dataclass(frozen=True, eq=False)
class Summary:
    """The picked channels of one image."""

    count: int  # of channels in the file
    places: tuple[int, ...]
    names: tuple[str, ...]  # of those picked, or none
    by_name: bool
    kind: Kind
    is_float: bool
    quantiles: np.ndarray  # float32 (cells, channels)
    pixels: np.ndarray  # (channels,) that the quantiles stand for

    @property
    def peak(self) -> float:
        """The highest value that is no outlier."""
        return float(self.quantiles[-3].max())

    def quantile(self, share: float) -> np.ndarray:
        return self.quantiles[np.searchsorted(_MIDDLES, share)]


def summarise(
    image: LazyImage, places: tuple[int, ...], by_name: bool = False, whole: Pixels | None = None
) -> Summary:
    """`whole` saves reading an image again whose only plane is at hand."""
    windows = list(image.sample_windows())
    parts = [whole] if whole else (image.pixels(window, 1, plane, places) for window, plane in windows)
    most = min(_SAMPLE, 32 * _SAMPLE // len(places))
    sample, share = _sample(parts, most if whole else 1 + most // len(windows))
    values = np.ascontiguousarray(sample.T, np.float64)
    is_fill = np.isin(values, _FILLS) | (np.abs(values) > _HUGE)
    values[is_fill] = np.inf
    values.sort(axis=1)
    counts = (~is_fill).sum(axis=1)
    # Rounded towards the middle, so that not even a tiny image's one hot pixel is taken.
    ranks = _MIDDLES[:, None] * (counts - 1)
    ranks = np.where(_MIDDLES[:, None] < 0.5, np.ceil(ranks), np.floor(ranks)).astype(int)
    quantiles = np.zeros(ranks.shape, np.float32)
    for channel in np.flatnonzero(counts):
        quantiles[:, channel] = np.sort(values[channel, ranks[:, channel]])
    kind: Kind = "8-bit" if sample.dtype == np.uint8 else "counts"
    if sample.dtype.kind == "f" and (values != np.rint(values)).any():
        kind = _kind_of_floats(quantiles)
    pixels = np.ceil(counts / max(1, len(sample)) * share * math.prod(image.shape) * image.planes)
    names = tuple(
        image.channel_names[at] for at in places if len(image.channel_names) == image.shown_channels
    )
    return Summary(
        image.shown_channels, places, names, by_name, kind, sample.dtype.kind == "f", quantiles, pixels
    )


def combined(parts: Sequence[Summary]) -> Summary:
    """The summary of an image, from those of some of its windows."""
    if len(parts) == 1:
        return parts[0]
    quantiles = np.zeros_like(parts[0].quantiles)
    for channel in range(quantiles.shape[1]):
        values, weights = _weighted([s.quantiles for s in parts], [s.pixels for s in parts], channel)
        quantiles[:, channel] = values[np.searchsorted(np.cumsum(weights), _MIDDLES * weights.sum())]
    kind = parts[0].kind if all(s.kind in ("8-bit", "counts") for s in parts) else _kind_of_floats(quantiles)
    return replace(parts[0], kind=kind, quantiles=quantiles, pixels=np.sum([s.pixels for s in parts], axis=0))


def _kind_of_floats(quantiles: np.ndarray) -> Kind:
    return "fractions" if quantiles[2].min() >= -0.1 and quantiles[-3].max() <= 1.1 else "floats"


def _weighted(
    quantiles: Sequence[np.ndarray], pixels: Sequence[np.ndarray], channel: int
) -> tuple[np.ndarray, np.ndarray]:
    """One channel's quantiles of many images in order, and the weight of each."""
    values = np.concatenate([table[:, channel] for table in quantiles]).astype(np.float64)
    weights = np.outer([counts[channel] for counts in pixels], _SHARES).ravel()
    order = np.lexsort((weights, values))
    return values[order], weights[order]


def _sample(parts: Iterable[Pixels], most: int) -> tuple[np.ndarray, float]:
    """Valid pixels from all over each part, (n, channels), and the share of pixels that are valid."""
    samples, shares = [], []
    for values, valid in parts:
        width, places = values.shape[1], None if valid is None else np.flatnonzero(valid)
        count = values.shape[0] * width if places is None else len(places)
        # Steps of the golden ratio never fall in with the image's rows or with a pattern in it.
        chosen = (
            np.arange(count) if count <= most else (np.arange(most) * 0.6180339887 % 1 * count).astype(int)
        )
        samples.append(values[np.divmod(chosen if places is None else places[chosen], width)])
        shares.append(count / (values.shape[0] * width))
    return np.concatenate(samples), float(np.mean(shares))


def pooled(quantiles: Sequence[np.ndarray], pixels: Sequence[np.ndarray]) -> np.ndarray:
    """Each channel's low, high, mean and spread over many images, without outliers: (4, channels).

    It does not depend on the order of the images.
    """
    result = np.tile([[0.0], [1.0], [0.0], [1.0]], len(pixels[0]))
    for channel in range(result.shape[1]):
        values, weights = _weighted(quantiles, pixels, channel)
        if not (total := weights.sum()):
            continue
        low, high = values[np.searchsorted(np.cumsum(weights), [_TRIMMED * total, (1 - _TRIMMED) * total])]
        if low == high:  # all the signal is in the few pixels that would be trimmed
            low, high = values[weights > 0][[0, -1]]
        values = values.clip(low, high)
        mean = (values * weights).sum() / total
        spread = np.sqrt(((values - mean) ** 2 * weights).sum() / total)
        result[:, channel] = (low, high, mean, spread) if low < high else (low, low + 1, low, 1)
    return result
