"""Decide whether an image's prediction can be trusted, from the tables of a `QualityRecorder`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pottics_dask.images import Scaling
from pottics_dask.pipeline import quality_recorder as columns
from pottics_dask.pipeline.model import Model
from pottics_dask.quality import explain_difference, summarise_patches
from pottics_dask.quality.reasons import BLANK

_MIN_PATCH_FRACTION = 0.25  # of the patches of the fullest cell, below which a cell is not judged
_CELL_FALSE_ALARM_RATE = 0.02
_FAR_NOVELTY = 1.5  # from which one cell flags its image, however many cells that has
_MAX_LOCATION_COUNT = 3


@dataclass(frozen=True)
class ImageQuality:
    """An image's row in quality.csv.

    Attributes
    ----------
    confidence : float or None
        The mean probability of the predicted class. None if the image has no data.
    novelty : float or None
        The distance from the training images, as a multiple of the threshold: above 1, the image is flagged.
        None if the model or the method cannot measure it.
    flagged : bool
    reason : str
        Why it is flagged and, in a large image or a stack, where. Empty if it is not flagged.
    """

    confidence: float | None
    novelty: float | None
    flagged: bool
    reason: str


def assess_quality(model: Model, tables: Sequence[np.ndarray]) -> ImageQuality:
    """Assess one image.

    Parameters
    ----------
    model : Model
    tables : sequence of ndarray
        The results of `QualityRecorder.finish` for all the image's blocks.

    Returns
    -------
    ImageQuality
    """
    cells = _merge_cells(tables)
    cells = cells[cells[:, columns.CONFIDENCE_COUNT] > 0]
    if not len(cells):
        return ImageQuality(None, None, False, "")
    novelty, novelty_reason = _assess_novelty(model, cells)
    confidence = float(cells[:, columns.CONFIDENCE_SUM].sum() / cells[:, columns.CONFIDENCE_COUNT].sum())
    reason = "; ".join(filter(None, [novelty_reason, _assess_confidence(model, cells)]))
    return ImageQuality(confidence, novelty, bool(reason), reason)


def _merge_cells(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Return one row for each cell. A cell has a row in each block that it touches."""
    table = np.concatenate(tables)
    if len(table) < 2:
        return table
    table = table[np.lexsort(table[:, columns.BOX].T[::-1])]
    starts = np.flatnonzero(np.diff(table[:, columns.BOX], axis=0, prepend=-1).any(1))
    cells = table[starts]
    cells[:, columns.SUMS] = np.add.reduceat(table[:, columns.SUMS], starts)
    cells[:, columns.MIN_VALUE] = np.minimum.reduceat(table[:, columns.MIN_VALUE], starts)
    cells[:, columns.MAX_VALUE] = np.maximum.reduceat(table[:, columns.MAX_VALUE], starts)
    return cells


def _assess_novelty(model: Model, cells: np.ndarray) -> tuple[float | None, str]:
    reference, patch_counts = model.learned.quality, cells[:, columns.PATCH_COUNT]
    if reference is None or not patch_counts.any():
        return None, BLANK if cells[:, columns.BLANK_COUNT].any() else ""
    is_single_cell = len(cells) == 1
    cells = cells[patch_counts >= _MIN_PATCH_FRACTION * patch_counts.max()]
    patch_counts = cells[:, columns.PATCH_COUNT]
    summaries = summarise_patches(
        cells[:, columns.DESCRIPTOR_SUMS] / patch_counts[:, None],
        cells[:, columns.MIN_VALUE],
        cells[:, columns.MAX_VALUE],
    )
    novelties = reference.measure_novelty(cells[:, columns.SCORE_SUM] / patch_counts, summaries)
    if (novelty := _combine_cells(novelties)) <= 1:
        return novelty, ""
    reason = explain_difference(reference, summaries[novelties.argmax()], *_get_channel_names(model))
    return novelty, reason if is_single_cell else reason + _format_locations(cells, novelties)


def _assess_confidence(model: Model, cells: np.ndarray) -> str:
    """Flag a confidence that implies far more errors than the model made on held-out images."""
    confusion, reference = model.learned.confusion, model.learned.quality
    limits = [1.25 * (1 - reference.min_confidence), 0.2] if reference else []
    if confusion.any():
        error_rate = 1 - confusion.trace() / confusion.sum()
        limits += [3 * error_rate if error_rate < 0.15 else error_rate + 0.3, error_rate + 0.15]
    if not limits:
        return ""
    ratios = (1 - cells[:, columns.CONFIDENCE_SUM] / cells[:, columns.CONFIDENCE_COUNT]) / max(limits)
    if _combine_cells(ratios) <= 1:
        return ""
    return "low confidence" + (_format_locations(cells, ratios) if len(cells) > 1 else "")


def _combine_cells(ratios: np.ndarray) -> float:
    """Return a value above 1 if more `ratios` exceed 1 than chance explains, or one exceeds it by far."""
    if len(ratios) == 1:
        return float(ratios[0])
    expected_count = _CELL_FALSE_ALARM_RATE * len(ratios)
    chance_count = int(expected_count + 3 * np.sqrt(expected_count) + 0.3)
    descending = np.sort(ratios)[::-1]
    return float(max(descending[chance_count], descending[0] / _FAR_NOVELTY))


def _get_channel_names(model: Model) -> tuple[Sequence[str], bool]:
    """Return the names of the described channels, and whether they are red, green and blue."""
    scaling = model.encoding.scaling
    if not (model.learned.pixels and isinstance(scaling, Scaling)):
        return ("red", "green", "blue"), True
    return scaling.names or [str(index + 1) for index in scaling.places], scaling.is_photo


def _format_locations(cells: np.ndarray, ratios: np.ndarray) -> str:
    """List the cells whose `ratios` exceed 1, the highest first."""
    flagged_count, has_planes = np.count_nonzero(ratios > 1), cells[:, 0].any()
    if flagged_count == len(cells):
        return " throughout"
    worst_indices = np.argsort(-ratios, kind="stable")[: min(flagged_count, _MAX_LOCATION_COUNT)]
    locations = [
        f"plane {plane} " * bool(has_planes) + f"x {left}-{right} y {top}-{bottom}"
        for plane, top, left, bottom, right in cells[worst_indices, columns.BOX].astype(int).tolist()
    ]
    return f" in {flagged_count} of {len(cells)} areas, worst at {' and '.join(locations)}"
