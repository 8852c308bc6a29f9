"""Find the parts of a large image for which the pixel network provably has one answer."""

import math

from pottics_dask.images.scaled import ScaledImage
from pottics_dask.images.windows import Window, cells, shape_of, widened
from pottics_dask.pipeline.pixel_scores import reach

_MIN_SIZE = 512  # of a window, in the network's pixels; skipping a smaller one saves too little
_STRIP_SHAPE = 128, 2**12  # pixels that are compared at a time


def is_uniform(scaled: ScaledImage, window: Window, scale: float, plane: int) -> bool:
    """Return whether every input that the network reads for `window` at `scale` has the same value.

    The network then computes the same scores at every pixel of `window`. That does not hold near the
    image's edges, where it reads zero padding, nor for an image with any noise, however faint.
    """
    image, halo = scaled.image, reach(scale)
    input_window = widened(window, image.shape, halo)
    is_interior = shape_of(input_window) == tuple(size + 2 * halo for size in shape_of(window))
    if not is_interior or min(shape_of(window)) * scale < _MIN_SIZE:
        return False
    # The network reads a pyramid at a coarser level, and so does this test.
    read_scale = min(scale, 1) if len(image.levels) > 1 else 1
    if read_scale < 1:
        rows, columns = (
            slice(math.ceil(span.start * read_scale) + 1, int(span.stop * read_scale) - 1)
            for span in input_window
        )
        input_window = rows, columns
    first_pixel = None
    for strip in cells(input_window, _STRIP_SHAPE):
        values, valid = image.pixels(strip, read_scale, plane, scaled.places)
        if first_pixel is None:
            first_pixel = values[0, 0]
        if valid is not None or (values[0] != first_pixel).any() or (values != values[0]).any():
            return False
    return True
