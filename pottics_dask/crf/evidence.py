"""From a unary and proposals to the CRF's regions, and what is measured of them."""

from dataclasses import dataclass

import numpy as np

from pottics_dask import regions
from pottics_dask.config.stages import EvidenceSettings
from pottics_dask.crf.cues import among_embeddings
from pottics_dask.crf.graph import CONTEXTS, UNARY_FLOOR, Evidence
from pottics_dask.proposals import Proposals
from pottics_dask.unaries import Unary


@dataclass(frozen=True)
class Partition:
    """An image's superpixels, and its ranked segments as sets of them."""

    superpixels: np.ndarray  # (H, W) the superpixel of each pixel
    members: np.ndarray  # (segments, superpixels) bool


def measure_evidence(
    image: np.ndarray,
    unary: Unary,
    partition: Partition,
    boundaries: Proposals | None,
    settings: EvidenceSettings,
) -> tuple[np.ndarray, Evidence]:
    """The region of each pixel, (H, W), and the evidence. Without `boundaries` the regions get no edges."""
    superpixels, members = partition.superpixels, partition.members
    cells, owners = superpixels, np.arange(members.shape[1], dtype=np.int32)
    if settings.regions == "cut":
        cells, owners = regions.cut(cells, unary.labels(), unary.classes)
    context = unary.context_maps() if settings.context_unaries else None
    if context is None:
        context = np.zeros((CONTEXTS, regions.SIDE**2, unary.classes))
    posteriors = np.maximum(unary.pool(cells), UNARY_FLOOR)
    pixels, centres, looks = regions.measure(cells, image)
    alike = np.zeros((0, *posteriors.shape))
    if (embeddings := unary.embeddings(*looks[:, :2].T.astype(np.float32) * cells.size**0.5)) is not None:
        alike = among_embeddings(embeddings, posteriors, pixels)
    return cells, Evidence(
        pixels,
        centres,
        looks,
        np.log(posteriors).astype(np.float16),
        alike.astype(np.float16),
        owners,
        members,
        unary.segment_scores(superpixels, members).astype(np.float16),
        context.astype(np.float16),
        *_edges(cells, boundaries),
    )


def _edges(cells: np.ndarray, boundaries: Proposals | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of neighbouring regions, their borders' lengths, and the probability of an outline on each."""
    if boundaries is None:
        return np.zeros((0, 2), np.int32), np.zeros(0, np.int32), np.zeros(0, np.float16)
    edges, lengths = regions.borders(cells)
    superpixel = np.empty(int(cells.max()) + 1, np.int32)
    superpixel[cells] = boundaries.superpixels
    between = np.zeros((boundaries.members.shape[1],) * 2, np.float16)
    first, second = boundaries.edges.T
    between[first, second] = between[second, first] = boundaries.boundary
    return edges, lengths, between[tuple(superpixel[edges.T])]
