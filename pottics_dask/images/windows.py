"""Windows: the rows and columns of a part of an image, as two slices."""

import itertools
import math

Window = tuple[slice, slice]


def whole(shape: tuple[int, ...]) -> Window:
    return slice(0, shape[0]), slice(0, shape[1])


def split(window: Window, side: int) -> list[Window]:
    """Even parts of a window, of at most `side` pixels a side."""

    def parts(span: slice) -> list[slice]:
        count = math.ceil((length := span.stop - span.start) / side)
        return [
            slice(*ends)
            for ends in itertools.pairwise(span.start + length * i // count for i in range(count + 1))
        ]

    return list(itertools.product(parts(window[0]), parts(window[1])))


def within(inner: Window, outer: Window) -> Window:
    """`inner`, counted from the corner of `outer`."""
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
    return rows, columns


def overlap(first: Window, second: Window) -> Window:
    pairs = zip(first, second, strict=True)
    rows, columns = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    return rows, columns


def shape_of(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def cells(window: Window, step: tuple[int, int]) -> list[Window]:
    """The parts of a window in each cell of a grid that starts at the image's corner."""
    spans = (
        [
            slice(max(at, part.start), min(at + n, part.stop))
            for at in range(part.start // n * n, part.stop, n)
        ]
        for part, n in zip(window, step, strict=True)
    )
    return [(rows, columns) for rows, columns in itertools.product(*spans)]


def widened(window: Window, shape: tuple[int, int], margin: int, grid: int = 1) -> Window:
    rows, columns = (
        slice(
            max((part.start - margin) // grid * grid, 0), min(-(-(part.stop + margin) // grid) * grid, side)
        )
        for part, side in zip(window, shape, strict=True)
    )
    return rows, columns
