"""List the images to segment: every picture in a folder that is not another's label.

No annotation file decides which those are, so a stray or broken one hides nothing. A folder is opened as a
dataset only to find a split, or if it holds no picture of its own.
"""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pottics_dask.data.dataset import Dataset, Sample, words
from pottics_dask.data.file_headers import HeaderCache
from pottics_dask.data.image_resolver import ImageResolver, get_listed_name
from pottics_dask.data.join_patterns import ImageFile
from pottics_dask.data.join_review import review_joins
from pottics_dask.data.label_images import PHOTO_FOLDERS, label_images
from pottics_dask.data.layouts import manifest, nnunet
from pottics_dask.data.layouts.pairing import assemble, split_of
from pottics_dask.data.opening import ANNOTATION_FILES, ReadOptions, locate, recognise
from pottics_dask.data.problems import DataProblem
from pottics_dask.data.splits import choose, split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source, is_zarr, redact
from pottics_dask.io.tree import Tree, basename, fold, is_image, stem

_ANNOTATIONS = re.compile(r"(^|/)annotations/[^/]+\.json$")


@dataclass(frozen=True, eq=False, repr=False)
class Listing(Dataset):
    """Images without labels, and what else was seen while listing them."""

    passed_over: tuple[Source, ...] = ()  # the pictures that were taken for labels
    folders: frozenset[str] = frozenset()  # in which images were looked for
    unreachable: frozenset[str] = frozenset()  # unreadable subfolders, and links to what is not mounted
    header_cache: HeaderCache = field(default_factory=dict)  # for the next listing of the same files

    def hides(self, location: str) -> bool:
        """Whether a file at this place could not have been seen."""
        return not self.unreachable.isdisjoint(_ancestors(location))

    def covers(self, location: str) -> bool:
        """Whether a file at this place would have been seen."""
        return not self.folders.isdisjoint(_ancestors(location)) and not self.hides(location)


def _ancestors(location: str) -> Iterator[str]:
    return (location[: slash.start()] for slash in re.finditer("/", location))


def place_of(image: Source) -> str:
    """The path or URL of an image's first file, with forward slashes and no secrets; empty for an array."""
    return image.file_name.replace(os.sep, "/") if isinstance(image.location, str) else ""


def as_listing(dataset: Dataset) -> Listing:
    """A dataset's images. The folders that hold them count as looked in."""
    if isinstance(dataset, Listing):
        return dataset
    folders = frozenset(posixpath.dirname(place) for sample in dataset if (place := place_of(sample.image)))
    return Listing(**vars(dataset), folders=folders)


def open_inputs(
    inputs: Sequence[str | os.PathLike[str]],
    split: Any = None,
    *,
    join: Any = None,
    channel_names: Sequence[str] = (),
    header_cache: HeaderCache | None = None,
) -> Listing:
    """List the images to segment. Each scene of a file and each field of a plate is a sample.

    Parameters
    ----------
    inputs : path or URL, or a list of them
        Image files, directories, archives and datasets.
    split : str or list of str, optional
        The splits to keep of each input.
    join : str or list of str, optional
        A pattern for the files that form one image, as in `open_dataset`.
    channel_names : sequence of str, optional
        A model's channels. Without `join`, files that differ only in these names are joined.
    header_cache : dict, optional
        The `header_cache` of an earlier result. Files that have not changed since are not opened.

    Returns
    -------
    Dataset
        Without labels. An unreadable file is a sample too, and fails when it is read.
    """
    parts, resolver = [], ImageResolver(words(join), channel_names, header_cache)
    for given in words(inputs):
        if not (part := _open_input(given, split, resolver)) and not part.problems:
            raise InputError(f"{Source.of(given)}: holds no images. Give JPEG, PNG, BMP, TIFF or WebP files.")
        parts.append(part)
    return _combine(parts, resolver)


def open_sources(
    sources: Sequence[str],
    *,
    join: Any = None,
    channel_names: Sequence[str] = (),
    header_cache: HeaderCache | None = None,
) -> tuple[Listing, list[str]]:
    """As `open_inputs`, for a job. A source without images is no error: those are returned too.

    Names start with their source's folder, so that no source's files can take another's names.
    """
    resolver = ImageResolver(words(join), channel_names, header_cache)
    parts = [_open_input(source, None, resolver) for source in sources]
    paths = ["/" + redact(source).replace(os.sep, "/").rpartition("://")[2].strip("/") for source in sources]
    places = [posixpath.dirname(path) if is_image(path) else path for path in paths]
    empty = [source for source, part in zip(sources, parts, strict=True) if not part]
    if len(set(places)) > 1:
        for at, (part, place) in enumerate(zip(parts, places, strict=True)):
            folder = posixpath.relpath(place, posixpath.commonpath(places))
            parts[at] = replace(part, samples=tuple(replace(s, name=f"{folder}/{s.name}") for s in part))
    return _combine(parts, resolver), empty


def _combine(parts: Sequence[Listing], resolver: ImageResolver) -> Listing:
    listing = review_joins(_merged(parts, resolver), resolver).with_sidecars()
    return replace(listing, header_cache=resolver.headers.cache)


def _merged(parts: Sequence[Listing], resolver: ImageResolver) -> Listing:
    if not parts:
        raise InputError("No input was given. Give an image, a folder or a dataset.")
    first: dict[Source, Sample] = {}
    for part in parts:
        for sample in part:
            first.setdefault(sample.image, replace(sample, labels=None))
    if len(parts) == 1:
        return replace(parts[0], samples=tuple(first.values()), whole=parts[0].whole or parts[0])
    # With their extensions back on, clashing names are told apart as they are within one folder.
    samples = list(first.values())
    files = [ImageFile(sample.name + _get_suffix(sample.image), sample.image) for sample in samples]
    images = resolver.group(files)  # the files of one image may have been given one by one
    samples = [replace(samples[index], name=path, image=image) for index, (path, image) in images.items()]
    return replace(
        as_listing(assemble("images", samples, [problem for part in parts for problem in part.problems])),
        documents=tuple(Source(path) for part in parts for path in part.files()),
        passed_over=tuple(label for part in parts for label in part.passed_over if label not in first),
        folders=frozenset().union(*(part.folders for part in parts)),
        unreachable=frozenset().union(*(part.unreachable for part in parts)),
    )


def _get_suffix(image: Source) -> str:
    name = get_listed_name(image)
    return name[len(stem(name)) :]


def _open_input(given: str, split: Any, resolver: ImageResolver) -> Listing:
    source, options = Source.of(given), ReadOptions(resolver)
    name = basename(str(source))
    is_file = source.path.is_file() if source.path else is_image(name) or name.endswith(".npy")
    is_file |= is_zarr(str(source)) and (not source.path or source.path.exists())
    if is_file and not fold(name).endswith((*ANNOTATION_FILES, ".zip")):
        samples = [Sample(*image) for image in resolver.split([ImageFile(get_listed_name(source), source)])]
        return as_listing(assemble("images", samples))
    tree, file = locate(given)
    if file:  # a manifest or an annotation file, which lists the images itself
        return as_listing(_chosen(recognise(tree, file, options), split))
    images, labels = _list_folder(tree, options)
    if not images:  # LabelMe files can hold their photos
        with contextlib.suppress(InputError):
            images = recognise(tree, None, options) or images
    images = _split_of_folder(images, tree, split, options) if images and split else _chosen(images, None)
    # A subfolder that cannot be read may hold images, unless it is another split's.
    unreadable = [
        DataProblem(f"{path}/", "unreadable folder", why)
        for path, why in tree.unreadable.items()
        if not split or images.splits.keys() & fold(path).split("/")
    ]
    others = (tree.source(path) for path in tree.files if not is_image(path))
    broken = [place_of(other) for other in others if other.path and not os.path.exists(other.path)]  # noqa: PTH110
    return replace(
        as_listing(images),
        problems=(*images.problems, *unreadable),
        documents=images.documents + labels,
        passed_over=() if split else labels,
        folders=frozenset([place_of(Source(tree.location)).rstrip("/")]),
        unreachable=frozenset([*broken, *(place_of(tree.source(path)) for path in tree.unreadable)]),
    )


def _list_folder(files: Tree, options: ReadOptions) -> tuple[Dataset, tuple[Source, ...]]:
    """A folder's photos, and its pictures that are labels."""
    tree = options.resolver.resolve_tree(files)
    labels, sources = label_images(tree), {path: tree.source(path) for path in tree.images}
    if listed := _manifest(files, options.resolver):
        masks = {sample.labels.source for sample in listed if sample.labels}
        labels |= {path for path, source in sources.items() if source in masks}
    photos = [path for path in tree.images if path not in labels]
    passed_over = tuple(sources[path] for path in sorted(labels))
    if listed and {sources[path] for path in photos} <= {sample.image for sample in listed}:
        return listed, passed_over  # with its own names, and its images from elsewhere
    names = _dataset_names(tree, photos, labels) or _export_names(
        tree, {p: sources[p] for p in photos}, options
    )
    samples = [
        Sample(names.get(p, p), sources[p], split=split_of(p) or split_of(names.get(p, ""))) for p in photos
    ]
    return assemble("images", nnunet.with_channels_joined(samples, tree)), passed_over


def _unwrapped(tree: Tree) -> Iterator[tuple[str, Tree]]:
    """The folder, then each one within it that holds all its pictures, as VOCdevkit/VOC2007 does."""
    yield "", tree
    tops = {path.partition("/")[0] for path in tree.images}
    if len(tops) == 1 and (inner := tree.folder(*tops)):
        yield from ((f"{min(tops)}/{path}", deeper) for path, deeper in _unwrapped(inner))


def _manifest(tree: Tree, resolver: ImageResolver) -> Dataset | None:
    with contextlib.suppress(InputError):
        return next(filter(None, (manifest.read(inner, resolver) for _, inner in _unwrapped(tree))), None)
    return None


def _dataset_names(tree: Tree, photos: list[str], labels: set[str]) -> dict[str, str]:
    """Beside labels, images/a.png and train/images/a.png are named a.png, as they are in a dataset."""
    marks = [*labels, *(path for path in tree.files if _ANNOTATIONS.search(fold(path)))]
    holders = {folder for mark in marks for folder in _ancestors(mark)}
    holders -= {folder for photo in photos for folder in _ancestors(photo)}
    labelled = set(map(posixpath.dirname, holders))  # the folders with a subfolder of nothing but labels
    for root, inner in _unwrapped(tree):
        splits = [f"{name}/" for name in inner.folders if split_of(f"{name}/")]
        if labelled.isdisjoint((root + split).rstrip("/") for split in ["", *splits]):
            continue
        parents, folders = "|".join(map(re.escape, ["", *splits])), "|".join(PHOTO_FOLDERS)
        pattern = re.compile(f"{re.escape(root)}({parents})(?:{folders})/(.+)", re.IGNORECASE)
        if found := {path: match for path in photos if (match := pattern.fullmatch(path))}:
            clash = len({fold(stem(match[2])) for match in found.values()}) < len(found)
            return {path: match[1] * clash + match[2] for path, match in found.items()}
    return {}


def _export_names(tree: Tree, sources: dict[str, Source], options: ReadOptions) -> dict[str, str]:
    """In a COCO or LabelMe export, names leave out the folder that those of its labelled images leave out."""
    dataset = None
    if any(fold(path).endswith(".json") for path in tree.files):
        with contextlib.suppress(InputError):
            dataset = recognise(tree, None, options)
    named = {sample.image: sample.name for sample in dataset or ()}
    ends = ((stem(path), named[source]) for path, source in sources.items() if source in named)
    folders = {path.removesuffix(name) for path, name in ends if f"/{path}".endswith(f"/{name}")}
    names = {
        path: path.removeprefix(folder)
        for folder in sorted(folders, key=len)
        for path in sources
        if path.startswith(folder)
    }
    return names if len(names) == len(sources) else {}  # or the annotation file is a stray one


def _split_of_folder(images: Dataset, tree: Tree, split: Any, options: ReadOptions) -> Dataset:
    """The dataset's split, unless the folder's own subfolder or list of that name has more images."""
    try:
        own = _chosen(with_lists(images, split_lists(tree)), split)
    except InputError:
        if (dataset := recognise(tree, None, options)) is None:
            raise
        return _chosen(dataset, split)
    with contextlib.suppress(InputError):
        dataset = recognise(tree, None, options)
        if dataset and {sample.image for sample in own} <= {sample.image for sample in dataset}:
            return _chosen(dataset, split)
    return own


def _chosen(dataset: Dataset | None, split: Any) -> Dataset:
    """One split, without the problems that concern only labels."""
    assert dataset is not None
    part = choose(dataset, split)
    kinds = ("list entry", "missing image") if split else ("missing image",)
    return replace(part, problems=tuple(problem for problem in part.problems if problem.kind in kinds))
