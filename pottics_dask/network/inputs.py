"""What the network reads: each channel, and its difference from the mean around it.

Lighting often changes more from one image to the next than from one class to the next. The differences
spare a network with few labels from having to learn that.
"""

import numpy as np

from pottics_dask.jit import kernel

CONTRAST_REACH = 20  # pixels on each side
_FEW = 8  # channels; more would not fit one block with their differences, and say enough without them


def input_count(channels: int) -> int:
    return 2 * channels if channels <= _FEW else channels


def network_inputs(values: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Float32 (h, w, inputs), from standardised (h, w, channels) that are 0 where they are not `valid`."""
    values = np.ascontiguousarray(values, np.float32)
    height, width, channels = values.shape
    if input_count(channels) == channels:
        return values
    out = np.empty((height, width, 2 * channels), np.float32)
    _add_contrast(
        values, np.ones((height, width), bool) if valid is None else np.array(valid, order="C"), out
    )
    return out


@kernel
def _add_contrast(values: np.ndarray, valid: np.ndarray, out: np.ndarray) -> None:
    """Running sums down each column, and then along the row. In float64 they do not drift."""
    height, width, channels = values.shape
    rows, reach = values.reshape(height, -1), CONTRAST_REACH
    padded_sums, padded_counts = np.zeros((width + 2 * reach + 1) * channels), np.zeros(width + 2 * reach + 1)
    sums, counts, shares = padded_sums[reach * channels :], padded_counts[reach:], np.empty(width)
    for y in range(-reach, height):
        for row, sign in ((y + reach, 1.0), (y - reach - 1, -1.0)):
            if 0 <= row < height:
                for i in range(width * channels):
                    sums[i] += sign * rows[row, i]
                for x in range(width):
                    counts[x] += sign * valid[row, x]
        if y < 0:
            continue
        count = padded_counts[: 2 * reach + 1].sum()
        for x in range(width):
            shares[x] = 1 / count if valid[y, x] else 0.0
            count += counts[x + reach + 1] - padded_counts[x]
        for channel in range(channels):
            leaving = padded_sums[channel::channels]
            entering = sums[(reach + 1) * channels + channel :: channels]
            total = 0.0
            line = values[y, :, channel]
            own = out[y, :, channel]
            contrast = out[y, :, channels + channel]
            for x in range(2 * reach + 1):
                total += leaving[x]
            for x in range(width):
                own[x], contrast[x] = line[x], line[x] - total * shares[x]
                total += entering[x] - leaving[x]
