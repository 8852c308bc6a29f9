"""The figure-ground problems: where the seeds are, what is background, and what pulls each region."""

from dataclasses import dataclass

import numpy as np

from pottics_dask.proposals.appearance import FRAME, HISTOGRAMS, POSITION
from pottics_dask.proposals.graph import Graph

LAMBDAS = np.linspace(-0.5, 1.5, 15)  # 2^4 - 1 values cost four maximum flows

_UNARY_WEIGHT = 3.75
_BORDER_WEIGHT = 0.15


@dataclass(frozen=True)
class Family:
    """Problems that differ only in their seed. Distances are shares of the image's height and width."""

    regions: int  # the cuts run on the first level of the hierarchy that has no more than these
    grid: int  # seeds along each side
    reach: float  # radius of the window round a seed; all beyond it is background
    colour: bool = True  # or else uniform


FAMILIES = (
    Family(regions=150, grid=3, reach=1.0, colour=False),
    Family(regions=150, grid=4, reach=0.7),
    Family(regions=250, grid=7, reach=0.4),
    Family(regions=500, grid=11, reach=0.17),
)


def capacities(lengths: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """The cost of cutting each border: next to nothing along a likely outline."""
    return lengths * (np.exp(-18 * boundary) + 0.005)


def unary_terms(graph: Graph, family: Family) -> tuple[np.ndarray, np.ndarray]:
    """(P, N) pulls towards the foreground, and their slopes in lambda, for each seed of the grid."""
    areas = graph.areas
    distance = _seed_distances(graph, family.grid) / family.reach
    # With a pull that is the same everywhere, the cuts would jump from the seed to the whole window.
    pulls = -distance * areas
    if family.colour:
        pulls += _colour_affinity(graph, distance)
    # An area over the window's radius is a length, like the capacities, so the image's size does not matter.
    weight = _UNARY_WEIGHT / (family.reach * np.sqrt(areas.sum()))
    # The image's border is soft background, cheap near the seed: objects may be cut off by the frame.
    pulls = weight * pulls - _BORDER_WEIGHT * graph.node_sums[:, FRAME].sum(axis=1) * distance
    pulls[distance > 1] = -np.inf
    pulls[np.arange(len(pulls)), distance.argmin(axis=1)] = np.inf
    return pulls, np.broadcast_to(weight * areas, pulls.shape)


def _seed_distances(graph: Graph, grid: int) -> np.ndarray:
    """(grid * grid, N) distances from each point of the grid to each region's centroid."""
    ticks = (np.arange(grid, dtype=np.float32)[:, None] + 0.5) / grid - 0.5
    y, x = graph.node_sums[:, POSITION].T / graph.areas
    return np.sqrt(np.square(y - ticks)[:, None] + np.square(x - ticks)).reshape(-1, graph.size)


def _colour_affinity(graph: Graph, distance: np.ndarray) -> np.ndarray:
    """Summed over each region's pixels: how much more they look like the seed than like the window's rim."""
    histograms = graph.node_sums[:, HISTOGRAMS]

    def model(deviations: np.ndarray) -> np.ndarray:
        counts = np.exp(-0.5 * np.minimum(deviations**2, 64)) @ histograms
        return counts / counts.sum(axis=1, keepdims=True) + 1e-3

    figure, ground = model(distance / 0.17), model((distance - 1) / 0.25)
    return (figure - ground) / (figure + ground) @ histograms.T
