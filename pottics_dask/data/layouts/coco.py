"""COCO instance JSON: one file, or one per split."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.boxes import BoxOrOutlineLabels, make_polygon_shape
from pottics_dask.data.labels.encoding import Encoding, Label, free_values
from pottics_dask.data.layouts.annotated import ImageFinder, check_once_each, separated, split_in
from pottics_dask.data.layouts.pairing import MASK_FOLDERS, assemble, from_common_folder
from pottics_dask.data.layouts.unread import PANOPTIC
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.shapes.bitmaps import RunLengths
from pottics_dask.data.shapes.drawing import Drawing, Shape, smaller_on_top
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.shapes.spans import Bounds
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.images.rasters import Header
from pottics_dask.io.text import expecting, read_json, starts_like
from pottics_dask.io.tree import Tree, fold

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


class Annotations(BoxOrOutlineLabels):
    """One image's part of a COCO file. The payload is JSON: its height, width and annotations."""

    format = "COCO"

    def read_shapes(self, image: Header | None) -> Drawing:
        height, width, annotations = json.loads(self.payload or "")
        size = self.get_canvas_size(height, width, image)
        shapes = (_shape(entry, size if image else None) for entry in annotations)
        return Drawing(smaller_on_top(shapes) if image else list(shapes), size, "background")


def _shape(annotation: dict[str, Any], size: tuple[int, int] | None) -> Shape:
    name, outline = annotation["name"], annotation["segmentation"]
    if name is None:
        raise ValueError("an annotation has a category_id that is not among the categories")
    if not any(outline or ()):
        if not annotation["bbox"]:
            raise ValueError("an annotation has neither a segmentation nor a bbox")
        x, y, across, down = map(float, annotation["bbox"])
        return Shape.of_box(name, x, y, x + across, y + down)
    if isinstance(outline, dict):
        if size is None:  # only the type is needed, so the runs are not decoded
            return Shape(name, Polygons(()))
        if tuple(outline["size"]) != size:
            raise ValueError(f"an RLE has the size {outline['size']}, but its image {list(size)}")
        counts = outline["counts"]
        lengths = np.array(_decompress(counts) if isinstance(counts, str) else counts, np.int64)
        return Shape(name, RunLengths(lengths, Bounds(0, 0, *size[::-1]), by_columns=True))
    is_several = isinstance(outline[0], list) and any(len(part) != 2 for part in outline)
    polygons = Polygons.of(*outline) if is_several else Polygons.of(outline)
    if len(polygons.parts) > 1:
        return Shape(name, polygons)
    return make_polygon_shape(name, polygons, polygons.parts[0][0])


def _decompress(text: str) -> list[int]:
    """Signed numbers in 5-bit digits, lowest first. From the fourth, each adds to the last but one."""
    lengths: list[int] = []
    number = bits = 0
    for character in text.encode("ascii"):
        goes_on, digit = divmod(character - ord("0"), 32)
        number += digit << bits
        bits += 5
        if bits > 60:
            raise ValueError("an RLE has a run that is too long")
        if not goes_on:
            signed = number - (1 << bits) if digit >= 16 else number
            lengths.append(signed + (lengths[-2] if len(lengths) >= 3 else 0))
            number = bits = 0
    return lengths


def read(tree: Tree) -> Dataset | None:
    paths = [
        path
        for path in tree.files
        if re.fullmatch(r"([^/]+/)?(annotations/)?[^/]+\.json", fold(path))
        and starts_like(tree.source(path), r'"(images|annotations|categories|licenses|info)"\s*:')
    ]
    names = {path: fold(posixpath.basename(path)) for path in paths}
    # A full export has a file for each task, such as captions_train.json beside instances_train.json.
    is_full = any(name.startswith("instances_") for name in names.values())
    others = (*_OTHER_TASKS, "labels_") if is_full else _OTHER_TASKS
    chosen = [path for path in paths if not names[path].startswith(others)]
    return read_files(tree, chosen or [path for path in paths if names[path].startswith("stuff_")])


def read_panoptic_export(tree: Tree) -> Dataset | None:
    """An export whose annotations/ holds PNG files of segment ids, which must not be taken for masks."""
    pictures = (re.match(r"annotations/panoptic_[^/]*(?=/)", fold(path)) for path in tree.images)
    path = next(filter(None, (tree.find(f"{folder[0]}.json") for folder in pictures if folder)), None)
    if path is None or any(tree.folder(name) for name in MASK_FOLDERS if name != "annotations"):
        return None
    if (dataset := read(tree)) is None:
        raise InputError(PANOPTIC.refusal(tree.source(path)))
    return dataset


def read_files(tree: Tree, paths: Iterable[str]) -> Dataset | None:
    entries: list[Sample | DataProblem] = []
    categories: dict[str, int] = {}
    documents, finder = [], None
    for path in paths:
        document = read_json(tree.source(path))
        if isinstance(document, dict) and {"images", "categories"} <= document.keys():
            finder = finder or ImageFinder(tree)
            with expecting("COCO", tree.source(path)):
                categories = {_name(c): int(c["id"]) for c in document["categories"]} | categories
                entries += _entries(finder, path, document)
            documents.append(tree.source(path))
    if not documents:
        return None
    samples, problems = separated(entries)
    check_once_each(samples)
    dataset = assemble(
        "COCO", from_common_folder(samples), problems, table=_table(categories), documents=tuple(documents)
    )
    return with_lists(dataset, split_lists(tree))


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None or not (name := str(category["name"]).strip()):
        raise ValueError(f"the category {category['id']} has no name")
    return name


def _id(number: Any) -> str:
    """Programs write an id as 7, 7.0 or "7"."""
    return str(number).removesuffix(".0")


def _entries(finder: ImageFinder, path: str, document: dict[str, Any]) -> Iterator[Sample | DataProblem]:
    source, split = finder.tree.source(path), split_in(path)
    names = {_id(category["id"]): _name(category) for category in document["categories"]}
    by_image = defaultdict(list)
    for annotation in document.get("annotations", ()):
        if "segments_info" in annotation:
            raise InputError(PANOPTIC.refusal(source))
        own = {key: annotation.get(key) for key in ("segmentation", "bbox")}
        by_image[_id(annotation["image_id"])].append(
            {"name": names.get(_id(annotation["category_id"])), **own}
        )
    files: dict[str, str] = {}
    entries = []
    for image in document["images"]:
        number, file = _id(image["id"]), image["file_name"]
        if number in files:
            if files[number] != file:
                raise ValueError(f"{files[number]} and {file} both have the id {number}")
            continue
        files[number] = file
        annotations = by_image.pop(number, [])
        payload = json.dumps([image.get("height"), image.get("width"), annotations])
        labels = Annotations(source, image=file, payload=payload) if "annotations" in document else None
        entries.append((file, labels, split))
    yield from finder.samples(path, entries)
    for number in by_image:
        message = f"{source}: has annotations for the image id {number}, but no such image. Export it again."
        yield DataProblem(f"image id {number}", "missing image", message, split)


def _table(categories: dict[str, int]) -> Encoding:
    """Category ids are the values, unless files disagree about them."""
    labels: dict[int, Label] = {}
    for name, value in sorted(categories.items(), key=lambda category: category[::-1]):
        if value in labels or not 0 <= value <= 65535:
            value = next(v for v in free_values(labels.values()) if v and v not in categories.values())
        labels[value] = Label(value, name=name)
    table = Encoding.of(labels.values())
    if table.lookup([Label(name="background")]) != [None]:
        return table
    return Encoding.of([Label(next(iter(free_values(labels.values()))), name="background"), *labels.values()])
