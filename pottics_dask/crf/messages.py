"""Labels under Potts edges, by sequential tree-reweighted message passing (Kolmogorov, 2006).

Changing one label at a time cannot move a whole patch of regions against strong edges. Messages can.
"""

import numpy as np

from pottics_dask.jit import inlined, kernel
from pottics_dask.simd import greatest, load, maximum, repeat, store

_LANES = 8
_NEVER = np.float32(-1e30)


class Potts:
    """Each of the `edges`, (edges, 2) int32 with the lower first, costs its strength if labels differ."""

    def __init__(self, regions: int, edges: np.ndarray, strengths: np.ndarray) -> None:
        self.edges, self.strengths = edges, strengths
        self.adjacency = _adjacency(regions, edges) if strengths.any() else None

    def labels(self, scores: np.ndarray, passes: int) -> tuple[np.ndarray, float]:
        """Labels, int16, and their score minus the edges' costs. They are optimal on a chain."""
        labels = np.empty(len(scores), np.int16)
        gaps = _best_alone(scores, labels)
        if self.adjacency is not None:
            # Keep the classes that are best in some region, and enough runners-up to fill the SIMD lanes.
            width = -(-np.count_nonzero(gaps == 0) // _LANES) * _LANES
            classes = np.argsort(gaps, kind="stable")[:width]
            narrow = np.full((len(scores), width), _NEVER)
            narrow[:, : len(classes)] = scores.take(classes, axis=1)
            _pass_messages(narrow, *self.adjacency, self.strengths, passes, labels)
            labels = classes.astype(np.int16).take(labels)
        return labels, _score(scores, self.edges, self.strengths, labels)


@kernel
def _adjacency(regions: int, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lists 2r and 2r + 1 are region r's lower and higher neighbours: where they start, regions and edges."""
    starts = np.zeros(2 * regions + 2, np.uint32)
    for edge in range(len(edges)):
        starts[2 * edges[edge, 0] + 3] += 1
        starts[2 * edges[edge, 1] + 2] += 1
    for place in range(1, len(starts)):
        starts[place] += starts[place - 1]
    others, numbers = np.empty(2 * len(edges), np.uint32), np.empty(2 * len(edges), np.uint32)
    for edge in range(len(edges)):
        for end in range(2):
            following = 2 * edges[edge, end] + 2 - end
            others[starts[following]], numbers[starts[following]] = edges[edge, 1 - end], edge
            starts[following] += 1
    return starts, others, numbers


@kernel
def _best_alone(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Write each region's best class. Return each class's smallest gap to the best, over regions."""
    gaps = np.full(scores.shape[1], np.inf, np.float32)
    for region in range(len(scores)):
        best, label = scores[region, 0], 0
        for k in range(1, len(gaps)):
            if scores[region, k] > best:
                best, label = scores[region, k], k
        labels[region] = label
        for k in range(len(gaps)):
            gap = best - scores[region, k]
            gaps[k] = gap if gap < gaps[k] else gaps[k]
    return gaps


@inlined
def _gather(
    scores: np.ndarray,
    region: int,
    messages: np.ndarray,
    numbers: np.ndarray,
    first: int,
    stop: int,
    belief: np.ndarray,
) -> None:
    for column in range(0, len(belief), _LANES):
        total = load(scores, (region, column), 8)
        for place in range(first, stop):
            total += load(messages, (numbers[place], column), 8)
        store(belief, (column,), total)


@kernel
def _pass_messages(
    scores: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    numbers: np.ndarray,
    strengths: np.ndarray,
    passes: int,
    labels: np.ndarray,
) -> None:
    """Passes alternate, and the last runs downwards. An edge holds only its latest message."""
    regions, width = scores.shape
    messages, belief = np.zeros((len(strengths), width), np.float32), np.empty(width, np.float32)
    for left in range(passes, 0, -1):
        upwards = 1 - left % 2
        for step in range(regions):
            region = step if upwards else regions - 1 - step
            first, middle, stop = starts[2 * region], starts[2 * region + 1], starts[2 * region + 2]
            _gather(scores, region, messages, numbers, first, stop, belief)
            share = repeat(1 / max(middle - first, stop - middle, 1), 8)
            for place in range(starts[2 * region + upwards], starts[2 * region + upwards + 1]):
                edge, top = numbers[place], repeat(_NEVER, 8)
                for column in range(0, width, _LANES):
                    offer = share * load(belief, (column,), 8) - load(messages, (edge, column), 8)
                    store(messages, (edge, column), offer)
                    top = maximum(top, offer)
                top, floor = greatest(top), repeat(-strengths[edge], 8)
                for column in range(0, width, _LANES):
                    store(messages, (edge, column), maximum(load(messages, (edge, column), 8) - top, floor))
    for region in range(regions):
        first, middle, stop = starts[2 * region], starts[2 * region + 1], starts[2 * region + 2]
        _gather(scores, region, messages, numbers, middle, stop, belief)
        for place in range(first, middle):
            belief[np.uint16(labels[others[place]])] += strengths[numbers[place]]
        best, label = belief[0], 0
        for k in range(1, width):
            if belief[k] > best:
                best, label = belief[k], k
        labels[region] = label


@kernel
def _score(scores: np.ndarray, edges: np.ndarray, strengths: np.ndarray, labels: np.ndarray) -> float:
    total = 0.0
    for region in range(len(labels)):
        total += scores[region, labels[region]]
    for edge in range(len(edges)):
        total -= strengths[edge] * (labels[np.uint32(edges[edge, 0])] != labels[np.uint32(edges[edge, 1])])
    return total
