"""Images and planes without annotations, which are either all background or unlabelled."""

import numpy as np

from pottics_dask.data.labels.encoding import REST, TRANSPARENT, Label, name_key

_MIN_RUN_LENGTH = 4  # consecutive annotated planes
_MAX_END_FRACTION = 0.5  # of the largest area in a run, beside an empty plane
_MIN_TAPERED_FRACTION = 0.8  # of all annotated pixels


def is_canvas_label(label: Label) -> bool:
    """Return whether `label` is one that a labelling tool fills an image with before any annotation."""
    return label.number == 0 or label in (REST, TRANSPARENT) or name_key(label.name or "") == "background"


def find_unlabelled_planes(areas: np.ndarray, empty_as: str | None) -> set[int]:
    """Return the indices of the planes of a stack that are left out as unlabelled.

    Parameters
    ----------
    areas : (planes,) int array
        The number of annotated pixels in each plane.
    empty_as : {"background", "unlabelled"} or None
        With None, the empty planes are unlabelled if they are at least half of a stack that has annotations,
        unless the annotated objects end by themselves.
    """
    is_sparse = 0 < 2 * np.count_nonzero(areas) <= len(areas) and not _has_tapered_ends(areas)
    is_unlabelled = empty_as == "unlabelled" if empty_as else is_sparse
    return set(np.flatnonzero(areas == 0).tolist()) if is_unlabelled and len(areas) > 1 else set()


def _has_tapered_ends(areas: np.ndarray) -> bool:
    """Return whether the annotated area shrinks towards the empty planes, as that of a 3D object does."""
    tapered_area = 0
    for start, stop in np.flatnonzero(np.diff(areas > 0, prepend=False, append=False)).reshape(-1, 2):
        run = areas[start:stop]
        end_area = max(run[0] * (start > 0), run[-1] * (stop < len(areas)))
        if len(run) >= _MIN_RUN_LENGTH and end_area < _MAX_END_FRACTION * run.max():
            tapered_area += run.sum()
    return tapered_area > _MIN_TAPERED_FRACTION * areas.sum()
