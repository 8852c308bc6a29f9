"""PASCAL VOC, and the segmentation-mask export of CVAT, which is modelled on it."""

import re
from dataclasses import replace

from pottics_dask.data.dataset import Dataset
from pottics_dask.data.labels.encoding import VOID, Encoding, Label, voc_colour
from pottics_dask.data.labels.masks import MaskFile, peek_labels
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.pairing import IMAGE_FOLDERS, assemble, pair
from pottics_dask.data.layouts.voc_boxes import detection_lists, with_boxes
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.text import peek
from pottics_dask.io.tree import Tree, fold, stem

_NAMES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train"),
    "tvmonitor",
)
_TABLE = Encoding.of(
    (Label(value, voc_colour(value), name) for value, name in enumerate(_NAMES)),
    [Label(255, voc_colour(255), "void")],
)


def read(tree: Tree, weak: bool) -> Dataset | None:
    # Older versions of labelme2voc put NumPy files in SegmentationClass, and these have colours too.
    masks = tree.folder("SegmentationClassPNG", "SegmentationClass")
    if masks is None:
        return None
    images = tree.folder("JPEGImages", *IMAGE_FOLDERS)
    if images is None:
        raise InputError(
            f"{tree}: has SegmentationClass but no JPEGImages. "
            "Copy the photos into a folder of that name, or export again with the images."
        )
    samples, problems = pair(images, masks)
    if objects := tree.folder("SegmentationObject"):
        for at, sample in enumerate(samples):
            if isinstance(sample.labels, MaskFile) and (path := objects.find(stem(sample.name) + ".png")):
                samples[at] = replace(sample, labels=MaskFile(sample.labels.source, objects.source(path)))
    sets = tree.folder("ImageSets")
    dataset = with_table(assemble("CVAT" if tree.find("labelmap.txt") else "VOC", samples, problems), tree)
    if dataset.table is None and _has_voc_classes(dataset, tree):
        dataset = replace(dataset, table=_TABLE)
    dataset = with_lists(dataset, split_lists(sets and sets.folder("Segmentation"), any_name=True))
    dataset = with_boxes(dataset, tree)
    if weak:
        dataset = _with_detection_splits(dataset, tree)
    # Most of VOC's photos belong to its other tasks.
    return dataset.without(s for s in dataset if not (s.labels or s.split))


def _has_voc_classes(dataset: Dataset, tree: Tree) -> bool:
    """People put their own classes in VOC's folders, even in one called VOC2012, so the files must tell."""
    masks = {sample.name: sample.labels.source for sample in dataset if sample.labels}
    if all(re.fullmatch(r"20(0[7-9]|1[0-2])_\d{6}", name) for name in masks):
        return True
    return all(_is_voc_mask(name, masks[name], tree) for name in list(masks)[:3])


def _is_voc_mask(name: str, mask: Source, tree: Tree) -> bool:
    """Whether it has VOC's values for the objects in its XML, or else VOC 2007's name and outlines."""
    labels = peek_labels(mask) or ()
    if not (xml := tree.find(f"Annotations/{name}.xml")):
        return bool(re.fullmatch(r"00\d{4}", name)) and Label(255, voc_colour(255)) in labels
    named = re.findall(r"<name>\s*(\w+)", fold(peek(tree.source(xml), 2**16)))
    shown = set(_TABLE.lookup(labels)) - {0, VOID}
    return bool(shown) and shown <= {_NAMES.index(word) for word in named if word in _NAMES}


def _with_detection_splits(dataset: Dataset, tree: Tree) -> Dataset:
    """The two tasks' lists may disagree about an image. Then that of segmentation counts."""
    main = with_lists(replace(dataset, splits={}), detection_lists(tree))
    listed = {sample.name for sample in dataset if sample.split}
    added = {split: members - listed for split, members in main.splits.items()}
    return replace(
        main,
        samples=tuple(own if own.split else other for own, other in zip(dataset, main, strict=True)),
        splits=added
        | {split: members | added.get(split, set()) for split, members in dataset.splits.items()},
    )
