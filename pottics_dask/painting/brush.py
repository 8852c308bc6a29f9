"""The pixels that a round brush covers, by square cells, so that a stroke costs the same on any image."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pottics_dask.images import Window

CELL = 512  # pixels a side
Cell = tuple[int, int, int]  # its plane, row and column


def cell_window(cell: Cell, shape: tuple[int, int]) -> Window:
    rows, columns = (slice(at * CELL, min((at + 1) * CELL, n)) for at, n in zip(cell[1:], shape, strict=True))
    return rows, columns


def cells_in(window: Window, plane: int) -> Iterator[Cell]:
    rows, columns = (range(span.start // CELL, -(-span.stop // CELL)) for span in window)
    return itertools.product([plane], rows, columns)


def covered(
    points: Sequence[Sequence[float]], size: int, shape: tuple[int, int], plane: int
) -> dict[Cell, np.ndarray]:
    """A bool mask for each cell that a brush of diameter `size` touches along `points`, each an x and a y."""
    path, radius, masks = np.floor(points).astype(int)[:, ::-1], size / 2, dict[Cell, np.ndarray]()
    for start, end in zip(path, [*path[1:], path[-1]], strict=True):
        low = np.maximum(np.minimum(start, end) - size // 2, 0)
        high = np.minimum(np.maximum(start, end) + size // 2 + 1, shape)
        if (low >= high).any():
            continue
        down, across = end - start
        for cell in cells_in((slice(low[0], high[0]), slice(low[1], high[1])), plane):
            rows, columns = cell_window(cell, shape)
            y = np.arange(max(low[0], rows.start), min(high[0], rows.stop))[:, None]
            x = np.arange(max(low[1], columns.start), min(high[1], columns.stop))
            dy, dx = y - start[0], x - start[1]
            along = ((dy * down + dx * across) / max(down**2 + across**2, 1)).clip(0, 1)
            inside = np.hypot(dy - along * down, dx - along * across) <= radius
            if inside.any():
                if cell not in masks:
                    masks[cell] = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
                masks[cell][y - rows.start, x - columns.start] |= inside
    return masks
