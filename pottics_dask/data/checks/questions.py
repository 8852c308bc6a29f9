"""Masks that are probably not a class for each value: strokes on an empty canvas, or numbered objects."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pottics_dask.data.checks.clues import Clues, gather_clues
from pottics_dask.data.checks.inspection import Findings, Inspected, in_windows
from pottics_dask.data.checks.volumes import has_traced_volumes
from pottics_dask.data.dataset import Dataset
from pottics_dask.data.labels.class_masks import UNPAINTED, ClassMasks
from pottics_dask.data.labels.encoding import VOID, Encoding, Label
from pottics_dask.data.labels.imagej_rois import RoiLabels
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.labels.windows import form_of
from pottics_dask.data.layouts.class_tables import has_tool_table
from pottics_dask.data.layouts.vector.labels import VectorLabels
from pottics_dask.data.problems import DataProblem

_MOST_IMAGES, _MOST_PIXELS = 16, 40_000_000  # that are decoded again
# docs/masks.md has the measurements behind these.
_CANVAS_SHARE = 0.75
_NO_EDGE, _NO_EDGE_ALONE = 1.35, 1.1  # with several painted classes, and with one
_STROKE_SHARE = 0.15
_MANY_OBJECTS = 8

_Seen = list[tuple[list[int], Clues]]  # the class index of each label of a mask, and its clues


def questions(dataset: Dataset, usable: Inspected, encoding: Encoding) -> Iterator[DataProblem]:
    """Errors that ask the user, unless `read_as` or their own class table has answered."""
    if not dataset.read_as and (question := _patches(dataset, usable, encoding)):
        yield question
        return
    images, usable = usable, in_windows(usable)
    if not dataset.read_as:
        areas = [(s, found) for s, found in usable if form_of(s.labels) in (VectorLabels, RoiLabels)]
        yield from _sample_areas(areas, encoding)
    masks = [(s, found) for s, found in usable if form_of(s.labels) in (MaskFile, ClassMasks)]
    if (dataset.table and not has_tool_table(dataset)) or dataset.read_as or not masks:
        return
    canvas = _canvas(masks, encoding, _CANVAS_SHARE)
    names = {sample.whole_name for sample, _ in masks}
    sets = [
        set(_indices(found, encoding)) - {VOID, 0} for sample, found in images if sample.whole_name in names
    ]
    may_be_objects = max(map(len, sets)) > 1 and not any(label.name for label in encoding.classes)
    if canvas is None and not may_be_objects:
        return
    seen = _look(masks, encoding)
    example = max(masks, key=lambda pair: len(pair[1].labels))[0].labels
    if may_be_objects and _are_objects(sets, seen, _canvas(masks, encoding, 0.5)):
        yield DataProblem(
            None,
            "objects or classes",
            f"The masks seem to number objects, not classes: in {example}, each of {max(map(len, sets))} "
            "values is one piece. For one class of objects, pass --read-as objects. To also keep touching "
            "objects apart, pass --read-as separate-objects. If each value is a class, pass "
            "--read-as classes.",
        )
    if canvas is None or not _are_strokes(canvas, seen, len(encoding.classes)):
        return
    if not has_traced_volumes(masks, encoding, canvas):
        name = encoding.names[canvas]
        more = " and label the background with a value of its own" * (len(encoding.classes) == 2)
        yield DataProblem(
            None,
            "strokes or classes",
            f"The masks seem to be strokes, with {name} for unlabelled pixels, as in {example}: the images "
            f"look the same on both sides of the strokes' edges. If so, pass --ignore "
            f"{shlex.quote(name)}{more}. If {name} is a class, pass --read-as classes.",
        )


def _patches(dataset: Dataset, usable: Inspected, encoding: Encoding) -> DataProblem | None:
    """Few people label all of a large image, so a mask that is nearly empty is probably not complete."""
    for sample, found in usable:
        is_declared = dataset.table and isinstance(sample.labels, MaskFile)
        [index] = encoding.lookup([found.canvas]) if found.canvas and not is_declared else [None]
        if index is not None and index != VOID:
            name = encoding.names[index]
            return DataProblem(
                None,
                "patches or classes",
                f"{sample.labels}: over 90% of its windows hold nothing but {name}. If those were not "
                f"labelled, pass --ignore {shlex.quote(name)}, and give the background a class of its own "
                f"where you did label. If all of that is really {name}, pass --read-as classes.",
            )
    return None


def _sample_areas(drawn: Inspected, encoding: Encoding) -> Iterator[DataProblem]:
    """In QuPath and QGIS some people outline every object, and others a few samples of each class."""
    [rest] = encoding.lookup([Label(name="background")])
    if not drawn or rest is None or rest == VOID:
        return
    if _are_strokes(rest, _look(drawn, encoding), len(encoding.classes)):
        yield DataProblem(
            None,
            "strokes or classes",
            f"The shapes seem to be samples rather than outlines, as in {drawn[0][0].labels}: the images "
            "look the same on both sides of their edges. If what they do not cover is unlabelled, pass "
            "--ignore background. If it is the background, pass --read-as classes.",
        )


def _indices(found: Findings | Clues, encoding: Encoding) -> list[int]:
    return [VOID if index is None else index for index in encoding.lookup(found.labels)]


def _canvas(masks: Inspected, encoding: Encoding, share: float) -> int | None:
    """The class of 0, black or white, if it fills over this share of the masks that hold it."""
    for label in (Label(name=UNPAINTED), Label(0), Label(colour=(255, 255, 255))):
        [index] = encoding.lookup([label])
        own, total = 0, 0
        for _, found in masks:
            if index != VOID and index in (indices := _indices(found, encoding)):
                own += int(np.dot(np.equal(indices, index), found.counts))
                total += sum(found.counts)
        if own > share * total:
            return index
    return None


def _look(masks: Inspected, encoding: Encoding) -> _Seen:
    """The clues of a few images. Those with the most labels tell the most."""
    seen, pixels = [], 0
    ranked = sorted(masks, key=lambda pair: (-len(pair[1].labels), pair[1].image_digest))
    for sample, found in ranked[:_MOST_IMAGES]:
        if pixels < _MOST_PIXELS and len(found.labels) > 1 and (clues := gather_clues(sample)):
            seen.append((_indices(clues, encoding), clues))
            pixels += sum(found.counts)
    return seen


def _are_strokes(canvas: int, seen: _Seen, classes: int) -> bool:
    """A true outline follows an edge in the image. A stroke on the background has that on both sides."""
    pairs: dict[int, int] = defaultdict(int)
    logs: dict[int, float] = defaultdict(float)
    for indices, clues in seen:
        if indices[clues.ground] == canvas and not clues.is_plain:
            for index, count, contrast in zip(indices, clues.outlines, clues.contrasts, strict=True):
                if index != VOID:
                    pairs[index] += count
                    logs[index] += count * np.log(contrast)
    limit = np.log(_NO_EDGE if classes > 2 else _NO_EDGE_ALONE)
    edgeless = sum(count for index, count in pairs.items() if logs[index] < limit * count)
    return edgeless > _STROKE_SHARE * sum(pairs.values())


def _are_objects(sets: list[set[int]], seen: _Seen, canvas: int | None) -> bool:
    """Objects are one piece each. If there are few, they must also look alike and be counted like objects."""
    seen = [(indices, clues) for indices, clues in seen if indices[clues.ground] != VOID]
    pieces = [n for indices, clues in seen for i, n in zip(indices, clues.pieces, strict=True) if i > 0 and n]
    if not pieces or pieces.count(1) < 0.8 * len(pieces):
        return False
    most = max(map(len, sets))
    are_anew = 2 * sum(own == set(range(1, len(own) + 1)) for own in sets) > len(sets)
    if most >= _MANY_OBJECTS:
        has_background = 2 * sum(0 in indices for indices, _ in seen) > len(seen)
        return canvas == 0 or ((are_anew or has_background) and not all(c.is_plain for _, c in seen))
    are_unique = sum(map(len, sets)) == len(set().union(*sets))
    is_fixed = most == 2 and all(own == sets[0] for own in sets)  # as a left and a right lung are
    alike = [clues.are_alike and not clues.is_plain for indices, clues in seen if len(indices) > 2]
    return (are_anew or are_unique) and not is_fixed and 2 * sum(alike) > len(alike)
