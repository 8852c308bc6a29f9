"""Tables that give only the splits of a dataset, and splits that would be passed over in silence."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pottics_dask.data.dataset import SPLIT_NAMES, Dataset, role
from pottics_dask.data.layouts.manifest import COLUMNS, SUFFIXES, tables
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.splits import with_entries
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.text import peek, peek_columns, read_rows
from pottics_dask.io.tree import IMAGE_SUFFIXES, Tree, fold

_COLUMNS = COLUMNS | {"image": f"{COLUMNS['image']} (image|img|sample|case)?(id|name) sample case"}
_SPLIT = r"(?im)(^|[,;|\t\r>\"]) *(" + "|".join(SPLIT_NAMES) + r") *(\r|[,;|\t<\"]|$)"
_IMAGE = "(?i)(" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + r")\b"
_SHEETS = {".xlsx": "xl/sharedStrings.xml", ".ods": "content.xml"}  # where each keeps its cells' text


def with_split_tables(dataset: Dataset, tree: Tree) -> Dataset:
    """The dataset with the splits of any table beside it. One that cannot be read is refused."""
    entries: dict[str, list[tuple[Source, str]]] = defaultdict(list)
    for path in tables(tree):
        if (source := tree.source(path)) not in dataset.documents:
            for image, split in _rows(source, path):
                entries[split].append((source, image))
    if not entries and not dataset.splits:
        _refuse_workbooks(tree)
    return with_entries(dataset, entries)


def _rows(source: Source, path: str) -> Iterator[tuple[str, str]]:
    try:
        columns, start = peek_columns(source, _COLUMNS, "image"), peek(source, 1 << 16)
    except InputError:  # it cannot even be opened, so nothing says that it matters
        return
    is_csv, own = fold(path).endswith(SUFFIXES), role(path[:-4])
    has_splits = bool(re.search(_SPLIT, start))
    if "split" in columns and has_splits:
        rows = read_rows(source, _COLUMNS, "image") or []
        yield from ((row["image"], fold(row["split"])) for _, row in rows if {"image", "split"} <= row.keys())
    elif is_csv and columns and own in SPLIT_NAMES:
        yield from (
            (row["image"], own) for _, row in read_rows(source, _COLUMNS, "image") or [] if "image" in row
        )
    elif is_csv and (has_splits or own in SPLIT_NAMES) and re.search(_IMAGE, start):
        raise InputError(
            f"{source}: names images and splits, but has no header that says which column is which. Give it "
            "one such as image,mask,split or image,split; or move it out of the folder."
        )


def _refuse_workbooks(tree: Tree) -> None:
    for path in tree.files:
        member = _SHEETS.get("." + fold(path).rpartition(".")[2])
        text = ""
        if member and "/" not in path:
            with suppress(InputError):
                text = peek(Source(f"zip://{member}::{tree.source(path).location}"), 1 << 20)
        if re.search(_SPLIT, text) and re.search(_IMAGE, text):
            raise InputError(
                f"{tree.source(path)}: names images and splits, but workbooks are not read. Save it as "
                "CSV UTF-8, or move it out of the folder."
            )


def with_split_notes(dataset: Dataset) -> Dataset:
    """Adds an error for a split that looks misspelt, and a remark for images outside the usual splits."""
    usual = dataset.splits_for("train", "trainval", "val", "test")
    placed = set().union(*(dataset.splits[split] for split in usual))
    others = Counter(s.split for s in dataset if s.supervision == "mask" and s.name not in placed)
    fate = "not trained on" if dataset.splits_for("train", "trainval") else "trained on"
    errors, remarks = [], []
    for split, count in others.items():
        if split and (meant := _misspelt(split)):
            message = f"{count} images are in the split {split!r}. Correct it to {meant!r}, or rename it."
            errors.append(DataProblem(None, "misspelt split", message))
        elif usual and (split or fate != "trained on"):
            where = f"the split {split!r}, which is none of train, val and test" if split else "no split"
            message = f"{count} labelled images are in {where}. Without --split they are {fate}."
            remarks.append(DataProblem(None, "other split", message))
    empty = (split for split in usual if not dataset.splits[split])
    remarks += [DataProblem(None, "empty split", f"The split {split!r} has no images.") for split in empty]
    return replace(dataset, problems=(*dataset.problems, *errors), remarks=(*dataset.remarks, *remarks))


def _misspelt(split: str) -> str | None:
    """The usual name of which this has the same letters, or all but one. `testA` is a name of its own."""
    for name in SPLIT_NAMES:
        is_near = split[0] == name[0] and difflib.SequenceMatcher(None, split, name).ratio() >= 0.8
        if sorted(split) == sorted(name) or (is_near and not split.startswith(name)):
            return name
    return None
