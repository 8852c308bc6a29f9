"""Masks whose palettes an editor has renumbered, so that only the colours identify the classes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pottics_dask.data.checks.channels import open_checked
from pottics_dask.data.checks.inspection import Inspected, in_windows
from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.encoding import VOID, Colour, Encoding, Label, is_grey, voc_values
from pottics_dask.data.labels.placement import draw_labels
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.errors import InputError
from pottics_dask.images.rasters import Header

_MAX_IMAGE_COUNT = 6  # of each form, that are decoded again
_SAMPLE_SIZE = 128  # pixels along the longer side of each
_MIN_PIXEL_COUNT = 32  # of a class, for its mean to count
_MIN_COST_RATIO = 3  # by which the images must favour one assignment of colours to classes
_ANSWERS = (
    "If the values identify the classes, pass --read-as classes. If the colours do, add a classes.csv with "
    "the columns name, value and colour."
)

Assignment = Mapping[Colour, int]  # the class index of each palette colour


def resolve_palettes(
    dataset: Dataset, usable: Inspected, encoding: Encoding, model: Encoding | None
) -> Encoding:
    """Return `encoding` with the colours of renumbered palettes assigned to their classes.

    Raises
    ------
    InputError
        If a palette seems renumbered, but the masks and images do not determine its classes.
    """
    if dataset.read_as or (dataset.table and any(label.colour for label in dataset.table.classes)):
        return encoding
    _check_tiff_colour_tables(usable)
    votes = Counter(pair for _, findings in usable for pair in _read_palette(findings.labels, encoding))
    current = {colour: index for (colour, index), _ in reversed(votes.most_common())}
    if all(map(is_grey, current)) or (model and any(label.colour for label, _ in model.entries)):
        return encoding
    if len(votes) > len(current):
        return _assign_by_majority(usable, encoding, votes, current)
    if len(set(current.values())) < len(current):  # the palettes differ, and the values count
        return encoding
    assignment = _assign_by_appearance(usable, encoding, current, has_model=model is not None)
    return encoding if assignment == current else _with_colours(encoding, assignment)


def find_palette_remarks(usable: Inspected, encoding: Encoding) -> Iterator[DataProblem]:
    """Yield a remark about the masks whose palette indices are not the values of their classes."""
    files = [
        sample.labels
        for sample, findings in usable
        if any(
            encoding.classes[index].value not in (None, label.value)
            and (label.colour == encoding.classes[index].colour and not is_grey(label.colour))
            for label, index in zip(findings.labels, encoding.lookup(findings.labels), strict=True)
            if label.colour and label.value is not None and index is not None and index != VOID
        )
    ]
    if files:
        message = f"{len(files)} masks have renumbered palettes, and are read by colour: {listed(files, 3)}."
        yield DataProblem(None, "renumbered palette", message)


def _read_palette(labels: tuple[Label, ...], encoding: Encoding) -> Iterator[tuple[Colour, int]]:
    if any(label.colour and label.value is not None for label in labels):
        for label, index in zip(labels, encoding.lookup(labels), strict=True):
            if label.colour and index is not None and index != VOID:
                yield label.colour, index


def _with_colours(encoding: Encoding, assignment: Assignment) -> Encoding:
    colours = {index: colour for colour, index in assignment.items()}
    entries = [
        (label._replace(colour=colours.get(index)) if label in encoding.classes else label, index)
        for label, index in encoding.entries
    ]
    return replace(encoding, entries=tuple(entries))


def _assign_by_majority(
    usable: Inspected, encoding: Encoding, votes: Counter[tuple[Colour, int]], majority: Assignment
) -> Encoding:
    """Resolve the colours whose value differs between masks, if a table or model has only values."""
    if len(majority) > len({index for _, index in votes}):  # unrelated palettes that share a colour
        return encoding
    if standard := _assign_by_voc_palette(majority, encoding):
        return _with_colours(encoding, standard)
    conflicts = [(colour, index) for colour, index in votes if index != majority[colour]]
    is_tied = any(votes[colour, index] == votes[colour, majority[colour]] for colour, index in conflicts)
    if not is_tied and len(set(majority.values())) == len(majority):
        return _with_colours(encoding, majority)
    colour, index = conflicts[0]
    first, second = (
        next(s.labels for s, f in usable if (colour, own) in _read_palette(f.labels, encoding))
        for own in (index, majority[colour])
    )
    raise InputError(
        f"The masks' palettes disagree: {Label(colour=colour)} has one value in {first}, and another in "
        f"{second}. {_ANSWERS}"
    )


def _assign_by_voc_palette(current: Assignment, encoding: Encoding) -> Assignment | None:
    """Return the classes that the colours have in the VOC palette, which predicted masks use too."""
    indices = {label.value: index for index, label in enumerate(encoding.classes) if label.value is not None}
    if all(voc_values().get(colour) in indices for colour in current):
        return {colour: indices[voc_values()[colour]] for colour in current}
    return None


def _assign_by_appearance(
    usable: Inspected, encoding: Encoding, current: Assignment, has_model: bool
) -> Assignment:
    """Compare how each colour's pixels look with how each class looks in the masks without a palette."""
    from scipy.optimize import linear_sum_assignment

    windows = [pair for pair in in_windows(usable) if len(pair[1].labels) > 1]
    with_palette = [pair for pair in windows if any(_read_palette(pair[1].labels, encoding))]
    without_palette = [pair for pair in windows if not any(label.colour for label in pair[1].labels)]
    standard = _assign_by_voc_palette(current, encoding)
    if not (with_palette and without_palette):
        return standard if standard and has_model else current
    if standard == current:
        return current
    palette_means, class_means = _measure_classes([with_palette, without_palette], encoding)
    distances = np.linalg.norm(palette_means[:, None] - class_means, axis=2)  # NaN for an unseen class
    is_seen = ~np.isnan(np.diagonal(distances))
    seen_distances = distances[is_seen][:, is_seen]
    current_cost = np.trace(seen_distances)
    if standard:
        standard_cost = sum(distances[current[c], standard[c]] for c in current if is_seen[current[c]])
        if _MIN_COST_RATIO * standard_cost < current_cost:
            return standard
        is_confirmed = _MIN_COST_RATIO * current_cost < standard_cost
    else:
        is_confirmed = (
            current_cost <= _MIN_COST_RATIO * seen_distances[linear_sum_assignment(seen_distances)].sum()
        )
    if is_confirmed:
        return current
    raise InputError(
        f"The palette of {with_palette[0][0].labels} seems renumbered: its values may be other classes than "
        f"those of {without_palette[0][0].labels}, which has no palette. {_ANSWERS}"
    )


def _measure_classes(groups: list[Inspected], encoding: Encoding) -> np.ndarray:
    """Return (groups, classes, channels): the mean pixel value of each class in a few images, or NaN."""
    samples = [
        (group_index, *_sample_pixels(sample, encoding))
        for group_index, windows in enumerate(groups)
        for sample, _ in sorted(windows, key=lambda pair: -len(pair[1].labels))[:_MAX_IMAGE_COUNT]
    ]
    channel_count = min(values.shape[1] for _, _, values in samples)
    sums = np.zeros((len(groups), len(encoding.classes), channel_count))
    counts = np.zeros((*sums.shape[:2], 1))
    for group_index, indices, values in samples:
        np.add.at(sums[group_index], indices, values[:, :channel_count])
        np.add.at(counts[group_index], indices, 1)
    return sums / np.where(counts < _MIN_PIXEL_COUNT, np.nan, counts)


def _sample_pixels(sample: Sample, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Return the class indices (n,) and the image values (n, channels) of labelled pixels on a grid."""
    assert sample.labels is not None
    image = open_checked(sample.image, encoding if encoding.scaling else "")
    mask, (values, valid) = draw_labels(sample.labels, Header.of(image)), image.pixels()
    grid = (slice(None, None, math.ceil(max(image.shape) / _SAMPLE_SIZE)),) * 2
    indices = np.array([VOID if index is None else index for index in encoding.lookup(mask.labels)])
    indices = indices[mask.codes[grid]]
    is_used = (indices != VOID) & (True if valid is None else valid[grid])
    return indices[is_used], values[grid][is_used]


def _check_tiff_colour_tables(usable: Inspected) -> None:
    """Raise if TIFF masks display the same colours at different values. They are read by value."""
    first_uses: dict[Colour | None, tuple[int | None, object]] = {}
    tints = {label for _, findings in usable for label in findings.tints}
    if len({label.colour for label in tints}) > len({label.value for label in tints}):
        return
    for sample, findings in usable:
        for label in findings.tints:
            value, file = first_uses.setdefault(label.colour, (label.value, sample.labels))
            if value != label.value and label.colour and not is_grey(label.colour):
                raise InputError(
                    f"The masks' colour tables disagree: {Label(colour=label.colour)} is value {value} in "
                    f"{file}, and {label.value} in {sample.labels}. If the values identify the classes, pass "
                    "--read-as classes. If the colours do, save the masks as RGB."
                )
