"""Run the pixel network on any window of an image, in bounded memory and with no seams."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pottics_dask.images import Pixels, Window
from pottics_dask.images.held import holding
from pottics_dask.images.resampling import area_taps, averaged
from pottics_dask.images.scaled import ScaledImage
from pottics_dask.images.windows import overlap, shape_of, split, whole, widened, within
from pottics_dask.network import (
    CONTRAST_REACH,
    REACH,
    STRIDE,
    Network,
    input_count,
    network_inputs,
    score_bands,
)

SIDE = 4096  # of what the network scores in one pass, without the margins
_SLAB, _LEAST_ROWS = 6 * 2**20, 128  # inputs that are made at once
_SCORES = 2**25  # that are held, to be enlarged
_PIECE = 2**20  # values that are enlarged at once

InputsCallback = Callable[[np.ndarray, tuple[float, float], float, Window], None]
"""Takes inputs, the full-size position of their first pixel, their scale, and the window being scored."""


def read_inputs(image: ScaledImage, window: Window, scale: float, plane: int = 0) -> Pixels:
    """The network's inputs for a window of the image at `scale`, whatever other windows are read."""
    wide = widened(window, image.image.shape_at(scale), CONTRAST_REACH)
    is_whole = tuple(part.stop - part.start for part in wide) == image.image.shape_at(scale)
    values, valid = image.standardised(None if is_whole else wide, scale, plane)
    inner = within(window, wide)
    return Pixels(network_inputs(values, valid)[inner], None if valid is None else valid[inner])


def pixel_scores(
    network: Network,
    image: ScaledImage,
    scale: float,
    views: int,
    window: Window | None = None,
    plane: int = 0,
    on_inputs: InputsCallback | None = None,
) -> Iterator[tuple[Window, np.ndarray]]:
    """Pieces that cover a window of the full-size image: each one's place, and its scores, (h, w, classes).

    The caller may change the scores. `on_inputs` receives each slab of the network's inputs.
    """
    shape, small = image.image.shape, image.image.shape_at(scale)
    side = SIDE if small == shape else min(SIDE, math.isqrt(_SCORES // len(network.head)))
    for rows, columns in split(window or whole(shape), max(1, int(side / scale))):
        across = area_taps(columns, small[1], shape[1])
        seen = widened((area_taps(rows, small[0], shape[0]).span, across.span), small, REACH, STRIDE)
        slabs = _slabs(image, seen, (rows, columns), scale, plane, on_inputs)
        bands = score_bands(network, slabs, shape_of(seen), views)
        if small == shape:
            for band, scores in bands:
                place = slice(seen[0].start + band.start, seen[0].start + band.stop), seen[1]
                if min(shape_of(wanted := overlap(place, (rows, columns)))) > 0:
                    yield wanted, scores[within(wanted, place)]
            continue
        scores = np.empty((*shape_of(seen), len(network.head)), np.float32)
        for band, found in bands:
            scores[band] = found
        step = max(1, _PIECE // ((columns.stop - columns.start) * len(network.head)))
        for top in range(rows.start, rows.stop, step):
            down = area_taps(band := slice(top, min(top + step, rows.stop)), small[0], shape[0])
            yield (
                (band, columns),
                averaged(scores[within((down.span, across.span), seen)], None, down, across)[0],
            )


def _slabs(
    image: ScaledImage,
    seen: Window,
    window: Window,
    scale: float,
    plane: int,
    on_inputs: InputsCallback | None,
) -> Iterator[np.ndarray]:
    """Yield the inputs of `seen`, some rows at a time. `window` is the full-size window that they score."""
    height, width = shape_of(seen)
    step = max(_SLAB // (width * input_count(image.scaling.channels)), _LEAST_ROWS)
    if height > step:  # slabs overlap, and a file's strips and tiles are to be decoded once
        input_window = widened(window, image.image.shape, reach(scale))
        image = replace(image, image=holding(image.image, input_window, plane))
    for top in range(seen[0].start, seen[0].stop, step):
        values = read_inputs(image, (slice(top, min(top + step, seen[0].stop)), seen[1]), scale, plane).values
        if on_inputs:
            on_inputs(values, (top / scale, seen[1].start / scale), scale, window)
        yield values


def reach(scale: float) -> int:
    """How many full-size pixels beyond a window `pixel_scores` reads, at most."""
    return math.ceil((REACH + STRIDE + CONTRAST_REACH + 4) / scale) + 2
