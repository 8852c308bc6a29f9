"""Classify the samples of a dataset as masks or weak labels, and select those that are used."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.boxes import BoxOrOutlineLabels, is_object_box
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.errors import InputError
from pottics_dask.io.text import expecting

_RECTANGLES_HINT = " If the rectangles are the true outlines of the objects, pass --exact-rectangles."


class _ShapeCounts(NamedTuple):
    """The number of shapes of one sample, by class name."""

    boxes: Counter[str]
    outlines: Counter[str]


def select_supervision(dataset: Dataset, weak_labels: bool, exact_rectangles: bool) -> Dataset:
    """Classify the samples that contain rectangles, then keep or drop the weakly labelled samples.

    Parameters
    ----------
    dataset : Dataset
        As a layout's reader returns it.
    weak_labels, exact_rectangles : bool
        As in `open_dataset`.

    Returns
    -------
    Dataset
    """
    if exact_rectangles:
        dataset = replace(dataset, samples=tuple(map(_read_boxes_as_outlines, dataset)))
    else:
        dataset = _classify_boxes(dataset, weak_labels)
    return _keep_weak_samples(dataset) if weak_labels else _drop_weak_samples(dataset)


def _read_boxes_as_outlines(sample: Sample) -> Sample:
    if not isinstance(sample.labels, BoxOrOutlineLabels):
        return sample
    return replace(sample, labels=replace(sample.labels, supervision="mask", box_mode="outline"))


def _count_shapes(dataset: Dataset) -> dict[str, _ShapeCounts]:
    """Return the counts by sample name. An invalid file is omitted; inspection reports it."""
    counts = {}
    for sample in dataset:
        if isinstance(labels := sample.labels, BoxOrOutlineLabels):
            with suppress(InputError), expecting(labels.format, labels):
                shapes = labels.read_shapes(None).shapes
                boxes = Counter(shape.name for shape in shapes if is_object_box(shape))
                counts[sample.name] = _ShapeCounts(boxes, Counter(shape.name for shape in shapes) - boxes)
    return counts


def _classify_boxes(dataset: Dataset, weak_labels: bool) -> Dataset:
    """Set `supervision` to "boxes" for the samples without outlines.

    A sample without shapes is a mask only if another sample has outlines. With `weak_labels`, a sample with
    both is a weak label if one of its boxes has a class without any outline, which no mask could train.
    """
    counts = _count_shapes(dataset)
    if not any(count.boxes for count in counts.values()):
        return dataset
    outlined_classes = {name for count in counts.values() for name in count.outlines}
    samples, void_counts, example = [], Counter[str](), None
    for sample in dataset:
        if isinstance(sample.labels, BoxOrOutlineLabels) and sample.name in counts:
            boxes, outlines = counts[sample.name]
            has_new_class = weak_labels and not boxes.keys() <= outlined_classes
            if not outlined_classes or (boxes and not outlines) or has_new_class:
                sample = replace(sample, labels=replace(sample.labels, supervision="boxes"))
            elif boxes:
                void_counts += boxes
                example = example or sample.labels
        samples.append(sample)
    dataset = replace(dataset, samples=tuple(samples))
    if not void_counts:
        return dataset
    classes = listed([f"{count} of {name!r}" for name, count in void_counts.most_common()])
    message = (
        f"{void_counts.total()} rectangles among outlines are read as bounding boxes ({classes}), as in "
        f"{example}. Their pixels are void, unless the object is outlined too.{_RECTANGLES_HINT}"
    )
    if box_only_classes := sorted(void_counts.keys() - outlined_classes):
        message += (
            f" To train on the classes that have only boxes ({listed(box_only_classes)}), pass --weak-labels."
        )
    return _add_remark(dataset, message)


def _keep_weak_samples(dataset: Dataset) -> Dataset:
    """Drop only the weakly labelled test samples, which can be neither trained on nor scored."""
    test_names = {sample.name for sample in dataset.select(dataset.splits_for("test"))}
    dataset = dataset.without(sample for sample in dataset if sample.is_weak and sample.name in test_names)
    unassigned = [sample for sample in dataset if sample.is_weak and not sample.split]
    if not (unassigned and dataset.splits_for("train", "trainval")):
        return dataset
    return _add_remark(
        dataset,
        f"{len(unassigned)} images with only boxes or tags, such as {unassigned[0].image}, are in no split, "
        "so they are not trained on. List them in the training split.",
    )


def _drop_weak_samples(dataset: Dataset) -> Dataset:
    if not (weak_samples := [sample for sample in dataset if sample.is_weak]):
        return dataset
    example = weak_samples[0].labels
    hint = _RECTANGLES_HINT if isinstance(example, BoxOrOutlineLabels) else ""
    if not any(sample.supervision == "mask" for sample in dataset):
        raise InputError(
            f"The labels are only boxes or tags, as in {example}. "
            f"Export polygons or masks, or pass --weak-labels to train on these.{hint}"
        )
    return _add_remark(
        dataset.without(weak_samples),
        f"{len(weak_samples)} images have only boxes or tags, as in {example}, and are left out. "
        f"To train on them too, pass --weak-labels.{hint}",
    )


def _add_remark(dataset: Dataset, message: str) -> Dataset:
    return replace(dataset, remarks=(*dataset.remarks, DataProblem(None, "weak labels", message)))
