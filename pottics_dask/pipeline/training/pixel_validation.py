"""Select the pixels that the network's trials hold out, so that every class is trained on and scored."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from pottics_dask.data.splits import FEW_UNITS
from pottics_dask.pipeline.training.pixel_data import BLOCK_COUNT, LabelledImage, PixelData

_MAX_HELD_OUT_FRACTION = 0.75  # of a class's pixels


def select_validation_pixels(
    images: Sequence[LabelledImage], near_duplicates: Iterable[Collection[str]]
) -> PixelData:
    """Hold out one fold's images, or blocks of every image if there are few units.

    Where the fold contains too much of a class or none of it, blocks of that class's images are held out.
    `near_duplicates` lists sets of sample names. Nothing is held out if either side would have one class.
    """
    # Strokes are scored only if there is no mask.
    scored = [image for image in images if not image.has_strokes] or list(images)
    selected = _select_whole_images(scored) or [replace(image, held_out="blocks") for image in scored]
    by_name = {image.example.sample.name: image for image in (*images, *selected)}
    for names in near_duplicates:
        copies = _exclude_copies([by_name[name] for name in names if name in by_name])
        by_name |= {image.example.sample.name: image for image in copies}
    candidates = (
        PixelData(tuple(replace(image, block_pattern=pattern) for image in by_name.values()))
        for pattern in range(BLOCK_COUNT)
    )
    data = min(
        candidates, key=lambda data: (len(_find_undertrained_classes(data)), len(data.unscored_classes))
    )
    training_classes = _find_undertrained_classes(data)
    data = PixelData(tuple(replace(image, training_classes=training_classes) for image in data.images))
    can_score = min(np.count_nonzero(counts) for counts in (data.held_counts, data.training_counts)) > 1
    return data if can_score else PixelData(tuple(images))


def _select_whole_images(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Return the images to hold out whole or in blocks, or none if no fold can be held out."""
    units = defaultdict(list)
    for image in images:
        units[image.example.unit].append(image)
    if len(units) < FEW_UNITS:
        return []
    counts = np.array([np.sum([image.counts for image in unit], axis=0) for unit in units.values()])
    folds, totals = np.array([unit[0].example.fold for unit in units.values()]), counts.sum(0)
    for fold in np.unique(folds):
        is_whole, is_split = folds == fold, np.zeros(len(units), bool)
        for class_index in np.argsort(totals, kind="stable"):
            while counts[is_whole, class_index].sum() > _MAX_HELD_OUT_FRACTION * totals[class_index]:
                unit_index = (counts[:, class_index] * is_whole).argmax()
                is_whole[unit_index], is_split[unit_index] = False, True
        if np.count_nonzero(counts[is_whole].sum(0)) < 2:
            continue
        rare_classes = np.flatnonzero((counts[is_whole].sum(0) == 0) & (totals > 0))
        is_split[counts[:, rare_classes].argmax(0)] = True
        selected = []
        for unit, is_unit_whole, is_unit_split in zip(units.values(), is_whole, is_split, strict=True):
            if is_unit_whole:
                selected += [replace(image, held_out="whole") for image in unit]
            elif is_unit_split:
                selected += [
                    replace(image, held_out="blocks", is_scored=bool(image.counts[rare_classes].any()))
                    for image in unit
                ]
        return selected
    return []


def _exclude_copies(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Of some near-duplicates, return those that the trials must skip because they show held-out pixels.

    Copies with identical labels are aligned, so their blocks coincide. So do those of a stack's planes.
    """
    scored = [image for image in images if image.held_counts.any()]
    if not scored:
        return []
    reference = max(scored, key=lambda image: (np.count_nonzero(image.counts), image.digests))
    return [
        replace(image, held_out="whole", is_scored=False)
        for image in images
        if image.held_out != reference.held_out
        or (image.held_out == "blocks" and not image.is_stacked and image.digests[1] != reference.digests[1])
    ]


def _find_undertrained_classes(data: PixelData) -> tuple[int, ...]:
    training_counts = data.training_counts
    is_undertrained = data.held_counts > _MAX_HELD_OUT_FRACTION * (data.held_counts + training_counts)
    return tuple(np.flatnonzero(is_undertrained | ((training_counts == 0) & (data.counts > 0))).tolist())
