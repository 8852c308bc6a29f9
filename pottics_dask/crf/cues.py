"""What the rest of an image says about each class at each region. `auto_context` weighs these cues."""

import numpy as np
from scipy.sparse import csc_array

from pottics_dask.crf.graph import BETWEEN_PLACES, CrfGraph, Evidence
from pottics_dask.jit import kernel

_ANCHORS = 400  # regions that stand for all, so that no product is quadratic in their number
_BILATERAL = ((0.05, 8.0), (0.15, 6.0), (0.6, 4.0))  # reach, as a share of the image's side, and in Lab
_DIFFUSION = 0.15  # how far posteriors spread across borders on which no boundary shows
_EMBEDDING_REACHES = (0.25, 0.45)  # between embeddings of unit length
_FLOOR = np.float32(1e-3)  # of a posterior, before its logarithm


def cue_count(embeddings: bool) -> int:
    """How many `region_cues` there are, for a unary with or without embeddings."""
    return 11 + 2 * (len(_BILATERAL) + 1 + embeddings * len(_EMBEDDING_REACHES))


def region_cues(evidence: Evidence) -> np.ndarray:
    """(cues, regions, classes) float32. The first is the log unary."""
    graph = CrfGraph.of(evidence)
    logs, areas, scores = graph.unary.astype(np.float32), graph.areas, graph.segment_scores
    own, looks = np.exp(logs), evidence.looks.astype(np.float32)
    by_segment = graph.segment_features[:, : own.shape[1]] / graph.segment_features[:, -1:]
    posteriors = [
        *(among_alike(looks / np.array(reaches, "f").repeat((2, 3)), own, areas) for reaches in _BILATERAL),
        diffused(graph, own, _DIFFUSION),
        *evidence.alike.astype(np.float32),
    ]
    maps = [
        logs,
        own,
        *posteriors,
        *(np.log(part + _FLOOR) for part in (*posteriors, graph.over_links(by_segment))),
        np.log(areas @ own + _FLOOR),
        np.log(own.max(0) + _FLOOR),
        graph.over_links(scores),
        _best_scores(graph.members, scores)[graph.intersection],
        scores.max(0, initial=0),
        *(BETWEEN_PLACES @ graph.context)[:, graph.centres],
    ]
    return np.stack(np.broadcast_arrays(*maps), dtype=np.float32)


def among_embeddings(vectors: np.ndarray, posteriors: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """`Evidence.alike`, from an embedding of each region, (regions, length)."""
    directions = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    return np.array([among_alike(directions / reach, posteriors, areas) for reach in _EMBEDDING_REACHES])


def among_alike(features: np.ndarray, values: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """For each region, the mean of `values` over regions with similar `features`.

    Each counts by its area, and by a unit Gaussian of the distance between the features.
    """
    ends = np.floor(np.cumsum(areas, dtype=float) * (_ANCHORS / areas.sum(dtype=float)) + 0.5)
    counts = np.diff(ends, prepend=0).astype(np.float32)
    anchors, halves = np.flatnonzero(counts), np.einsum("rf,rf->r", features, features) / 2
    weights = features @ features[anchors].T
    weights -= halves[anchors]
    weights -= halves[:, None]
    np.exp(weights.clip(-30, 0, out=weights), out=weights)
    weights[anchors, np.arange(len(anchors))] = 0  # a region counts for itself, anchor or not
    shares = (areas * (_ANCHORS / areas.sum())).astype(np.float32)
    sums = weights @ (counts[:, None] * values)[anchors] + shares[:, None] * values
    return sums / (weights @ counts[anchors] + shares)[:, None]


def diffused(graph: CrfGraph, values: np.ndarray, strength: float) -> np.ndarray:
    """Smooth `values` along the edges: least squares, with a cost on the difference across each edge."""
    from scipy.sparse.linalg import splu

    (first, second), every = graph.edges.T, np.arange(len(values), dtype=np.int32)
    weights = strength * graph.borders.sum(0, dtype=float)
    diagonal = graph.areas + np.bincount(graph.edges.ravel(), weights.repeat(2), len(every))
    places = np.concatenate([first, second, every]), np.concatenate([second, first, every])
    system = csc_array((np.concatenate([-weights, -weights, diagonal]), places))
    # It is symmetric and diagonally dominant, so it needs no pivots.
    factors = splu(system, "MMD_AT_PLUS_A", 0, 1, 1, {"SymmetricMode": True})
    return factors.solve(values * graph.areas[:, None]).astype(np.float32)


@kernel
def _best_scores(members: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each intersection's highest score for each class among its segments, or 0."""
    best = np.zeros((len(members), scores.shape[1]), np.float32)
    for cell in range(len(members)):
        for segment in range(len(scores)):
            if members[cell, segment]:
                for k in range(scores.shape[1]):
                    best[cell, k] = max(best[cell, k], scores[segment, k])
    return best
