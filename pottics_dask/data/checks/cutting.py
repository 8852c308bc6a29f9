"""Turn large images and stacks into ordinary samples: the windows of them that hold labels.

Labels are read in full, a window at a time. Of an image, only the chosen windows are ever read.
"""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pottics_dask.data.checks.channels import open_checked
from pottics_dask.data.checks.inspection import Findings, Inspected, require_no_jpeg
from pottics_dask.data.dataset import Sample
from pottics_dask.data.labels.empty import find_unlabelled_planes, is_canvas_label
from pottics_dask.data.labels.encoding import VOID, Encoding, Label
from pottics_dask.data.labels.windows import Place, WindowLabels, draw_windows, places_of
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.splits import FEW_UNITS
from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage, Scaling, open_scaled
from pottics_dask.images.crops import Crop, Whole, position
from pottics_dask.images.rasters import window_side

# Of one image, training takes windows until it has this many, or this many labelled pixels.
MOST_WINDOWS, MOST_PIXELS = 512, 2**26


class Cell(NamedTuple):
    place: Place
    labels: tuple[Label, ...]
    counts: tuple[int, ...]

    @property
    def is_empty(self) -> bool:
        """Whether it is as a labelling tool's canvas starts out."""
        return len(self.labels) == 1 and is_canvas_label(self.labels[0])

    @property
    def annotated_area(self) -> int:
        pairs = zip(self.labels, self.counts, strict=True)
        return sum(count for label, count in pairs if not is_canvas_label(label))


@dataclass(frozen=True)
class Scan:
    """What the labels of one sample hold: in all, and window by window."""

    findings: Findings
    cells: Sequence[Cell] = ()


def scan(
    job: tuple[Sample, Findings], channels: str | Encoding, in_windows: bool, empty_as: str | None
) -> Scan:
    """Without `in_windows`, a stack is only cut into planes. `empty_as` is as in `open_dataset`."""
    sample, found = job
    assert sample.labels is not None
    cells, nodata = [], None
    tints: dict[Label, None] = {}
    distinct: dict[tuple[Label, ...], tuple[Label, ...]] = {}  # so that like windows share one tuple
    try:
        image = open_checked(sample.image, channels)
        if isinstance(channels, Encoding) and isinstance(channels.scaling, Scaling):
            open_scaled(image, channels.scaling)  # which refuses values that the model cannot take
        places = places_of(image, window_side(image) if in_windows else max(image.shape))
        for place, mask in zip(places, draw_windows(sample.labels, image, places), strict=True):
            require_no_jpeg(sample, mask)
            cells.append(Cell(place, distinct.setdefault(mask.labels, mask.labels), mask.counts))
            nodata, tints = nodata or mask.nodata, tints | dict.fromkeys(mask.tints)
    except InputError as error:
        return Scan(replace(found, errors=(DataProblem(sample.name, "unusable labels", str(error)),)))
    areas = np.bincount([cell.place.plane for cell in cells], [cell.annotated_area for cell in cells])
    unlabelled_planes = find_unlabelled_planes(areas, empty_as)
    skipped = {cell.place.plane: cell.labels[0] for cell in cells if cell.place.plane in unlabelled_planes}
    cells = [cell for cell in cells if cell.place.plane not in unlabelled_planes]
    found = replace(found, skipped_planes=tuple(skipped.values()))
    totals, empty = _totals(cells), [cell.labels[0] for cell in cells if cell.is_empty]
    found = replace(found, labels=tuple(totals), counts=tuple(totals.values()), losses=())
    canvas = empty[0] if 10 * len(empty) > 9 * len(cells) and image.planes == 1 else None
    return Scan(replace(found, nodata=nodata, tints=tuple(tints), canvas=canvas, windows=()), cells)


def _totals(cells: Sequence[Cell]) -> dict[Label, int]:
    """A window of nothing but black shows no palette, so a value takes its colour from the others."""
    totals: Counter[Label] = Counter()
    for cell in cells:
        totals.update(dict(zip(cell.labels, cell.counts, strict=True)))
    for label in [label for label in totals if label.colour and label.value is not None]:
        totals[label] += totals.pop(label._replace(colour=None), 0)
    return dict(sorted(totals.items(), key=lambda item: (item[0].value or 0, item[0].colour or ())))


def labelled_cells(cells: Sequence[Cell], encoding: Encoding) -> dict[Place, Counter[int]]:
    """The pixels of each class, in the windows that have any."""
    indices = {labels: encoding.lookup(labels) for labels in {cell.labels for cell in cells}}
    found: dict[Place, Counter[int]] = defaultdict(Counter)
    for cell in cells:
        for index, count in zip(indices[cell.labels], cell.counts, strict=True):
            if index is not None and index != VOID:
                found[cell.place][index] += count
    return found


def enough(labelled: dict[Place, Counter[int]]) -> list[Place]:
    """Windows to train on. The classes take turns, so that a rare one keeps all of its own.

    The order is a hash of the place, so that further labels seldom displace a window.
    """
    holders: dict[int, list[Place]] = defaultdict(list)
    for place in sorted(labelled, key=lambda place: hashlib.sha256(repr(tuple(place)).encode()).digest()):
        for index in labelled[place]:
            holders[index].append(place)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*sorted(holders.values(), key=len)))
    chosen: list[Place] = []
    pixels = 0
    for place in dict.fromkeys(filter(None, turns)):
        if len(chosen) >= MOST_WINDOWS or pixels >= MOST_PIXELS:
            break
        chosen.append(place)
        pixels += labelled[place].total()
    return sorted(chosen)


def are_few(samples: Sequence[Sample]) -> bool:
    """Whether folds and holdouts need blocks of images. The user's own groups are never split."""
    groups = {sample.group for sample in samples} - {None}
    return len(groups) < 2 and len({sample.group or sample.name for sample in samples}) < FEW_UNITS


def cut(job: tuple[Sample, list[Place]], channels: str | Encoding, in_blocks: bool) -> list[Sample]:
    """A sample for each place. With `in_blocks`, a group is one window through all the planes."""
    (sample, places), windows = job, []
    assert sample.labels is not None
    image = open_checked(sample.image, channels)
    whole = Whole.of(image)
    for place, mask in zip(places, draw_windows(sample.labels, image, places), strict=True):
        words = ", ".join(_coordinates(image, place))
        block = f"{sample.name}@{place.left},{place.top}"
        windows.append(
            Sample(
                f"{sample.name}@{words.replace(' ', '')}",
                whole.crop(place.window, place.plane, words),
                WindowLabels.of(sample.labels, mask),
                sample.split,
                block if in_blocks else sample.group or sample.name,
            )
        )
    return windows


def _coordinates(image: LazyImage, place: Place) -> Iterator[str]:
    yield from (f"{axis.lower()} {at}" for axis, at in position(image, place.plane).items())
    if place.shape != image.shape or image.planes == 1:
        yield from (f"x {place.left}", f"y {place.top}")


def joined(sample: Sample, found: Findings, windows: Inspected, labelled: int) -> Findings:
    """A sample's findings with those of its `windows`, which were chosen from so many `labelled` ones."""
    errors = dict.fromkeys(replace(error, name=sample.name) for _, own in windows for error in own.errors)
    solid = {label for _, own in windows for label in set(own.labels) - set(own.fringes)}
    fringes = dict.fromkeys(label for _, own in windows for label in own.fringes if label not in solid)
    remarks = found.remarks
    if windows and found.shape and not errors:
        share = sum(sum(own.counts) for _, own in windows) / (math.prod(found.shape) * found.planes)
        if share < 1:
            which = f"{len(windows)} labelled window" + "s" * (len(windows) > 1)
            if len(windows) < labelled:
                which = f"{len(windows)} of its {labelled} labelled windows, enough to train on"
            message = (
                f"{sample.image}: read only {which} ({100 * share:.3g}% of it). The rest is not checked."
            )
            remarks += (DataProblem(sample.name, "read in part", message),)
    errors_kept = (*found.errors, *errors)
    return replace(found, windows=tuple(windows), errors=errors_kept, fringes=tuple(fringes), remarks=remarks)


def are_windows(samples: Sequence[Sample]) -> bool:
    """Whether any is less than a whole plane."""
    return any(isinstance(sample.image, Crop) and not sample.image.is_plane for sample in samples)
