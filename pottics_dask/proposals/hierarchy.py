"""A merge hierarchy over the superpixels, in which a learned model judges the borders anew at each level."""

from dataclasses import dataclass

import numpy as np

from pottics_dask.proposals import bitsets
from pottics_dask.proposals.boundaries import border_features
from pottics_dask.proposals.graph import Graph, merge_cheapest
from pottics_dask.proposals.network import Network, evaluate

_SIZE_POWER = 0.3  # small regions merge first, which keeps the levels even
_COARSEST_VOTER = 30  # regions in the last level that has a say in the boundary map


@dataclass(frozen=True)
class Level:
    """One partition of the image."""

    graph: Graph
    owner: np.ndarray  # (N,) each superpixel's region
    edge_owner: np.ndarray  # (E,) each superpixel edge's border, or -1 inside a region

    def regions(self) -> np.ndarray:
        """Each region as a bitset of superpixels."""
        return bitsets.pack(self.owner, np.arange(len(self.owner)), self.graph.size, len(self.owner))


@dataclass(frozen=True)
class Hierarchy:
    """Partitions from the superpixels up to two regions."""

    levels: list[Level]
    # (E,) each superpixel edge's probability, averaged over the levels. A level that merged it counts 0.
    boundary: np.ndarray

    @property
    def graph(self) -> Graph:
        """The superpixels' own graph."""
        return self.levels[0].graph


def build_hierarchy(graph: Graph, network: Network | None) -> Hierarchy:
    """Merge a graph from `add_boundary` in rounds. With no `network`, a border keeps its mean probability."""
    level = Level(graph, np.arange(graph.size, dtype=np.int32), np.arange(len(graph.edges), dtype=np.int32))
    boundary = graph.edge_sums[:, -1] / graph.lengths
    levels, votes = [level], [boundary]
    while level.graph.size > 2:
        level = _merge_round(level, boundary)
        levels.append(level)
        if network is None:
            boundary = level.graph.edge_sums[:, -1] / level.graph.lengths
        else:
            boundary = evaluate(network, border_features(level.graph))
        if level.graph.size >= _COARSEST_VOTER:
            votes.append(np.append(boundary, np.float32(0)).take(level.edge_owner))
    return Hierarchy(levels, np.mean(votes, axis=0))


def _merge_round(level: Level, boundary: np.ndarray) -> Level:
    graph = level.graph
    smaller = np.minimum(*graph.areas.take(graph.edges).T)
    costs = boundary / (1.001 - boundary) * smaller**_SIZE_POWER
    # The early merges are the easy ones, and their rounds the slow ones.
    parent = merge_cheapest(graph, costs, max(graph.size // (3 if graph.size >= 300 else 5), 1))
    merged, index = graph.contract(parent)
    return Level(merged, parent.take(level.owner), np.append(index, np.int32(-1)).take(level.edge_owner))
