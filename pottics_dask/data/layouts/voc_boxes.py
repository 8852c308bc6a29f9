"""Boxes in PASCAL VOC's XML, a file per image, which labelImg and many other tools write too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from xml.etree import ElementTree

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.encoding import BACKGROUND, REST, UNTOLD, Label
from pottics_dask.data.labels.masks import Supervision, canvas_shape
from pottics_dask.data.labels.tables import with_background
from pottics_dask.data.labels.weak import Box
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.pairing import IMAGE_FOLDERS, MASK_FOLDERS, assemble, split_of
from pottics_dask.data.shapes.drawing import Drawing, Shape, ShapeLabels, smaller_on_top
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source
from pottics_dask.io.text import read_xml, starts_like
from pottics_dask.io.tree import Tree, fold

_ROLE_FOLDERS = {*IMAGE_FOLDERS, *MASK_FOLDERS, "jpegimages", "boxes", "xml"}


@dataclass(frozen=True)
class BoxFile(ShapeLabels):
    supervision: Supervision = "boxes"
    format = "VOC XML"

    def parse(self, image: Header) -> Drawing:
        root = read_xml(self.source)
        if root.tag != "annotation":
            raise KeyError("annotation")
        height, width = (
            float((root.findtext(f"size/{key}") or "").strip() or 0) for key in ("height", "width")
        )
        shapes = [Shape(str(box.label.name), Polygons.rectangle(*box[1:]), box) for box in _boxes(root)]
        return Drawing(smaller_on_top(shapes), canvas_shape(self, height, width, image), str(REST.name))


def _boxes(root: ElementTree.Element) -> Iterator[Box]:
    for thing in root.findall("object"):  # not their parts, such as a person's hands
        corners = (float(_text(thing, f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax"))
        left, top, right, bottom = corners
        is_difficult = fold(thing.findtext("difficult") or "").strip() in ("1", "true")
        label = UNTOLD if is_difficult else Label(name=_text(thing, "name"))
        yield Box(label, left - 1, top - 1, right, bottom)  # corners count from 1, and are inside the box


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise KeyError(path)
    return text


def with_boxes(dataset: Dataset, tree: Tree) -> Dataset:
    """Images without a mask get the XML file of their name, beside them or in a folder like Annotations/."""
    files = {_key(path): path for path in tree.files if path.lower().endswith(".xml")}
    paths = {tree.source(path): found for path in tree.images if files and (found := files.get(_key(path)))}
    samples = (
        replace(sample, labels=BoxFile(tree.source(paths[sample.image])))
        if sample.supervision != "mask" and sample.image in paths
        else sample
        for sample in dataset
    )
    return replace(dataset, samples=tuple(samples))


def _key(path: str) -> tuple[str, ...]:
    *folders, name = fold(path).split("/")
    return *(folder for folder in folders if folder not in _ROLE_FOLDERS), name.rpartition(".")[0]


def read(tree: Tree) -> Dataset | None:
    """Photos and XML files, without any mask."""
    files = [tree.source(path) for path in tree.files if path.lower().endswith(".xml")]
    if not any(starts_like(file, r"<bndbox>") for file in files):
        return None
    images = tree.folder("JPEGImages", *IMAGE_FOLDERS) or tree
    samples = [Sample(path, images.source(path), split=split_of(path)) for path in images.images]
    dataset = with_boxes(assemble("VOC boxes", samples), tree)
    if not any(sample.labels for sample in dataset):
        return None
    dataset = with_table(with_lists(dataset, split_lists(tree) | detection_lists(tree)), tree)
    return replace(dataset, table=dataset.table and with_background(dataset.table, BACKGROUND))


def detection_lists(tree: Tree) -> dict[str, Source]:
    sets = tree.folder("ImageSets")
    return split_lists(sets and sets.folder("Main"))
