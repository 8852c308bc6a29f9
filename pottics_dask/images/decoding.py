"""The linear map from the numbers that a file stores to the values that they encode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Decoding:
    """value = stored * scale + offset. `scales` and `offsets` have one item, or one for each channel."""

    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    @classmethod
    def from_coefficients(
        cls, scales: float | Sequence[float], offsets: float | Sequence[float]
    ) -> "Decoding | None":
        """Return None if every scale is 1 and every offset 0. A scale of 0 or NaN counts as unset."""
        scale_array, offset_array = np.broadcast_arrays(np.ravel(scales), np.ravel(offsets))
        scale_array = np.where(np.isfinite(scale_array) & (scale_array != 0), scale_array, 1.0)
        offset_array = np.where(np.isfinite(offset_array), offset_array, 0.0)
        if (scale_array == 1).all() and not offset_array.any():
            return None
        if not (np.ptp(scale_array) or np.ptp(offset_array)):
            scale_array, offset_array = scale_array[:1], offset_array[:1]
        return cls(tuple(scale_array.tolist()), tuple(offset_array.tolist()))

    @staticmethod
    def get_dtype(stored_dtype: np.dtype) -> np.dtype:
        """Return the smallest float type of at least 32 bits that represents every stored number."""
        return np.promote_types(stored_dtype, np.float32)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Return the values of `stored`, (h, w, channels), as a new float array."""
        values = stored.astype(self.get_dtype(stored.dtype), order="C")
        rows = values.reshape(len(values), -1)  # NumPy broadcasts slowly along a short last axis
        with np.errstate(over="ignore", invalid="ignore"):  # at nodata
            rows *= np.tile(np.array(self.scales, values.dtype), rows.shape[1] // len(self.scales))
            rows += np.tile(np.array(self.offsets, values.dtype), rows.shape[1] // len(self.offsets))
        return values
