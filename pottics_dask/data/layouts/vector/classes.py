"""The class table of vector labels, and the class of the pixels that no shape covers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pottics_dask.data.dataset import Sample
from pottics_dask.data.labels.encoding import VOID, Encoding, Label, free_values, name_key
from pottics_dask.data.layouts.annotated import class_table
from pottics_dask.data.layouts.vector.columns import is_class_code
from pottics_dask.data.layouts.vector.labels import REGION, UNLABELLED, ClassifiedFeature, VectorLabels
from pottics_dask.data.problems import DataProblem

_BACKGROUND_NAMES = ("background", "ignore*")  # QuPath users draw the second on empty glass


def resolve_class_name(name: str | None, table: Encoding | None) -> str | None:
    """Return the name in `table` of a class code. Other names are returned unchanged."""
    if name and table and name.isdecimal() and table.lookup([Label(name=name)]) == [None]:
        [index] = table.lookup([Label(int(name))])
        return name if index is None else UNLABELLED if index == VOID else table.names[index]
    return name


def find_uncovered_class(features: Sequence[ClassifiedFeature]) -> tuple[str, list[DataProblem]]:
    """Return "background", or UNLABELLED if the shapes are evidently samples, and remarks for the user."""
    area_names = {name for name, feature in features if name and feature.has_area}
    names = {name for name, _ in features if name}
    remarks = []
    if count := sum(not name and feature.is_annotation for name, feature in features):
        message = (
            f"{count} shapes have no class. A rectangle round other shapes is read as the labelled part of "
            "its image, and any other area as unlabelled."
        )
        remarks.append(DataProblem(None, "shapes without class", message))
    if background_names := sorted(name for name in names if name_key(name) in _BACKGROUND_NAMES):
        cause = f"{background_names[0]!r} has shapes of its own"
    elif stroke_names := sorted(names - area_names):
        cause = f"{stroke_names[0]!r} has only lines or points, which are one pixel wide"
    else:
        return "background", remarks
    message = f"What no shape covers is read as unlabelled, since the class {cause}."
    return UNLABELLED, [*remarks, DataProblem(None, "unlabelled rest", message)]


def assign_class_codes(features: Sequence[ClassifiedFeature], codes: Mapping[str, int]) -> dict[str, int]:
    """Return the layer's own code for each class name: from `codes`, or the name if all names are numbers."""
    names = _list_class_names(features)
    if all(map(is_class_code, names)):
        return {name: int(name) for name in names}
    return {name: codes[name_key(name)] for name in names} if codes else {}


def build_class_table(features: Sequence[ClassifiedFeature], class_codes: Mapping[str, int]) -> Encoding:
    """Return a table with `class_codes` as values or, without any, numbered in alphabetical order."""
    names = _list_class_names(features)
    background = next((name for name in names if name_key(name) == "background"), "background")
    if not class_codes:
        return class_table(dict(enumerate(dict.fromkeys([background, *names]))))
    unused_code = next(iter(free_values(map(Label, class_codes.values()))))
    return class_table({code: name for name, code in {background: unused_code, **class_codes}.items()})


def alias_class_codes(encoding: Encoding, samples: Iterable[Sample]) -> Encoding:
    """Add to a model's `encoding` the layer's class names that match one of its classes only by code.

    That is the case if either the model or the layer has codes without names.
    """
    tables = {s.labels.class_codes for s in samples if isinstance(s.labels, VectorLabels)}
    aliases = []
    for name, code in sorted({pair for table in tables for pair in table}):
        [name_index], [code_index] = encoding.lookup([Label(name=name)]), encoding.lookup([Label(code)])
        if name_index is not None or code_index is None or code_index == VOID:
            continue
        if str(code) in (name, encoding.names[code_index]):
            aliases.append((Label(name=name), code_index))
    return replace(encoding, entries=(*encoding.entries, *aliases))


def _list_class_names(features: Sequence[ClassifiedFeature]) -> list[str]:
    """Return the names in alphabetical order, with one spelling for names such as Forest and forest."""
    names = {name for name, _ in features if name} - {REGION}
    spellings = {name_key(name): name for name in sorted(names, reverse=True)}
    return [spellings[key] for key in sorted(spellings)]
