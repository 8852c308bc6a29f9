"""The CRF's weights and the joint feature that they multiply. Scores are maximised.

score(y, h) = sum_r area_r (unary * log p_r + bias + position_r + context . maps_r)[y_r]
            + sum_(r in s) link_rs (pairwise[h_s, y_r] + vote * segment score_s[y_r])
            + sum_s topic[h_s] . features_s
            - sum_(neighbours with y_r != y_t) edges . border_rt
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pottics_dask.crf.graph import BETWEEN_PLACES, CONTEXTS, CrfGraph
from pottics_dask.jit import kernel
from pottics_dask.unaries.layout import PLACES


@dataclass(frozen=True)
class CrfWeights:
    unary: Annotated[np.ndarray, 1]
    vote: Annotated[np.ndarray, 1]
    context: Annotated[np.ndarray, CONTEXTS]
    edges: Annotated[np.ndarray, 2]  # inference takes a negative one as 0
    bias: Annotated[np.ndarray, "classes"]
    position: Annotated[np.ndarray, PLACES, "classes"]
    pairwise: Annotated[np.ndarray, "topics", "classes"]
    topic: Annotated[np.ndarray, "topics", "segment features"]

    def sizes(self) -> dict[str, int]:
        return {"segment features": 2 * len(self.bias) + 1}

    def vector(self) -> np.ndarray:
        return np.concatenate([part.ravel() for part in vars(self).values()], dtype=float)

    def like(self, vector: np.ndarray) -> "CrfWeights":
        """`vector` in the shapes of these weights, at the precision that inference runs in."""
        shapes = vars(self).values()
        parts = np.split(vector.astype(np.float32), np.cumsum([shape.size for shape in shapes])[:-1])
        return CrfWeights(*(part.reshape(shape.shape) for part, shape in zip(parts, shapes, strict=True)))


def joint_feature(graph: CrfGraph, labels: np.ndarray, topics: np.ndarray, topic_count: int) -> np.ndarray:
    """The vector whose product with `CrfWeights.vector()` is the score of these labels and topics."""
    classes, cells = graph.unary.shape[1], len(BETWEEN_PLACES)
    filled = np.bincount(graph.centres.astype(np.intp) * classes + labels, graph.areas, cells * classes)
    places = BETWEEN_PLACES.T @ filled.astype(np.float32).reshape(cells, classes)
    chosen = (np.arange(topic_count)[:, None] == topics).astype(np.float32)
    masses, ends = class_masses(graph, graph.links(), labels).T, labels.take(graph.edges)
    return CrfWeights(
        unary=graph.areas[None] @ graph.unary[np.arange(len(labels)), labels],
        vote=(masses * graph.segment_scores).sum(keepdims=True),
        context=(graph.context * places).sum((1, 2)),
        edges=-(graph.borders @ (ends[:, 0] != ends[:, 1])),
        bias=places.sum(0),
        position=places,
        pairwise=chosen @ masses,
        topic=chosen @ graph.segment_features,
    ).vector()


def class_masses(graph: CrfGraph, links: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(classes, segments): the weight of each segment's links to the regions of each class."""
    masses = np.zeros((graph.unary.shape[1], links.shape[1]), np.float32)
    _add_links(links, graph.intersection, graph.region_links, labels, masses)
    return masses


@kernel
def _add_links(
    links: np.ndarray,
    intersection: np.ndarray,
    region_links: np.ndarray,
    labels: np.ndarray,
    masses: np.ndarray,
) -> None:
    for region in range(len(labels)):
        row, mass, weight = links[intersection[region]], masses[labels[region]], region_links[region]
        for segment in range(len(row)):
            mass[segment] += weight * row[segment]
