"""Fitting the boundary model, the merging model and the ranker to images with object masks."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pottics_dask.proposals.appearance import superpixel_graph
from pottics_dask.proposals.bitsets import sum_members
from pottics_dask.proposals.boundaries import add_boundary, add_surroundings, border_features
from pottics_dask.proposals.features import segment_features
from pottics_dask.proposals.graph import Graph, sum_rows
from pottics_dask.proposals.hierarchy import build_hierarchy
from pottics_dask.proposals.network import Network, fit_network
from pottics_dask.proposals.overlaps import object_counts, object_overlaps
from pottics_dask.proposals.pool import collect_pool
from pottics_dask.proposals.ranking import TARGET_POWER
from pottics_dask.proposals.weights import Weights

logger = logging.getLogger(__name__)

_BACKGROUND_RATE = 0.25  # the background hides true outlines that nobody drew, so its borders count for less

Rows = tuple[np.ndarray, np.ndarray]  # features and targets


@dataclass(frozen=True)
class _Example:
    superpixels: np.ndarray
    graph: Graph
    counts: np.ndarray


def fit_weights(examples: Iterable[tuple[np.ndarray, np.ndarray]], seed: int = 0) -> Weights:
    """Weights for `propose` from pairs of an image and its (H, W) integer object map.

    A map is 0 on the background, negative on void pixels, and has a number of its own for each object.
    Every example takes about 3 MB until the end.
    """
    rng = np.random.default_rng(seed)
    measured = [_measure(image, objects) for image, objects in examples]
    if not any(example.counts.shape[1] > 1 for example in measured):
        raise ValueError("no example has an object: number the objects from 1 in the maps")
    boundary = _fit("boundary model", (_border_rows(e.graph, e.counts, 0.4, rng) for e in measured), rng)
    measured = [replace(example, graph=add_boundary(example.graph, boundary)) for example in measured]
    merging = _fit_merging(measured, None, rng)
    merging = _fit_merging(measured, merging, rng)  # again, on the regions that it makes itself
    ranker = _fit("ranker", (_segment_rows(example, merging) for example in measured), rng, (64, 32), 0.3)
    return Weights(boundary, merging, ranker)


def _measure(image: np.ndarray, objects: np.ndarray) -> _Example:
    superpixels, graph = superpixel_graph(image)
    return _Example(superpixels, add_surroundings(graph), object_counts(superpixels, objects))


def _fit(
    name: str,
    rows: Iterable[Rows],
    rng: np.random.Generator,
    hidden: tuple[int, ...] = (48, 24),
    decay: float = 0.05,
) -> Network:
    features, targets = map(np.concatenate, zip(*rows, strict=True))
    if not len(targets):
        raise ValueError(f"nothing to fit the {name} to: the examples are too small or almost all void")
    logger.info("fitting the %s to %d rows", name, len(targets))
    return fit_network(features, targets, hidden, decay, rng)


def _fit_merging(examples: list[_Example], previous: Network | None, rng: np.random.Generator) -> Network:
    """Fit to the levels that `previous` makes, with about as many borders from each."""
    rows = (
        _border_rows(
            level.graph, sum_rows(example.counts, level.owner, level.graph.size), 40 / level.graph.size, rng
        )
        for example in examples
        for level in build_hierarchy(example.graph, previous).levels
    )
    return _fit("merging model", rows, rng)


def _border_rows(graph: Graph, counts: np.ndarray, rate: float, rng: np.random.Generator) -> Rows:
    """A sample of the borders. The target is how unlike the two sides' mixtures of objects are."""
    first, second = graph.edges.T
    mixtures = counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1)
    alike = mixtures[first] * mixtures[second]
    known = counts.sum(axis=1) > 0.25 * graph.areas
    chance = min(rate, 1) * (known[first] & known[second]) * (1 - (1 - _BACKGROUND_RATE) * alike[:, 0])
    drawn = rng.random(len(chance)) < chance
    return border_features(graph)[drawn], 1 - alike[drawn].sum(axis=1)


def _segment_rows(example: _Example, merging: Network) -> Rows:
    """The pool. The target is a segment's overlap with an object, lowered if another fits it better."""
    hierarchy = build_hierarchy(example.graph, merging)
    pool = collect_pool(hierarchy)
    overlaps = object_overlaps(sum_members(pool.segments, example.counts), example.counts)
    quality = (overlaps**2 / overlaps.max(axis=0, initial=1e-3)).max(axis=1, initial=0)
    return segment_features(pool, hierarchy, example.superpixels), quality**TARGET_POWER
