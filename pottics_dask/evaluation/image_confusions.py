"""The confusion matrices of many images, as one sparse table."""

from collections.abc import Iterable

import numpy as np


def tabulate_confusions(entries: Iterable[tuple[np.ndarray, np.ndarray]], column_count: int) -> np.ndarray:
    """Return rows of (image index, labelled class, predicted class, pixel count).

    `entries` has each image's non-zero flat indices and counts, in a matrix of `column_count` columns.
    """
    tables = [
        np.column_stack([np.full(len(counts), image_index), *np.divmod(indices, column_count), counts])
        for image_index, (indices, counts) in enumerate(entries)
    ]
    return np.concatenate(tables, dtype=np.int64)
