"""CVAT for images 1.1: one XML file with the shapes of every image."""

import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.boxes import BoxOrOutlineLabels, make_polygon_shape
from pottics_dask.data.layouts.annotated import ImageFinder, check_once_each, class_table, separated, split_in
from pottics_dask.data.layouts.pairing import assemble, from_common_folder
from pottics_dask.data.layouts.unread import CVAT_VIDEO
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.shapes.bitmaps import RunLengths
from pottics_dask.data.shapes.drawing import Drawing, Shape
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.shapes.spans import Bounds, as_points
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.images.rasters import Header
from pottics_dask.io.text import expecting, read_xml, starts_like
from pottics_dask.io.tree import Tree, fold

_AREAS = ("polygon", "box", "ellipse", "mask")  # the shapes that CVAT's own masks show


class Annotations(BoxOrOutlineLabels):
    """One image's part of the file. The payload is JSON: its height, width, and each shape's attributes."""

    format = "CVAT XML"

    def read_shapes(self, image: Header | None) -> Drawing:
        height, width, entries = json.loads(self.payload or "")
        size = self.get_canvas_size(height, width, image)
        entries.sort(key=lambda entry: int(entry.get("z_order", 0)))  # ties keep the file's order
        return Drawing([_shape(entry) for entry in entries], size, "background")


def _shape(entry: dict[str, Any]) -> Shape:
    name, angle = entry["label"].strip(), math.radians(float(entry.get("rotation", 0)))
    if entry["tag"] == "polygon":
        points = as_points([point.split(",") for point in entry["points"].strip("; ").split(";")])
        return make_polygon_shape(name, Polygons.of(points), points)
    if entry["tag"] == "mask":
        left, top, width, height = (int(float(entry[key])) for key in ("left", "top", "width", "height"))
        lengths = np.array(entry["rle"].split(","), np.int64)
        if lengths.sum() == (width + 1) * (height + 1):  # older versions gave both one too small
            width, height = width + 1, height + 1
        return Shape(
            name, RunLengths(lengths, Bounds(left, top, left + width, top + height), by_columns=False)
        )
    if entry["tag"] == "box":
        corners = as_points([entry[key] for key in ("xtl", "ytl", "xbr", "ybr")])
        if not angle:
            return Shape.of_box(name, *corners.ravel().tolist())
        centre, radii = corners.mean(axis=0), (corners[1] - corners[0]) / 2
        outline = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    else:
        centre, radii = as_points([entry[key] for key in ("cx", "cy", "rx", "ry")])
        turns = np.linspace(0, 2 * math.pi, 256, endpoint=False)
        outline = np.column_stack([np.cos(turns), np.sin(turns)])
    clockwise = np.array([(math.cos(angle), math.sin(angle)), (-math.sin(angle), math.cos(angle))])
    points = centre + (outline * radii) @ clockwise
    return make_polygon_shape(name, Polygons.of(points), points, is_box=entry["tag"] == "box")


def read(tree: Tree) -> Dataset | None:
    paths = [path for path in tree.files if re.fullmatch(r"([^/]+/)?[^/]+\.xml", fold(path))]
    # Among many XML files, which are VOC's, only CVAT's own name is worth a look.
    paths = [path for path in paths if len(paths) <= 20 or fold(path).endswith("annotations.xml")]
    return read_files(tree, paths)


def read_files(tree: Tree, paths: Iterable[str]) -> Dataset | None:
    paths = [path for path in paths if starts_like(tree.source(path), r"<annotations[\s>]")]
    roots = {path: root for path in paths if (root := read_xml(tree.source(path))).tag == "annotations"}
    if not roots:
        return None
    finder, entries, names = ImageFinder(tree), [], []
    for path, root in roots.items():
        if root.find("track") is not None:
            raise InputError(CVAT_VIDEO.refusal(tree.source(path)))
        with expecting("CVAT XML", tree.source(path)):
            entries += list(_entries(finder, path, root))
        names += [label.text for label in root.iterfind("meta/*/labels/label/name")]
        names += [shape.get("label") for shape in root.iterfind("image/*")]
    samples, problems = separated(entries)
    check_once_each(samples)
    distinct = dict.fromkeys(filter(None, ((name or "").strip() for name in names)))
    classes = sorted(distinct, key=lambda name: fold(name) != "background")
    first = 0 if "background" in map(fold, classes) else 1
    dataset = assemble(
        "CVAT XML",
        from_common_folder(samples),
        problems,
        table=class_table(dict(enumerate(classes, first))),
        documents=tuple(map(tree.source, roots)),
        remarks=tuple(_left_out(tree, roots)),
    )
    return with_lists(dataset, split_lists(tree))


def _entries(finder: ImageFinder, path: str, root: Element) -> Iterator[Sample | DataProblem]:
    entries = []
    for image in root.iterfind("image"):
        shapes = [{**shape.attrib, "tag": shape.tag} for shape in image if shape.tag in _AREAS]
        name, payload = image.attrib["name"], json.dumps([image.get("height"), image.get("width"), shapes])
        labels = Annotations(finder.tree.source(path), image=name, payload=payload)
        subset = fold(image.get("subset", "default"))  # a project's export has a folder for each
        split = split_in(path) if subset in ("default", "") else subset
        in_subset = finder.tree.find(posixpath.join(posixpath.dirname(path), "images", subset, name))
        # An image with only lines or points holds something, so it is not all background.
        is_blank = not shapes and any(shape.tag != "tag" for shape in image)
        entries.append((in_subset or name, None if is_blank else labels, split))
    return finder.samples(path, entries)


def _left_out(tree: Tree, roots: dict[str, Element]) -> Iterator[DataProblem]:
    for path, root in roots.items():
        kinds = Counter(shape.tag for shape in root.iterfind("image/*"))
        if others := ", ".join(f"{count} {kind}" for kind, count in kinds.items() if kind not in _AREAS):
            message = (
                f"{tree.source(path)}: annotations without an area are left out, as in CVAT's own masks "
                f"({others}). Draw them as polygons or with the brush."
            )
            if not kinds.keys() & _AREAS:
                raise InputError(message)
            yield DataProblem(None, "shapes without area", message)
