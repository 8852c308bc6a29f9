"""From what a user points at to a dataset."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pottics_dask.data.dataset import Dataset, words
from pottics_dask.data.image_resolver import ImageResolver, get_listed_name
from pottics_dask.data.join_patterns import ImageFile
from pottics_dask.data.join_proposals import suggest_by_names
from pottics_dask.data.join_review import review_joins
from pottics_dask.data.labels.class_masks import UNPAINTED, ClassMasks
from pottics_dask.data.labels.tables import with_background
from pottics_dask.data.layouts import (
    candidates,
    cityscapes,
    coco,
    cvat,
    folders,
    given,
    imagej,
    labelme,
    manifest,
    msrc,
    nnunet,
    ome_zarr,
    side_masks,
    unread,
    vector,
    voc,
    voc_boxes,
    yolo,
)
from pottics_dask.data.layouts.split_tables import with_split_notes, with_split_tables
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.splits import choose, with_groups
from pottics_dask.data.supervision import select_supervision
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source, get_zarr_store, is_url, is_zarr
from pottics_dask.io.tree import Tree, basename, fold, join

ANNOTATION_FILES = (*manifest.SUFFIXES, *yolo.SUFFIXES, ".json", ".xml", *vector.SUFFIXES)
_LABEL_FOLDERS = ("annotations", "labels")


@dataclass(frozen=True)
class ReadOptions:
    """What the layouts' readers need besides a listing."""

    resolver: ImageResolver
    weak: bool = False
    layers: vector.LayerOptions = vector.DEFAULT_OPTIONS


def _readers(options: ReadOptions) -> list[Callable[[Tree], Dataset | None]]:
    weak = options.weak
    return [
        partial(voc.read, weak=weak),
        cityscapes.read,
        msrc.read,
        nnunet.read,
        coco.read_panoptic_export,
        yolo.read_semantic,
        folders.read,
        partial(labelme.read, weak=weak),
        coco.read,
        cvat.read,
        yolo.read,
        folders.read_flat,
        side_masks.read_side_masks,
        partial(vector.read, options=options.layers),
        ome_zarr.read,
        imagej.read_roi_sets,
    ]


def open_dataset(
    path_or_url: str | os.PathLike[str] | None = None,
    split: Any = None,
    *,
    images: Any = None,
    masks: Any = None,
    ignore: Any = None,
    read_as: str | None = None,
    axes: str | None = None,
    join: Any = None,
    groups: str | None = None,
    weak_labels: bool = False,
    exact_rectangles: bool = False,
    empty_as: str | None = None,
    class_column: str | None = None,
    layer: Any = None,
) -> Dataset:
    """List a labelled dataset. At most a few files are decoded, where only their pixels tell the layout.

    Parameters
    ----------
    path_or_url : path or URL, optional
        A folder, a zip archive, a CSV manifest or an annotation file, in a layout of docs/data.md.
    split : str or list of str, optional
        The splits to keep, by name or as list files. A string may hold several, with commas.
    images, masks : path, URL or pattern, or a list of them, optional
        Where the files are, in any other layout: folders, or patterns such as ``"Tile */images"``.
        Give both. Relative ones are first tried inside `path_or_url`.
    ignore : int, str, colour or a list of them, optional
        The values, colours or class names that mean "not labelled".
    read_as : {"classes", "objects", "separate-objects"}, optional
        What the masks' values stand for. "classes" confirms that each is a class, 0 included. "objects"
        makes one class of numbered objects. "separate-objects" also learns their borders.
    axes : str, optional
        The images' axes in order, such as "CYX", where their files do not name them.
    join : str or list of str, optional
        A pattern for the files that form one image, such as ``"*_w{channel}.tif"`` or ``"{z}.png"``.
        ``"none"`` confirms that single-band rasters of the same ground are separate images.
    groups : str, optional
        A regular expression. Samples whose names give the same match, or first group, belong together.
    weak_labels : bool
        Whether to add the images that have only boxes or class tags.
    exact_rectangles : bool
        Whether the rectangles of COCO, YOLO, CVAT and LabelMe are true outlines, not bounding boxes.
    empty_as : {"background", "unlabelled"}, optional
        How an image or a plane without any annotation is read.
    class_column : str, optional
        The attribute of a GeoJSON file, Shapefile or GeoPackage that contains the class.
    layer : str or list of str, optional
        The layers to read: tables of a GeoPackage, or the names of vector files without their suffix.

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If the layout is unknown or ambiguous. The message proposes `images` and `masks`, or `join`.
    """
    if bool(words(images)) != bool(words(masks)) or (path_or_url is None and not words(images)):
        raise InputError("Give a dataset, or both --images and --masks (images= and masks= in Python).")
    layers = vector.LayerOptions(class_column, words(layer))
    resolver = ImageResolver(words(join))
    if path_or_url is None or words(images):
        root = None if path_or_url is None else locate(path_or_url)[0]
        dataset = given.read(words(images), words(masks), root, layers, resolver)
    else:
        dataset = _read(*locate(path_or_url), ReadOptions(resolver, weak_labels, layers))
    dataset = review_joins(dataset, resolver).with_sidecars()
    vector.require_vector_labels(dataset, layers)
    dataset = select_supervision(dataset, weak_labels, exact_rectangles)
    dataset = replace(dataset, ignore=words(ignore), empty_as=empty_as).reading(read_as).with_axes(axes)
    if dataset.table and any(isinstance(sample.labels, ClassMasks) for sample in dataset):
        dataset = replace(dataset, table=with_background(dataset.table, UNPAINTED))
    if groups:
        dataset = with_groups(dataset, groups)
    return choose(dataset, split)


def _read(tree: Tree, file: str | None, options: ReadOptions) -> Dataset:
    dataset = recognise(tree, file, options)
    if dataset is None:
        dataset = _voc_boxes(tree := options.resolver.resolve_tree(tree))
    if dataset is None and (cause := unread.refusal(tree)):
        commands = candidates.commands(tree)  # some tools write masks beside their own format
        raise InputError(cause if "FOLDER" in commands else f"{cause} Or open the masks there:\n{commands}")
    if dataset is None:
        suggestion = suggest_by_names([ImageFile(path, tree.source(path)) for path in tree.images])
        raise InputError(
            f"{tree}: no labelled dataset found. It holds:\n{candidates.contents(tree)}\n"
            + f"{suggestion}\n" * bool(suggestion)
            + f"Say where the images and their masks are:\n{candidates.commands(tree)}"
        )
    unreadable = (DataProblem(None, "unreadable folder", message) for message in tree.unreadable.values())
    return with_split_notes(replace(dataset, remarks=(*dataset.remarks, *unreadable)))


def _voc_boxes(tree: Tree) -> Dataset | None:
    while len(tree.folders) == 1 and all("/" in path for path in tree.files):
        tree = tree.folder(*tree.folders) or tree
    return voc_boxes.read(tree)


def locate(place: str | os.PathLike[str]) -> tuple[Tree, str | None]:
    """The folder to read, and the manifest or annotation file in it if that is what was given."""
    source = Source.of(place)
    location, name = str(source.location), basename(str(source))
    if source.path and not source.path.exists():
        raise InputError(f"{source}: no such folder or file. Check the path.")
    if fold(name).endswith(".zarr"):
        return Tree(join(location, ".."), (name,)), None
    if is_zarr(location):  # one field of a plate
        path = get_listed_name(source)
        return Tree(join(get_zarr_store(location), ".."), (path,), sources={path: source}), None
    if is_url(location) or (source.path and source.path.is_file()):
        is_zip = fold(name).endswith(".zip")
        if is_zip and not vector.is_layer_archive(archive := Tree.scan(f"zip://::{location}")):
            return archive, None
        if fold(name).endswith(manifest.SUFFIXES) and is_url(location):
            with suppress(InputError):
                if (tree := Tree.scan(join(location, ".."))).find(name):
                    return tree, name
            return manifest.unlisted(join(location, "..")), location
        if is_zip or fold(name).endswith(ANNOTATION_FILES):
            folder = join(location, "..")
            if fold(basename(folder)) in _LABEL_FOLDERS and not fold(name).endswith(manifest.SUFFIXES):
                return Tree.scan(join(folder, "..")), f"{basename(folder)}/{name}"  # the images lie beside it
            return Tree.scan(folder), name
    return Tree.scan(location), None


def recognise(tree: Tree, file: str | None, options: ReadOptions) -> Dataset | None:
    """Return the dataset in `tree`, or that of its manifest or annotation `file`; None if there is none."""
    if file is not None:
        return _read_file(tree, file, options)
    if (dataset := manifest.read(tree, options.resolver)) is None:
        images = options.resolver.resolve_tree(tree)
        dataset = next((dataset for read in _readers(options) if (dataset := read(images)) is not None), None)
    if dataset is None:
        dataset = _look_inside(tree, options)
    return None if dataset is None else with_split_tables(dataset, tree)


def _read_file(tree: Tree, file: str, options: ReadOptions) -> Dataset:
    name = fold(basename(file))
    if name.endswith(manifest.SUFFIXES):
        return manifest.read_file(tree, file, options.resolver)
    tree = options.resolver.resolve_tree(tree)
    if name == "dataset.json" and (dataset := nnunet.read(tree)) is not None:
        return dataset
    if name.endswith(yolo.SUFFIXES):
        dataset, kind = yolo.read_file(tree, file), "has no YOLO label files for the images beside it"
    elif name.endswith(".xml"):
        dataset = cvat.read_files(tree, [file])
        kind = "is no CVAT file. For VOC files, give their folder"
    else:
        dataset = vector.read_files(tree, [file], options.layers)
        dataset = coco.read_files(tree, [file]) if dataset is None else dataset
        kind = "is neither COCO nor GeoJSON. For LabelMe files, give their folder"
    if dataset is None:
        raise InputError(unread.refusal(Tree(tree.location, (file,))) or f"{tree.source(file)}: {kind}.")
    return with_split_tables(dataset, tree)


def _look_inside(tree: Tree, options: ReadOptions) -> Dataset | None:
    """The dataset in a wrapping folder, as in VOCdevkit/VOC2007 or an unpacked archive."""
    marked = ("/segmentationclass/", "/groundtruth/", "/gtfine/")
    names = sorted({path.partition("/")[0] for path in tree.files if any(m in fold(path) for m in marked)})
    if len(names) > 1:
        raise InputError(f"{tree}: holds several datasets ({', '.join(names)}). Give the folder of one.")
    if not names and len(tree.folders) == 1 and all("/" in path for path in tree.images):
        names = tree.folders
    inner = tree.folder(*names)
    return recognise(inner, None, options) if inner else None
