"""YOLO: a text file for each image, with a class number and fractions of the image's size on each line."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pottics_dask.data.dataset import Dataset, Sample, role
from pottics_dask.data.labels.boxes import BoxOrOutlineLabels, find_corners, make_polygon_shape
from pottics_dask.data.labels.encoding import MAX_CLASSES
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.layouts.annotated import class_table, is_wrapped, split_in
from pottics_dask.data.layouts.pairing import assemble, from_common_folder
from pottics_dask.data.layouts.yolo_semantic import SEMANTIC_KEYS, find_mask_file, make_semantic_table
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.shapes.drawing import Drawing, Shape, smaller_on_top
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.shapes.spans import as_points
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source
from pottics_dask.io.text import expecting, peek, read_lines, read_text, read_yaml
from pottics_dask.io.tree import Tree, fold, stem

SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "obj.names")
_ROW = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}")
_LABEL_PATH = re.compile(r"(^|/)labels/(.*/)?(?!classes\.txt)[^/]*\.txt$")
_OVERSHOOT = 0.5  # of the image's size. Tools let a shape cross the edge, but pixels would be far beyond.


@dataclass(frozen=True)
class Rows(BoxOrOutlineLabels):
    """`names` are the classes by number. Without any, the numbers are the names.

    With `is_oriented`, the dataset is in the OBB format: each row has the corners of a rotated box.
    """

    names: tuple[tuple[int, str], ...] = ()
    is_oriented: bool = False
    format = "YOLO"

    @property
    def options(self) -> object:
        return self.names, self.box_mode, self.is_oriented

    def read_shapes(self, image: Header | None) -> Drawing:
        shapes, names, size = [], dict(self.names), self.get_canvas_size(None, None, image)
        for number, cells in _rows(self.source):
            try:
                shapes.append(_shape(cells, names, size, self.is_oriented))
            except ValueError as error:
                raise InputError(f"{self}, line {number}: {error}. Correct it, or export it again.") from None
        return Drawing(smaller_on_top(shapes) if image else shapes, size, "background")


def _rows(source: Source) -> list[tuple[int, list[str]]]:
    lines = enumerate(read_text(source).split("\n"), 1)
    return [(number, cells) for number, line in lines if (cells := line.partition("#")[0].split())]


def _shape(cells: list[str], names: dict[int, str], size: tuple[int, int], is_oriented: bool) -> Shape:
    kind, *coordinates = map(float, cells)
    if not kind.is_integer() or kind < 0 or (names and kind not in names):
        raise ValueError(f"{cells[0]} is not the number of a class")
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise ValueError(
            f"has {len(coordinates)} numbers after the class, but a box has 4, and a polygon has pairs of x "
            "and y with no confidence after them"
        )
    points, name = as_points(coordinates), names.get(int(kind), str(int(kind)))
    if abs(points - 0.5).max() > 0.5 + _OVERSHOOT:
        raise ValueError("its coordinates are not fractions of the image's size, from 0 to 1")
    if len(points) == 2:
        centre, extent = points * size[::-1]
        return Shape.of_box(name, *(centre - extent / 2), *(centre + extent / 2))
    # The type is decided from the normalised coordinates, so that it is the same for any `size`.
    shape = make_polygon_shape(name, Polygons.of(points * size[::-1]), points, is_oriented)
    if shape.box is None:
        return shape
    return shape._replace(box=type(shape.box)(shape.box.label, *np.multiply(shape.box[1:], size[::-1] * 2)))


def read(tree: Tree) -> Dataset | None:
    files = _find_settings_files(tree, "names", "nc")
    if len(files) > 1 and not tree.find("data.yaml") and any(_label_file(tree, path) for path in tree.images):
        raise InputError(f"{tree}: has several YOLO files ({', '.join(files)}). Give the path of one.")
    if is_wrapped(tree) and not files and not tree.find("data.yaml", *_NAME_LISTS):
        return None  # the names are in the inner folder
    return read_file(tree, tree.find("data.yaml", *files))


def read_semantic(tree: Tree) -> Dataset | None:
    """Return the dataset of masks that a YAML file with `masks_dir` describes, or None."""
    files = _find_settings_files(tree, *SEMANTIC_KEYS)
    if len(files) > 1 and "data.yaml" not in files:
        raise InputError(f"{tree}: has several YOLO files ({', '.join(files)}). Give the path of one.")
    return _read_masks(tree, "data.yaml" if "data.yaml" in files else files[0]) if files else None


def _find_settings_files(tree: Tree, *keys: str) -> list[str]:
    """Return the YAML files directly in `tree` that have one of `keys`."""
    files = [path for path in tree.files if "/" not in path and fold(path).endswith(SUFFIXES)]
    return [path for path in files if _has_key(tree.source(path), *keys)]


def _has_key(source: Source, *keys: str) -> bool:
    return bool(re.search(rf"""(?m)^[^#\n]*\b({"|".join(keys)})["']?\s*:""", peek(source, 1 << 16)))


def _read_masks(tree: Tree, path: str) -> Dataset | None:
    if not _has_key(tree.source(path), "names", "nc"):  # the configuration of another program
        return None
    settings, names, documents = _settings(tree, path)
    with expecting("YOLO", tree.source(path)):
        masks = {image: find_mask_file(tree, image, settings) for image in tree.images}
        if not any(masks.values()):
            if not settings.get("masks_dir") or any(_label_file(tree, image) for image in tree.images):
                return None
            raise InputError(
                f"{tree.source(path)}: masks_dir is {settings['masks_dir']!r}, but no mask is there. "
                "Expected MASKS_DIR/train/x.png for images/train/x.jpg."
            )
        samples = [
            Sample(image, tree.source(image), MaskFile(tree.source(mask)) if mask else None)
            for image, mask in masks.items()
            if "images" in fold(image).split("/")
        ]
        paired = {mask for mask in masks.values() if mask}
        directories = set(map(posixpath.dirname, paired))
        unpaired = [
            file for file in tree.images if posixpath.dirname(file) in directories and file not in paired
        ]
        table = make_semantic_table(dict(names), settings)
        problems = _report_unpaired(tree, unpaired)
        dataset = assemble("YOLO", from_common_folder(samples), problems, table=table, documents=documents)
        return _with_splits(dataset, tree, settings, path)


def read_file(tree: Tree, path: str | None) -> Dataset | None:
    """The dataset that the YAML file at `path` describes, or else that of a list of names."""
    if path and _has_key(tree.source(path), *SEMANTIC_KEYS) and (dataset := _read_masks(tree, path)):
        return dataset
    if not any(fold(file).endswith(".txt") for file in tree.files):
        return None
    files = {image: _label_file(tree, image) for image in tree.images}
    paired = [file for file in files.values() if file]
    if not paired or not (path or any(_ROW.match(peek(tree.source(file))) for file in paired[:50])):
        return None
    # Training leaves plots in runs/, which are not part of the set.
    in_images = all("images" in fold(image).split("/") for image, file in files.items() if file)
    settings, names, documents = _settings(tree, path)
    make_labels = partial(Rows, names=names, is_oriented=_is_oriented(map(tree.source, paired)))
    samples = [
        Sample(image, tree.source(image), make_labels(tree.source(file)) if file else None)
        for image, file in files.items()
        if file or not in_images or "images" in fold(image).split("/")
    ]
    unpaired = sorted({file for file in tree.files if _LABEL_PATH.search(fold(file))} - set(paired))
    dataset = assemble(
        "YOLO",
        from_common_folder(samples),
        _report_unpaired(tree, unpaired),
        table=class_table(dict(names)) if names else None,
        documents=documents,
    )
    with expecting("YOLO", tree.source(path or "")):
        return _with_splits(dataset, tree, settings, path)


def _label_file(tree: Tree, image: str) -> str | None:
    """Find an image's labels as Ultralytics does, with labels/ for the last images/, or else beside it."""
    beside = stem(image) + ".txt"
    return tree.find(re.sub(r"(?i)^(.*/)?images/", r"\1labels/", beside), f"labels/{beside}", beside)


def _settings(tree: Tree, path: str | None) -> tuple[dict[str, Any], tuple[Any, ...], tuple[Source, ...]]:
    """The YAML file's content, the classes by number, and the file that names them."""
    if path is None:
        found = [file for file in tree.files if posixpath.basename(fold(file)) in _NAME_LISTS]
        lists = tuple(map(tree.source, sorted(found, key=len)[:1]))
        return {}, tuple(enumerate(read_lines(lists[0]))) if lists else (), lists
    settings = read_yaml(source := tree.source(path))
    with expecting("YOLO", source):
        if not isinstance(settings, dict):
            raise ValueError("it has no keys, such as names")
        if "kpt_shape" in settings:
            raise InputError(f"{source}: is YOLO for poses, which is not read. Export YOLO segmentation.")
        if "names" not in settings and "nc" in settings:  # Ultralytics' default names
            settings["names"] = [f"class_{i}" for i in range(min(int(settings["nc"]), MAX_CLASSES + 1))]
        names = settings["names"]
        if not isinstance(names, dict | list) or not 0 < len(names) <= MAX_CLASSES:
            raise ValueError(f"names must list from 1 to {MAX_CLASSES} classes")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return (
            settings,
            tuple((int(number), name.strip() or str(number)) for number, name in pairs),
            (source,),
        )


def _is_oriented(sources: Iterable[Source]) -> bool:
    """Return whether every row is a parallelogram, as a rotated box is in normalised coordinates."""
    for source in sources:
        with suppress(InputError, ValueError):  # inspection reports an invalid file
            if any(find_corners(as_points(cells[1:])) is None for _, cells in _rows(source)):
                return False
    return True


def _report_unpaired(tree: Tree, paths: Iterable[str]) -> Iterator[DataProblem]:
    for path in paths:
        message = f"{tree.source(path)}: has no image. Name it as its image, or remove it."
        yield DataProblem(f"{path} (labels)", "unpaired labels", message, split_in(posixpath.dirname(path)))


def _with_splits(dataset: Dataset, tree: Tree, settings: dict[str, Any], path: str | None) -> Dataset:
    """Splits are the folders and lists that the YAML file names. Other images go by their folders' names."""
    folders: dict[str, list[str]] = {}
    lists = {}
    problems = list(dataset.problems)
    for key, value in settings.items():
        if (split := role(key)) in ("train", "val", "test") and value not in ("", "null", "~"):
            for entry in value if isinstance(value, list) else [value]:
                found = _locate(tree, settings.get("path", ""), entry)
                if found and tree.find(found):
                    lists[split] = tree.source(tree.find(found) or found)
                elif found is not None:
                    folders.setdefault(split, []).append(found)
                elif split == "train":  # exports name a val and a test folder even where there is none
                    message = (
                        f"{tree.source(path or '')}: its {key}, {entry}, is not below {tree}. Correct it."
                    )
                    problems.append(DataProblem(None, "missing split", message))
    lists |= {name: file for name, file in split_lists(tree).items() if role(name) not in {*folders, *lists}}
    paths = {tree.source(image): fold(image) for image in tree.images}
    splits: dict[str, set[str]] = {}
    samples = []
    for sample in dataset:
        image = paths[sample.image]
        own = [split for split, starts in folders.items() if image.startswith(tuple(starts))]
        own = own or [s for s in [split_in(posixpath.dirname(image))] if s and s not in {*folders, *lists}]
        for split in own:
            splits.setdefault(split, set()).add(sample.name)
        samples.append(replace(sample, split=own[0] if own else None))
    members = {split: frozenset(names) for split, names in splits.items()}
    return with_lists(
        replace(dataset, samples=tuple(samples), splits=members, problems=tuple(problems)), lists
    )


def _locate(tree: Tree, root: str, entry: str) -> str | None:
    """A list file, or a folder with its closing slash. Paths often start on another machine, or with ../"""
    parts = [part for part in fold(f"{root}/{entry.strip()}").split("/") if part not in ("", ".", "..")]
    if not fold(entry).strip("./ "):
        return ""
    for start in range(len(parts)):
        tail = "/".join(parts[start:])
        if tree.find(tail):
            return tail
        if any(fold(image).startswith(tail + "/") for image in tree.images):
            # The last word alone could be the folder of every split: test/images is not images.
            return tail + "/" if split_in(tail) == split_in("/".join(parts[-2:])) else None
    return None
