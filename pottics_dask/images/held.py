"""Keep parts of an image in memory, so that many overlapping reads fetch and decode them once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pottics_dask.images.lazy import LazyImage, Level, Window

Index = tuple[slice, ...]


@dataclass
class Held:
    """A `Level` that answers from `parts` where it can. A part without values is read when first needed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    parts: list[tuple[Index, Any]] = field(default_factory=list)
    read: Callable[[Index], np.ndarray] | None = None

    def __getitem__(self, index: Index, /) -> np.ndarray:
        for at, (outer, values) in enumerate(self.parts):
            pairs = list(zip(index, outer, strict=True))
            if all(b.start <= a.start and a.stop <= b.stop for a, b in pairs):
                if values is None:
                    values = self._read(outer)
                    self.parts[at] = outer, values
                return values[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)]
        return self._read(index)

    def _read(self, index: Index) -> np.ndarray:
        assert self.read is not None, f"{index} is not held"
        return self.read(index)


def holding(image: LazyImage, window: Window, plane: int) -> LazyImage:
    """The same image, which keeps a full-size window of each level that it reads."""
    arrays: list[Level] = []
    for level, array in enumerate(image.arrays):
        rows, columns = (
            slice(part.start * own // full, min(-(-part.stop * own // full), own))
            for part, own, full in zip(window, image.levels[level], image.shape, strict=True)
        )
        index = image.index(level, (rows, columns), plane)
        arrays.append(Held(array.shape, array.dtype, [(index, None)], array.__getitem__))
    held = replace(image, arrays=arrays)
    if image.has_alpha:  # or each copy would sample the whole image again
        vars(held)["alpha_varies"] = image.alpha_varies
    return held
