"""Check a dataset as a whole, from the findings of its samples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pottics_dask.data.checks.channels import dark_images, learn
from pottics_dask.data.checks.inspection import Findings, Inspected, in_windows
from pottics_dask.data.checks.interpolation import find_interpolation_errors
from pottics_dask.data.checks.near_duplicates import group_near_duplicates
from pottics_dask.data.checks.palettes import find_palette_remarks, resolve_palettes
from pottics_dask.data.checks.pixel_sizes import find_pixel_size_errors, find_pixel_size_remarks
from pottics_dask.data.checks.questions import questions
from pottics_dask.data.checks.remarks import (
    class_remarks,
    label_remarks,
    repeats,
    unlabelled,
    weak_remarks,
)
from pottics_dask.data.checks.unannotated import (
    drop_unannotated,
    find_skipped_plane_remarks,
    find_unannotated_questions,
)
from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.derive import derive, extend, with_tints
from pottics_dask.data.labels.encoding import MAX_CLASSES, UNTOLD, VOID, Encoding, name_key, unknown_labels
from pottics_dask.data.labels.masks import SMEAR_REMEDY
from pottics_dask.data.labels.ngff_names import make_named_table, read_ngff_names
from pottics_dask.data.labels.objects import OBJECTS, SEPARATE
from pottics_dask.data.labels.void import Masks, classes_in, settle_nodata
from pottics_dask.data.problems import DataProblem, abridged, listed
from pottics_dask.errors import InputError
from pottics_dask.images import Scaling
from pottics_dask.io.source import Source, get_zarr_store
from pottics_dask.io.tree import join

_MOST_ROWS = 300


@dataclass(frozen=True)
class Survey:
    """The verdict on a dataset. `pixels` and `images` count each class of `encoding` over the usable images.

    In `usable`, the windows that were cut from a large image or a stack stand in its place.
    """

    dataset: Dataset
    encoding: Encoding | None
    errors: list[DataProblem]
    remarks: list[DataProblem]
    usable: list[Sample]
    pixels: np.ndarray
    images: np.ndarray
    void_pixels: int
    ignored: Mapping[str, int]  # the pixels of each void label that occurs
    near_duplicates: tuple[tuple[str, ...], ...] = ()  # sample names; in `usable`, each set shares a group

    def sources(self) -> list[str]:
        """Lines that say which folders, tables and lists were read."""
        samples = [sample for sample in self.dataset if sample.labels]
        places = {
            "Images from": _folders(sample.image for sample in samples),
            "Labels from": _folders(sample.labels.source for sample in samples if sample.labels),
            "Also read": list(dict.fromkeys(map(str, self.dataset.documents))),
        }
        return [f"{title}: {listed(found, 4)}" for title, found in places.items() if found]

    def summary(self) -> str:
        splits = ", ".join(f"{name} {len(members)}" for name, members in self.dataset.splits.items())
        lines = [
            f"Layout: {self.dataset.layout}",
            f"Images: {len(self.dataset)} ({len(self._wholes)} usable)",
        ]
        lines += self.sources()
        kinds = self._supervision()
        if kinds["boxes"] or kinds["tags"]:
            lines += ["Labels: {mask} by masks, {boxes} by boxes, {tags} by tags".format(**kinds)]
        lines += [f"Splits: {splits}"] if splits else []
        if self.encoding and self.encoding.classes:
            lines += ["", *self._table(self.encoding)]
        for title, problems in (("Remarks", self.remarks), ("Errors", self.errors)):
            if problems:
                lines += ["", f"{title} ({len(problems)}):", *(f"  {line}" for line in abridged(problems))]
        return "\n".join(lines if self.errors else [*lines, "", "No errors."])

    @property
    def _wholes(self) -> dict[str, Sample]:
        return {sample.whole_name: sample for sample in self.usable}

    def _supervision(self) -> dict[str, int]:
        kinds = Counter(str(sample.supervision) for sample in self._wholes.values())
        return {kind: kinds[kind] for kind in ("mask", "boxes", "tags")}

    def _table(self, encoding: Encoding) -> Iterator[str]:
        total = max(1, self.pixels.sum() + self.void_pixels)
        width = max(5, *map(len, encoding.names))
        yield f"{'Class':<{width}}  Value  Colour   Images         Pixels   Share"
        for row in self._classes()[:_MOST_ROWS]:
            yield (
                f"{row['name']:<{width}}  {row['value']:>5}  #{bytes(row['colour']).hex()}  "
                f"{row['images']:>6}  {row['pixels']:>13,}  {row['pixels'] / total:>6.1%}"
            )
        if len(encoding.names) > _MOST_ROWS:
            yield f"... and {len(encoding.names) - _MOST_ROWS} more classes"
        if encoding.void:
            void = [str(label._replace(name=None) if label.shade else label) for label in encoding.void]
            yield f"Void: {listed(void)} ({self.void_pixels:,} pixels, {self.void_pixels / total:.1%})"
        if isinstance(encoding.scaling, Scaling) and not encoding.scaling.is_photo:
            yield encoding.scaling.describe()

    def _classes(self) -> list[dict[str, Any]]:
        if self.encoding is None:
            return []
        columns = (self.encoding.values.tolist(), self.images.tolist(), self.pixels.tolist())
        return [
            {"name": name, "value": value, "colour": list(colour), "images": images, "pixels": pixels}
            for name, colour, value, images, pixels in zip(
                self.encoding.names, self.encoding.colours, *columns, strict=True
            )
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "layout": self.dataset.layout,
            "sources": self.sources(),
            "images": len(self.dataset),
            "usable": len(self._wholes),
            "supervision": self._supervision(),
            "splits": {name: len(members) for name, members in self.dataset.splits.items()},
            "classes": self._classes(),
            "void_pixels": self.void_pixels,
            "near_duplicates": [list(names) for names in self.near_duplicates],
            "encoding": self.encoding and self.encoding.to_json(),
            **{
                title: [{"name": p.name, "kind": p.kind, "message": p.message} for p in problems]
                for title, problems in (("errors", self.errors), ("remarks", self.remarks))
            },
        }


def _folders(sources: Iterable[Source]) -> list[str]:
    places = (get_zarr_store(source.file_name) for source in sources if isinstance(source.location, str))
    return sorted({join(place, "..") for place in places})


def survey(dataset: Dataset, findings: Iterable[Findings], encoding: Encoding | None = None) -> Survey:
    """Decides what the labels mean, and gathers every problem.

    Given a model's `encoding`, its classes keep their indices and meaning. Classes that it lacks follow them
    in the survey's encoding, so that scoring counts their pixels as missed and retraining learns them.
    """
    by_name = {found.name: found for found in findings}
    inspected = [(sample, by_name[sample.name]) for sample in dataset]
    labelled = [(sample, found) for sample, found in inspected if sample.labels is not None]
    errors = [*dataset.problems, *(error for _, found in labelled for error in found.errors)]
    labelled, unannotated_remarks = drop_unannotated(dataset, labelled)
    is_training = any(found.summary for _, found in in_windows(labelled))
    errors += find_pixel_size_errors([pair for pair in labelled if is_training and not pair[1].errors])
    bad = {error.name for error in errors}
    parts = in_windows([(sample, found) for sample, found in labelled if sample.name not in bad])
    summaries = [(sample, found.summary) for sample, found in parts if found.summary]
    scaling, misfits = learn(summaries) if summaries else (None, [])
    owners = {part.name: sample.name for sample, found in labelled for part, _ in found.windows or ()}
    errors += dict.fromkeys(replace(error, name=owners.get(str(error.name), error.name)) for error in misfits)
    result, usable = _decide(dataset, labelled, encoding, errors)
    if result and scaling:
        result = replace(result, scaling=scaling)
    pixels, images, void = _count(usable, result)
    remarks = [*dataset.remarks, *repeats(dataset, inspected), *unlabelled(inspected), *unannotated_remarks]
    remarks += [remark for _, found in usable for remark in found.remarks]
    remarks += find_pixel_size_remarks(usable) if is_training else ()
    if result is not None:
        errors += _whole_set_errors(dataset, usable, result, encoding)
        errors += find_unannotated_questions(dataset, usable, result, is_scoring=not is_training)
        interpolated = list(find_interpolation_errors(dataset, usable, result, encoding))
        errors += interpolated or (questions(dataset, usable, result) if encoding is None else ())
        remarks += find_palette_remarks(usable, result)
        remarks += find_skipped_plane_remarks(usable, result) if is_training else ()
        remarks += [*class_remarks(dataset, usable, result, encoding), *label_remarks(usable, result)]
        remarks += [*weak_remarks(usable, result), *(dark_images(summaries, scaling) if scaling else ())]
    grouping, ignored = group_near_duplicates(in_windows(usable)), _ignored(usable, result)
    remarks += grouping.remarks
    return Survey(
        dataset,
        result,
        errors,
        remarks,
        grouping.samples,
        pixels,
        images,
        void,
        ignored,
        grouping.near_duplicates,
    )


def meaning(dataset: Dataset, findings: Mapping[str, Findings], model: Encoding | None) -> Encoding | None:
    """What `survey` will take the labels to mean, as far as they alone tell."""
    labelled = [(sample, findings[sample.name]) for sample in dataset if sample.labels is not None]
    errors = [*dataset.problems, *(error for _, found in labelled for error in found.errors)]
    return _decide(dataset, labelled, model, errors)[0]


def _decide(
    dataset: Dataset, usable: Inspected, model: Encoding | None, errors: list[DataProblem]
) -> tuple[Encoding | None, Inspected]:
    """Derive the encoding. Samples that do not fit go to `errors`, and it is derived again without them."""
    while True:
        bad = {error.name for error in errors}
        usable = [(sample, found) for sample, found in usable if sample.name not in bad]
        if not usable:
            errors.append(DataProblem(None, "no labels", "No image has usable labels. Add or repair some."))
            return None, usable
        if smeared := list(_smeared(usable, dataset.table or model)):
            errors += smeared
            continue
        try:
            encoding = resolve_palettes(dataset, usable, _encoding(dataset, usable, model), model)
        except InputError as error:
            errors.append(DataProblem(None, "ambiguous labels", str(error)))
            return None, usable
        if not (unknown := list(_unknown(usable, encoding, "model" if model else "class table"))):
            encoding = _with_pixels(encoding, usable, model)
            if dataset.read_as in (OBJECTS, SEPARATE):
                encoding = replace(encoding, objects=dataset.read_as)
            if dataset.table and not model and len(dataset.table.names) > len(encoding.names):
                encoding = replace(encoding, declared=dataset.table.names)
            return encoding, usable
        errors += unknown


def _masks(usable: Inspected) -> Masks:
    return {found.labels: str(sample.labels) for sample, found in reversed(usable)}


def _encoding(dataset: Dataset, usable: Inspected, model: Encoding | None) -> Encoding:
    masks = _masks(usable)
    exact = _masks([(sample, found) for sample, found in usable if not sample.is_weak])
    # Beside masks of values or colours, a name that no table explains could be any of their classes.
    is_named = all(label.name for labels in exact for label in labels)
    nodata = {found.nodata: str(sample.labels) for sample, found in usable if found.nodata is not None}
    if model is not None:
        model = model.voided(label for label in nodata if model.lookup([label]) == [None])
        return extend(model, masks if is_named or dataset.table else exact, dataset.table, dataset.ignore)
    table = dataset.table
    if not table and (
        names := read_ngff_names(sample.labels.source for sample, _ in usable if sample.labels)
    ):
        table = make_named_table(derive(exact, None, ()), names)
    encoding = derive(masks if is_named and not table else exact, table, dataset.ignore)
    rest = {tuple(x for x in found.labels if x != found.nodata): str(s.labels) for s, found in usable}
    encoding = settle_nodata(encoding, nodata, rest, declared=dataset.table is not None)
    encoding = with_tints(encoding, {label for _, found in usable for label in found.tints})
    return encoding.keeping(classes_in(masks, encoding))


def _with_pixels(encoding: Encoding, usable: Inspected, model: Encoding | None) -> Encoding:
    """Drop the new classes that only tags name, since no pixel shows what they look like."""
    if not any(sample.is_weak for sample, _ in usable):
        return encoding
    pixels, known = _count(usable, encoding)[0], len(model.classes) if model else 0
    return encoding.keeping([index for index, count in enumerate(pixels) if count or index < known])


def _smeared(usable: Inspected, declared: Encoding | None) -> Iterator[DataProblem]:
    """Find antialiased masks. One label that lies only along edges may be an outline, but two are blends."""
    solid = {label for _, found in usable for label in set(found.labels) - set(found.fringes)}
    fringes = {label for _, found in usable for label in found.fringes} - solid
    fringes = {label for label in fringes if not declared or declared.lookup([label]) == [None]}
    if len({label.number or label.colour for label in fringes} - {255, 65535, None}) < 2:
        return
    for sample, found in usable:
        if own := [label for label in found.fringes if label in fringes]:
            message = (
                f"{sample.labels}: smeared by antialiasing or JPEG; {len(own)} of its {len(found.labels)} "
                f"values occur only along edges ({listed(own, 3)}). {SMEAR_REMEDY} "
                "If they are real classes, list them in a classes.csv."
            )
            yield DataProblem(sample.name, "smeared mask", message)


def _unknown(usable: Inspected, encoding: Encoding, authority: str) -> Iterator[DataProblem]:
    for sample, found in usable:
        if unknown := unknown_labels(found.labels, encoding.lookup(found.labels)):
            known = [label if unknown[0].name else label._replace(name=None) for label in encoding.classes]
            message = (
                f"{sample.labels}: holds {listed(unknown)}, which the {authority} does not have (it has "
                f"{listed(known)}). "
                "Correct the labels, name them in a classes.csv, or leave them out with --ignore."
            )
            yield DataProblem(sample.name, "unknown label", message)


def _count(usable: Inspected, encoding: Encoding | None) -> tuple[np.ndarray, np.ndarray, int]:
    pixels = np.zeros(len(encoding.classes) + 1 if encoding else 1, np.int64)  # VOID indexes the last
    images = np.zeros_like(pixels)
    if encoding is not None:
        for _, found in usable:
            indices = np.array([VOID if i is None else i for i in encoding.lookup(found.labels)], int)
            np.add.at(pixels, indices, found.counts)
            images[indices] += 1
    return pixels[:-1], images[:-1], int(pixels[-1])


def _ignored(usable: Inspected, encoding: Encoding | None) -> dict[str, int]:
    pixels: Counter[str] = Counter()
    if encoding is not None:
        names = {key: label.name for label in encoding.void for key in {*label[:2]} - {None} if label.name}
        for _, found in usable:
            indices = encoding.lookup(found.labels)
            for label, index, count in zip(found.labels, indices, found.counts, strict=True):
                if index == VOID and count:
                    name = names.get(label.value) or names.get(label.colour)
                    title = "nodata or ignored regions" if label == UNTOLD else str(label)
                    pixels[f"{title} ({name})" if name else title] += count
    return dict(pixels.most_common())


def _whole_set_errors(
    dataset: Dataset, usable: Inspected, encoding: Encoding, model: Encoding | None
) -> Iterator[DataProblem]:
    masks = _masks(usable)
    present = classes_in(masks, encoding)
    example = next(iter(masks.values()))
    if all(sample.supervision == "tags" for sample, _ in usable):
        message = "Every image has only tags, which do not show where a class is. Add some masks or boxes."
        yield DataProblem(None, "no classes", message)
    elif not present:
        yield DataProblem(
            None, "no classes", f"Every pixel is void, as in {example}. Label some, or ignore less."
        )
    elif len(present) == 1 and model is None:
        message = (
            f"The labels hold a single class, {encoding.names[0]!r}, as in {example}. "
            "Label at least two, such as the object and its background, or ignore less."
        )
        yield DataProblem(None, "single class", message)
    elif len(encoding.classes) > MAX_CLASSES:
        message = (
            f"The labels hold {len(encoding.classes)} classes, over the limit of {MAX_CLASSES}. Merge some."
        )
        yield DataProblem(None, "too many classes", message)
    if model and model.objects != encoding.objects:
        message = (
            f"The model read its masks as {model.objects or 'classes'}, so these cannot be read as "
            f"{encoding.objects}. Leave out --read-as, or train a new model."
        )
        yield DataProblem(None, "objects or classes", message)
    if model and dataset.table:
        yield from _contradictions(masks, dataset.table, model)


def _contradictions(masks: Masks, table: Encoding, model: Encoding) -> Iterator[DataProblem]:
    """Labels that the dataset's table gives to one of the model's classes, and the model to another."""
    names = {name_key(label.name) for label in model.classes if label.name}
    for labels, file in masks.items():
        for label, ours, theirs in zip(labels, model.lookup(labels), table.lookup(labels), strict=True):
            if ours is None or theirs is None or VOID in (ours, theirs):
                continue
            meant, read = table.names[theirs], model.names[ours]
            if name_key(meant) in names - {name_key(read)}:
                message = (
                    f"In {file}, {label} is {meant!r} by the class table, but the model learnt it as "
                    f"{read!r}. Export the labels with the values and colours of the training set."
                )
                yield DataProblem(None, "other class table", message)
                return
