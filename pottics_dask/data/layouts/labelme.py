"""LabelMe: a JSON file of shapes for each image."""

import base64
import contextlib
import io
import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.boxes import BoxOrOutlineLabels, make_polygon_shape
from pottics_dask.data.labels.encoding import BACKGROUND, UNTOLD, Label
from pottics_dask.data.labels.masks import Mask
from pottics_dask.data.labels.tables import with_background
from pottics_dask.data.labels.weak import Box, Tags
from pottics_dask.data.layouts.annotated import ImageFinder, split_in
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.pairing import assemble, from_common_folder, split_of
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.shapes.bitmaps import Patch, Sketch
from pottics_dask.data.shapes.drawing import Drawing, Shape
from pottics_dask.data.shapes.spans import as_points
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source
from pottics_dask.io.text import expecting, read_json, read_lines, starts_like
from pottics_dask.io.tree import Tree, fold, join

# LabelMe's own sizes, in pixels, for the shapes that have no area.
_LINE_WIDTH, _POINT_RADIUS = 10, 5


class Shapes(BoxOrOutlineLabels):
    """Later shapes cover earlier ones, as in LabelMe's own masks."""

    format = "LabelMe"

    def read_shapes(self, image: Header | None) -> Drawing:
        document = read_json(self.source)
        size = self.get_canvas_size(document.get("imageHeight"), document.get("imageWidth"), image)
        rest = str(UNTOLD.name) if _has_only_flags(document) else BACKGROUND  # flags do not say where
        return Drawing([_shape(entry) for entry in document["shapes"]], size, rest)

    def draw(self, image: Header) -> Mask:
        mask = super().draw(image)
        # LabelMe turns photos by their EXIF tag, as a viewer does.
        mask = replace(mask, oriented=mask.codes.shape == image.shown)
        return replace(mask, weakly="tags") if mask.labels == (UNTOLD,) else mask


def _name(shape: dict[str, Any]) -> str:
    if not (name := ("" if shape["label"] is None else str(shape["label"])).strip()):
        raise ValueError("a shape has no label")
    return name


def _flags(document: dict[str, Any]) -> list[str]:
    return [name for name, is_set in (document.get("flags") or {}).items() if is_set]


def _has_only_flags(document: dict[str, Any]) -> bool:
    return not document["shapes"] and bool(_flags(document))


def _read_flags_as_tags(sample: Sample) -> Sample:
    """Return `sample` with tags as its labels if its file has flags and no shapes."""
    assert sample.labels is not None
    source = sample.labels.source
    with contextlib.suppress(InputError), expecting("LabelMe", source):  # inspection reports an invalid file
        if _has_only_flags(document := read_json(source)):
            flags = _flags(document)
            labels = None if "__ignore__" in flags else Tags.of(source, sample.name, flags)
            return replace(sample, labels=labels)
    return sample


class EmbeddedImage(Source):
    """The copy of its photo that a LabelMe file may carry."""

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with expecting("LabelMe", self):
            data = base64.b64decode(read_json(Source(self.location))["imageData"])
        yield io.BytesIO(data)


def _shape(entry: dict[str, Any]) -> Shape:
    name, points = _name(entry), as_points([(x, y) for x, y in entry["points"]])
    match entry.get("shape_type") or "polygon", len(points):
        case ("polygon" | "oriented_rectangle") as kind, count if count >= 3:
            return make_polygon_shape(name, Sketch("polygon", points), points, is_box=kind != "polygon")
        case "rectangle", count if count >= 2:
            corners = np.trunc([points.min(axis=0), points.max(axis=0)])
            label = UNTOLD if name == "__ignore__" else Label(name=name)
            return Shape(name, Sketch("rectangle", corners), Box(label, *corners[0], *(corners[1] + 1)))
        case ("circle", 2) | ("point", 1):
            radius = math.dist(*points) if len(points) == 2 else _POINT_RADIUS
            return Shape(name, Sketch("ellipse", np.array([points[0] - radius, points[0] + radius])))
        case "line" | "linestrip", count if count:
            return Shape(name, Sketch("line", points, _LINE_WIDTH))
        case "mask", 2:
            return Shape(name, Patch(base64.b64decode(entry["mask"]), *map(int, points[0])))
        case kind, count:
            raise ValueError(f"{name!r} is a {kind} of {count} points, which is no known shape")


def _is_labelme(source: Source) -> bool:
    return starts_like(source, r'"(shapes|imagePath|imageData)"\s*:')


def read(tree: Tree, weak: bool) -> Dataset | None:
    paths = [path for path in tree.files if fold(path).endswith(".json")]
    if not any(_is_labelme(tree.source(path)) for path in paths[:: 1 + len(paths) // 20]):
        return None
    finder = ImageFinder(tree)
    labelled: dict[str, Sample] = {}
    problems = []
    for path in paths:
        try:
            if sample := _sample(tree, path, finder):
                first = labelled.setdefault(sample.name, sample)
                if first is not sample:
                    raise InputError(f"{first.labels} and {sample.labels} label the same image. Keep one.")
        except InputError as error:
            problems.append(DataProblem(path, "unpaired labels", str(error), split_of(path)))
    rendered = _rendered_folders(tree)
    unlabelled = [
        Sample(path, tree.source(path), split=split_of(path))
        for path in tree.images
        if path not in labelled and path.partition("/")[0] not in rendered
    ]
    samples = map(_read_flags_as_tags, labelled.values()) if weak else labelled.values()
    dataset = assemble("LabelMe", from_common_folder([*samples, *unlabelled]), problems)
    dataset = with_lists(with_table(dataset, tree, *_parent_with_labels(tree)), split_lists(tree))
    return replace(dataset, table=dataset.table and with_background(dataset.table, BACKGROUND))


def _rendered_folders(tree: Tree) -> set[str]:
    """Where LabelMe's converters have left masks and copies of the photos."""
    exports = (path for path in tree.images if re.search(r"(^|/)Segmentation\w+/|/label\.png$", path))
    return {path.partition("/")[0] for path in exports}


def _sample(tree: Tree, path: str, finder: ImageFinder) -> Sample | None:
    """A JSON file's image: its namesake beside it, or the one that it names, or the one inside it."""
    source, name, split = tree.source(path), path[: -len(".json")], split_of(path)
    found = [
        image for image in finder.by_path("", name) if posixpath.dirname(image) == posixpath.dirname(path)
    ]
    if len(found) != 1:
        if not _is_labelme(source):
            return None
        document = read_json(source)
        with expecting("LabelMe", source):
            named = document.get("imagePath") or name
            found = finder.by_path(path, named, split_in(name)) or finder.by_name(named)
        if not found and document.get("imageData"):
            return Sample(name + ".png", EmbeddedImage(source.location), Shapes(source), split)
        if len(found) != 1:
            raise InputError(finder.miss(path, named, found))
    return Sample(found[0], tree.source(found[0]), Shapes(source), split)


def _parent_with_labels(tree: Tree) -> list[Tree]:
    """LabelMe's examples keep labels.txt one folder up. Its first line tells it from any other file."""
    parent = Tree(join(tree.location, ".."), ("labels.txt",))
    with contextlib.suppress(InputError):
        if read_lines(parent.source("labels.txt"))[:1] == ["__ignore__"]:
            return [parent]
    return []
