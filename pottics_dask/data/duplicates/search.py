"""Group signatures into near-duplicates, with a number of comparisons that is linear in their count.

Each image is compared with its nearest neighbours by low spatial frequencies. In a large set, the neighbours
come from the leaves of random projection trees.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pottics_dask.data.duplicates.comparison import is_same_scene
from pottics_dask.data.duplicates.signatures import SIGNATURE_SIZE, decode_signature

_FREQUENCY_COUNT = 8  # along each axis of a descriptor
_ORIENTATION_COUNT = 8  # flips and quarter turns
_MIN_SIMILARITY = 0.55  # cosine of two descriptors
_MIN_NEIGHBOUR_COUNT = 2
_SMALL_SET_COMPARISONS = 1000  # a small set gets more neighbours, up to this many comparisons per round
_MAX_NEIGHBOUR_COUNT = 12
_LEAF_SIZE = 1024
_TREE_COUNT = 8

_FREQUENCIES = np.arange(_FREQUENCY_COUNT)
_COSINES = np.cos(np.pi * np.outer(_FREQUENCIES, np.arange(SIGNATURE_SIZE) + 0.5) / SIGNATURE_SIZE)
_COSINES[0] /= np.sqrt(2)
_WHITENING = np.hypot(_FREQUENCIES[:, None], _FREQUENCIES)  # the amplitudes of images fall as 1 / frequency
_FLIP_SIGNS = np.float32(-1) ** _FREQUENCIES.astype(np.float32)


def find_near_duplicates(signatures: Mapping[str, bytes]) -> list[list[str]]:
    """Group the keys whose signatures are linked by a chain of near-duplicates.

    Parameters
    ----------
    signatures : mapping of str to bytes
        The result of `compute_signature` by image digest. Empty signatures are ignored.

    Returns
    -------
    list of list of str
        The sorted groups of two or more keys. They do not depend on the order of `signatures`.
    """
    from scipy.cluster.hierarchy import DisjointSet

    keys = sorted(key for key, signature in signatures.items() if signature)
    if len(keys) < 2:
        return []
    descriptors = _compute_descriptors([signatures[key] for key in keys])
    neighbour_count = int(
        np.clip(_SMALL_SET_COMPARISONS // len(keys), _MIN_NEIGHBOUR_COUNT, _MAX_NEIGHBOUR_COUNT)
    )
    leaves, groups = list(_list_leaves(descriptors)), DisjointSet(range(len(keys)))
    compared: set[int] = set()
    # The members of a large group are each other's nearest neighbours, so they search again outside it.
    is_query = np.ones(len(keys), bool)
    labels = np.arange(len(keys))
    while is_query.any():
        is_merged = np.zeros(len(keys), bool)
        for first, second, orientation in _find_neighbours(
            descriptors, leaves, labels, is_query, neighbour_count
        ):
            pair_id = (first * len(keys) + second) * _ORIENTATION_COUNT + orientation
            if groups.connected(first, second):
                is_merged[[first, second]] = True
            elif pair_id not in compared:
                compared.add(pair_id)
                thumbnails = [decode_signature(signatures[keys[index]]) for index in (first, second)]
                if is_same_scene(thumbnails[0], _orient_thumbnail(thumbnails[1], orientation)):
                    groups.merge(first, second)
                    is_merged[[first, second]] = True
        labels, is_query = np.array([groups[index] for index in range(len(keys))]), is_merged
    return sorted([keys[index] for index in sorted(group)] for group in groups.subsets() if len(group) > 1)


def _compute_descriptors(signatures: Sequence[bytes]) -> np.ndarray:
    """Return the lowest cosine coefficients at unit length, (images, frequencies, frequencies)."""
    descriptors = np.empty((len(signatures), _FREQUENCY_COUNT, _FREQUENCY_COUNT), np.float32)
    for index, signature in enumerate(signatures):
        coefficients = _COSINES @ decode_signature(signature) @ _COSINES.T * _WHITENING
        descriptors[index] = coefficients / (np.linalg.norm(coefficients) + 1e-6)
    return descriptors


def _orient_thumbnail(thumbnail: np.ndarray, orientation: int) -> np.ndarray:
    """The bits of `orientation` select a transposition (4), then flips of the rows (2) and columns (1)."""
    thumbnail = thumbnail.T if orientation & 4 else thumbnail
    return np.ascontiguousarray(thumbnail[:: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1])


def _orient_descriptors(descriptors: np.ndarray, orientation: int) -> np.ndarray:
    """Return the descriptors that the thumbnails have after `_orient_thumbnail`."""
    descriptors = descriptors.swapaxes(1, 2) if orientation & 4 else descriptors
    return descriptors * np.outer(_FLIP_SIGNS ** (orientation >> 1 & 1), _FLIP_SIGNS ** (orientation & 1))


def _list_leaves(descriptors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield index arrays of at most `_LEAF_SIZE` similar images. Each tree's leaves contain every image."""
    magnitudes = np.abs(descriptors)
    magnitudes[:, ::2, ::2] = descriptors[:, ::2, ::2]  # flips keep the signs of even frequencies
    invariants = (magnitudes + magnitudes.swapaxes(1, 2)).reshape(len(descriptors), -1)
    rng = np.random.default_rng(0)
    pending = [np.arange(len(descriptors))] * (_TREE_COUNT if len(descriptors) > _LEAF_SIZE else 1)
    while pending:
        indices = pending.pop()
        if len(indices) <= _LEAF_SIZE:
            yield indices
        else:
            projections = invariants[indices] @ rng.standard_normal(invariants.shape[1], np.float32)
            pending += np.array_split(indices[np.argsort(projections, kind="stable")], 2)


def _find_neighbours(
    descriptors: np.ndarray,
    leaves: Sequence[np.ndarray],
    labels: np.ndarray,
    is_query: np.ndarray,
    count: int,
) -> Iterator[tuple[int, int, int]]:
    """Yield (query, neighbour, orientation) for each query's `count` nearest images of other `labels`.

    Each query's nearest neighbour is yielded before any query's second nearest.
    """
    similarities = np.full((len(descriptors), count), _MIN_SIMILARITY, np.float32)
    neighbours = np.full(similarities.shape, -1)  # an image index times _ORIENTATION_COUNT, plus orientation
    for leaf in leaves:
        queries = leaf[is_query[leaf]]
        oriented = np.stack([_orient_descriptors(descriptors[leaf], o) for o in range(_ORIENTATION_COUNT)])
        flat_size = _FREQUENCY_COUNT**2
        cosines = descriptors[queries].reshape(-1, flat_size) @ oriented.reshape(-1, flat_size).T
        rows, columns = np.nonzero(labels[queries, None] == labels[leaf])
        cosines.reshape(len(queries), _ORIENTATION_COUNT, len(leaf))[rows, :, columns] = -1
        for _ in range(count):
            best_entries = np.arange(len(queries)), cosines.argmax(1)
            orientations, positions = np.divmod(best_entries[1], len(leaf))
            candidates, values = leaf[positions] * _ORIENTATION_COUNT + orientations, cosines[best_entries]
            cosines[best_entries] = -1
            slots = similarities[queries].argmin(1)
            is_new = (neighbours[queries] != candidates[:, None]).all(1)
            is_better = is_new & (values > similarities[queries, slots])
            updated = queries[is_better], slots[is_better]
            similarities[updated], neighbours[updated] = values[is_better], candidates[is_better]
    for ranked in np.take_along_axis(neighbours, np.argsort(-similarities, kind="stable"), 1).T:
        for query in np.flatnonzero(ranked >= 0).tolist():
            yield query, *divmod(int(ranked[query]), _ORIENTATION_COUNT)
