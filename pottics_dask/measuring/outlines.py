"""Objects as polygons along their pixels' edges, which are valid by the OGC's rules.

Those rules want a polygon's inside connected, so pixels that touch only by a corner make separate *parts*.
Each window gives the corners of the parts' outlines. Along any line of the grid, a part's corners are joined
in pairs, so sorting them gives the edges, and windows leave no seams.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from pottics_dask.measuring.numbering import Numbering, Window, shifted

Polygon = list[np.ndarray]


def outlines(objects: Numbering) -> Iterator[tuple[int, list[Polygon]]]:
    """Each object's number and polygons, as soon as the windows have passed it.

    A polygon is its outer ring and then its holes. A ring is closed, and is (corners + 1, 2), x and y. Outer
    rings have a positive signed area, and holes a negative one.
    """
    from skimage.measure import label

    parts = Numbering(
        objects.shape, lambda window: label(objects.frame(window), connectivity=1), objects.side
    )
    waiting: list[np.ndarray] = []
    for window, frame in parts.frames():
        waiting += _corners(frame, objects.frame(window), window)
        if window[1].stop == objects.shape[1]:
            corners = np.hstack(waiting)
            is_whole = objects.last_rows[corners[0] - 1] < window[0].stop
            waiting = [corners[:, ~is_whole]]
            yield from _traced(corners[:, is_whole])


def _corners(frame: np.ndarray, objects: np.ndarray, window: Window) -> Iterator[np.ndarray]:
    """Rows of object, part, y, x, and whether the outline leaves the corner sideways.

    Of the four pixels around a corner, one is unlike its two neighbours. y and x are doubled, plus 1 if that
    one lies below or to the right. This orders the two corners at a point where a part touches itself.
    """
    for right in (-1, 1):
        y, x = np.nonzero(shifted(frame, 0, 0) != shifted(frame, 0, right))
        own = shifted(frame, 0, 0)[y, x]
        for down in (-1, 1):
            is_concave = shifted(frame, down, right)[y, x] == own
            at = np.flatnonzero((own > 0) & (is_concave | (shifted(frame, down, 0)[y, x] != own)))
            is_below, is_right = down < 0, is_concave[at] == (right > 0)
            yield np.stack(
                [
                    shifted(objects, 0, 0)[y[at], x[at]],
                    own[at],
                    2 * (y[at] + window[0].start + (down > 0)) + is_below,
                    2 * (x[at] + window[1].start + (right > 0)) + is_right,
                    (is_right == is_below) != is_concave[at],
                ],
                dtype=np.int32,
            )


def _traced(corners: np.ndarray) -> Iterator[tuple[int, list[Polygon]]]:
    order = np.lexsort((corners[3], corners[2] // 2, corners[1], corners[0]))
    objects, parts, y, x, is_sideways = corners[:, order]
    pairs, upright = np.arange(len(y)) ^ 1, np.lexsort((y, x // 2, parts))
    following = np.empty_like(pairs)
    following[upright] = upright[pairs]
    points = np.column_stack([x, y]) // 2
    # A part's first corner is its top left one, so its outer ring comes first.
    rings = _cycles(np.where(is_sideways, pairs, following).tolist())
    for number, own in itertools.groupby(rings, lambda ring: int(objects[ring[0]])):
        polygons = itertools.groupby(own, lambda ring: parts[ring[0]])
        yield number, [[points[ring] for ring in polygon] for _, polygon in polygons]


def _cycles(following: list[int]) -> Iterator[list[int]]:
    for start in range(len(following)):
        cycle = [at := start]
        while following[at] >= 0:
            following[at], at = -1, following[at]
            cycle.append(at)
        if len(cycle) > 1:
            yield cycle
