"""The images of a manifest's rows, where a cell names a file of several images or one of an image's files."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pottics_dask.data.dataset import Sample
from pottics_dask.data.file_headers import may_be_dicom
from pottics_dask.data.image_resolver import ImageResolver
from pottics_dask.data.join_patterns import ImageFile
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.layouts.class_tables import shallow
from pottics_dask.data.layouts.image_matching import pair_scenes, select_by_shape
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.errors import InputError
from pottics_dask.images.containers.entries import sanitise_name
from pottics_dask.images.containers.zarr_labels import ZarrLabels
from pottics_dask.io.source import Source, get_zarr_store, is_zarr
from pottics_dask.io.suffixes import DICOM_SUFFIXES
from pottics_dask.io.tree import basename, fold, is_image, join, stem


def resolve_rows(
    rows: Sequence[Sample], scenes: Sequence[str | None], resolver: ImageResolver
) -> tuple[list[Sample], list[DataProblem]]:
    """Return a sample for each image of `rows`, and a problem for each row that is ambiguous.

    Parameters
    ----------
    rows : sequence of Sample
        With the files that the cells name.
    scenes : sequence of str or None
        Each row's `scene` cell. It selects one image of a file that has several.
    resolver : ImageResolver
    """
    images = _find_images(rows, resolver)
    samples: list[Sample] = []
    problems, seen = [], set()
    for row, scene in zip(rows, scenes, strict=True):
        mask = row.labels.source if isinstance(row.labels, MaskFile) else None
        masks = [file.source for file in images.get(mask.location, [])] or [mask] if mask else []
        try:
            row_samples = _resolve_row(row, scene, images.get(row.image.location, []), masks)
        except InputError as error:
            problems.append(DataProblem(f"{row.name} (scenes)", "manifest row", str(error), row.split))
            continue
        for sample in row_samples:
            key = sample.image, sample.labels, sample.split
            if len(sample.image.files) == 1 or key not in seen:  # each file of an image may have a row
                samples.append(sample)
            seen.add(key)
    return samples, problems


def _find_images(rows: Sequence[Sample], resolver: ImageResolver) -> dict[str, list[ImageFile]]:
    """Return the images that are not simply a file, by each location that a cell may give for them."""
    masks = [row.labels.source for row in rows if isinstance(row.labels, MaskFile)]
    locations = dict.fromkeys(source.location for source in (*(row.image for row in rows), *masks))
    masks_by_directory = defaultdict(set)
    for row in rows:
        masks_by_directory[join(row.image.location, "..")].add(row.labels)
    # A DICOM file stands for its series, unless the slices of a directory have rows with their own masks.
    slice_stems = [row.image for row in rows if len(masks_by_directory[join(row.image.location, "..")]) > 1]
    incomplete = [path for path in locations if resolver.is_join_specified or _may_be_series(path)]
    for directory in dict.fromkeys(_get_directory(location) for location in incomplete):
        tree = shallow(directory)
        locations |= dict.fromkeys(
            join(directory, p) for p in (*tree.images, *resolver.find_unmarked_dicom(tree))
        )
    sources = (source for source in map(Source, locations) if not source.path or os.path.exists(source.path))  # noqa: PTH110
    files = [ImageFile(source.file_name.partition("::")[0], source) for source in sources]
    unchanged, images = set(map(id, files)), defaultdict(list)
    for image in resolver.resolve(files, [source.file_name for source in slice_stems]):
        if id(image) not in unchanged:
            keys = [get_zarr_store(file.location) for file in image.source.files]
            for key in dict.fromkeys([*keys, image.path, stem(image.path)]):
                images[key].append(image)
    return images


def _get_directory(location: str) -> str:
    """Return the directory of a file. A cell may also name the directory of an image's files itself."""
    is_directory = not is_image(name := basename(location)) and not may_be_dicom(name)
    return location if is_directory or os.path.isdir(location) else join(location, "..")  # noqa: PTH112


def _may_be_series(location: str) -> bool:
    name = basename(location).lower()
    return name.endswith(DICOM_SUFFIXES) or not (is_image(name) or name.endswith(".npy") or is_zarr(location))


def _resolve_row(
    row: Sample, scene: str | None, images: list[ImageFile], masks: list[Source]
) -> list[Sample]:
    images = images or [ImageFile(row.name, row.image)]
    indices = list(range(len(images)))
    if scene and len(images) > 1:
        indices = _select_scene(row.image, images, scene)
    mask_by_index = {}
    if len(masks) > 1:
        if (pairs := pair_scenes([image.source for image in images], masks)) is None:
            raise InputError(
                f"{row.labels}: contains {len(masks)} masks, but {row.image} contains {len(images)} images. "
                "Save a mask for each image, with the same names or in the same order."
            )
        mask_by_index = dict(zip(pairs, masks, strict=True))
    elif masks:
        candidates = select_by_shape({index: images[index].source for index in indices}, masks[0])
        if len(candidates) > 1:
            raise InputError(
                f"{row.labels}: is one mask, but {row.image} contains {len(images)} images. Name one in a "
                f"`scene` column: {listed([_get_scene_name(image) for image in images])}."
            )
        mask_by_index = {candidates[0]: ZarrLabels.wrap(masks[0])}
    labels = {index: MaskFile(mask) for index, mask in mask_by_index.items()}
    return [
        replace(
            row, name=images[i].path, image=images[i].source, labels=labels.get(i) if masks else row.labels
        )
        for i in indices
    ]


def _get_scene_name(image: ImageFile) -> str:
    location = image.source.location.partition("::")[0]
    return image.source.image_name or location.removeprefix(get_zarr_store(location) + "/")


def _select_scene(file: Source, images: list[ImageFile], scene: str) -> list[int]:
    names = [_get_scene_name(image) for image in images]
    indices = [i for i, name in enumerate(names) if fold(sanitise_name(name)) == fold(sanitise_name(scene))]
    if not indices:
        raise InputError(f"{file}: has no scene {scene!r}. Its scenes are {listed(names, 20)}.")
    return indices
