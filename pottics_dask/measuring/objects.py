"""What counts as one object."""

from collections.abc import Collection

import numpy as np

from pottics_dask.measuring.numbering import SIDE, Numbering, Reader, Window

_LEAST_PIXELS = 4  # of an object with a border
_REACH = 128  # steps over which a core takes the border around it


def connected_objects(
    read: Reader, shape: tuple[int, int], skipped: Collection[int] = (), side: int = SIDE
) -> Numbering:
    """Pixels of one class that touch by a side or a corner.

    `read` gives a window's class indices. Negative ones and the `skipped` make no objects.
    """
    from skimage.measure import label

    def pieces(window: Window) -> np.ndarray:
        classes = _padded(read, window, shape, 1)
        return label((classes + 1) * ~np.isin(classes, [*skipped], kind="sort"), connectivity=2)

    return Numbering(shape, pieces, side)


def bordered_objects(
    read: Reader, shape: tuple[int, int], core: int, border: int, side: int = SIDE
) -> Numbering:
    """Pixels of the class `core` that touch by a side, with the nearest pixels of the class `border`.

    Border that reaches no core is an object of its own. Specks are left out.
    """
    from scipy import ndimage

    def pieces(window: Window) -> np.ndarray:
        margin = 2 if max(shape) <= side else _REACH + 2
        classes = _padded(read, window, shape, margin)
        numbers, count = ndimage.label(classes == core)
        is_border = classes == border
        _grow(numbers, is_border)
        frame = np.s_[margin - 1 : 1 - margin, margin - 1 : 1 - margin]
        numbers = numbers[frame]
        coreless, _ = ndimage.label(is_border[frame] & (numbers == 0))
        return np.where(coreless, coreless + count, numbers)

    return Numbering(shape, pieces, side, _LEAST_PIXELS)


def _grow(numbers: np.ndarray, free: np.ndarray) -> None:
    """Spread the numbers over the `free` pixels, but for those on the array's rim.

    Unlike in a watershed, ties go by direction alone, so that every window settles them alike.
    """
    width, flat = numbers.shape[1], numbers.reshape(-1)
    steps = (-width, -1, 1, width, -width - 1, -width + 1, width - 1, width + 1)
    is_open = np.pad(free[1:-1, 1:-1], 1).reshape(-1)
    front = np.flatnonzero(is_open)
    for _ in range(_REACH):
        taken = np.zeros(len(front), numbers.dtype)
        for step in steps:
            taken = np.where(taken, taken, flat[front + step])
        if not len(front := front[taken > 0]):
            return
        flat[front], is_open[front] = taken[taken > 0], False
        front = np.unique(np.concatenate([front[is_open[front + step]] + step for step in steps]))


def _padded(read: Reader, window: Window, shape: tuple[int, int], margin: int) -> np.ndarray:
    """The window and a margin, with -1 beyond the plane."""
    rows, columns = (
        slice(max(part.start - margin, 0), min(part.stop + margin, end))
        for part, end in zip(window, shape, strict=True)
    )
    lacking = [
        (margin - (part.start - wide.start), margin - (wide.stop - part.stop))
        for part, wide in zip(window, (rows, columns), strict=True)
    ]
    return np.pad(np.ascontiguousarray(read((rows, columns)), np.int32), lacking, constant_values=-1)
