"""The graph of regions and segments, with the evidence that the CRF sees."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pottics_dask.regions import FINE, SIDE, intersect

CONTEXTS = 3  # maps of context: see `Unary.context_maps`
UNARY_FLOOR = 1e-6  # of a region's posterior, before its logarithm
_SHARPNESS = 10.0  # how fast an edge weakens with the probability of a boundary

_along = np.maximum(
    1 - np.abs(((np.arange(FINE) + 0.5) * SIDE / FINE - 0.5).clip(0, SIDE - 1)[:, None] - np.arange(SIDE)), 0
)
BETWEEN_PLACES = np.kron(_along, _along).astype(np.float32)
"""(centres, places): bilinear weights, so that the borders of places leave no trace in the labels."""


@dataclass(frozen=True)
class Evidence:
    """What the CRF knows of an image, in compact types for the store."""

    pixels: np.ndarray  # (regions,)
    centres: np.ndarray  # (regions,) this and the next as `regions.measure` gives them
    looks: np.ndarray  # (regions, 5)
    unary: np.ndarray  # (regions, classes) log of the mean posteriors
    alike: np.ndarray  # (reaches or 0, regions, classes) posteriors of the regions with similar embeddings
    owners: np.ndarray  # (regions,) the superpixel that each is cut from, in rising order
    members: np.ndarray  # (segments, superpixels) bool
    segment_scores: np.ndarray  # (segments, classes)
    context: np.ndarray  # (CONTEXTS, places, classes)
    edges: np.ndarray  # (edges, 2) neighbouring regions, the lower first
    lengths: np.ndarray  # (edges,) pixels
    boundary: np.ndarray  # (edges,) the probability of an object's outline

    def of_classes(self, kept: np.ndarray) -> "Evidence":
        """For only the classes that `kept`, a boolean array, marks."""
        per_class = ("unary", "alike", "segment_scores", "context")
        return dataclasses.replace(
            self, **{name: getattr(self, name).compress(kept, -1) for name in per_class}
        )

    def by_superpixel(self, values: np.ndarray) -> np.ndarray:
        """Sum a (regions, ...) array over the regions of each superpixel."""
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.owners, prepend=-1)))

    def pooled(self) -> np.ndarray:
        """`unary`, as if the superpixels had not been cut."""
        weights = self.pixels[:, None].astype(np.float32)
        sums = self.by_superpixel(np.exp(self.unary, dtype=np.float32) * weights)
        return np.log(sums / self.by_superpixel(weights))


@dataclass(frozen=True)
class CrfGraph:
    """Regions inside the same segments form one intersection, and their links are listed once for all.

    The link between region r and segment s weighs `region_links[r] * segment_links[s]`.
    """

    areas: np.ndarray  # (regions,) the weight of each
    centres: np.ndarray  # (regions,) rows of BETWEEN_PLACES
    unary: np.ndarray  # (regions, classes) log probabilities; float16, as they are most of a shard
    intersection: np.ndarray  # (regions,) int32
    members: np.ndarray  # (intersections, segments) bool
    region_links: np.ndarray  # (regions,)
    segment_links: np.ndarray  # (segments,)
    segment_scores: np.ndarray  # (segments, classes) of the segment classifier
    segment_features: np.ndarray  # (segments, features), each times the weight of the segment's links
    context: np.ndarray  # (CONTEXTS, places, classes)
    edges: np.ndarray  # (edges, 2) int32, the lower first
    borders: np.ndarray  # (2, edges) the length on which no boundary shows, and that inside a superpixel

    @classmethod
    def of(cls, evidence: Evidence, by_area: bool = True) -> "CrfGraph":
        """Build the graph. Each region divides its area among its links to the segments that contain it.

        Small segments, and those ranked first, get larger shares.
        Without `by_area` it is the paper's graph: every region and link counts one, and segments have no
        evidence of their own.
        """
        intersection, members = intersect(evidence.members)
        intersection, total = intersection[evidence.owners], evidence.pixels.sum()
        unary, scores = evidence.unary, evidence.segment_scores.astype(np.float32)
        if by_area:
            areas, inside = (evidence.pixels / total).astype(np.float32), members[intersection].astype("f")
            sizes = areas @ inside
            segment_links = sizes**-0.25 / np.sqrt(np.arange(1, len(sizes) + 1, dtype=np.float32))
            region_links = areas / np.maximum(inside @ segment_links, np.float32(1e-6))
            posteriors = inside.T @ (areas[:, None] * np.exp(unary, dtype=np.float32)) / sizes[:, None]
            features = np.hstack([posteriors, scores, np.ones((len(sizes), 1), np.float32)])
            features *= (segment_links * (region_links @ inside))[:, None]
        else:
            areas = region_links = np.ones(len(unary), np.float32)
            segment_links, scores = np.ones(len(scores), np.float32), np.zeros_like(scores)
            features = np.zeros((len(scores), 2 * unary.shape[1] + 1), np.float32)
        within = np.equal(*evidence.owners[evidence.edges.T])
        smooth = np.exp(-_SHARPNESS * evidence.boundary.astype(np.float32))
        borders = np.array([smooth * ~within, within]) * evidence.lengths / total**0.5
        return cls(
            areas,
            evidence.centres,
            unary,
            intersection,
            members,
            region_links,
            segment_links,
            scores,
            features,
            evidence.context.astype(np.float32),
            np.ascontiguousarray(evidence.edges, np.int32),
            borders.astype(np.float32),
        )

    def links(self) -> np.ndarray:
        """(intersections, segments) float32: the segments' factor of each link, 0 where there is none."""
        return self.members * self.segment_links

    def over_links(self, values: np.ndarray) -> np.ndarray:
        """Each region's mean, by its links, of the segments' rows: 0 where it has none."""
        return (self.links() @ values)[self.intersection] * (self.region_links / self.areas)[:, None]

    def only(self, regions: np.ndarray) -> "CrfGraph":
        """The graph of the regions where `regions`, a boolean array, is true."""
        per_region = ("areas", "centres", "unary", "intersection", "region_links")
        kept, numbers = regions[self.edges].all(1), np.cumsum(regions, dtype=np.int32) - 1
        return dataclasses.replace(
            self,
            edges=numbers[self.edges[kept]],
            borders=self.borders[:, kept],
            **{name: getattr(self, name)[regions] for name in per_region},
        )
