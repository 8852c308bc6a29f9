"""The network's scores for a whole image.

The image flows through the layers in bands of rows, and each layer keeps only the few bands that it still
needs. So memory does not grow with the height, and the same memory serves every band.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from pottics_dask.jit import kernel
from pottics_dask.network import layers
from pottics_dask.network.layers import BLOCK, aligned, new_map
from pottics_dask.network.unet import LEVELS, STRIDE, Layer, Network

Bands = Iterator[np.ndarray]  # maps, from the top down

_BAND = 2**15  # pixels, roughly


def class_scores(network: Network, inputs: np.ndarray, views: int = 1) -> np.ndarray:
    """Unnormalised log probabilities of each pixel.

    Parameters
    ----------
    inputs : float32 (h, w, inputs)
        From `network_inputs`.
    views : {1, 2, 4}
        The scores are the mean of those of so many evenly turned copies of the image.

    Returns
    -------
    float32 (h, w, classes)
    """
    return np.concatenate([scores for _, scores in score_bands(network, [inputs], inputs.shape[:2], views)])


def score_bands(
    network: Network, slabs: Iterable[np.ndarray], shape: tuple[int, ...], views: int = 1
) -> Iterator[tuple[slice, np.ndarray]]:
    """As `class_scores`, but it gives some rows and their scores at a time.

    `slabs` are the inputs, cut across at any rows. They are asked for as they are needed.
    """
    height, width = (max(-(-side // STRIDE), 4) * STRIDE for side in shape)
    count = max(1, height // STRIDE // -(-_BAND // (STRIDE * width)))
    edges = [height // STRIDE * band // count * STRIDE for band in range(count + 1)]
    sources = _tee(_filled(network, iter(slabs), shape, edges, width), views)
    turned = (network.turned(4 * view // views) if view else network for view in range(views))
    head, offsets = network.head / np.float32(views), np.tile(network.offsets, shape[1])
    lasts = zip(*map(_levels, turned, sources), strict=True)
    for (top, bottom), each in zip(itertools.pairwise(edges), lasts, strict=True):
        if top >= shape[0]:
            return
        rows = slice(top, min(bottom, shape[0]))
        scores = np.tile(offsets, rows.stop - top).reshape(rows.stop - top, shape[1], -1)
        for last in each:
            layers.add_head(last, head, scores)
        yield rows, scores


def _filled(
    network: Network, slabs: Iterator[np.ndarray], shape: tuple[int, ...], edges: list[int], width: int
) -> Bands:
    """The inputs as bands between these `edges`, with zeros beyond the image."""
    slab, first = np.empty((0, 0, 0), np.float32), 0
    for top, bottom in itertools.pairwise(edges):
        band, row = _new_band(len(network.gains), bottom - top, width), top
        band[:, :, shape[1] + 1 :] = band[:, max(shape[0] - top, 0) + 1 :] = 0
        while row < min(bottom, shape[0]):
            if row == first + len(slab):
                slab, first = np.ascontiguousarray(next(slabs), np.float32), row
                if slab.shape[2] != len(network.gains):
                    raise ValueError(f"the network reads {len(network.gains)} inputs, not {slab.shape[2]}")
            layers.fill(part := slab[row - first : bottom - first], network.gains, row - top, band)
            row += len(part)
        yield band


def _levels(network: Network, bands: Bands, level: int = 0) -> Bands:
    """Down from this level to the last, and up again."""
    down = _convolved(network.down[level], bands)
    if level < LEVELS - 1:
        onward, across = _tee(down, 2)
        down = map(_summed, _levels(network, map(_pooled, onward), level + 1), across)
    return _convolved(network.up[level], down)


def _convolved(layer: Layer, bands: Bands) -> Bands:
    """A band waits for the next, whose first row is the bottom of its frame."""
    band = next(bands)
    band[:, 0] = 0
    for below in itertools.chain(bands, [None]):
        if below is None:
            band[:, -1] = 0
        else:
            band[:, -1], below[:, 0] = below[:, 1], band[:, -2]
        layer.apply(band, out := aligned((len(layer.filters), *band.shape[1:]), np.empty))
        band = below  # type: ignore[assignment]
        yield out


def _pooled(fine: np.ndarray) -> np.ndarray:
    coarse = _new_band(len(fine) * BLOCK, fine.shape[1] // 2 - 1, fine.shape[2] // 2 - 1)
    layers.pool(fine, coarse)
    return coarse


def _summed(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    layers.add_enlarged(coarse, fine, fine)
    return fine


def _new_band(channels: int, height: int, width: int) -> np.ndarray:
    """A map in which only the frame's sides are set."""
    band = new_map(channels, height, width, np.empty)
    band[:, :, :: width + 1] = 0
    return band


def _tee(bands: Bands, count: int) -> list[Bands]:
    """Unlike `itertools.tee`, which frees 57 items at a time, this lets go of a band once all have had it."""
    queues = [deque[np.ndarray]() for _ in range(count)]

    def branch(own: deque[np.ndarray]) -> Bands:
        while True:
            if not own:
                if (band := next(bands, None)) is None:
                    return
                for queue in queues:
                    queue.append(band)
            yield own.popleft()

    return list(map(branch, queues))


def likeliest(scores: np.ndarray) -> np.ndarray:
    """The argmax of (h, w, classes) along its last axis, as int16. For few classes it is far faster."""
    return _likeliest(np.ascontiguousarray(scores, np.float32))


@kernel
def _likeliest(scores: np.ndarray) -> np.ndarray:
    labels = np.empty(scores.shape[:2], np.int16)
    for y in range(scores.shape[0]):
        for x in range(scores.shape[1]):
            best, most = 0, scores[y, x, 0]
            for k in range(1, scores.shape[2]):
                best, most = (k, scores[y, x, k]) if scores[y, x, k] > most else (best, most)
            labels[y, x] = best
    return labels
