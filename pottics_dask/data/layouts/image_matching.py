"""Finds the image of each mask, where images and masks may be parts of files or span several."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

from pottics_dask.data.join_patterns import ImageFile, JoinPattern, join_files
from pottics_dask.data.join_proposals import format_option, infer_patterns, suggest_by_names
from pottics_dask.data.layouts.matching import Match, Matcher
from pottics_dask.errors import InputError
from pottics_dask.images.opening import list_image_names, open_image
from pottics_dask.io.source import JoinedFiles, Source
from pottics_dask.io.tree import basename, stem

Key = TypeVar("Key")
Files = Mapping[str, Source]  # by relative path

_DEFAULT_NAME = re.compile(r"(?i)(image|series)?_?\d+")
_MAX_TRIED_MASKS = 50


def get_file_path(path: str, source: Source) -> str:
    """Return the relative path of the file that contains the image listed as `path`."""
    return posixpath.join(posixpath.dirname(path), basename(source.file_name)) if source.image_name else path


def match_masks(images: Files, masks: Files) -> dict[str, Match]:
    """Return a match for each of `masks`.

    A mask may be named after its image, after a scene alone, or after one of the image's files. A mask file
    of several scenes is paired with its image file, and then scene by scene.
    """
    matcher = Matcher(images)
    matches = {path: matcher.match(path) for path in masks}
    aliases = defaultdict(list)
    for path, source in images.items():
        for alias in _get_aliases(path, source):
            aliases[alias].append(path)
    if not aliases:
        return matches
    alias_matcher = Matcher(aliases)
    mask_files = defaultdict(list)
    for path, source in masks.items():
        mask_files[get_file_path(path, source)].append(path)
    for file_path, paths in mask_files.items():
        match = alias_matcher.match(file_path)
        candidates = list(dict.fromkeys(image for alias in match.images for image in aliases[alias]))
        if len(paths) > 1 and len(candidates) > 1:
            pairs = pair_scenes([images[path] for path in candidates], [masks[path] for path in paths])
            for index, path in enumerate(paths):
                matches[path] = match._replace(images=[candidates[pairs[index]]] if pairs else candidates)
        elif len(paths) == 1 and len(matches[paths[0]].images) != 1 and candidates:
            matches[paths[0]] = match._replace(
                images=select_by_shape({path: images[path] for path in candidates}, masks[paths[0]])
            )
    if (
        len(images) == len(masks) == 1
        and not matches[min(masks)].images
        and len(images[min(images)].files) > 1
    ):
        return {min(masks): Match(list(images))}  # the name of a joined image may be only "image"
    return matches


def _get_aliases(path: str, source: Source) -> Iterator[str]:
    """Yield the other paths by which labels may refer to the image listed as `path`."""
    directory = posixpath.dirname(path)
    if source.image_name:
        yield (file_path := get_file_path(path, source))
        yield f"{stem(file_path)}/{source.image_name}.tif"
    elif len(source.files) > 1:
        yield from (posixpath.join(directory, basename(file.file_name)) for file in source.files)


def pair_scenes(images: list[Source], masks: list[Source]) -> list[int] | None:
    """Return the index of each mask's image: by name, or else in the files' order. None if ambiguous."""
    names, mask_names = (
        [source.image_name or source.location for source in side] for side in (images, masks)
    )
    if len({image.location for image in images if image.image_name}) > 1:
        return None
    if set(mask_names) <= set(names):
        # A writer numbers the scenes of a shorter file anew.
        is_renumbered = len(masks) < len(images) and all(map(_DEFAULT_NAME.fullmatch, mask_names))
        indices = {name: index for index, name in enumerate(names)}
        return None if is_renumbered else [indices[name] for name in mask_names]
    if len(masks) != len(images):
        return None
    image_order, mask_order = map(_get_file_order, (images, masks))
    return [index for _, index in sorted(zip(mask_order, image_order, strict=True))]


def _get_file_order(scenes: list[Source]) -> list[int]:
    """Return the indices of `scenes` in their file's order. A listing is sorted by name instead."""
    if not scenes[0].image_name:
        return list(range(len(scenes)))
    positions = {name: position for position, name in enumerate(list_image_names(scenes[0]))}
    return sorted(range(len(scenes)), key=lambda index: positions[str(scenes[index].image_name)])


def select_by_shape(candidates: Mapping[Key, Source], mask: Source) -> list[Key]:
    """Return the key of the only one of a file's scenes that has the shape of `mask`, or else all keys."""
    if len(candidates) > 1 and len({source.location for source in candidates.values()}) == 1:
        with suppress(InputError):
            shape = open_image(mask, channels=1).shape
            if (
                len(keys := [key for key, source in candidates.items() if open_image(source).shape == shape])
                == 1
            ):
                return keys
    return list(candidates)


def _apply_pattern(files: Files, pattern: JoinPattern) -> dict[str, Source]:
    """Return `files` unchanged if two of the joined images would have one path."""
    joined = join_files([ImageFile(*item) for item in files.items()], pattern)
    result = dict(joined.values())
    return result if len(result) == len(joined) else dict(files)


def _get_joined_images(images: Files, masks: list[str]) -> list[Source]:
    """Return the joined image of each of `masks` that is named after one."""
    matcher = Matcher(images)
    paired = (images[match.images[0]] for path in masks if len((match := matcher.match(path)).images) == 1)
    return [image for image in paired if isinstance(image, JoinedFiles) and image.pattern]


def join_channels_by_masks(images: Files, unpaired_masks: list[str]) -> Files | None:
    """Join files such as A01_w1.tif and A01_w2.tif, if every mask is then named after a joined image."""
    for pattern in infer_patterns([ImageFile(*item) for item in images.items()]):
        if pattern.axes == {"C"}:
            joined = _apply_pattern(images, pattern)
            if len(set(_get_joined_images(joined, unpaired_masks))) == len(unpaired_masks):
                return joined
    return None


def suggest_join(images: Files, unpaired_masks: Files) -> str:
    """Return a sentence that proposes the `--join` which gives most `unpaired_masks` an image, or else ""."""
    files, paths = [ImageFile(*item) for item in images.items()], list(unpaired_masks)[:_MAX_TRIED_MASKS]
    plane_count = 1
    with suppress(InputError):
        plane_count = open_image(unpaired_masks[paths[0]], channels=1).planes
    patterns = [*infer_patterns(files), *infer_patterns(files, "z" if plane_count > 1 else "channel")]
    counts = {p.text: len(set(_get_joined_images(_apply_pattern(images, p), paths))) for p in patterns}
    if not any(counts.values()):
        return suggest_by_names(files) if len(unpaired_masks) == 1 < len(images) else ""
    return f"If several files form its image, pass {format_option(max(counts, key=counts.__getitem__))}."
