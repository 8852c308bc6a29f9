"""A CSV file with the columns image and mask, and optionally scene, split, group and tags."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import PureWindowsPath

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.image_resolver import ImageResolver
from pottics_dask.data.labels.encoding import Encoding
from pottics_dask.data.labels.masks import Labels, MaskFile
from pottics_dask.data.labels.weak import Tags
from pottics_dask.data.layouts import painted
from pottics_dask.data.layouts.class_tables import TABLE_FILES, with_table
from pottics_dask.data.layouts.manifest_images import resolve_rows
from pottics_dask.data.layouts.pairing import IMAGE_FOLDERS, MASK_FOLDERS, assemble, from_common_folder
from pottics_dask.data.layouts.voc_boxes import with_boxes
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source, is_url, is_zarr
from pottics_dask.io.text import peek, peek_columns, read_rows
from pottics_dask.io.tree import Tree, fold, is_image, stem

SUFFIXES = (".csv", ".tsv")
_PATH = "(path|file|filename|name|url)?s?"
COLUMNS = {
    "image": f"(image|img|photo){_PATH} file(name|path)? path input{_PATH}",
    "mask": f"mask{_PATH} (label|annotation|segmentation|gt|groundtruth|target){_PATH}",
    "scene": "scene series",
    "split": "split subset set partition",
    "group": "group(id)?",
    "tags": "(class|image)?tags?",
}

Rows = list[tuple[int, dict[str, str]]]


def tables(tree: Tree) -> list[str]:
    """The files that may be a manifest. Excel saves tab-separated text as .txt."""
    paths = [path for path in tree.files if "/" not in path and fold(path).endswith((*SUFFIXES, ".txt"))]
    owned = {stem(image) + ".txt" for image in tree.images}  # YOLO's, or an instrument's notes
    return [path for path in paths if path not in owned and fold(path) not in TABLE_FILES]


def read(tree: Tree, resolver: ImageResolver) -> Dataset | None:
    """The folder's manifest: a table whose rows pair image files with mask files."""
    found = {}
    for path in tables(tree):
        if "manifest" in fold(path) or _starts_like_one(tree.source(path)):
            rows = read_rows(tree.source(path), COLUMNS, "image") or []
            if any(_is_file(row.get("mask", "")) for _, row in rows):
                found[path] = rows
    if len(found) > 1:
        raise InputError(f"{tree}: has several manifests ({', '.join(found)}). Give the path of one.")
    return _assemble(tree, *found.popitem(), resolver) if found else None


def _is_file(cell: str) -> bool:
    name = cell.partition("?")[0]
    return is_image(name) or name.endswith(".npy") or is_zarr(name)


def _starts_like_one(source: Source) -> bool:
    """Judged by its start alone, in any encoding: `image,label` may as well be a table of species."""
    try:
        if "mask" not in peek_columns(source, COLUMNS, "image"):
            return False
        lines = peek(source, 1 << 16).splitlines()
    except InputError:  # it cannot even be opened, so nothing says that it matters
        return False
    cells = (re.split(r"[,;|\t]", line) for line in lines)
    is_paired = any(sum(_is_file(cell.strip('" ')) for cell in row) > 1 for row in cells)
    return is_paired or "mask" in fold("".join(lines[:20]))


def read_file(tree: Tree, path: str, resolver: ImageResolver) -> Dataset:
    return _assemble(tree, path, read_rows(tree.source(path), COLUMNS, "image"), resolver)


def unlisted(folder: str) -> Tree:
    """Stands for a manifest's folder that cannot be listed. A class table is asked for by each usual name."""
    found = []
    for name in TABLE_FILES:
        with suppress(InputError):
            if not peek(Tree(folder, ()).source(name)).lstrip().startswith("<"):  # or it is an error page
                found.append(name)
    return Tree(folder, tuple(found))


def _assemble(tree: Tree, path: str, rows: Rows | None, resolver: ImageResolver) -> Dataset:
    source = tree.source(path)
    if rows is None:
        raise InputError(f"{source}: has no column of images. Give it a header row such as image,mask,split.")
    problems = [
        DataProblem(f"line {number}", "manifest row", f"{source}, line {number}: names no image. Add it.")
        for number, row in rows
        if "image" not in row
    ]
    cells = list({tuple(row.items()): row for _, row in rows if "image" in row}.values())
    described = with_table(Dataset((), "manifest", documents=(source,)), tree)
    images = _images(tree, cells)
    samples = [
        Sample(
            str(image),
            image,
            _labels(tree, source, row, described.table),
            fold(row.get("split", "")) or None,
            " ".join(row.get("group", "").split()) or None,
        )
        for row, image in zip(cells, images, strict=True)
    ]
    remarks: tuple[DataProblem, ...] = ()
    if painted.has_index(tree, path):
        samples, image_problems = painted.restore_samples(tree, cells, samples)
        remarks = painted.list_detached_masks(tree, cells)
    else:
        samples, image_problems = resolve_rows(samples, [row.get("scene") for row in cells], resolver)
    dataset = assemble("manifest", from_common_folder(samples), [*problems, *image_problems], remarks=remarks)
    dataset = with_boxes(replace(dataset, table=described.table, documents=described.documents), tree)
    return dataset if dataset.splits else with_lists(dataset, split_lists(tree))


def _labels(tree: Tree, source: Source, row: dict[str, str], table: Encoding | None) -> Labels | None:
    if "mask" in row:
        return MaskFile(_locate(tree, row["mask"], MASK_FOLDERS))
    return Tags.of(source, row["image"], re.split(r"[,;|\n]", row["tags"]), table) if "tags" in row else None


def _images(tree: Tree, rows: list[dict[str, str]]) -> list[Source]:
    """Each row's image. For a wrong path, the one file of that name, unless another cell names it."""
    images = [_locate(tree, row["image"], IMAGE_FOLDERS) for row in rows]
    lost = {at for at, image in enumerate(images) if image.path and not os.path.exists(image.path)}  # noqa: PTH110
    if not lost:
        return images
    taken = {*images, *(_locate(tree, row["mask"], MASK_FOLDERS) for row in rows if "mask" in row)}
    free = defaultdict(list)
    for path in tree.images:
        if tree.source(path) not in taken:
            free[fold(posixpath.basename(path))].append(tree.source(path))
    names = {at: posixpath.basename(fold(rows[at]["image"])) for at in lost}
    wanted = Counter(names.values())
    for at, name in names.items():
        if wanted[name] == len(free[name]) == 1:
            images[at] = free[name][0]
    return images


def _locate(tree: Tree, cell: str, folders: tuple[str, ...]) -> Source:
    """A path from the manifest's folder, or else from the usual folder for its kind of file."""
    if is_url(cell):
        return Source(cell)
    path = posixpath.normpath(cell.replace("\\", "/"))
    if PureWindowsPath(cell).anchor:  # perhaps of the machine on which the manifest was written
        parts = path.split("/")
        tails = ("/".join(parts[start:]) for start in range(1, len(parts) - 1))
        if not os.path.exists(cell) and (moved := tree.find(*tails)):  # noqa: PTH110
            return tree.source(moved)
        if PureWindowsPath(cell).drive:
            return Source(cell)
    return tree.source(tree.find(path, *(f"{folder}/{path}" for folder in folders)) or path)
