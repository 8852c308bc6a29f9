"""What is worth knowing about a dataset, but does not stop training."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pottics_dask.data.checks.inspection import Inspected
from pottics_dask.data.checks.nodata import explain_nodata_labels, find_nodata_labels
from pottics_dask.data.dataset import Dataset
from pottics_dask.data.labels.encoding import UNTOLD, VOID, Encoding
from pottics_dask.data.problems import DataProblem, listed


def class_remarks(
    dataset: Dataset, usable: Inspected, encoding: Encoding, model: Encoding | None
) -> Iterator[DataProblem]:
    nodata_labels = find_nodata_labels(usable, encoding)
    yield from explain_nodata_labels(nodata_labels, encoding)
    if model and (new := encoding.names[len(model.names) :]):
        message = (
            f"The model never learnt these classes: {listed(new)}. When it is scored, their pixels count as "
            "wrong; --ignore leaves them out."
        )
        yield DataProblem(None, "new class", message)
    elif not model and dataset.table:
        used = {*encoding.names, *(label.name for label in encoding.void)}
        used |= {
            dataset.table.names[i] for i in dataset.table.lookup([*nodata_labels]) if i not in (None, VOID)
        }
        if absent := [name for name in dataset.table.names if name not in used]:
            yield DataProblem(
                None, "absent class", f"No pixel has these classes, so they are left out: {listed(absent)}."
            )


def _hidden_shapes(usable: Inspected) -> Iterator[DataProblem]:
    if counts := Counter(name for _, found in usable for name in found.hidden if name != UNTOLD.name):
        classes = listed([f"{count} of {name!r}" for name, count in counts.most_common()])
        example = max(usable, key=lambda pair: len(pair[1].hidden))[0].labels
        message = (
            f"{counts.total()} shapes are hidden by shapes of other classes ({classes}), as in {example}. "
            "Bring them to the front in your labelling tool, or delete them."
        )
        yield DataProblem(None, "hidden shapes", message)


def label_remarks(usable: Inspected, encoding: Encoding) -> Iterator[DataProblem]:
    yield from _hidden_shapes(usable)
    for sample, found in usable:
        indices = [VOID if index is None else index for index in encoding.lookup(found.labels)]
        if set(indices) == {VOID} and sample.supervision != "tags":
            yield DataProblem(
                sample.name, "void mask", f"{sample.labels}: is wholly void, so it teaches nothing."
            )
        # What void would replace is kept by working_labels.
        pairs = [(indices[before], indices[after]) for before, after in found.losses]
        if lost := [encoding.names[a] for a, b in pairs if a != b and VOID not in (a, b)]:
            message = (
                f"{sample.labels}: most of class {listed(lost)} is so fine that it would vanish at the "
                f"working size of {found.size} pixels. Raise the size, or cut the image into tiles."
            )
            yield DataProblem(sample.name, "fine detail", message)


def weak_remarks(usable: Inspected, encoding: Encoding) -> Iterator[DataProblem]:
    if files := [sample.labels for sample, found in usable if found.weakly == "tags"]:
        message = (
            f"{len(files)} images, as in {files[0]}, have flags but no shapes, so they are void. "
            "If the flags name their classes, pass --weak-labels."
        )
        yield DataProblem(None, "weak labels", message)
    named = {label for sample, found in usable if sample.is_weak for label in found.labels}
    if unused := sorted(str(label) for label in named if encoding.lookup([label]) == [None]):
        message = f"No mask or box shows these classes, so their tags are not used: {listed(unused)}."
        yield DataProblem(None, "tag without pixels", message)


def unlabelled(inspected: Inspected) -> Iterator[DataProblem]:
    for sample, found in inspected:
        if sample.labels is None:
            message = f"{sample.image}: has no labels, so it is left out of training and scoring."
            yield DataProblem(sample.name, "no labels", message)
            yield from found.errors


def repeats(dataset: Dataset, inspected: Inspected) -> Iterator[DataProblem]:
    """Images that occur twice, and images or groups that are on both sides of a split."""
    training = dataset.splits_for("train", "val") or dataset.splits_for("trainval")
    sides = {name: dataset.splits[name] for name in (*training, *dataset.splits_for("test"))}
    copies, groups = defaultdict(list), defaultdict(set)
    for sample, found in inspected:
        splits = [name for name, members in sides.items() if sample.name in members]
        copies[found.image_digest or sample.name].append((sample, splits))
        groups[sample.group].update(splits)
    for same in copies.values():
        files = listed(
            [f"{sample.image} ({', '.join(splits)})" if splits else sample.image for sample, splits in same]
        )
        if len({split for _, splits in same for split in splits}) > 1:
            yield DataProblem(
                same[0][0].name,
                "in two splits",
                f"The same image is in two splits, which flatters scores: {files}.",
            )
        elif len(same) > 1:
            yield DataProblem(same[0][0].name, "duplicate", f"Duplicates of one image: {files}.")
    for group, spread in groups.items():
        if group is not None and len(spread) > 1:
            yield DataProblem(
                None, "group in two splits", f"The group {group!r} is in the splits {listed(sorted(spread))}."
            )
