"""Build a dataset from images and the vector layers that label them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.tables import with_background
from pottics_dask.data.layouts.annotated import ImageFinder, split_in
from pottics_dask.data.layouts.class_tables import TABLE_FILES, shallow, with_table
from pottics_dask.data.layouts.pairing import assemble, from_common_folder, split_of
from pottics_dask.data.layouts.vector.classes import (
    assign_class_codes,
    build_class_table,
    find_uncovered_class,
    resolve_class_name,
)
from pottics_dask.data.layouts.vector.columns import ClassColumns, find_class_columns, get_attribute
from pottics_dask.data.layouts.vector.features import Feature, Layer
from pottics_dask.data.layouts.vector.files import (
    DEFAULT_OPTIONS,
    FORMAT_NAMES,
    SUFFIXES,
    LayerChoiceError,
    LayerOptions,
    VectorFile,
    find_vector_files,
    read_layers,
)
from pottics_dask.data.layouts.vector.geojson import is_geojson
from pottics_dask.data.layouts.vector.labels import ClassifiedFeature, VectorLabels, encode_features
from pottics_dask.data.layouts.vector.projection import ImageGrid, LayerProjector
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.tree import Tree, fold, join

_NAME_SUFFIX = re.compile(
    r"(?i)((?<=\.\w{3}) - [^/]*|[-_. ](label|annotation|polygon|object|shape|mask|gt)s?)$"
)

# For each image path: its layers, whether each is named as the image, and their features in pixels.
Assignments = dict[str, list[tuple[Layer, bool, list[Feature]]]]


def read(tree: Tree, options: LayerOptions = DEFAULT_OPTIONS) -> Dataset | None:
    """Read the vector files in a directory. GeoJSON takes precedence: it may be an export of the others."""
    json_paths = [path for path in tree.files if fold(path).endswith((".json", ".geojson"))]
    binary_paths = [path for path in tree.files if fold(path).endswith((".shp", ".gpkg", ".zip"))]
    is_wrapped = len(tree.folders) == 1 and all("/" in p for p in (*json_paths, *binary_paths, *tree.images))
    if is_wrapped and not split_lists(tree) and not tree.find(*TABLE_FILES):
        return None  # the subdirectory may have another layout, and merely contain an index of its tiles
    if options.layer_names:
        return read_files(tree, [*json_paths, *binary_paths], options)
    if not any(is_geojson(tree.source(path), path) for path in json_paths[:: 1 + len(json_paths) // 20]):
        return read_files(tree, binary_paths, options) if tree.images else None
    dataset = read_files(tree, json_paths, options)
    if dataset and (unread := [path for path in binary_paths if not fold(path).endswith(".zip")]):
        message = f"Only the GeoJSON files were read. To read {listed(unread, 3)}, pass its path or --layer."
        return replace(dataset, remarks=(*dataset.remarks, DataProblem(None, "unread layers", message)))
    return dataset


def read_files(tree: Tree, paths: Sequence[str], options: LayerOptions = DEFAULT_OPTIONS) -> Dataset | None:
    """Label the images of `tree` with the vector files among `paths`. Return None if there are none."""
    if not (files := find_vector_files(tree, paths)):
        return None
    return _label_images({path: tree.source(path) for path in tree.images}, files, tree, options)


def read_given(
    images: Mapping[str, Source], masks: Mapping[str, Source], root: Tree | None, options: LayerOptions
) -> Dataset | None:
    """Label `images` with the vector files among `masks`, both by relative path. None if there are none."""
    list_directory = cache(shallow)
    files, directories = [], []
    for path, source in masks.items():
        if fold(path).endswith((*SUFFIXES, ".json", ".zip")):
            directories.append(list_directory(join(str(source.location), "..")))
            files += [
                file._replace(path=posixpath.join(posixpath.dirname(path), file.path))
                for file in find_vector_files(directories[-1], [posixpath.basename(path)])
            ]
    return _label_images(images, files, root or directories[0], options) if files else None


def require_vector_labels(dataset: Dataset, options: LayerOptions) -> None:
    """Raise InputError if the user set `options` for a dataset on which they have no effect."""
    if options != DEFAULT_OPTIONS and dataset.layout not in FORMAT_NAMES:
        raise InputError(
            f"--class-column and --layer apply to vector labels, but the layout is {dataset.layout!r}. "
            "Omit them, or pass the path of the vector file."
        )


def _label_images(
    images: Mapping[str, Source], files: Sequence[VectorFile], tree: Tree, options: LayerOptions
) -> Dataset:
    """Return the dataset of `images`, by relative path, with the layers of `files` as labels.

    `tree` is searched for a class table and split lists.
    """
    layers, problems = _read_all_layers(files, options)
    assignments, assignment_problems = _assign_layers(layers, images, tree)
    documents = tuple(dict.fromkeys(source for file in files for source in file.list_sources()))
    described = with_table(Dataset((), "", documents=documents), tree)
    columns = ClassColumns(None, None, {})
    if nonempty_layers := [layer for _, layer in layers if layer.features]:
        columns = find_class_columns(nonempty_layers, options.class_column, described.table is not None)
    if columns.name_column and not options.layer_names:
        _refuse_mixed_geometries(nonempty_layers)
    classified: dict[str, list[ClassifiedFeature]] = defaultdict(list)
    for path, image_layers in assignments.items():
        for layer, is_namesake, features in image_layers:
            for feature in features:
                name: str | None = "object" if is_namesake else layer.name
                if columns.name_column:
                    name = get_attribute(feature.properties, columns.name_column)
                classified[path].append((resolve_class_name(name, described.table), feature))
    all_features = [pair for pairs in classified.values() for pair in pairs]
    uncovered_class, remarks = find_uncovered_class(all_features)
    if columns.code_column:
        message = (
            f"Classes are named by column {columns.name_column!r} and numbered by {columns.code_column!r}."
        )
        remarks.append(DataProblem(None, "class columns", message))
    remarks += _report_outside_features(nonempty_layers, assignments)
    class_codes = {} if described.table else assign_class_codes(all_features, columns.codes)
    has_only_points = bool(all_features) and all(feature.is_point for _, feature in all_features)
    samples, code_pairs = [], tuple(class_codes.items())
    for path, source in images.items():
        labels = None
        if image_layers := assignments.get(path, []):
            payload = encode_features(classified[path], uncovered_class)
            labels = VectorLabels(
                image_layers[0][0].source, "mask", path, payload, code_pairs, has_only_points
            )
        shared_names = [layer.name for layer, is_namesake, _ in image_layers if not is_namesake]
        samples.append(Sample(path, source, labels, _find_split(path, source, shared_names)))
    problems += assignment_problems
    dataset = assemble(files[0].format, from_common_folder(samples), problems, remarks=tuple(remarks))
    table = described.table and with_background(described.table, "background")
    dataset = replace(
        dataset, table=table or build_class_table(all_features, class_codes), documents=described.documents
    )
    return with_lists(dataset, split_lists(tree))


def _read_all_layers(
    files: Sequence[VectorFile], options: LayerOptions
) -> tuple[list[tuple[str, Layer]], list[DataProblem]]:
    """Return each selected layer with the path of its file, and a problem for each unreadable file."""
    layers: list[tuple[str, Layer]] = []
    problems, available_names = [], []
    for file in files:
        try:
            file_layers, names = read_layers(file, options)
        except LayerChoiceError:
            raise
        except InputError as error:
            problems.append(DataProblem(file.path, "unpaired labels", str(error), split_of(file.path)))
            continue
        available_names += names
        for layer in file_layers:
            features = [f._replace(identifier=f"{len(layers)}/{row}") for row, f in enumerate(layer.features)]
            layers.append((file.path, layer._replace(features=features)))
    valid_names = {fold(name) for name in (*available_names, *(layer.name for _, layer in layers))}
    if not problems and (unknown_names := [n for n in options.layer_names if fold(n) not in valid_names]):
        raise InputError(
            f"{files[0].source}: there is no layer {unknown_names[0]!r}. The layers are: "
            f"{listed(list(dict.fromkeys(available_names)), 20)}."
        )
    return layers, problems


def _refuse_mixed_geometries(layers: Sequence[Layer]) -> None:
    """Points beside training polygons are usually reference data, which must not be trained on."""
    layers = [layer for layer in layers if layer.format != "GeoJSON"]
    point_names = [layer.name for layer in layers if all(feature.is_point for feature in layer.features)]
    if other_names := point_names and [layer.name for layer in layers if layer.name not in point_names]:
        raise InputError(
            f"{layers[0].source}: there are layers of points ({listed(point_names)}) and other layers "
            f"({listed(other_names)}). Pass the path of one, or select the labels with --layer NAME."
        )


def _assign_layers(
    layers: Sequence[tuple[str, Layer]], images: Mapping[str, Source], tree: Tree
) -> tuple[Assignments, list[DataProblem]]:
    """A layer labels the image of its name, or else every georeferenced image that it intersects."""
    finder = ImageFinder(Tree(tree.location, tuple(images)))
    get_grids = cache(lambda: _read_grids(images))
    assignments: Assignments = defaultdict(list)
    problems = []
    for path, layer in layers:
        try:
            namesake = _find_namesake(finder, path)
            if image_path := namesake or (next(iter(images)) if len(images) == len(layers) == 1 else None):
                projected = {
                    image_path: _project_onto_image(layer, ImageGrid.from_source(images[image_path]))
                }
            else:
                projected = _project_onto_maps(layer, get_grids(), tree)
        except InputError as error:
            problems.append(DataProblem(path, "unpaired labels", str(error), split_of(path)))
            continue
        is_namesake = bool(namesake) and posixpath.basename(path).rpartition(".")[0] == layer.name
        for image_path, features in projected.items():
            assignments[image_path].append((layer, is_namesake, features))
    return assignments, problems


def _report_outside_features(layers: Sequence[Layer], assignments: Assignments) -> list[DataProblem]:
    features = (
        f for image_layers in assignments.values() for *_, projected in image_layers for f in projected
    )
    inside_count = len({tuple(feature.identifier.split("/")[:2]) for feature in features})
    total_count = sum(len(layer.features) for layer in layers)
    message = (
        f"{total_count - inside_count:,} of {total_count:,} shapes are outside all images, and are not used."
    )
    return [DataProblem(None, "shapes outside images", message)] if 0 < inside_count < total_count else []


def _find_namesake(finder: ImageFinder, path: str) -> str | None:
    """Return the image of x.geojson, x.svs.geojson or x_labels.geojson."""
    name, split = path.rpartition(".")[0], split_in(posixpath.dirname(path))
    for candidate in (name, f"{name}.ome", _NAME_SUFFIX.sub("", name)):
        if matches := finder.by_path("", candidate, split) or finder.by_name(candidate, split):
            if len(matches) > 1:
                raise InputError(finder.miss(path, posixpath.basename(candidate), matches))
            return matches[0]
    return None


def _read_grids(images: Mapping[str, Source]) -> dict[str, ImageGrid]:
    grids = {}
    for path, source in images.items():
        with suppress(InputError):  # reported when the dataset is checked
            grids[path] = ImageGrid.from_source(source)
    return grids


def _project_onto_image(layer: Layer, image: ImageGrid) -> list[Feature]:
    projector = LayerProjector(layer)
    if not (features := projector.project_features(image)) and layer.features:
        raise InputError(
            f"{layer.source}: no shape lies on {image.source}. {projector.explain_no_overlap(image)}"
        )
    return features


def _project_onto_maps(layer: Layer, grids: dict[str, ImageGrid], tree: Tree) -> dict[str, list[Feature]]:
    projector = LayerProjector(layer)
    maps = {} if layer.is_from_qupath else {path: grid for path, grid in grids.items() if grid.transform}
    projected = {
        path: features for path, grid in maps.items() if (features := projector.project_features(grid))
    }
    if not projected and layer.features:
        example = next(iter((maps or (grids if layer.crs else {})).values()), None)
        cause = projector.explain_no_overlap(example) if example else "Name it as its image."
        raise InputError(f"{layer.source}: belongs to no image below {tree}. {cause}")
    return projected


def _find_split(path: str, image: Source, layer_names: list[str]) -> str | None:
    """Return an image's split, from its directory or from the names of its layers, such as train.geojson."""
    splits = set(map(split_in, layer_names))
    if len({split or "train" for split in splits}) > 1:
        raise InputError(
            f"{image}: has labels of several splits ({listed(layer_names)}), but an image can be in only "
            "one. Pass the path of one file, or --layer NAME."
        )
    return split_of(path) or next(filter(None, splits), None) or split_in(posixpath.dirname(path))
