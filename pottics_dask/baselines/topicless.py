"""The Pottics paper's baselines that have no topics. Each gives log scores, (regions, classes)."""

import numpy as np
from scipy.sparse import csr_array

from pottics_dask.jit import kernel


def segment_votes(pixels: np.ndarray, unary: np.ndarray, members: np.ndarray) -> np.ndarray:
    """SP: each segment votes for its likeliest class in all its regions.

    A region's own posteriors add less than a vote, so they decide only ties and regions in no segment.
    """
    posteriors, inside = np.exp(unary.astype(np.float32)), members.astype(np.float32)
    chosen = (inside @ (posteriors * pixels[:, None].astype(np.float32))).argmax(1)
    votes = inside.T @ (chosen[:, None] == np.arange(unary.shape[1])).astype(np.float32)
    return np.log(votes + posteriors / 2)


def potts_scores(unary: np.ndarray, neighbours: np.ndarray, strength: float) -> np.ndarray:
    """Potts: `strength` for each neighbour of the same class, after ICM from the unary's labels."""
    both = np.concatenate([neighbours, neighbours[:, ::-1]]).T
    adjacent = csr_array((np.ones(both.shape[1], bool), tuple(both)), shape=(len(unary),) * 2)
    scores = unary.astype(np.float64)
    _settle(
        scores, scores.argmax(1), adjacent.indptr.astype(np.intp), adjacent.indices.astype(np.intp), strength
    )
    return scores.astype(np.float32)


@kernel
def _settle(
    scores: np.ndarray, labels: np.ndarray, starts: np.ndarray, others: np.ndarray, strength: float
) -> None:
    for region in range(len(labels)):
        for other in others[starts[region] : starts[region + 1]]:
            scores[other, labels[region]] += strength
    changed = True
    while changed:
        changed = False
        for region in range(len(labels)):
            old, new = labels[region], scores[region].argmax()
            if scores[region, new] > scores[region, old] + 1e-9:
                labels[region], changed = new, True
                for other in others[starts[region] : starts[region + 1]]:
                    scores[other, old] -= strength
                    scores[other, new] += strength
