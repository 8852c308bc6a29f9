"""Turns a listing of files into one of images: a file may contain several, and an image span several."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pottics_dask.data.file_headers import FileHeaders, HeaderCache, HeaderEntry, may_be_dicom
from pottics_dask.data.join_patterns import (
    SEPARATORS,
    ImageFile,
    join_files,
    name_after_directory,
    parse_patterns,
)
from pottics_dask.data.join_proposals import find_channel_pattern
from pottics_dask.data.layouts.matching import without_role
from pottics_dask.errors import InputError
from pottics_dask.io.listing import concurrently
from pottics_dask.io.source import Source, get_zarr_store, is_url, is_zarr
from pottics_dask.io.suffixes import MULTI_IMAGE_SUFFIXES, PHOTO_SUFFIXES
from pottics_dask.io.tree import Tree, basename, fold, is_image, join, stem
from pottics_dask.io.vrt import is_vrt

_HEADER_SUFFIXES = (*MULTI_IMAGE_SUFFIXES, ".vrt")
_LABEL_SUFFIXES = (*PHOTO_SUFFIXES, ".tif", ".tiff", ".npy", ".json", ".txt", ".xml", ".roi")
_REMOTE_BATCH_SIZE = 256


class ImageResolver:
    """Finds the images of one command's files.

    Parameters
    ----------
    join : sequence of str
        The values of `--join`.
    channel_names : sequence of str
        A model's channels. Without `join`, files that are named after them are joined.
    header_cache : dict, optional
        `headers.cache` of an earlier listing.
    """

    def __init__(
        self,
        join: Sequence[str] = (),
        channel_names: Sequence[str] = (),
        header_cache: HeaderCache | None = None,
    ) -> None:
        self.headers = FileHeaders(header_cache)
        self.is_join_specified = bool(join)
        self._patterns = parse_patterns(join)
        self._channel_names = channel_names
        self._matched_patterns: set[str] = set()

    def resolve_tree(self, tree: Tree) -> Tree:
        """Return `tree` with one path for each image. `Tree.source` maps it to the image's source."""
        if tree.sources is not None:
            return tree
        paths = {*tree.images, *self.find_unmarked_dicom(tree)}
        files = [ImageFile(path, tree.source(path)) for path in sorted(paths)]
        images = self.resolve(files, select_label_paths(tree.files))
        unchanged = set(map(id, files))
        sources = {image.path: image.source for image in images if id(image) not in unchanged}
        remaining = {*tree.files} - paths | {image.path for image in images}
        return replace(tree, files=tuple(sorted(remaining)), sources=sources)

    def find_unmarked_dicom(self, tree: Tree) -> list[str]:
        """Return the paths of the DICOM files that have no suffix."""
        sources = {path: tree.source(path) for path in tree.files if may_be_dicom(path)}
        entries, _ = self._read_headers(list(sources.values()))
        return [path for path, source in sources.items() if entries.get(source)]

    def resolve(self, files: Sequence[ImageFile], label_paths: Sequence[str] = ()) -> list[ImageFile]:
        """Split the files of several images, and join the files of one. Other items are returned unchanged.

        The files of a DICOM series or a VRT stay separate if a path in `label_paths` is named after one.
        """
        images = list(self.group(list(self.split(files, label_paths)), label_paths).values())
        unchanged = set(map(id, files))
        if unchanged.issuperset(map(id, images)):
            return images
        taken = {fold(image.path) for image in images if id(image) in unchanged}
        return [image if id(image) in unchanged else _make_unique(image, taken) for image in images]

    def split(self, files: Sequence[ImageFile], label_paths: Sequence[str] = ()) -> Iterator[ImageFile]:
        """Yield the images of each file, and drop the files that another's header refers to."""
        entries, referenced = self._read_headers(
            [file.source for file in files if _needs_header(file.source)]
        )
        redundant = _find_redundant_vrts(entries, referenced, label_paths)
        referenced -= {location for vrt in redundant for location in entries[vrt][0].files}
        seen = set()
        for file in files:
            if file.source in redundant:
                continue
            if not (own_entries := entries.get(file.source)):
                if file.source.location not in referenced:
                    yield file
                continue
            for entry in own_entries:
                if entry.files and is_vrt(file.source) and file.source.location in referenced:
                    continue  # it is a source of another VRT
                image = _select_image(file, entry, len(own_entries) > 1)
                if image.source not in seen:
                    yield image
                seen.add(image.source)

    def group(self, files: Sequence[ImageFile], label_paths: Sequence[str] = ()) -> dict[int, ImageFile]:
        """Join DICOM series, and the files that match a pattern. The keys are indices into `files`."""
        images, patterns = self._join_series(files, label_paths), self._patterns
        if not self.is_join_specified and len(self._channel_names) > 1:
            patterns = tuple(find_channel_pattern(list(images.values()), self._channel_names, self.headers))
        for pattern in patterns:
            if any(pattern.match(image.source) for image in images.values()):
                self._matched_patterns.add(pattern.text)
                indices = list(images)
                images = {
                    indices[i]: image for i, image in join_files(list(images.values()), pattern).items()
                }
        return images

    def require_matches(self, example: object) -> None:
        """Raise an InputError if a pattern has matched no file. `example` is one of the files."""
        for pattern in self._patterns:
            if pattern.text not in self._matched_patterns:
                raise InputError(
                    f"--join {pattern.text!r} matches no image file, such as {example}. It must match a "
                    "whole file name, with * for any text and with the suffix."
                )

    def _read_headers(self, sources: list[Source]) -> tuple[dict[Source, list[HeaderEntry]], set[str]]:
        """Return the entries of the files, and the locations that they refer to, which are not read."""
        self.headers.refresh(sources)
        is_remote = any(is_url(source.location) for source in sources)
        entries: dict[Source, list[HeaderEntry]] = {}
        referenced: set[str] = set()
        batch_size = _REMOTE_BATCH_SIZE if is_remote else 1
        for start in range(0, len(sources), batch_size):
            batch = [
                source for source in sources[start : start + batch_size] if source.location not in referenced
            ]
            results = concurrently(self.headers.list_entries, batch, remote=is_remote)
            entries |= zip(batch, results, strict=True)
            for source, result in zip(batch, results, strict=True):
                referenced.update(path for entry in result for path in entry.files if path != source.location)
        return entries, referenced

    def _join_series(self, files: Sequence[ImageFile], label_paths: Sequence[str]) -> dict[int, ImageFile]:
        series = defaultdict(list)
        for index, (_, source) in enumerate(files):
            if (
                _needs_header(source)
                and (entries := self.headers.list_entries(source))
                and entries[0].series_id
            ):
                series[join(source.location, ".."), entries[0].series_id].append(index)
        series_counts = Counter(directory for directory, _ in series)
        images = dict(enumerate(files))
        label_stems = {_get_label_stem(path) for path in label_paths} if series else set()
        for (directory, _), (first, *others) in series.items():
            if others and label_stems.isdisjoint(_get_label_stem(files[i].path) for i in (first, *others)):
                path, source = files[first]
                source = replace(source, companions=tuple(images.pop(index).source for index in others))
                if series_counts[directory] == 1:
                    path = name_after_directory(posixpath.dirname(path), basename(directory), ".dcm")
                images[first] = ImageFile(path, source)
        return images


def get_listed_name(source: Source) -> str:
    """Return the file name of `source`; for a group such as plate.zarr/A/1/0, return plate_A_1_0.zarr."""
    location = source.file_name.partition("::")[0].rstrip("/")
    group = location.removeprefix(store := get_zarr_store(location))
    return stem(basename(store)) + group.replace("/", "_") + ".zarr" if group else basename(location)


def select_label_paths(paths: Iterable[str]) -> list[str]:
    """Return the paths that may label a single file of an image: masks and annotation files."""
    return [path for path in paths if path.lower().endswith(_LABEL_SUFFIXES)]


def _find_redundant_vrts(
    entries: dict[Source, list[HeaderEntry]], referenced: set[str], label_paths: Sequence[str]
) -> set[Source]:
    """Return the VRTs whose sources have labels of their own, and so are the images themselves."""
    vrts = {source: images[0].files[1:] for source, images in entries.items() if images and is_vrt(source)}
    if not vrts:
        return set()
    tails = {
        "/".join(parts[start:])
        for parts in (path.split("/") for path in referenced)
        for start in range(len(parts))
    }
    stems = {_get_label_stem(path) for path in label_paths if path not in tails}
    return {vrt for vrt, paths in vrts.items() if not stems.isdisjoint(map(_get_label_stem, paths))}


def _get_label_stem(path: str) -> str:
    name = fold(basename(path))
    return without_role(name if may_be_dicom(name) else name.rpartition(".")[0])


def _needs_header(source: Source) -> bool:
    location = source.location
    if not isinstance(location, str) or location.lower().endswith(PHOTO_SUFFIXES):
        return False
    if type(source) is not Source or source.image_name or source.companions:
        return False
    name = basename(location) if is_url(location) else location
    return name.lower().endswith(_HEADER_SUFFIXES) or (may_be_dicom(name) and not is_zarr(location))


def _select_image(file: ImageFile, entry: HeaderEntry, is_one_of_several: bool) -> ImageFile:
    path, source = file
    path += ".dcm" * (not is_image(path))  # no other format is recognised without its suffix
    name, suffix = stem(path), path[len(stem(path)) :]
    if entry.files:
        first, *others = map(Source, entry.files)
        source = replace(first, axes=source.axes, companions=tuple(others))
        if suffix.lower() != ".vrt":
            name = posixpath.join(posixpath.dirname(name), _get_common_stem(entry.files))
    if not is_one_of_several:
        return ImageFile(name + suffix, source)
    source = Source(join(source.location, entry.path)) if entry.path else source.with_image_name(entry.name)
    return ImageFile(f"{name}_{entry.name}{suffix}", source)


def _get_common_stem(locations: Iterable[str]) -> str:
    """Return scene for scene_C0.ome.tif and scene_C1.ome.tif, or the first stem if they share no word."""
    stems = [stem(basename(location)) for location in locations]
    words = os.path.commonprefix([re.split(f"(?=[{SEPARATORS}])", name) for name in stems])  # noqa: RUF071
    return "".join(words) or stems[0]


def _make_unique(image: ImageFile, taken: set[str]) -> ImageFile:
    path, name, number = image.path, stem(image.path), 1
    while fold(path) in taken:
        number += 1
        path = f"{name}_{number}{image.path[len(name) :]}"
    taken.add(fold(path))
    return image._replace(path=path)
